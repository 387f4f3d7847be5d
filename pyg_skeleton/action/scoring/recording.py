"""A recording's annotations and predictions, from which every timeline metric is computed."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyg_skeleton.action.inference.timeline import Segment, to_file_time
from pyg_skeleton.action.inference.windows import ALL_PERSONS
from pyg_skeleton.action.scoring.frame_metrics import FrameLabels, find_intervals
from pyg_skeleton.data.time_axis import TimeAxis
from pyg_skeleton.data.tracks import group_rows
from pyg_skeleton.errors import add_error_context
from pyg_skeleton.files import PathLike, convert_parse_errors, normalize_name, write_atomically


class FrameScores(NamedTuple):
    """``values [D, K]`` probabilities, with each row's ``person [D]`` name and ``frame [D]`` index."""

    person: np.ndarray
    frame: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class ScoredRecording:
    """The annotations of one recording, and a run's predictions for it.

    Attributes:
        class_names: The run's classes without the background: the columns of ``scores``.
        events: The annotated intervals without the background. The person of one that names no
            track is ``"all"``.
        segments: The predicted intervals.
        scores: The per-frame probabilities.
        labeled: With sparse labels, the annotated intervals including the background. Other frames
            are not scored. ``None`` means that all frames are.
        annotator_events: Each annotator's ``events``, if there are several annotators.
        is_trained_on: Whether the run was trained on any of the frames.
        is_out_of_fold: Whether one of the run's fold runs made the predictions.
    """

    name: str
    subject: str | None
    class_names: list[str]
    num_frames: int
    fps: float
    time_axis: TimeAxis
    events: list[Segment]
    segments: list[Segment]
    scores: FrameScores | None = None
    labeled: list[Segment] | None = None
    annotator_events: dict[str, list[Segment]] = field(default_factory=dict)
    is_trained_on: bool = False
    is_out_of_fold: bool = False

    def save(self, path: PathLike) -> None:
        """Write an ``.npz`` file with the arrays of ``scores``, and the rest as JSON."""
        content = asdict(replace(self, scores=None))
        arrays = self.scores._asdict() if self.scores else {}
        with write_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
            np.savez_compressed(file, recording=json.dumps(content), **arrays)

    @classmethod
    def load(cls, path: PathLike) -> ScoredRecording:
        """Read a file that :meth:`save` wrote."""

        def parse_segments(rows: Iterable[list]) -> list[Segment]:
            return list(map(Segment._make, rows))

        with add_error_context(path), convert_parse_errors("predictions"), np.load(path) as arrays:
            content = json.loads(arrays["recording"].item())
            axis = TimeAxis(**content["time_axis"])
            content["time_axis"] = replace(axis, frame_numbers=tuple(axis.frame_numbers))
            for key in ("events", "segments", "labeled"):
                content[key] = content[key] and parse_segments(content[key])
            for name, rows in content["annotator_events"].items():
                content["annotator_events"][name] = parse_segments(rows)
            if "values" in arrays:
                content["scores"] = FrameScores(*(arrays[key] for key in FrameScores._fields))
            return cls(**content)

    def list_scored_segments(self) -> list[Segment]:
        """Return ``segments``, clipped to the frames that are scored."""
        if self.labeled is None:
            return self.segments
        clipped = []
        for person, segments in _group_by_person(self.segments).items():
            is_scored = self._find_scored_frames(person)
            for segment in segments:
                frames = self._get_frames(segment)
                for start, end in find_intervals(is_scored[frames]):
                    piece = segment._replace(start=frames.start + start, end=frames.start + end)
                    clipped.append(to_file_time(piece, self.time_axis, self.fps))
        return clipped

    def count_scored_frames(self) -> int:
        if self.labeled is None:
            return self.num_frames
        return int(self._find_scored_frames(ALL_PERSONS).sum())

    def iterate_frame_labels(
        self, class_names: Sequence[str]
    ) -> Iterator[tuple[str, slice, FrameLabels]]:
        """Yield each person's frames and labels, or the scene's if either side names no person."""
        keys = list(map(normalize_name, class_names))
        columns = [keys.index(normalize_name(name)) for name in self.class_names]
        for person, events, segments, rows in self._split_by_person():
            frames = self._get_extent(person, [*events, *segments], rows)
            probabilities = None
            if self.scores:
                probabilities = np.zeros((frames.stop - frames.start, len(keys)), np.float32)
                row_frames = self.scores.frame[rows] - frames.start
                np.maximum.at(probabilities, np.ix_(row_frames, columns), self.scores.values[rows])
            labels = FrameLabels(
                self._encode_segments(events, frames, keys),
                self._encode_segments(segments, frames, keys),
                probabilities,
                None if self.labeled is None else self._find_scored_frames(person)[frames],
            )
            yield person, frames, labels

    def _split_by_person(self) -> Iterator[tuple[str, list[Segment], list[Segment], np.ndarray]]:
        """Yield each person with their events, segments and row indices in ``scores``."""
        events = _group_by_person(self.events)
        segments = _group_by_person(self.segments)
        row_persons = self.scores.person if self.scores else np.array([], str)
        names, person_index = np.unique(row_persons, return_inverse=True)
        rows = dict(zip(names.tolist(), group_rows(person_index).values(), strict=True))
        if events.keys() <= {ALL_PERSONS} or ALL_PERSONS in segments or ALL_PERSONS in rows:
            yield ALL_PERSONS, self.events, self.segments, np.arange(len(row_persons))
            return
        shared_events = events.pop(ALL_PERSONS, [])
        for person in dict.fromkeys([*events, *segments, *rows]):
            person_rows = rows.get(person, np.array([], int))
            yield person, events[person] + shared_events, segments[person], person_rows

    def _get_extent(self, person: str, segments: Sequence[Segment], rows: np.ndarray) -> slice:
        """Return the frames from a person's first to their last. A brief track stays small."""
        if person == ALL_PERSONS:
            return slice(0, self.num_frames)
        extents = list(map(self._get_frames, segments))
        if self.scores and len(rows):
            row_frames = self.scores.frame[rows]
            extents.append(slice(row_frames.min(), row_frames.max() + 1))
        return slice(min(item.start for item in extents), max(item.stop for item in extents))

    def _encode_segments(
        self, segments: Iterable[Segment], frames: slice, keys: Sequence[str]
    ) -> np.ndarray:
        labels = np.zeros((frames.stop - frames.start, len(keys)), bool)
        for segment in segments:
            interval = self._get_frames(segment)
            column = keys.index(normalize_name(segment.label))
            labels[interval.start - frames.start : interval.stop - frames.start, column] = True
        return labels

    def _find_scored_frames(self, person: str) -> np.ndarray:
        is_scored = np.zeros(self.num_frames, bool)
        for interval in self.labeled or []:
            if is_same_person(interval.person, person):
                is_scored[self._get_frames(interval)] = True
        return is_scored

    def _get_frames(self, segment: Segment) -> slice:
        find_index = self.time_axis.find_frame_index
        return slice(find_index(segment.start), min(find_index(segment.end), self.num_frames))


def is_same_person(first: str, second: str) -> bool:
    return first == second or ALL_PERSONS in (first, second)


def _group_by_person(segments: Iterable[Segment]) -> defaultdict[str, list[Segment]]:
    groups = defaultdict(list)
    for segment in segments:
        groups[segment.person].append(segment)
    return groups
