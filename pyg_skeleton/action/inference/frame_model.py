"""Running a per-frame model over a recording, in chunks and at the frame rate of its training."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_skeleton.action.inference.frames import Block, FramePredictions
from pyg_skeleton.action.inference.track_crops import plan_crops
from pyg_skeleton.action.tasks import Task
from pyg_skeleton.data import SkeletonData
from pyg_skeleton.data.tracks import Tracks, rank_tracks
from pyg_skeleton.transforms.functional import interpolate

# The persons times the frames of a chunk, without its context.
_CHUNK_POSES = 4096
# Frame rates whose ratio is this close to 1 are equal. Augmentation covers far more.
_FPS_TOLERANCE = 0.05
# Added before rounding a position down, which division may have left just below a frame.
EPSILON = 1e-6


class PoseWindow(NamedTuple):
    """The ascending track indices ``[P]``, ``x [P, V, T, C]`` and ``score [P, V, T]``."""

    tracks: np.ndarray
    x: Tensor
    score: Tensor


def compute_frame_step(fps: float, model_fps: float | None) -> float:
    """Return the number of input frames per model frame: 1 if either rate is unknown."""
    step = fps / (model_fps or math.nan)
    return step if abs(step - 1) > _FPS_TOLERANCE else 1.0


class ResampledTracks:
    """A recording at the frame rate ``fps``, with at most ``max_persons`` in a frame.

    Attributes:
        step: The number of the recording's frames per resampled frame.
        num_frames: The number of resampled frames.
    """

    def __init__(self, tracks: Tracks, fps: float | None) -> None:
        self.tracks = _limit_persons(tracks)
        self.step = compute_frame_step(tracks.fps, fps)
        self.num_frames = math.floor((tracks.num_frames - 1) / self.step + EPSILON) + 1

    def find_rows(self, start: int, end: int) -> slice:
        """Return the rows of the poses that the frames ``[start, end)`` are interpolated from."""
        first, last = self._get_source_range(start, end)
        return slice(*self.tracks.frame.searchsorted([first, last + 1]))

    def find_source_frames(self, start: int, end: int) -> np.ndarray:
        """Return the recording's nearest frame for each of the frames ``[start, end)``."""
        return np.ceil(np.arange(start, end) * self.step - 0.5).astype(int)

    def extract_window(self, start: int, end: int) -> PoseWindow:
        """Return the frames ``[start, end)``. Those outside the recording have score 0."""
        persons, dense_x = self._scatter_rows(self.tracks.x, start, end)
        _, dense_score = self._scatter_rows(self.tracks.score, start, end)
        x = torch.from_numpy(dense_x)
        score = torch.from_numpy(dense_score)
        if self.step != 1:
            first, last = self._get_source_range(start, end)
            times = torch.arange(start, end, dtype=torch.float64) * self.step - first
            x, score = interpolate(x, score, times.clamp(0, last - first))
        return PoseWindow(persons, x.transpose(1, 2), score.mT)

    def extract_values(self, values: np.ndarray, start: int, end: int) -> np.ndarray:
        """Return ``values [poses, ...]`` as ``[P, T, ...]``, aligned with :meth:`extract_window`."""
        first, _ = self._get_source_range(start, end)
        _, dense = self._scatter_rows(values, start, end)
        return dense.take(self.find_source_frames(start, end) - first, axis=1)

    def _scatter_rows(
        self, values: np.ndarray, start: int, end: int
    ) -> tuple[np.ndarray, np.ndarray]:
        first, last = self._get_source_range(start, end)
        rows = self.find_rows(start, end)
        persons, slots = np.unique(self.tracks.track[rows], return_inverse=True)
        frames = self.tracks.frame[rows] - first
        dense = np.zeros((len(persons), last + 1 - first, *values.shape[1:]), values.dtype)
        dense[slots, frames] = values[rows]
        return persons, dense

    def _get_source_range(self, start: int, end: int) -> tuple[int, int]:
        return math.floor(start * self.step), math.ceil((end - 1) * self.step)


@dataclass
class FrameModel:
    """A per-frame ``model``, its ``task``, and the ``fps`` that it was trained at."""

    model: Any
    task: Task
    fps: float | None

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def predict_frames(self, tracks: Tracks) -> FramePredictions:
        blocks = self._iterate_blocks(tracks, self.predict_poses)
        return FramePredictions.from_blocks(
            self.task.class_names, tracks.track_names, tracks, blocks
        )

    def average_clips(self, clips: Iterable[SkeletonData], embed: bool = False) -> Tensor:
        """Return each clip's mean predictions, or its mean features if ``embed``."""
        function = self.model.forward_features if embed else self.predict_poses
        means = []
        for clip in clips:
            blocks = self._iterate_blocks(Tracks.from_clip(clip), function)
            means.append(np.concatenate([values for _, _, values in blocks]).mean(axis=0))
        return torch.from_numpy(np.stack(means)) if means else torch.empty(0, self.task.num_outputs)

    def predict_poses(self, x: Tensor, score: Tensor, clip_index: Tensor) -> Tensor:
        return self.task.activate(self.model(x, score, clip_index))

    def run_scene(
        self,
        function: Callable[..., Tensor],
        x: Tensor,
        score: Tensor,
        scenes: np.ndarray | None = None,
    ) -> Tensor:
        """Call ``function`` in eval mode and float32. By default, all persons are in one scene."""
        if self.model.training:
            self.model.eval()
        device = self.device
        clip_index = torch.tensor([0] * len(x) if scenes is None else scenes, dtype=torch.long).to(
            device
        )
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            return function(x.to(device), score.to(device), clip_index).cpu()

    def extract_context(
        self, recording: ResampledTracks, start: int, end: int
    ) -> tuple[int, PoseWindow]:
        """Return the first frame and the poses of the receptive field of ``[start, end)``."""
        before, after = self.model.receptive_field
        first = max(start - before, 0)
        return first, recording.extract_window(first, min(end + after, recording.num_frames))

    def find_model_frames(self, recording: ResampledTracks, frames: np.ndarray) -> np.ndarray:
        """Return the nearest resampled frames, or the preceding ones for a causal model."""
        positions = frames / recording.step + (EPSILON if self.model.causal else 0.5)
        return positions.astype(int).clip(max=recording.num_frames - 1)

    def _iterate_blocks(self, tracks: Tracks, function: Callable[..., Tensor]) -> Iterator[Block]:
        """Yield the result of ``function`` for each pose, from the nearest model frame."""
        recording = ResampledTracks(tracks, self.fps)
        tracks = recording.tracks
        model_frames = self.find_model_frames(recording, tracks.frame)
        for start, end in self._split_frames(recording, 0, recording.num_frames):
            rows = slice(*model_frames.searchsorted([start, end]))
            first, window = self.extract_context(recording, start, end)
            if not len(window.tracks):
                continue
            persons = tracks.track[rows]
            slots = window.tracks.searchsorted(persons).clip(max=len(window.tracks) - 1)
            columns = model_frames[rows] - first
            is_present = window.score.any(dim=1).numpy()
            is_valid = is_present[slots, columns] & (window.tracks[slots] == persons)
            frames = tracks.frame[rows]
            for batch in plan_crops(self.model, is_present, np.unique(slots[is_valid])):
                crops = list(zip(batch.persons.tolist(), batch.starts.tolist(), strict=True))
                x, score = (
                    torch.stack(
                        [tensor[person].narrow(1, offset, batch.length) for person, offset in crops]
                    )
                    for tensor in (window.x, window.score)
                )
                outputs = self.run_scene(function, x, score, batch.scenes).numpy()
                row_by_slot = np.full(len(window.tracks), -1)
                row_by_slot[batch.persons.compress(batch.is_target)] = np.flatnonzero(
                    batch.is_target
                )
                is_selected = is_valid & (row_by_slot[slots] >= 0)
                batch_rows = row_by_slot.take(slots[is_selected])
                batch_columns = columns[is_selected] - batch.starts[batch_rows]
                yield persons[is_selected], frames[is_selected], outputs[batch_rows, batch_columns]

    def _split_frames(
        self, recording: ResampledTracks, start: int, end: int
    ) -> Iterator[tuple[int, int]]:
        """Halve ``[start, end)`` until its poses fit in a chunk, or its context would dominate."""
        length = end - start
        min_length = 2 * sum(self.model.receptive_field) + 2
        person_count = len(np.unique(recording.tracks.track[recording.find_rows(start, end)]))
        if person_count * length <= _CHUNK_POSES or length < min_length:
            yield start, end
        else:
            yield from self._split_frames(recording, start, start + length // 2)
            yield from self._split_frames(recording, start + length // 2, end)


def _limit_persons(tracks: Tracks) -> Tracks:
    """In each frame, keep the ``max_persons`` tracks with the highest total score."""
    if not tracks.max_persons or len(tracks.track_names) <= tracks.max_persons:
        return tracks
    ranking = rank_tracks(tracks.track, tracks.score)
    ranks = np.zeros(len(tracks.track_names), int)
    ranks[ranking] = np.arange(len(ranking))
    order = np.lexsort((ranks[tracks.track], tracks.frame))
    rank_in_frame = np.arange(len(order)) - tracks.frame.searchsorted(tracks.frame)
    rows = order[rank_in_frame < tracks.max_persons]
    arrays = {name: getattr(tracks, name)[rows] for name in ("x", "score", "frame", "track")}
    return replace(tracks, **arrays)
