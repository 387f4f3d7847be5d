"""A file's frame numbers and timestamps."""

from typing import Any

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.limits import check_limit


def index_frames(numbers: np.ndarray | None, seconds: np.ndarray | None = None) -> dict[str, Any]:
    """The time fields of a :class:`Recording`, including ``frame``, ``num_frames`` and ``fps``.

    Args:
        numbers: ``[D]`` the file's frame number of each pose. They may start anywhere, skip and
            repeat. If ``None``, frames are numbered from 0 by ``seconds``.
        seconds: ``[D]`` the file's timestamp of each pose, as float64. They are used only for
            ordering if they imply at most 1 fps, since their unit is then not seconds.
            (default: ``None``)
    """
    if numbers is None:
        numbers = _number_timestamps(np.asarray(seconds))
    is_integer = np.isfinite(numbers) & (numbers == np.round(numbers)) & (np.abs(numbers) < 2**53)
    if not is_integer.all():
        raise InputError(
            f"frame numbers must be integers, got {numbers[~is_integer][0]}; remove any row of units"
        )
    first_frame = int(numbers.min())
    frame = numbers.astype(np.int64) - first_frame
    fields = {"frame": frame, "num_frames": int(frame.max()) + 1, "first_frame": first_frame}
    if seconds is not None and np.isfinite(seconds).all():
        duration = float(np.ptp(seconds))
        if 0 < duration < frame.max():
            fields |= {"time": seconds, "fps": int(frame.max()) / duration}
    return fields


def _number_timestamps(seconds: np.ndarray) -> np.ndarray:
    """Gives distinct timestamps distinct numbers, in units of the median interval."""
    if not np.isfinite(seconds).all():
        raise InputError(f"timestamps must be finite, got {seconds[~np.isfinite(seconds)][0]}")
    unique_times, time_index = np.unique(seconds, return_inverse=True)
    if len(unique_times) < 2:
        return time_index
    intervals = np.diff(unique_times)
    steps = (intervals / np.median(intervals)).round().clip(min=1)
    check_limit("frames", int(min(steps.sum(), 2**62)), "split the recording")
    return np.concatenate([[0], steps.cumsum()])[time_index]
