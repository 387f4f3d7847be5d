"""Preprocessed clips in one buffer, from which a batch is gathered by index."""

import math
from collections.abc import Iterable, Sequence
from itertools import batched, groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.layout import Layout
from pyg_skeleton.transforms import Pipeline
from pyg_skeleton.transforms import functional as F

# The offset of a person slot that a clip does not fill. Its indices clamp to the empty frame.
_ABSENT_OFFSET = -(2**30)
_CLIPS_PER_CHUNK = 128
_SIZE_SAMPLE_COUNT = 16


class Clip(NamedTuple):
    """Coordinates ``[M, T, V, C]``, confidences ``[M, T, V]`` and the frame rate."""

    x: Tensor
    score: Tensor
    fps: float

    @property
    def nbytes(self) -> int:
        return self.x.nbytes + self.score.nbytes

    def transform(self, pipeline: Pipeline, layout: Layout, image_size: Sequence[int] = ()) -> Clip:
        x, score, fps_ratio = pipeline.apply(self.x, self.score, layout, image_size, self.fps)
        return Clip(x, score, self.fps * fps_ratio)


class FrameBuffer:
    """The frames of all persons of ``clips``, concatenated after one empty frame.

    The poses stay on the device of ``clips``. The attributes are host arrays.

    Attributes:
        num_persons: Each clip's number of persons.
        num_frames: Each clip's number of frames.
        fps: Each clip's frame rate.
    """

    def __init__(self, clips: Sequence[Clip]) -> None:
        self._x = _concatenate_frames([clip.x for clip in clips])
        self._score = _concatenate_frames([clip.score for clip in clips])
        self._is_present = (self._score.amax(dim=1) > 0).numpy(force=True)
        self.num_persons, self.num_frames = np.array([clip.x.shape[:2] for clip in clips]).T
        self.fps = np.array([clip.fps for clip in clips])
        sizes = self.num_persons * self.num_frames
        self._offsets = 1 + sizes.cumsum() - sizes

    def get_person_offsets(self, clip_index: np.ndarray, min_slots: int) -> np.ndarray:
        """Returns the index of each person's first frame, padded to ``[N, M]``."""
        num_persons = self.num_persons[clip_index, None]
        slots = np.arange(max(num_persons.max(), min_slots))
        offsets = self._offsets[clip_index, None] + slots * self.num_frames[clip_index, None]
        return np.where(slots < num_persons, offsets, _ABSENT_OFFSET)

    def find_present_persons(self, offsets: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Returns which persons at ``offsets [N, M]`` are visible in any of ``frames [N, T]``."""
        index = offsets[..., None] + frames[:, None]
        is_present = self._is_present.take(index, mode="clip")
        return is_present.any(axis=2)

    def interpolate(
        self, offsets: Tensor, frames: Tensor, weight: Tensor, blend_missing: bool
    ) -> F.Poses:
        """Blends the frame pairs ``[N, 2, T]`` of the persons at ``offsets [N, M]``.

        Returns:
            Coordinates ``[N, M, T, V, C]`` and confidences ``[N, M, T, V]``.
        """
        index = (offsets[:, :, None, None] + frames[:, None]).clamp_(min=0)
        x = self._x.index_select(0, index.flatten()).unflatten(0, index.shape)
        score = self._score.index_select(0, index.flatten()).unflatten(0, index.shape)
        return F.blend_poses(
            (x[:, :, 0], score[:, :, 0]),
            (x[:, :, 1], score[:, :, 1]),
            weight[:, None],
            blend_missing,
        )


def load_clip(dataset: SkeletonDataset, index: int) -> Clip:
    x, score, fps = dataset.load_poses(index)
    return Clip(x, score, math.nan if fps is None else fps)


def estimate_buffer_bytes(dataset: SkeletonDataset, pipeline: Pipeline) -> float:
    """Extrapolates the size of ``dataset`` after ``pipeline`` from a few evenly spaced clips."""
    pose_counts = [entry.persons * entry.frames for entry in dataset.entries]
    sample = range(0, len(dataset), math.ceil(len(dataset) / _SIZE_SAMPLE_COUNT))
    clips = [load_clip(dataset, index).transform(pipeline, dataset.skeleton) for index in sample]
    sample_pose_count = max(sum(pose_counts[index] for index in sample), 1)
    return sum(clip.nbytes for clip in clips) * sum(pose_counts) / sample_pose_count


def preprocess_dataset(
    dataset: SkeletonDataset, pipeline: Pipeline, device: torch.device
) -> list[Clip]:
    """Returns every clip after ``pipeline``, on ``device``.

    If all steps accept a batch dimension, they run on the device, on chunks of equal shape and fps.
    """
    layout = dataset.skeleton
    entries = dataset.entries
    shapes = [(entry.persons, entry.frames, entry.fps or 0) for entry in entries]
    order = sorted(range(len(dataset)), key=shapes.__getitem__)
    clips: Iterable[Clip] = (load_clip(dataset, index) for index in order)
    batched_pipeline = pipeline
    if not all(step.exportable for step in pipeline.steps):
        clips = (
            load_clip(dataset, i).transform(pipeline, layout, entries[i].image_size) for i in order
        )
        batched_pipeline = Pipeline([])

    results: list[Clip] = []
    for _, group in groupby(clips, key=lambda clip: (clip.x.shape, str(clip.fps))):  # NaN != NaN.
        for chunk in batched(group, _CLIPS_PER_CHUNK):  # noqa: B911
            x = torch.stack([clip.x for clip in chunk]).to(device)
            score = torch.stack([clip.score for clip in chunk]).to(device)
            x, score, fps_ratio = batched_pipeline.apply(x, score, layout, fps=chunk[0].fps)
            for clip, clip_x, clip_score in zip(
                chunk, x.contiguous(), score.contiguous(), strict=True
            ):
                results.append(Clip(clip_x, clip_score, clip.fps * fps_ratio))
    return [results[position] for position in np.argsort(order)]


def _concatenate_frames(tensors: Sequence[Tensor]) -> Tensor:
    empty_frame = tensors[0].new_zeros(1, *tensors[0].shape[2:])
    return torch.cat([empty_frame, *(tensor.flatten(0, 1) for tensor in tensors)])
