"""Temporal transforms."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from pyg_skeleton.errors import InputError, check_positive
from pyg_skeleton.layout import Layout
from pyg_skeleton.limits import check_limit
from pyg_skeleton.transforms import functional as F
from pyg_skeleton.transforms.base import PoseTransform

# The first frame and the number of frames, for each clip.
Ranges = tuple[np.ndarray, np.ndarray]


@dataclass
class LengthTransform(PoseTransform):
    """The base class of transforms that set a clip's length."""

    num_frames: int

    def __post_init__(self) -> None:
        check_positive(num_frames=self.num_frames)
        check_limit("frames", self.num_frames)


class FrameSampler(LengthTransform):
    """The base class of transforms that sample a clip at ``num_frames`` times.

    As the last transform in training, it gathers a whole batch from the preprocessed dataset.
    """

    # Missing joints are interpolated as zeros, instead of taking the nearer frame.
    blends_missing: ClassVar[bool] = False

    @abstractmethod
    def times(self, lengths: Tensor) -> Tensor:
        """Returns the fractional frame indices ``[..., num_frames]`` for clips of ``lengths``."""

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        return F.interpolate(x, score, self.times(torch.full((), x.size(-3))), self.blends_missing)


class FrameRange(PoseTransform):
    """The base class of transforms that select consecutive frames.

    Indices outside the clip repeat its first or last frame. Training composes such transforms
    for a whole batch without touching the poses.
    """

    num_draws: ClassVar[int] = 0

    @abstractmethod
    def compute_range(self, lengths: np.ndarray, draws: np.ndarray) -> Ranges:
        # `lengths` is `[N]`, and `draws` is `[num_draws, N]`, uniform in [0, 1).
        ...

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        num_frames = x.size(-3)
        draws = torch.rand(self.num_draws, 1).double().numpy()
        [start], [length] = self.compute_range(np.array([num_frames]), draws)
        frames = torch.arange(start, start + length).clamp(0, num_frames - 1)
        return F.select_frames(x, score, frames)


@dataclass
class Resample(FrameSampler):
    """Resamples a clip to ``num_frames`` by linear interpolation.

    Args:
        num_frames: The output length.
        random: Sample one random time from each of ``num_frames`` equal segments, instead of
            evenly spaced times. (default: ``False``)
    """

    random: bool = False

    exportable = True

    def times(self, lengths: Tensor) -> Tensor:
        """Returns the fractional frame indices ``[..., num_frames]`` for clips of ``lengths``."""
        steps = torch.arange(self.num_frames, dtype=torch.float64)
        last_frame = lengths[..., None] - 1
        if self.random:
            jitter = torch.rand(*lengths.shape, self.num_frames)
            return (steps + jitter) / self.num_frames * last_frame
        return steps * last_frame / max(self.num_frames - 1, 1)

    def changes_rate(self) -> bool:
        return True


@dataclass
class Crop(LengthTransform, FrameRange):
    """Selects up to ``num_frames`` consecutive frames.

    Args:
        num_frames: The maximum output length.
        start: The first frame, or ``None`` for a center crop. (default: ``0``)
    """

    start: int | None = 0

    deterministic = True

    def compute_range(self, lengths: np.ndarray, draws: np.ndarray) -> Ranges:
        if self.start is None:
            starts = np.maximum(lengths - self.num_frames, 0) // 2
        elif 0 <= self.start < lengths.min():
            starts = np.full_like(lengths, self.start)
        else:
            raise InputError(f"start must be in [0, {lengths.min()}), got {self.start}")
        return starts, np.minimum(lengths - starts, self.num_frames)


@dataclass
class Loop(LengthTransform):
    """Repeats a clip until it has ``num_frames``. A longer clip is truncated.

    Args:
        num_frames: The output length.
    """

    exportable = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        return F.loop(x, score, self.num_frames)


@dataclass
class Pad(LengthTransform):
    """Appends empty frames until a clip has ``num_frames``. A longer clip is truncated.

    Args:
        num_frames: The output length.
    """

    exportable = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        return F.pad(x, score, self.num_frames)


@dataclass
class Window(FrameRange):
    """Crops a clip to a fraction of its length.

    Args:
        share: The fraction of the frames to select.
        place: The position of the crop, from 0 at the clip's start to 1 at its end.
            (default: ``0.5``)
    """

    share: float
    place: float = 0.5

    deterministic = True

    def __post_init__(self) -> None:
        if not (0 < self.share <= 1 and 0 <= self.place <= 1):
            raise InputError(f"share must be in (0, 1] and place in [0, 1], got {self}")

    def compute_range(self, lengths: np.ndarray, draws: np.ndarray) -> Ranges:
        return compute_window(lengths, self.share, self.place)


@dataclass
class FillGaps(PoseTransform):
    """Interpolates a missing joint between two frames in which it is visible.

    It gets the lower of their scores. Gaps at the start and end of the clip stay missing.

    Args:
        max_gap: The longest gap to fill, in frames, or ``None`` for no limit. (default: ``None``)
    """

    max_gap: int | None = None

    deterministic = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        return F.fill_gaps(x, score, self.max_gap)


def compute_window(
    lengths: np.ndarray,
    fraction: float | np.ndarray,
    position: float | np.ndarray,
    min_frames: int = 1,
) -> Ranges:
    """Returns the crops of ``fraction`` of ``lengths`` at a relative ``position`` in [0, 1]."""
    new_lengths = np.rint(fraction * lengths).astype(np.int64).clip(min_frames, lengths)
    max_starts = lengths - new_lengths
    starts = (position * (max_starts + 1)).astype(np.int64)
    return np.minimum(starts, max_starts), new_lengths
