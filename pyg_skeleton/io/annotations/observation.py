"""The output of an annotation reader, before it is matched to a pose file."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pyg_skeleton.io.annotations.manifest import Annotation
from pyg_skeleton.io.annotations.times import Time


class Media(NamedTuple):
    """A name by which an observation's pose file may be found.

    Attributes:
        name: A video's path on any computer, or an id.
        offset: The video's time, in seconds, at the annotations' time 0.
        track: The individual, if the name contains one.
    """

    name: str
    offset: float = 0.0
    track: str | None = None


@dataclass
class Observation:
    """The annotations of one video in one file.

    Attributes:
        media: Alternative names of the video, in order of priority.
        rows: At least one. A row with an empty label is not an event, and holds only metadata.
        name: The observation's id or tier, if a file can have several.
        duration: The video's duration, if the file states it.
        allows_shorter_poses: Whether a pose file may end well before ``duration``.
        allows_longer_poses: Whether it may end well after.
        pose_path: The pose file, if the annotations determine it without matching.
    """

    path: Path
    media: list[Media]
    rows: list[Annotation]
    name: str = ""
    duration: Time | None = None
    allows_shorter_poses: bool = True
    allows_longer_poses: bool = False
    pose_path: Path | None = None

    def __str__(self) -> str:
        return f"{self.path.name} ({self.name})" if self.name else self.path.name


@dataclass
class AnnotationFile:
    format: str
    observations: list[Observation]
    column_roles: dict[str, str] = field(default_factory=dict)
    diagnostics: Counter[str] = field(default_factory=Counter)


def have_shared_events(rows: Iterable[tuple[object, Annotation]]) -> bool:
    """Whether rows of two sources, given as ``(source, row)``, have one label at the same time."""
    events = [(*_get_bounds(row), source, row) for source, row in rows if row.label]
    last_events: dict[tuple[str, str | None], tuple[float, object]] = {}
    for start, end, source, row in sorted(events, key=lambda event: event[0]):
        key = (row.label, row.track)
        last_end, last_source = last_events.get(key, (-math.inf, source))
        if start < last_end and source != last_source:
            return True
        if end > last_end:
            last_events[key] = (end, source)
    return False


def _get_bounds(row: Annotation) -> tuple[float, float]:
    start = row.start.value if row.start else 0
    if row.is_point:
        return start, math.inf  # Annotators do not mark a point at exactly the same time.
    if row.duration:
        return start, start + row.duration.value
    return start, row.end.value if row.end else math.inf
