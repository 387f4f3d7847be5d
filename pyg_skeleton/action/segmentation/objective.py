"""The batches and the loss of per-frame training."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from pyg_skeleton.action.inference.frame_model import ResampledTracks
from pyg_skeleton.action.segmentation.targets import FrameTargets
from pyg_skeleton.models import SegmentationLoss
from pyg_skeleton.training import Objective
from pyg_skeleton.training.loading import BatchSource
from pyg_skeleton.transforms.windows import (
    Windows,
    WindowSampler,
    augment_windows,
    draw_spliced_intervals,
)

_SPLICE_PROBABILITY = 0.5


class WindowBatches(BatchSource):
    """Windows of ``length`` frames. A window's index is ``start * len(recordings) + recording``."""

    uses_workers = False

    def __init__(
        self, recordings: Sequence[ResampledTracks], targets: FrameTargets, length: int
    ) -> None:
        self.recordings = recordings
        self.targets = targets
        self.length = length
        frame_labels = [
            _merge_person_labels(*pair) for pair in zip(recordings, targets.labels, strict=True)
        ]
        self.labeled_frame_count = sum(int(item.any(dim=1).sum()) for item in frame_labels)
        self._sampler = WindowSampler(frame_labels)
        self._boundaries = [_find_boundaries(labels) for labels in frame_labels]

    def draw_indices(self, count: int) -> Tensor:
        recordings, starts = self._sampler.draw_windows(count, self.length)
        return starts * len(self.recordings) + recordings

    def plan(self, indices: Sequence[int]) -> Sequence[Tensor]:
        windows = [self._extract_window(index, slot) for slot, index in enumerate(indices)]
        return list(map(torch.cat, zip(*windows, strict=True)))

    def assemble(self, *inputs: Tensor) -> Windows:
        return augment_windows(Windows(*inputs))

    def _extract_window(self, index: int, clip_index: int) -> Windows:
        start, recording_index = divmod(index, len(self.recordings))
        end = start + self.length
        rng = np.random.default_rng(abs(index))
        if rng.random() < _SPLICE_PROBABILITY:
            intervals = draw_spliced_intervals(self._boundaries[recording_index], start, end, rng)
            chunks = [
                self._extract_frames(recording_index, *item, clip_index) for item in intervals
            ]
            x, score, clip_indices, targets, mask = zip(*chunks, strict=True)
            # Chunks must have equally many individuals, and a window at least one.
            if len(x[0]) and len(set(map(len, x))) == 1:
                poses = torch.cat(x, dim=2), torch.cat(score, dim=2)
                return Windows(*poses, clip_indices[0], torch.cat(targets, 1), torch.cat(mask, 1))
        return self._extract_frames(recording_index, start, end, clip_index)

    def _extract_frames(
        self, recording_index: int, start: int, end: int, clip_index: int
    ) -> Windows:
        recording = self.recordings[recording_index]
        persons, x, score = recording.extract_window(start, end)
        labels = recording.extract_values(self.targets.labels[recording_index], start, end)
        targets = labels[..., self.targets.columns]
        if not self.targets.task.is_multilabel:
            targets = targets.argmax(axis=-1)
        mask = torch.from_numpy(labels.any(axis=-1))
        clip_indices = torch.full((len(persons),), clip_index)
        return Windows(x, score, clip_indices, torch.from_numpy(targets), mask)


class SegmentationObjective(Objective):
    """The per-frame loss. An epoch has about as many frames as are labeled."""

    def __init__(self, model: Module, batches: WindowBatches) -> None:
        super().__init__()
        labels = np.concatenate(batches.targets.labels)
        counts = labels[:, batches.targets.columns].sum(axis=0)
        self.model = model
        self.loss = SegmentationLoss(torch.from_numpy(counts / labels.any(axis=1).sum()))
        self.batches = batches

    def draw_batches(self, batch_size: int) -> list[list[int]]:
        batches = self.batches
        batch_count = math.ceil(batches.labeled_frame_count / (batch_size * batches.length))
        return batches.draw_indices(batch_count * batch_size).view(batch_count, -1).tolist()

    def forward(self, batch: Windows) -> dict[str, Tensor]:
        logits = self.model(batch.x, batch.score, batch.clip_index)
        return {"loss": self.loss(logits, batch.targets, batch.mask)}


def _merge_person_labels(recording: ResampledTracks, labels: np.ndarray) -> Tensor:
    """Return whether any person has each class, in each resampled frame."""
    merged = np.zeros((recording.tracks.num_frames, labels.shape[1]), bool)
    rows, columns = labels.nonzero()
    merged[recording.tracks.frame.take(rows), columns] = True
    frames = recording.find_source_frames(0, recording.num_frames)
    return torch.from_numpy(merged.take(frames, axis=0))


def _find_boundaries(labels: Tensor) -> np.ndarray:
    """Return 0, the frames at which ``labels [T, K]`` change, and T."""
    changes = (labels[1:] != labels[:-1]).any(dim=1).nonzero()[:, 0] + 1
    return np.array([0, *changes.tolist(), len(labels)])
