"""Parsing times given in frames, in seconds or as ``[[hours:]minutes:]seconds``."""

import math
import re
from typing import NamedTuple

from pyg_skeleton.data import TimeAxis
from pyg_skeleton.errors import InputError, check_positive
from pyg_skeleton.io.rows import parse_number

UNITS = {
    **dict.fromkeys(("f", "frame", "frames"), "frames"),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds", "time"), "seconds"),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), "milliseconds"),
}
_TIME = re.compile(r"((?:\d+:){0,2})(\d*[.,]?\d+(?:e[-+]?\d\d?)?)\s*([a-z]*)")
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}\s*[a-z]*", re.IGNORECASE)


class Time(NamedTuple):
    """``unit`` is ``seconds``, ``frames`` for the file's numbers, or ``indices``, from 0."""

    value: float
    unit: str

    def to_frames(self, fps: float) -> int:
        """This duration as a number of frames."""
        return self.to_index(TimeAxis(), fps)

    def to_index(self, time_axis: TimeAxis, fps: float) -> int:
        """The frame index of this frame number or timestamp of a file."""
        if self.unit == "indices":
            return round(self.value)
        if self.unit == "frames":
            return time_axis.find_frame_index(round(self.value))
        if math.isnan(fps):
            raise InputError("seconds need a frame rate; add an fps column or set fps")
        return time_axis.find_time_index(self.value, fps)


def is_time(text: str) -> bool:
    return bool(_TIME.fullmatch(text.lower()))


def check_digit_grouping(text: str, separators: str) -> None:
    """Raises if one of ``separators`` could be a thousands separator in ``text``, as in ``1,000``."""
    match = _GROUPED_DIGITS.fullmatch(text)
    if match and match[1] in separators:
        raise InputError(
            f"{text!r} could have a thousands separator; remove it, or write a fraction as in 1.25"
        )


def parse_time(text: str, unit: str | None) -> Time:
    """Parses ``45f``, ``1.5s``, ``20ms``, ``0:01.5``, or a plain number in ``unit``."""
    match = _TIME.fullmatch(text.lower())
    if not match:
        raise InputError(f"invalid time {text!r}; expected a value such as 45f, 1.5s or 0:01.5")
    clock, number, suffix = match.groups()
    if clock:
        unit = "seconds"
    elif suffix:
        unit = UNITS.get(suffix)
    if unit is None:
        raise InputError(
            f"{text!r} could be frames or seconds; name the columns start_frame and end_frame, or "
            "start_seconds and end_seconds, or set unit"
        )
    if unit == "frames":
        check_digit_grouping(text, ".,")
    whole_minutes = 0
    for field in clock.split(":")[:-1]:
        whole_minutes = 60 * whole_minutes + int(field)
    value = 60 * whole_minutes + parse_number(number)
    if unit == "frames" and value % 1:
        raise InputError(f"a time in frames must be an integer, got {text!r}")
    return Time(value / 1000, "seconds") if unit == "milliseconds" else Time(value, unit)


def parse_window_length(window: int | str, fps: float) -> int:
    """Converts the ``window`` option to a number of frames."""
    num_frames = parse_time(str(window), "frames").to_frames(fps)
    check_positive(window=num_frames)
    return num_frames
