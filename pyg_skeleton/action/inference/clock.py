"""The time axis of online inference."""

import math
from collections import deque
from statistics import median

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.resampling import compute_max_step

# Positions this close to a frame are at that frame, despite rounded timestamps.
FRAME_TOLERANCE = 0.05
# The number of recent intervals from which the frame rate and the typical step are estimated.
_INTERVAL_COUNT = 31
# In milliseconds, even 240 fps gives longer intervals. One such interval is only a pause.
_MAX_INTERVAL_SECONDS = 4.0


class FrameClock:
    """Converts timestamps to fractional frame positions, which start at 0.

    Args:
        fps: The frame rate. Without one, it is estimated from the timestamps.
    """

    def __init__(self, fps: float | None) -> None:
        self.position = -1.0
        self._fps = fps
        self._timestamp = math.nan
        self._intervals: deque[float] = deque(maxlen=_INTERVAL_COUNT)

    @property
    def fps(self) -> float:
        """The given or estimated frame rate, or NaN."""
        return self._fps or (1 / median(self._intervals) if self._intervals else math.nan)

    @property
    def max_step(self) -> float:
        """The longest interval, in frames, that is interpolated. The rule is that of files."""
        return compute_max_step(np.array(self._intervals) * self.fps)

    def advance(self, timestamp: float | None) -> None:
        """Move :attr:`position` to ``timestamp``, or by one frame without one."""
        if timestamp is not None and not math.isfinite(timestamp):
            raise InputError(f"timestamp must be finite, got {timestamp}")
        interval = math.nan if timestamp is None else timestamp - self._timestamp
        if interval <= 0:
            raise InputError(f"timestamp must increase, got {timestamp} after {self._timestamp}")
        self._timestamp = math.nan if timestamp is None else timestamp
        if math.isnan(interval):
            self.position += 1
            return
        self._intervals.append(interval)
        self.position += interval * self.fps
        max_interval = max(_MAX_INTERVAL_SECONDS, 4 / (self._fps or math.inf))
        if len(self._intervals) > 1 and min(self._intervals) > max_interval:
            raise InputError(
                f"timestamp must be in seconds, but it advances by {interval:g} per update; "
                "divide milliseconds by 1000, or set fps if frames are that rare"
            )
