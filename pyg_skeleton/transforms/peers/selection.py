"""The reference implementations' selection of persons and frames."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_skeleton.errors import InputError, check_probability
from pyg_skeleton.layout import Layout
from pyg_skeleton.transforms import functional as F
from pyg_skeleton.transforms.base import PoseTransform
from pyg_skeleton.transforms.time import FrameSampler, LengthTransform


@dataclass
class KeepPersons(PoseTransform):
    """Selects the persons with the highest total score, in their original order.

    Args:
        count: The maximum number of persons.
        per_frame: Rank each frame separately, and sort its persons by descending score.
            (default: ``False``)
    """

    count: int
    per_frame: bool = False

    deterministic = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        total_score = score.sum(-1 if self.per_frame else (-2, -1), keepdim=True)
        index = total_score.argsort(dim=0, descending=True, stable=True)[: self.count]
        if not self.per_frame:
            index = index.sort(dim=0).values
        return x.take_along_dim(index[..., None], dim=0), score.take_along_dim(index, dim=0)


@dataclass
class DropEmptyFrames(PoseTransform):
    """Drops the frames in which no person is detected.

    Args:
        main: Sort the persons by their number of frames, and drop the frames that lack the first.
            (default: ``False``)
    """

    main: bool = False

    deterministic = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        is_present = (score > 0).any(dim=-1)
        if self.main:
            order = is_present.sum(dim=1).argsort(descending=True, stable=True)
            x = x[order]
            score = score[order]
            is_present = is_present[order[:1]]
        if not is_present.any():
            return x, score
        return F.select_frames(x, score, is_present.any(dim=0).nonzero()[:, 0])


@dataclass
class LoopPersons(LengthTransform):
    """2s-AGCN's padding: each person's frames repeat, from their own first frame to their last.

    Args:
        num_frames: The output length.
    """

    deterministic = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        x, score = F.pad(x, score, self.num_frames)
        frames = torch.arange(self.num_frames, device=x.device)
        looped = []
        for is_present in (score > 0).any(dim=-1):
            present_frames = frames[is_present] if is_present.any() else frames
            # If the person is absent from frame 0, interior gaps are removed too.
            cycle = frames[: present_frames[-1] + 1] if is_present[0] else present_frames
            looped.append(cycle[F.compute_loop_indices(len(cycle), self.num_frames)])
        index = torch.arange(len(x))[:, None], torch.stack(looped)
        return x[index], score[index]


@dataclass
class ResizeMiddle(FrameSampler):
    """CTR-GCN's resampling: a temporal center crop, resized like an image.

    Args:
        num_frames: The output length.
        share: The fraction of the frames in the crop. (default: ``0.95``)
    """

    share: float = 0.95

    deterministic = True
    blends_missing = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.share <= 1:
            raise InputError(f"share must be in (0, 1], got {self.share}")

    def times(self, lengths: Tensor) -> Tensor:
        margin = ((1 - self.share) * lengths[..., None].double() / 2).long()
        length = lengths[..., None] - 2 * margin
        times = (torch.arange(self.num_frames) + 0.5) * length / self.num_frames - 0.5
        return times.clamp(min=0).minimum(length - 1) + margin


@dataclass
class PickFrames(FrameSampler):
    """Selects evenly spaced frames from the first to the last, without interpolation.

    Args:
        num_frames: The output length.
        segments: Select the middle frames of equal segments instead, and loop a shorter clip.
            (default: ``False``)
        random: With ``segments``, sample as pyskl does in training: a random frame of each segment,
            and a random start for the loop. (default: ``False``)
        pairs: Follow each selected frame by its successor in the clip, which doubles the output
            length. It is for a model with ``frame_pairs=True``. (default: ``False``)
    """

    segments: bool = False
    random: bool = False
    pairs: bool = False

    deterministic = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.random and not self.segments:
            raise InputError("random=True requires segments=True")
        if self.pairs:
            self.num_frames *= 2

    def times(self, lengths: Tensor) -> Tensor:
        lengths = lengths[..., None]
        if not self.pairs:
            return self._select_indices(lengths, self.num_frames).double()
        indices = self._select_indices(lengths, self.num_frames // 2)
        successors = (indices + 1).minimum(lengths - 1)  # The last frame has no motion.
        return torch.stack([indices, successors], dim=-1).flatten(-2).double()

    def _select_indices(self, lengths: Tensor, count: int) -> Tensor:
        steps = torch.arange(count)
        if not self.segments:
            return steps * (lengths - 1) // max(count - 1, 1)
        if not self.random:
            middles = (2 * steps + 1) * lengths // (2 * count)
            return middles.where(lengths >= count, F.compute_loop_indices(lengths, count))

        draws = torch.rand(*lengths.shape[:-1], count + 1).double()
        looped = F.compute_loop_indices(lengths, count, start=(draws[..., :1] * lengths).long())
        # Under two frames per segment, a random subset of the `count + 1` gaps skips a frame each.
        is_skipped = draws.argsort(dim=-1) < lengths - count
        thinned = steps + is_skipped.cumsum(dim=-1)[..., :-1]
        bounds = torch.arange(count + 1) * lengths // count
        segmented = bounds[..., :-1] + (draws[..., :-1] * bounds.diff()).long()
        return looped.where(lengths < count, thinned.where(lengths < 2 * count, segmented))


@dataclass
class RandomWindow(FrameSampler):
    """ST-GCN's training crop: a random window of the clip, after resampling to ``num_frames``.

    Args:
        num_frames: The length of the resampled clip. The attribute is that of the window.
        share: The fraction of those frames in the window. (default: ``0.5``)
    """

    share: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_probability(share=self.share)
        self._clip_length = self.num_frames
        self.num_frames = max(round(self.share * self._clip_length), 1)

    def times(self, lengths: Tensor) -> Tensor:
        draws = torch.rand(*lengths.shape, 1).double()
        starts = (draws * (self._clip_length - self.num_frames + 1)).floor()
        steps = starts + torch.arange(self.num_frames)
        return steps * (lengths[..., None] - 1) / max(self._clip_length - 1, 1)
