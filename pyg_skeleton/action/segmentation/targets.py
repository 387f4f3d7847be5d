"""Turning annotated intervals into a task and per-frame targets."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyg_skeleton.action.tasks.segmentation import Segmentation
from pyg_skeleton.data.tracks import Tracks, group_rows
from pyg_skeleton.datasets.segmentation import AnnotatedRecording
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import normalize_name

log = logging.getLogger(__name__)

# The head is multi-label if more than this fraction of some class's frames has another class too.
_MAX_OVERLAP_FRACTION = 0.02
_DECIMAL_NUMBER = re.compile(r"[-+]?\d*\.\d*[1-9]\d*")


@dataclass
class FrameTargets:
    """The labels of each recording's poses.

    Attributes:
        labels: For each recording, a boolean ``[poses, 1 + actions]`` whose column 0 is the
            background. A pose without any label is ignored.
        columns: The columns that are the outputs of ``task``.
    """

    task: Segmentation
    labels: list[np.ndarray]
    columns: slice


def check_interval_labels(recordings: Sequence[AnnotatedRecording]) -> None:
    """Raise ``InputError`` for annotations that belong to another task."""
    spans = [(span, item.tracks.num_frames) for item in recordings for span in item.spans]
    labels = {span.row.label for span, _ in spans}
    if 2 * sum(bool(_DECIMAL_NUMBER.fullmatch(label)) for label in labels) > len(labels):
        raise InputError(
            f"the labels are continuous numbers, such as {max(labels)}; set task='regression' "
            "(--task regression)"
        )
    if spans and all(span.num_frames == frame_count for span, frame_count in spans):
        is_multilabel = any(len({s.row.label for s in item.spans}) > 1 for item in recordings)
        task = "multilabel" if is_multilabel else "classification"
        raise InputError(
            "every label covers a whole recording, but segmentation needs intervals with start and "
            f"end; set task={task!r} (--task {task})"
        )


def create_targets(
    recordings: Sequence[AnnotatedRecording], background: str, sparse_labels: bool
) -> FrameTargets:
    """Return the task that the intervals of ``recordings`` define, and their targets."""
    names = {normalize_name(s.row.label): s.row.label for item in recordings for s in item.spans}
    names.pop(normalize_name(background), None)
    class_names = [background, *sorted(names.values())]
    labels = [_rasterize_spans(item, class_names, sparse_labels) for item in recordings]
    frame_counts = np.sum([item.sum(axis=0) for item in labels], axis=0)
    overlap_counts = sum(
        _count_overlapping_frames(recording.tracks, item)
        for recording, item in zip(recordings, labels, strict=True)
    )
    is_multilabel = bool(np.any(overlap_counts > _MAX_OVERLAP_FRACTION * frame_counts[1:]))
    if is_multilabel:
        log.info("Intervals of different classes overlap, so the model is multi-label")
    else:
        for item in labels:
            item[item.sum(axis=1) > 1] = False

    has_background = frame_counts[0] > 0
    columns = slice(0 if has_background and not is_multilabel else 1, None)
    task = Segmentation(class_names[columns], is_multilabel)
    if task.num_outputs < 2:
        raise InputError(
            f"the training recordings must have two classes, including the background, got "
            f"{task.class_names}; annotate another class, or some intervals as {background!r}"
        )
    if sparse_labels and not has_background:
        log.warning(
            "No interval is labeled %r, so the model will assign an action to every frame",
            background,
        )
    counts = (f"{name} {count}" for name, count in zip(class_names, frame_counts, strict=True))
    log.info("Training frames: %s", ", ".join(counts))
    return FrameTargets(task, labels, columns)


def _rasterize_spans(
    recording: AnnotatedRecording, class_names: Sequence[str], sparse_labels: bool
) -> np.ndarray:
    tracks = recording.tracks
    columns = {normalize_name(name): index for index, name in enumerate(class_names)}
    track_indices = {name: index for index, name in enumerate(tracks.track_names)}
    labels = np.zeros((len(tracks.frame), len(class_names)), bool)
    for start, end, row in recording.spans:
        rows = slice(*tracks.frame.searchsorted([start, end]))
        is_selected = row.track is None or tracks.track[rows] == track_indices[row.track]
        labels[rows, columns[normalize_name(row.label)]] |= is_selected
    if not sparse_labels:
        # If all intervals name tracks, the other tracks were not annotated.
        names = {span.row.track for span in recording.spans} or {None}
        is_annotated = np.array([None in names or name in names for name in tracks.track_names])
        labels[:, 0] = is_annotated.take(tracks.track)
    labels[:, 0] &= ~labels[:, 1:].any(axis=1)
    return labels


def _count_overlapping_frames(tracks: Tracks, labels: np.ndarray) -> np.ndarray:
    """Return, for each action, the number of poses in a lasting overlap with another action."""
    counts = np.zeros(labels.shape[1] - 1, int)
    for rows in group_rows(tracks.track).values():
        actions = labels[rows, 1:]
        is_overlapping = actions.sum(axis=1) > 1
        # An overlap of one frame is the result of rounding, or of an inclusive end.
        is_lasting = is_overlapping[1:] & is_overlapping[:-1]
        counts += actions[1:].compress(is_lasting, axis=0).sum(axis=0)
    return counts
