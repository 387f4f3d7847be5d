"""Hashes of a person's consecutive poses, which identify frames in any file, at any position."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from xxhash import xxh3_64_hexdigest

# Runs store the hashes, so these values must not change.
HASH_LENGTH = 16
# An n-gram in which fewer coordinates change could also occur in an unrelated recording.
_MIN_CHANGES = 12


def iterate_motion_hashes(x: np.ndarray, score: np.ndarray, stride: int = 1) -> Iterator[str]:
    """Yields a hash for each n-gram of poses in which the person moves.

    ``n`` is 2 for a pose of at least 24 coordinates, and larger for a smaller pose.

    Args:
        x: One person's float32 coordinates ``[T, V, C]``, 0 where missing.
        score: Their confidences ``[T, V]``.
        stride: Yield only every ``stride``-th hash, and the last. (default: ``1``)
    """
    is_present = score.any(axis=1)
    x = np.ascontiguousarray(x[is_present])
    is_visible = score[is_present] > 0
    step_count = math.ceil(2 * _MIN_CHANGES / math.prod(x.shape[1:]))
    if len(x) <= step_count:
        return
    is_tracked = is_visible[1:] & is_visible[:-1]
    has_changed = x[1:] != x[:-1]
    change_counts = np.sum(has_changed, axis=(1, 2), where=is_tracked[..., None])
    total_changes = sliding_window_view(change_counts, step_count).sum(axis=1)
    starts = np.flatnonzero(total_changes >= _MIN_CHANGES).tolist()
    for start in starts[:-1:stride] + starts[-1:]:
        yield xxh3_64_hexdigest(x[start : start + step_count + 1].data)
