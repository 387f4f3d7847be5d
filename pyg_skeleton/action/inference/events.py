"""Debouncing a stream's labels into start and end events."""

import math
from collections.abc import Mapping
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np

from pyg_skeleton.action.inference.clock import FRAME_TOLERANCE, FrameClock
from pyg_skeleton.action.inference.frames import LabelRule
from pyg_skeleton.action.inference.prediction import Prediction
from pyg_skeleton.errors import add_error_context
from pyg_skeleton.io.annotations.times import parse_window_length

_DEFAULT_DEBOUNCE_SECONDS = 0.2
_DEFAULT_DEBOUNCE_FRAMES = 5

# A person and a label.
_Key = tuple[str, str]


class Event(NamedTuple):
    """The start or the end of an action in a stream.

    ``frame`` counts from the stream's first frame. It is the action's first frame or its exclusive
    end, and therefore precedes the update that emits the event. ``seconds`` is its timestamp, or
    ``None`` without timestamps and a frame rate.
    """

    kind: Literal["start", "end"]
    person: str
    label: str
    frame: int
    seconds: float | None


class _Instant(NamedTuple):
    position: float
    seconds: float


class EventDetector:
    """Emits an event once a label has been present, or absent, for the whole of ``debounce``."""

    def __init__(self, rule: LabelRule, clock: FrameClock, debounce: int | str | None) -> None:
        self._rule = rule
        self._clock = clock
        self._debounce = debounce
        self._get_debounce_frames()  # An invalid value must raise here, not at the first frame.
        self._active: set[_Key] = set()
        self._changes: dict[_Key, _Instant] = {}  # When each unconfirmed change began.
        self._now = _Instant(0, math.nan)

    def update(self, predictions: Mapping[str, Prediction], timestamp: float | None) -> list[Event]:
        """Return the events that the predictions for the clock's frame confirm, the ends first."""
        position = self._clock.position
        self._now = _Instant(
            position, position / self._clock.fps if timestamp is None else timestamp
        )
        present: set[_Key] = set()
        for person, prediction in predictions.items():
            if not prediction.is_unknown:
                is_selected = self._rule.select_labels(np.array([*prediction.scores.values()]))
                present.update((person, name) for name in compress(prediction.scores, is_selected))
        self._changes = {key: self._changes.get(key, self._now) for key in present ^ self._active}
        if not self._changes:
            return []
        latest_onset = position + 1 - self._get_debounce_frames() + FRAME_TOLERANCE
        keys = [key for key, onset in self._changes.items() if onset.position <= latest_onset]
        return sorted(self._toggle_label(key, self._changes.pop(key)) for key in keys)

    def flush(self) -> list[Event]:
        """End every active label where it disappeared, or else after the last frame."""
        frame_seconds = 1 / self._clock.fps if self._clock.fps > 0 else 0
        end = _Instant(self._now.position + 1, self._now.seconds + frame_seconds)
        events = [
            self._toggle_label(key, self._changes.get(key, end)) for key in sorted(self._active)
        ]
        self._changes.clear()
        return events

    def _toggle_label(self, key: _Key, instant: _Instant) -> Event:
        self._active ^= {key}
        seconds = None if math.isnan(instant.seconds) else instant.seconds
        return Event(
            "start" if key in self._active else "end", *key, round(instant.position), seconds
        )

    def _get_debounce_frames(self) -> int:
        fps = self._clock.fps
        if self._debounce is None:
            return round(_DEFAULT_DEBOUNCE_SECONDS * fps) if fps > 0 else _DEFAULT_DEBOUNCE_FRAMES
        with add_error_context("debounce"):
            return parse_window_length(self._debounce, fps)
