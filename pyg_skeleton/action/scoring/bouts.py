"""Bouts: the segments of a timeline with their repetitions, and their summary per class."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

from pyg_skeleton.action.inference.frames import LabelRule
from pyg_skeleton.action.inference.inputs import ClipLike, expand_sources
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.inference.timeline import Detection, Segment
from pyg_skeleton.action.inference.windows import ALL_PERSONS
from pyg_skeleton.action.scoring.repetitions import count_repetitions
from pyg_skeleton.action.tasks.metrics import divide_or_none
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.files import PathLike

log = logging.getLogger(__name__)

_DETECTION_OPTIONS = {"window", "stride", "threshold", "per_person", "keep_unknown"}


class DetectedRecording(NamedTuple):
    """One pass of a model over a recording, from which all its tables are derived."""

    name: str
    tracks: Tracks
    detection: Detection

    def list_segments(self) -> list[dict[str, Any]]:
        return [{"file": self.name, **segment._asdict()} for segment in self.detection.segments]

    def list_bouts(self) -> list[dict[str, Any]]:
        rows = self.list_segments()
        for row, segment in zip(rows, self.detection.segments, strict=True):
            persons = None if segment.person == ALL_PERSONS else [segment.person]
            clip = self.tracks.to_clip(*_get_frame_indices(segment, self.tracks), persons)
            row["repetitions"] = count_repetitions(clip)
        return rows

    def summarize_bouts(self, recognizer: Recognizer) -> list[dict[str, Any]]:
        name, tracks, detection = self
        if math.isnan(tracks.fps):
            log.warning("%s has no frame rate; set fps (--fps) for durations in seconds", name)
        intervals = defaultdict(list)
        for segment in detection.segments:
            intervals[segment.person, segment.label].append(_get_frame_indices(segment, tracks))
        labels = list_action_names(recognizer)
        return [
            {"file": name, "person": person, "label": label}
            | _summarize_intervals(intervals[person, label], tracks.fps)
            for person in detection.frames.person_names or [ALL_PERSONS]
            for label in labels
        ]


def list_bouts(
    recognizer: Recognizer, files: PathLike | Iterable[PathLike], **options: Any
) -> list[dict[str, Any]]:
    """Return one row per segment: ``file``, the fields of :class:`Segment`, and ``repetitions``.

    Args:
        recognizer: The result of :func:`load`.
        files: A recording, a directory of recordings, or an iterable of those.
        **options: The arguments of :meth:`Recognizer.timeline`.
    """
    return [
        row for item in iterate_detections(recognizer, files, options) for row in item.list_bouts()
    ]


def summarize_bouts(
    recognizer: Recognizer, files: PathLike | Iterable[PathLike], **options: Any
) -> list[dict[str, Any]]:
    """Return one row per recording, person and class, including the classes without a bout.

    Args:
        recognizer: The result of :func:`load`.
        files: A recording, a directory of recordings, or an iterable of those.
        **options: The arguments of :meth:`Recognizer.timeline`.

    Returns:
        Rows with ``file``, ``person``, ``label`` and ``bouts``, and the ``total``, ``mean`` and
        ``latency`` of the bouts in both units, as in ``total_seconds`` and ``total_frames``.
        Latency runs from the recording's first frame to the first bout. A value is ``None`` if it
        needs a bout or a frame rate and there is none.
    """
    detections = iterate_detections(recognizer, files, options)
    return [row for item in detections for row in item.summarize_bouts(recognizer)]


def list_action_names(recognizer: Recognizer) -> list[str]:
    """Return the run's classes without the background."""
    return list(compress(recognizer.class_names, LabelRule.from_predictor(recognizer).is_action))


def iterate_detections(
    recognizer: Recognizer, files: ClipLike | Iterable[ClipLike], options: dict[str, Any]
) -> Iterator[DetectedRecording]:
    reading = {key: options[key] for key in options.keys() - _DETECTION_OPTIONS}
    settings = {key: options[key] for key in options.keys() & _DETECTION_OPTIONS}
    opener = recognizer.create_opener(**reading)
    for path in expand_sources(files, recognizer.has_estimator(options))[0]:
        tracks = opener.open_tracks(path)
        yield DetectedRecording(str(path), tracks, recognizer.detect(tracks, **settings))


def _get_frame_indices(segment: Segment, tracks: Tracks) -> tuple[int, int]:
    find_index = tracks.time_axis.find_frame_index
    return find_index(segment.start), find_index(segment.end)


def _summarize_intervals(intervals: Sequence[tuple[int, int]], fps: float) -> dict[str, Any]:
    total = sum(end - start for start, end in intervals)
    frames = {
        "total": total,
        "mean": divide_or_none(total, len(intervals)),
        "latency": min((start for start, _ in intervals), default=None),
    }
    summary: dict[str, Any] = {"bouts": len(intervals)}
    for key, value in frames.items():
        summary[f"{key}_seconds"] = None if value is None or math.isnan(fps) else value / fps
    return summary | {f"{key}_frames": value for key, value in frames.items()}
