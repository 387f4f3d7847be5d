"""Converting a recording's annotations to intervals of frame indices."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.files import normalize_name
from pyg_skeleton.io.annotations.binary_table import find_runs
from pyg_skeleton.io.annotations.manifest import Annotation, parse_id
from pyg_skeleton.io.annotations.observation import Observation
from pyg_skeleton.io.annotations.times import Time, parse_time
from pyg_skeleton.recipes import Collecting

DEFAULT_POINT_DURATION = "0.2s"

# Players and pose estimators disagree on a video's length by up to about this many seconds.
_END_TOLERANCE_SECONDS = 1
_END_TOLERANCE_FRAMES = 2
_DURATION_TOLERANCE = 0.02
_MAX_LISTED_ERRORS = 20


class Span(NamedTuple):
    """An annotation's interval in frame indices. ``end`` is exclusive."""

    start: int
    end: int
    row: Annotation

    @property
    def num_frames(self) -> int:
        return self.end - self.start


@dataclass
class SpanResolver:
    """Converts the rows of one recording.

    Attributes:
        frame_step: A file that lists every k-th frame may end up to k - 1 frames before its video.
        is_strict: If false, the effects of rounding times to frames are repaired and counted, and
            an individual's name need not be a track's if the recording has one track.
    """

    tracks: Tracks
    options: Collecting
    diagnostics: Counter[str]
    frame_step: int
    is_strict: bool

    def resolve(self, rows: Iterable[Annotation]) -> tuple[list[Span], list[str]]:
        """Returns the sorted spans of the rows with a label, and an error message per invalid row."""
        rows = [row for row in rows if row.label]
        track_names = self._map_track_names({row.track for row in rows if row.track})
        num_frames = self.tracks.num_frames
        tolerance = self.frame_step - 1 if self.is_strict else self._get_end_tolerance()
        get_number = self.tracks.time_axis.get_frame_number
        spans = []
        errors = []
        for row in rows:
            with add_error_context(f"row {row.line}"):
                start, end = self._resolve_interval(row)
            if not self.is_strict and start <= end <= num_frames + tolerance and start >= 0:
                if start >= min(end, num_frames):
                    self.diagnostics["events dropped that cover no frame"] += 1
                    continue
                self.diagnostics["events truncated at the recording's end"] += end > num_frames
            if num_frames < end <= num_frames + tolerance:
                end = num_frames
            if not 0 <= start < end <= num_frames:
                hint = "; for point events, set point_duration" if start == end else ""
                errors.append(
                    f"row {row.line}: frames {get_number(start)} to {get_number(end)} must satisfy "
                    f"{get_number(0)} <= start < end <= {get_number(num_frames)}, in the "
                    f"file's own frame numbers{hint}"
                )
            elif row.track is not None and row.track not in track_names:
                errors.append(
                    f"row {row.line}: no track {row.track!r} in "
                    f"{', '.join(self.tracks.track_names)}; map it to one in track_map"
                )
            else:
                spans.append(Span(start, end, row._replace(track=track_names.get(row.track or ""))))
        spans = _separate_points(_sort_spans(spans))
        return spans if self.is_strict else self._repair_overlaps(spans), errors

    def check_duration(self, observation: Observation) -> None:
        """Raises if the video's stated duration shows that the frame rate or the match is wrong."""
        if observation.duration is None:
            return
        expected = self._find_index(observation.duration)
        actual = self.tracks.num_frames
        if abs(expected - actual) <= max(self._get_end_tolerance(), _DURATION_TOLERANCE * actual):
            return
        is_shorter = actual < expected
        if observation.allows_shorter_poses if is_shorter else observation.allows_longer_poses:
            self.diagnostics["recordings whose length differs from that of their annotations"] += 1
            return
        raise InputError(
            f"{observation} covers {expected} frames, but the pose file has {actual}; check fps, and "
            "that both are of the same, single video. Rows that are not frames need a time column"
        )

    def _get_end_tolerance(self) -> int:
        fps = self.tracks.fps
        frames = _END_TOLERANCE_FRAMES if math.isnan(fps) else round(_END_TOLERANCE_SECONDS * fps)
        return frames + self.frame_step - 1

    def _find_index(self, time: Time) -> int:
        return time.to_index(self.tracks.time_axis, self.tracks.fps)

    def _resolve_interval(self, row: Annotation) -> tuple[int, int]:
        start = self._find_index(row.start) if row.start else 0
        end = row.end
        if row.is_point:
            return self._expand_point(start)
        if row.duration and row.start and row.start.unit == row.duration.unit:
            # Rounding the sum, not each term, keeps adjacent rows from overlapping.
            end = Time(round(row.start.value + row.duration.value, 9), row.start.unit)
        elif row.duration:
            return start, start + row.duration.to_frames(self.tracks.fps)
        return start, self._find_index(end) if end else self.tracks.num_frames

    def _expand_point(self, index: int) -> tuple[int, int]:
        duration = str(self.options.point_duration or DEFAULT_POINT_DURATION)
        length = max(parse_time(duration, "frames").to_frames(self.tracks.fps), 1)
        self.diagnostics[f"point events given a duration of {duration} (point_duration)"] += 1
        start = index - length // 2
        if not 0 <= index <= self.tracks.num_frames:
            return index, index + 1
        return max(start, 0), min(start + length, self.tracks.num_frames)

    def _map_track_names(self, names: set[str]) -> Mapping[str, str | None]:
        """The track of each valid one of ``names``. None means all individuals."""
        tracks = {parse_id(name) or "": name for name in self.tracks.track_names if name}
        track_map = self.options.track_map or {}
        if not self.is_strict and len(self.tracks.track_names) == 1 and len(names) == 1:
            return dict.fromkeys(names)
        normalized_tracks = {normalize_name(key): name for key, name in tracks.items()}
        mapping: dict[str, str | None] = {}
        for name in names:
            target = track_map.get(name, name)
            if target is None:
                mapping[name] = None
            elif track := tracks.get(
                str(target), normalized_tracks.get(normalize_name(str(target)))
            ):
                mapping[name] = track
        return mapping

    def _is_rounding_overlap(self, end: Time | None, start: Time | None) -> bool:
        if not (end and start and end.unit == start.unit == "seconds"):
            return False
        return round((end.value - start.value) * self.tracks.fps, 1) < 1

    def _repair_overlaps(self, spans: Sequence[Span]) -> list[Span]:
        """Merges overlapping events of one class, and removes overlaps shorter than a frame."""
        result: list[Span] = []
        last_indices: dict[tuple[str | None, str], int] = {}
        for span in spans:
            key = (span.row.track, span.row.label)
            index = last_indices.get(key)
            if index is not None and span.start < result[index].end:
                self.diagnostics["overlapping events of one class merged"] += 1
                result[index] = result[index]._replace(end=max(span.end, result[index].end))
            else:
                last_indices[key] = len(result)
                result.append(span)
        result = _sort_spans(result)
        for first, second in _iterate_neighbors(result):
            earlier = result[first]
            later = result[second]
            shares_one_frame = earlier.start < later.start == earlier.end - 1 < later.end - 1
            if shares_one_frame and self._is_rounding_overlap(earlier.row.end, later.row.start):
                self.diagnostics["overlaps shorter than a frame removed"] += 1
                result[first] = earlier._replace(end=earlier.end - 1)
        return result


def compute_majority(
    annotator_spans: Mapping[str, Sequence[Span]], num_frames: int, diagnostics: Counter[str]
) -> list[Span]:
    """The frames of each class and track that more than half of the annotators marked."""
    groups: dict[tuple[str | None, str], list[Span]] = defaultdict(list)
    for spans in annotator_spans.values():
        for span in spans:
            groups[span.row.track, span.row.label].append(span)
    result = []
    for spans in groups.values():
        votes = np.zeros(num_frames, np.int32)
        span_indices = np.zeros(num_frames, np.int32)
        for index, (start, end, _) in enumerate(spans):
            votes[start:end] += 1
            span_indices[start:end] = index
        has_majority = 2 * votes > len(annotator_spans)
        dropped_count = np.count_nonzero(votes) - np.count_nonzero(has_majority)
        diagnostics["annotated frames dropped that have no majority"] += int(dropped_count)
        for start, end in find_runs(has_majority):
            result.append(Span(start, end, spans[span_indices[start]].row._replace(annotator=None)))
    return _sort_spans(result)


def find_overlaps(spans: Sequence[Span]) -> Iterator[str]:
    """Yields an error message per span that overlaps an earlier one of its track."""
    active_spans: list[Span] = []
    for span in spans:
        active_spans = [other for other in active_spans if other.end > span.start]
        for other in active_spans:
            if None in (span.row.track, other.row.track) or span.row.track == other.row.track:
                hint = ""
                if span.row.label != other.row.label:
                    task = "multilabel" if span[:2] == other[:2] else "segmentation"
                    hint = f" (overlapping classes need task={task!r}, or a selection in behaviors)"
                yield f"row {span.row.line} overlaps row {other.row.line}{hint}"
                break
        active_spans.append(span)


def raise_errors(errors: Sequence[str]) -> None:
    if errors:
        omitted_count = len(errors) - _MAX_LISTED_ERRORS
        suffix = f"; and {omitted_count} more" if omitted_count > 0 else ""
        raise InputError("; ".join(errors[:_MAX_LISTED_ERRORS]) + suffix)


def _sort_spans(spans: Iterable[Span]) -> list[Span]:
    return sorted(spans, key=lambda span: (span.start, span.end))


def _iterate_neighbors(
    spans: Sequence[Span], points_only: bool = False
) -> Iterator[tuple[int, int]]:
    """Yields the indices of consecutive spans of one track."""
    indices = defaultdict(list)
    for index, span in enumerate(spans):
        if span.row.is_point or not points_only:
            indices[span.row.track].append(index)
    for track_indices in indices.values():
        yield from pairwise(track_indices)


def _separate_points(spans: list[Span]) -> list[Span]:
    """Divides the overlap of two point events between them, unless they are simultaneous."""
    for first, second in _iterate_neighbors(spans, points_only=True):
        earlier = spans[first]
        later = spans[second]
        boundary = (earlier.end + later.start) // 2
        is_simultaneous = earlier.row.start == later.row.start
        if later.start < earlier.end and earlier.start < boundary and not is_simultaneous:
            spans[first] = earlier._replace(end=boundary)
            spans[second] = later._replace(start=boundary)
    return _sort_spans(spans)
