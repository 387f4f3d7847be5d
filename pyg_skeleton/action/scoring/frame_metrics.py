"""Frame-wise and segmental metrics of per-frame labels.

The segmental metrics are those of `MS-TCN <https://arxiv.org/abs/1903.01945>`_, as fractions.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from pyg_skeleton.action.tasks.metrics import (
    average_defined,
    compute_average_precision,
    divide_or_none,
)

# The frames [start, end).
Interval = tuple[int, int]

_IOU_THRESHOLDS = {"f1_at_10": 0.1, "f1_at_25": 0.25, "f1_at_50": 0.5}


class FrameLabels(NamedTuple):
    """One sequence's labels for K classes. A background frame has no class, others one or more.

    Attributes:
        targets: ``[T, K]`` booleans.
        predictions: ``[T, K]`` booleans.
        probabilities: ``[T, K]`` scores, or ``None`` if average precision does not apply.
        mask: ``[T]`` booleans that select the frames to score, or ``None`` for all.
    """

    targets: np.ndarray
    predictions: np.ndarray
    probabilities: np.ndarray | None = None
    mask: np.ndarray | None = None


def compute_frame_metrics(
    sequences: Sequence[FrameLabels], class_names: Sequence[str]
) -> dict[str, Any]:
    """Return the metrics of all ``sequences`` together. An undefined metric is ``None``.

    Counts are summed over the sequences, and the edit score is averaged over them. ``frame_f1`` and
    ``mean_average_precision`` are means over the classes for which they are defined.
    """
    frames = list(map(_drop_masked_frames, sequences))
    sequences = list(map(_clear_masked_frames, sequences))
    rows: list[dict[str, Any]] = []
    match_counts = np.zeros(len(_IOU_THRESHOLDS), int)
    segment_count = 0
    for index, name in enumerate(class_names):
        class_matches, class_segments = _count_segment_matches(sequences, index)
        match_counts += class_matches
        segment_count += class_segments
        segmental_f1 = _compute_segmental_f1(class_matches, class_segments)
        rows.append({"class": name} | _compute_class_metrics(frames, index) | segmental_f1)
    correct_count = sum(int((item.targets == item.predictions).all(1).sum()) for item in frames)
    frame_count = sum(len(item.targets) for item in frames)
    return {
        "frame_f1": average_defined(row["frame_f1"] for row in rows),
        "mean_average_precision": average_defined(row["average_precision"] for row in rows),
        "accuracy_with_background": divide_or_none(correct_count, frame_count),
        **_compute_segmental_f1(match_counts, segment_count),
        "edit_score": average_defined(map(_compute_edit_score, sequences)),
        "per_class": rows,
    }


def find_intervals(is_active: np.ndarray) -> list[Interval]:
    """Return the maximal intervals in which ``is_active [T]`` is true."""
    boundaries = np.flatnonzero(np.diff(is_active, prepend=False, append=False)).tolist()
    return list(zip(boundaries[::2], boundaries[1::2], strict=True))


def iterate_overlaps(
    interval: Interval, candidates: Sequence[Interval], min_iou: float
) -> Iterator[tuple[float, int]]:
    """Yield the IoU and the index of each of the sorted ``candidates`` that reaches ``min_iou``."""
    start, end = interval
    # The union is at most (end - start) / min_iou, which bounds a candidate's start.
    first_index = bisect_left(candidates, end - (end - start) / min_iou - 1, key=itemgetter(0))
    for index in range(first_index, bisect_left(candidates, end, key=itemgetter(0))):
        other_start, other_end = candidates[index]
        intersection = min(end, other_end) - max(start, other_start)
        iou = intersection / (max(end, other_end) - min(start, other_start))
        if iou >= min_iou:
            yield iou, index


def _drop_masked_frames(sequence: FrameLabels) -> FrameLabels:
    targets, predictions, probabilities, mask = sequence
    if mask is None:
        return sequence
    scores = None if probabilities is None else probabilities[mask]
    return FrameLabels(targets[mask], predictions[mask], scores)


def _clear_masked_frames(sequence: FrameLabels) -> FrameLabels:
    """Make the masked frames background, so that the segments around them stay separate."""
    targets, predictions, _, mask = sequence
    if mask is None:
        return sequence
    return FrameLabels(targets & mask[:, None], predictions & mask[:, None])


def _compute_class_metrics(sequences: Sequence[FrameLabels], index: int) -> dict[str, Any]:
    targets = _concatenate_column((item.targets for item in sequences), index)
    predictions = _concatenate_column((item.predictions for item in sequences), index)
    scores = [item.probabilities for item in sequences if item.probabilities is not None]
    average_precision = None
    if len(scores) == len(sequences):
        average_precision = compute_average_precision(_concatenate_column(scores, index), targets)
    correct_count = int(np.sum(targets & predictions))
    target_count = int(targets.sum())
    predicted_count = int(predictions.sum())
    return {
        "frames": target_count,
        "correct_frames": correct_count,
        "frame_precision": divide_or_none(correct_count, predicted_count),
        "frame_recall": divide_or_none(correct_count, target_count),
        "frame_f1": divide_or_none(2 * correct_count, target_count + predicted_count),
        "average_precision": average_precision,
    }


def _concatenate_column(arrays: Iterable[np.ndarray], index: int) -> np.ndarray:
    return np.concatenate([np.zeros(0, bool), *(array[:, index] for array in arrays)])


def _count_segment_matches(sequences: Sequence[FrameLabels], index: int) -> tuple[np.ndarray, int]:
    """Return a class's true positives per threshold, and its annotated plus predicted segments."""
    thresholds = np.array(list(_IOU_THRESHOLDS.values()))
    match_counts = np.zeros(len(thresholds), int)
    segment_count = 0
    for sequence in sequences:
        targets = find_intervals(sequence.targets[:, index])
        predictions = find_intervals(sequence.predictions[:, index])
        best_ious = np.zeros(len(targets))
        for interval in predictions:
            # A prediction can match only its best target, even if another prediction matches that.
            if overlaps := list(iterate_overlaps(interval, targets, thresholds.min())):
                iou, target_index = max(overlaps, key=itemgetter(0))
                best_ious[target_index] = max(best_ious[target_index], iou)
        match_counts += np.sum(best_ious[:, None] >= thresholds, axis=0)
        segment_count += len(targets) + len(predictions)
    return match_counts, segment_count


def _compute_segmental_f1(match_counts: np.ndarray, segment_count: int) -> dict[str, float | None]:
    return {
        key: divide_or_none(2 * count, segment_count)
        for key, count in zip(_IOU_THRESHOLDS, match_counts.tolist(), strict=True)
    }


def _compute_edit_score(sequence: FrameLabels) -> float | None:
    """Return one minus the normalized Levenshtein distance between the segments' classes."""
    transcripts = map(_list_segment_classes, (sequence.targets, sequence.predictions))
    shorter, longer = sorted(transcripts, key=len)
    offsets = np.arange(len(longer) + 1)
    distances = offsets
    for label in shorter:
        row = distances + 1
        row[1:] = np.minimum(row[1:], distances[:-1] + (longer != label))
        # The running minimum accounts for insertions.
        distances = np.minimum.accumulate(row - offsets) + offsets
    return divide_or_none(len(longer) - int(distances[-1]), len(longer))


def _list_segment_classes(labels: np.ndarray) -> np.ndarray:
    """Return the class of each segment of ``labels [T, K]``, by start and then by class."""
    is_start = labels.copy()
    is_start[1:] &= ~labels[:-1]
    return is_start.nonzero()[1]
