"""The intermediate form between a recording and its tracks."""

from typing import NamedTuple

import numpy as np


class PoseRows(NamedTuple):
    """D poses: ``x [D, V, C]``, ``score [D, V]``, ``frame [D]`` and ``track [D]``.

    A missing joint has coordinates and a score of 0, and every pose has a visible joint.
    """

    x: np.ndarray
    score: np.ndarray
    frame: np.ndarray
    track: np.ndarray

    def select(self, rows: np.ndarray) -> PoseRows:
        """The poses at ``rows``, which are indices or a mask. If that is all of them, no copy."""
        is_identity = rows.all() if rows.dtype == bool else self._is_identity(rows)
        return self if is_identity else PoseRows(*(values[rows] for values in self))

    def _is_identity(self, rows: np.ndarray) -> bool:
        return len(rows) == len(self.frame) and np.array_equal(rows, self.indices)

    def sort_by_track(self) -> PoseRows:
        return self.select(np.lexsort((self.frame, self.track)))

    def sort_by_frame(self) -> PoseRows:
        return self.select(self.frame.argsort(kind="stable"))

    def get_positions(self, rows: np.ndarray) -> np.ndarray:
        """The coordinates at ``rows``, NaN where missing."""
        is_visible = self.score[rows] > 0
        return np.where(is_visible[..., None], self.x[rows], np.nan)

    @property
    def indices(self) -> np.ndarray:
        return np.arange(len(self.frame))
