"""The description of a batch that the host sends to the device."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_skeleton.transforms.time import FrameRange, FrameSampler


class BatchPlan[Array: (np.ndarray, Tensor)](NamedTuple):
    """A batch of N clips, M person slots, T frames and P present persons.

    Attributes:
        clip_index: ``[N]`` dataset indices.
        y: ``[N, K]`` 32-bit targets. After unpacking, floats are their bit patterns.
        is_rotated: ``[N]``, nonzero where the steps that may change the label apply.
        fps: ``[N]`` frame rates after resampling.
        weight: ``[N, T]`` interpolation weights.
        frames: ``[N, 2, T]`` source frames before and after each output frame.
        offsets: ``[N, M]`` buffer index of each person's first frame.
        person_ptr: ``[N + 1]`` boundaries of the clips in ``person_index``.
        person_index: ``[P]`` indices of the present persons among the ``N * M`` slots.
    """

    clip_index: Array
    y: Array
    is_rotated: Array
    fps: Array
    weight: Array
    frames: Array
    offsets: Array
    person_ptr: Array
    person_index: Array


def pack_plan(plan: BatchPlan[np.ndarray]) -> tuple[Tensor, Tensor]:
    """Packs ``plan`` into two tensors, since each tensor costs one copy to the device."""
    # The floats travel as their bit patterns.
    floats = np.column_stack([plan.fps, plan.weight]).astype(np.float32).view(np.int32)
    frames = plan.frames.reshape(len(plan.frames), -1)
    clips = np.column_stack(
        [plan.clip_index, plan.is_rotated, plan.y.view(np.int32), floats, frames, plan.offsets]
    )
    persons = np.concatenate([plan.person_ptr, plan.person_index], dtype=np.int64)
    return torch.from_numpy(clips.astype(np.int32)), torch.from_numpy(persons)


def unpack_plan(
    clips: Tensor, persons: Tensor, num_frames: int, target_size: int
) -> BatchPlan[Tensor]:
    """The inverse of :func:`pack_plan`. It returns views, and launches no kernel."""
    boundaries = list(accumulate([2, target_size, 1 + num_frames, 2 * num_frames]))
    integers, y, floats, frames, offsets = clips.tensor_split(boundaries, dim=1)
    floats = floats.view(torch.float32)
    return BatchPlan(
        clip_index=integers[:, 0],
        y=y,
        is_rotated=integers[:, 1],
        fps=floats[:, 0],
        weight=floats[:, 1:],
        frames=frames.unflatten(1, (2, num_frames)),
        offsets=offsets,
        person_ptr=persons[: len(clips) + 1],
        person_index=persons[len(clips) + 1 :],
    )


def sample_frames(
    lengths: np.ndarray, ranges: Sequence[FrameRange], resample: FrameSampler
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draws ``ranges`` and then ``resample`` for clips of ``lengths [N]``, as one index map.

    Returns:
        The source frames ``[N, 2, T]``, their interpolation weights ``[N, T]``, and the clips'
        lengths ``[N]`` before ``resample``.
    """
    # One row per clip consumes the generator in the same order as transforming clip by clip.
    draws = torch.rand(len(lengths), sum(step.num_draws for step in ranges)).double().numpy()
    maps = []
    for step in ranges:
        starts, new_lengths = step.compute_range(lengths, draws[:, : step.num_draws].T)
        maps.append((starts[:, None, None], lengths[:, None, None] - 1))
        draws = draws[:, step.num_draws :]
        lengths = new_lengths

    times = resample.times(torch.from_numpy(lengths)).numpy()
    frames = np.stack([np.floor(times), np.ceil(times)], axis=1).astype(np.int64)
    weight = (times - frames[:, 0]).astype(np.float32)
    for starts, last_frames in reversed(maps):
        frames = (frames + starts).clip(0, last_frames)
    return frames, weight, lengths
