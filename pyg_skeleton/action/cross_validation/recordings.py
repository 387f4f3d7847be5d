"""Cross-validation data for segmentation."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from pyg_skeleton.action.cross_validation.base import (
    SAVED_DECIMALS,
    FoldData,
    compute_detection_rates,
    count_outcomes,
)
from pyg_skeleton.action.cross_validation.folds import Item, link_shared_frames
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.inference.timeline import Segment
from pyg_skeleton.action.inference.windows import ALL_PERSONS
from pyg_skeleton.action.scoring.bouts import DetectedRecording
from pyg_skeleton.action.scoring.metrics import compute_timeline_metrics, list_class_names
from pyg_skeleton.action.scoring.plotting import plot_recordings
from pyg_skeleton.action.scoring.recording import ScoredRecording
from pyg_skeleton.action.segmentation.splits import split_recordings
from pyg_skeleton.action.segmentation.training import read_training_recordings
from pyg_skeleton.action.timeline_evaluation import detect_recording, score_recording
from pyg_skeleton.action.training_plan import TrainingRequest
from pyg_skeleton.action.training_record import HASH_STRIDE, TrainingRecord, iterate_track_hashes
from pyg_skeleton.datasets.segmentation import AnnotatedRecording
from pyg_skeleton.datasets.store import compute_digest
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import normalize_name, write_table

_ITEM_COLUMNS = ("recording", "subject", "fold")
_FRAME_COLUMNS = ("person", "frame", "seconds", "is_scored", "label", "prediction")


class RecordingData(FoldData):
    """Annotated recordings. A fold's run has the classes of its training recordings only."""

    def __init__(self, request: TrainingRequest, split: str | None) -> None:
        recordings = read_training_recordings(request)
        self.has_splits = any(span.row.split for item in recordings for span in item.spans)
        self.recordings = recordings if split is None else split_recordings(recordings, 0)[split]
        if not self.recordings:
            raise InputError(f"the dataset has no {split} recordings; choose another split")
        self.scored: dict[int, ScoredRecording] = {}
        self.summaries: dict[int, list[dict[str, Any]]] = {}
        self.items = link_shared_frames(
            list(map(_create_item, self.recordings)),
            self._iterate_hashes,
            partial(self._iterate_hashes, stride=HASH_STRIDE),
        )
        labels = sorted({span.row.label for item in self.recordings for span in item.spans})
        names = {normalize_name(label): label for label in labels}
        self.class_names = list(names.values())
        self.class_counts = self.strata = np.array(
            [_count_frames(recording, list(names)) for recording in self.recordings]
        )
        self.digest = compute_digest(repr(list(map(_get_fingerprint, self.recordings))))

    def find_seen(self, trained_on: TrainingRecord) -> list[bool]:
        return [trained_on.overlaps_recording(item.tracks, item.origin) for item in self.recordings]

    def check_training_items(self, indices: Sequence[int]) -> None:
        if not self.class_counts.take(indices, axis=0).any():
            raise InputError(
                "no training recording has an annotated interval; annotate another one"
            )

    def assign_splits(self, request: TrainingRequest, splits: Sequence[str]) -> TrainingRequest:
        pairs = zip(self.recordings, splits, strict=True)
        return replace(request, recordings=[replace(item, split=split) for item, split in pairs])

    def predict_items(self, recognizer: Recognizer, indices: Sequence[int]) -> None:
        for index in indices:
            recording = self.recordings[index]
            detection = detect_recording(recognizer, recording)
            self.scored[index] = score_recording(recognizer, recording, detection)
            detected = DetectedRecording(recording.origin.name, recording.tracks, detection)
            self.summaries[index] = detected.summarize_bouts(recognizer)

    def compute_metrics(self, indices: Sequence[int]) -> dict[str, Any]:
        scored = [self.scored[index] for index in indices]
        metrics = compute_timeline_metrics(scored)
        class_names = [row["class"] for row in metrics["per_class"]]
        confusions = np.zeros((len(class_names), 2, 2), int)
        for recording in scored:
            for *_, labels in recording.iterate_frame_labels(class_names):
                rows = slice(None) if labels.mask is None else labels.mask
                for column, confusion in enumerate(confusions):
                    is_positive = labels.targets[rows, column]
                    confusion += count_outcomes(is_positive, labels.predictions[rows, column])
        for row, confusion in zip(metrics["per_class"], confusions, strict=True):
            row |= compute_detection_rates(confusion)
        return metrics

    def save_predictions(self, directory: Path, fold_numbers: Sequence[int]) -> None:
        scored = [self.scored[index] for index in range(len(self.items))]

        def write_rows(name: str, columns: Iterable[str], tables: Iterable[Iterable[Any]]) -> None:
            rows = (
                [item.name, item.subject, fold, *row]
                for item, fold, table in zip(self.items, fold_numbers, tables, strict=True)
                for row in table
            )
            write_table(directory / name, [*_ITEM_COLUMNS, *columns], rows)

        class_names = list_class_names(scored)
        write_rows(
            "predictions.csv",
            [*_FRAME_COLUMNS, *(f"probability_{name}" for name in class_names)],
            (_iterate_frame_rows(recording, class_names) for recording in scored),
        )
        write_rows("bouts.csv", Segment._fields, (recording.segments for recording in scored))
        summaries = [self.summaries[index] for index in range(len(self.items))]
        columns = [key for key in summaries[0][0] if key != "file"]
        write_rows("summary.csv", columns, (map(itemgetter(*columns), rows) for rows in summaries))
        plot_recordings(scored, directory / "predictions.png")

    def _iterate_hashes(self, index: int, stride: int = 1) -> Iterator[str]:
        return iterate_track_hashes(self.recordings[index].tracks, stride)


def _create_item(recording: AnnotatedRecording) -> Item:
    name = recording.origin.name
    subjects = {recording.subject, *(span.row.subject for span in recording.spans)}
    # The last key is the digest of the coordinates.
    return Item(name, name, sorted(filter(None, subjects)), recording.origin.keys[::-1])


def _count_frames(recording: AnnotatedRecording, class_keys: Sequence[str]) -> list[int]:
    counts = dict.fromkeys(class_keys, 0)
    for span in recording.spans:
        counts[normalize_name(span.row.label)] += span.num_frames
    return list(counts.values())


def _get_fingerprint(recording: AnnotatedRecording) -> object:
    spans = [(start, end, row.label, row.track) for start, end, row in recording.spans]
    return recording.origin.keys[1:], recording.tracks.fps, spans


def _iterate_frame_rows(
    recording: ScoredRecording, class_names: Sequence[str]
) -> Iterator[list[object]]:
    def join_classes(masks: np.ndarray) -> list[str]:
        return [";".join(compress(class_names, mask)) for mask in masks.tolist()]

    axis = recording.time_axis
    assert recording.scores
    persons = np.unique(recording.scores.person).tolist()
    for name, frames, labels in recording.iterate_frame_labels(class_names):
        # The only individual has its track's name, as in the bouts.
        person = persons[0] if name == ALL_PERSONS and len(persons) == 1 else name
        assert labels.probabilities is not None
        probabilities = labels.probabilities.astype(float).round(SAVED_DECIMALS)
        is_scored = np.ones(len(probabilities), bool) if labels.mask is None else labels.mask
        for index, flag, target, prediction, values in zip(
            range(frames.start, frames.stop),
            is_scored.astype(int).tolist(),
            join_classes(labels.targets),
            join_classes(labels.predictions),
            probabilities.tolist(),
            strict=True,
        ):
            seconds = axis.get_seconds(index, recording.fps) if recording.fps > 0 else None
            seconds = seconds and round(seconds, SAVED_DECIMALS)
            yield [person, axis.get_frame_number(index), seconds, flag, target, prediction, *values]
