"""The part of a report that shows long recordings: timelines, poses and the frames' confusion."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyg_skeleton.action.inference.windows import ALL_PERSONS
from pyg_skeleton.action.report.examples import Cell, Example, Matrix, rank_examples
from pyg_skeleton.action.report.videos import VideoFinder
from pyg_skeleton.action.scoring.frame_metrics import FrameLabels
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.datasets.segmentation import AnnotatedRecordings
from pyg_skeleton.errors import InputError
from pyg_skeleton.viz.colors import get_class_colors
from pyg_skeleton.viz.report.encoding import encode_labels, encode_layout, encode_poses
from pyg_skeleton.viz.report.page import count_bytes, format_file_name, shorten_name

_MAX_TIMELINES = 200
_MAX_TIMELINE_CLASSES = 40
_EXAMPLE_FRACTION = 0.05
# The labels of a recording get at most this fraction of its bytes, and its poses the rest.
_LABEL_FRACTION = 0.4
_OVERHEAD_FRAMES = 10_000
_BACKGROUND = "background"


class Timeline(NamedTuple):
    """The ``labels`` of one person, or of all, from the frame that the file numbers ``first_frame``."""

    recording: str
    person: str
    first_frame: int
    labels: FrameLabels

    @property
    def is_scored(self) -> np.ndarray:
        mask = self.labels.mask
        return np.ones(len(self.labels.targets), bool) if mask is None else mask

    def count_errors(self) -> int:
        is_error = np.any(self.labels.targets != self.labels.predictions, axis=1)
        return int(np.sum(is_error & self.is_scored))


@dataclass(frozen=True)
class RecordingResults:
    """Timelines of ``recordings``, whose poses are read one at a time."""

    recordings: AnnotatedRecordings
    timelines: list[Timeline]
    class_names: list[str]

    def create_content(self, directory: Path, max_bytes: int) -> dict[str, Any]:
        """Return at most ``max_bytes`` of content, for a report in ``directory``."""
        ranked = sorted(enumerate(self.timelines), key=lambda pair: -pair[1].count_errors())
        groups = defaultdict(list)
        for index in sorted(index for index, _ in ranked[:_MAX_TIMELINES]):
            groups[self.timelines[index].recording].append(index)
        entries = self.recordings.entries
        videos = VideoFinder(directory, {entry.path for entry in entries.values()})
        assert self.recordings.layout is not None
        skeleton = encode_layout(self.recordings.layout)
        example_bytes = int(max_bytes * _EXAMPLE_FRACTION)
        max_bytes -= example_bytes + count_bytes([skeleton, self._create_matrix({}).to_content()])

        sequences: dict[int, dict[str, Any]] = {}
        timelines: dict[int, dict[str, Any]] = {}
        remaining_weight = sum(map(self._compute_weight, groups.values()))
        for sequence_index, (name, indices) in enumerate(groups.items()):
            weight = self._compute_weight(indices)
            budget = max_bytes * weight // remaining_weight
            remaining_weight -= weight
            tracks = self.recordings.read(name).tracks
            label_bytes = int(budget * _LABEL_FRACTION / len(indices))
            encoded = {
                index: timeline | {"sequence": sequence_index}
                for index in indices
                if (timeline := self._encode_timeline(self.timelines[index], tracks, label_bytes))
            }
            subject = entries[name].subject
            sequence = {
                "name": format_file_name(name),
                "subject": subject and shorten_name(subject),
                "video": videos.find_url(entries[name].path),
            }
            poses = encode_poses(
                tracks, budget - count_bytes([encoded, {sequence_index: sequence}])
            )
            if encoded and poses:
                sequences[sequence_index] = sequence | poses
                timelines |= encoded
                max_bytes -= count_bytes([encoded, {sequence_index: sequence | poses}])

        matrix = self._create_matrix(timelines)
        matrix.select_examples(example_bytes, lambda *_: 0)
        notes = [
            *self._list_notes(sequences, timelines),
            *matrix.list_notes(),
            *videos.list_notes(),
        ]
        return {
            "skeleton": skeleton,
            "matrix": matrix.to_content(),
            "sequences": sequences,
            "timelines": timelines,
            "notes": notes,
        }

    def _compute_weight(self, indices: Sequence[int]) -> int:
        """A recording's bytes are proportional to its frames, plus an allowance for its names."""
        return _OVERHEAD_FRAMES + sum(len(self.timelines[i].labels.targets) for i in indices)

    def _encode_timeline(
        self, timeline: Timeline, tracks: Tracks, max_bytes: int
    ) -> dict[str, Any] | None:
        targets, predictions, probabilities, _ = timeline.labels
        assert probabilities is not None
        start = tracks.time_axis.find_frame_index(timeline.first_frame)
        if not 0 <= start <= tracks.num_frames - len(targets):
            raise InputError(
                f"{timeline.recording} lacks frames that have stored predictions; pass the data "
                "(--data) and the reading options of the cross-validation"
            )
        frame_counts = np.sum(targets | predictions, axis=0)
        columns = sorted(np.argsort(-frame_counts, kind="stable")[:_MAX_TIMELINE_CLASSES].tolist())
        class_names = [self.class_names[column] for column in columns]
        colors = get_class_colors(self.class_names)
        names = tracks.track_names
        content = {
            "person": None if timeline.person == ALL_PERSONS else shorten_name(timeline.person),
            "track": names.index(timeline.person) if timeline.person in names else None,
            "start": start,
            "end": start + len(targets),
            "errorFraction": timeline.count_errors() / max(int(timeline.is_scored.sum()), 1),
            "classNames": list(map(shorten_name, class_names)),
            "classColors": [colors[name] for name in class_names],
        }
        labels = encode_labels(
            targets.take(columns, axis=1),
            predictions.take(columns, axis=1),
            probabilities.take(columns, axis=1),
            timeline.is_scored,
            max_bytes - count_bytes(content),
        )
        return labels and content | labels

    def _create_matrix(self, encoded: dict[int, dict[str, Any]]) -> Matrix:
        """Count the frames of all timelines. Examples are intervals of the ``encoded`` ones.

        Each combination of simultaneous classes has its own row and column.
        """
        counts: Counter[tuple[tuple[int, ...], ...]] = Counter()
        candidates = defaultdict(list)
        for index, timeline in enumerate(self.timelines):
            for key, start, end, severity in _iterate_intervals(timeline):
                counts[key] += end - start
                if content := encoded.get(index):
                    label, prediction = map(self._join_names, key)
                    caption = f"Labeled {label}, predicted {prediction}"
                    frames = (content["start"] + start, content["start"] + end)
                    example = Example(severity, content["sequence"], caption, index, *frames)
                    candidates[key].append(example)
        combinations = sorted({classes for key in counts for classes in key})
        indices = {classes: index for index, classes in enumerate(combinations)}
        cells = [
            Cell(indices[key[0]], indices[key[1]], count, key[0] != key[1], examples)
            for key, count in counts.items()
            for examples in [rank_examples(candidates[key])]
        ]
        labels = {"title": "Confusion matrix", "rowTitle": "Label", "columnTitle": "Prediction"}
        names = list(map(self._join_names, combinations))
        order = "longest and most confident intervals first"
        return Matrix(cells, names, None, **labels, unit="frame", order=order)

    def _join_names(self, classes: Sequence[int]) -> str:
        return shorten_name(" + ".join(self.class_names[index] for index in classes) or _BACKGROUND)

    def _list_notes(
        self, sequences: dict[int, dict[str, Any]], timelines: dict[int, dict[str, Any]]
    ) -> Iterator[str]:
        if len(timelines) < len(self.timelines):
            yield (
                f"{len(timelines)} of {len(self.timelines):,} timelines can be played, with "
                "priority for the most wrong frames. The counts and metrics include all timelines."
            )
        for subject, items in ("recordings' poses", sequences), ("timelines", timelines):
            if strides := [item["stride"] for item in items.values() if item["stride"] > 1]:
                yield (
                    f"{len(strides)} of {len(items)} {subject} are stored at a reduced frame rate, "
                    f"with at least 1 of every {max(strides)} frames."
                )
        if len(self.class_names) > _MAX_TIMELINE_CLASSES:
            yield f"Each timeline has its {_MAX_TIMELINE_CLASSES} most frequent classes."


def _iterate_intervals(
    timeline: Timeline,
) -> Iterator[tuple[tuple[tuple[int, ...], ...], int, int, float]]:
    """Yield the labeled and predicted classes, the bounds and the severity of constant intervals.

    The severity is the sum over the frames of the confidence in the prediction.
    """
    targets, predictions, probabilities, _ = timeline.labels
    assert probabilities is not None
    is_scored = timeline.is_scored
    states = np.column_stack([targets, predictions, is_scored])
    changes = np.flatnonzero(np.any(states[1:] != states[:-1], axis=1)) + 1
    confidences = np.where(predictions, probabilities, 1 - probabilities).min(axis=1, initial=1)
    for start, end in pairwise([0, *changes.tolist(), len(states)]):
        if is_scored[start]:
            key = tuple(
                tuple(np.flatnonzero(item[start]).tolist()) for item in (targets, predictions)
            )
            yield key, start, end, float(confidences[start:end].sum())
