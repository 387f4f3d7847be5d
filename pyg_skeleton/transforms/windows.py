"""Sampling and augmenting the training windows of per-frame models."""

import bisect
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_skeleton.errors import InputError
from pyg_skeleton.transforms.functional import Poses, blend_poses


class Windows(NamedTuple):
    """The individuals of a batch of windows. Frames outside a recording have score 0 and no mask."""

    x: Tensor  # [P, V, T, C]
    score: Tensor  # [P, V, T]
    clip_index: Tensor  # [P], numbered consecutively from 0.
    targets: Tensor  # Class indices [P, T], or multi-hot [P, T, K].
    mask: Tensor  # [P, T], false for frames that the loss ignores.


class WindowSampler:
    """Draws windows around labelled frames, those of rare classes more often.

    Args:
        labels: For each recording, a boolean ``[T, K]``: whether any individual has the class in
            that frame. Background is a class. A frame without any class is never a window's anchor.
        balance: A frame's weight is its rarest class's ``frequency ** -balance``.
            (default: ``0.3``)
    """

    def __init__(self, labels: Sequence[Tensor], balance: float = 0.3) -> None:
        is_labelled = torch.cat(list(labels))
        if not is_labelled.any():
            raise InputError("the training recordings have no labelled frame")
        class_weights = is_labelled.sum(dim=0).clamp(min=1) ** -balance
        self._cumulative_weights = (is_labelled * class_weights).amax(dim=1).double().cumsum(dim=0)
        self._offsets = torch.tensor([0, *map(len, labels)]).cumsum(dim=0)

    def draw_windows(self, count: int, length: int) -> tuple[Tensor, Tensor]:
        """Return each window's recording index and first frame. A window may cross either end."""
        thresholds = torch.rand(count, dtype=torch.float64) * self._cumulative_weights[-1]
        anchors = torch.searchsorted(self._cumulative_weights, thresholds, right=True)
        recordings = torch.searchsorted(self._offsets, anchors, right=True) - 1
        margins = length // 4 + torch.randint(max(length // 2, 1), (count,))
        return recordings, anchors - self._offsets[recordings] - margins


def augment_windows(
    windows: Windows,
    max_speed: float = 1.25,
    distortion: float = 0.1,
    drop_probability: float = 0.05,
) -> Windows:
    """Randomly resample, distort and occlude each window, on its device.

    Args:
        windows: The batch. The result has its central ``T / max_speed`` frames.
        max_speed: The speed is log-uniform between this and its reciprocal. (default: ``1.25``)
        distortion: The standard deviation of the entries of a random matrix, which is added to the
            identity to rotate, shear and stretch the scene. (default: ``0.1``)
        drop_probability: The probability that a joint is missing in an interval of random length.
            (default: ``0.05``)
    """
    x, score, clip_index, targets, mask = _resample_windows(windows, max_speed)
    count, joint_count, length, num_coords = x.shape
    noise = torch.randn(count, num_coords, num_coords, device=x.device)[clip_index]
    matrices = torch.eye(num_coords, device=x.device) + distortion * noise
    # Not a matmul, which TF32 or autocast would round.
    terms = [x[..., axis, None] * matrices[:, None, None, axis] for axis in range(num_coords)]
    x = functools.reduce(torch.add, terms)

    selector, center, radius = torch.rand(3, count, joint_count, 1, device=x.device)
    times = torch.linspace(0, 1, length, device=x.device)
    is_dropped = (selector < drop_probability) & ((times - center).abs() < radius.square())
    return Windows(x, score * ~is_dropped, clip_index, targets, mask)


def draw_spliced_intervals(
    boundaries: np.ndarray, start: int, end: int, rng: np.random.Generator
) -> list[tuple[int, int]]:
    """Replace the segments around a window's central one, so that their order is not memorized.

    Args:
        boundaries: The recording's frames at which the labels change, with 0 and its length.
        start: The window's first frame.
        end: The frame after its last.
        rng: The source of the segments.

    Returns:
        Intervals of frames whose lengths sum to ``end - start``.
    """
    edges = [start, *boundaries[(boundaries > start) & (boundaries < end)].tolist(), end]
    index = bisect.bisect(edges, (start + end) // 2)
    intervals = [(edges[index - 1], edges[index])]
    missing_before = edges[index - 1] - start
    missing_after = end - edges[index]
    while missing_before or missing_after:
        index = int(rng.integers(len(boundaries) - 1))
        first, last = boundaries[index : index + 2].tolist()
        if missing_before:
            length = min(last - first, missing_before)
            intervals.insert(0, (last - length, last))
            missing_before -= length
        else:
            length = min(last - first, missing_after)
            intervals.append((first, first + length))
            missing_after -= length
    return intervals


def _resample_windows(windows: Windows, max_speed: float) -> Windows:
    x, score, clip_index, targets, mask = windows
    count, _, length, _ = x.shape
    output_length = max(int(length / max_speed), 1)
    speed = max_speed ** (2 * torch.rand(count, 1, device=x.device)[clip_index] - 1)
    steps = torch.arange(output_length, device=x.device) - (output_length - 1) / 2
    times = ((length - 1) / 2 + speed * steps).clamp(0, length - 1)

    def select_poses(frames: Tensor) -> Poses:
        index = frames.long()[:, None].expand(-1, x.size(1), -1)
        positions = x.gather(2, index[..., None].expand(-1, -1, -1, x.size(3)))
        return positions.transpose(1, 2), score.gather(2, index).mT

    x, score = blend_poses(select_poses(times.floor()), select_poses(times.ceil()), times.frac())
    rows = torch.arange(count, device=x.device)[:, None]
    nearest = times.round().long()
    return Windows(
        x.transpose(1, 2), score.mT, clip_index, targets[rows, nearest], mask[rows, nearest]
    )
