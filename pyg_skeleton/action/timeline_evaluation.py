"""Evaluating a run's timelines against annotated recordings."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pyg_skeleton.action.fold_runs import CROSS_VALIDATED, load_fold_runs
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.inference.timeline import Detection, Segment, to_file_time
from pyg_skeleton.action.inference.windows import ALL_PERSONS
from pyg_skeleton.action.scoring.metrics import compute_timeline_metrics
from pyg_skeleton.action.scoring.plotting import plot_recordings
from pyg_skeleton.action.scoring.recording import FrameScores, ScoredRecording
from pyg_skeleton.action.training_record import TrainingRecord
from pyg_skeleton.datasets.segmentation import (
    AnnotatedRecording,
    AnnotatedRecordings,
    Span,
    read_annotated_recordings,
)
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import PathLike, check_output, normalize_name
from pyg_skeleton.io.read import format_diagnostics

log = logging.getLogger(__name__)


def evaluate_timelines(
    recognizer: Recognizer,
    data: Path,
    split: str | None,
    overrides: Mapping[str, Any],
    plot: PathLike | None = None,
) -> dict[str, Any]:
    """Return the timeline metrics of ``recognizer`` on the annotated recordings of ``split``."""
    recordings = score_recordings(recognizer, data, split, overrides, plot=plot)
    return compute_split_metrics(recordings, split)


def compute_split_metrics(
    recordings: Sequence[ScoredRecording], split: str | None
) -> dict[str, Any]:
    """Return the metrics of the result of :func:`score_recordings`, with the name of its split."""
    name = CROSS_VALIDATED if recordings[0].is_out_of_fold else split or "test"
    return {"split": name} | compute_timeline_metrics(recordings)


def evaluate_recordings(
    recognizer: Recognizer,
    recordings: Iterable[AnnotatedRecording],
    trained_on: TrainingRecord,
) -> dict[str, Any]:
    """Return the timeline metrics on ``recordings``. ``overlap`` counts those in ``trained_on``."""
    scored = []
    for item in recordings:
        is_trained_on = trained_on.overlaps_recording(item.tracks, item.origin)
        result = score_recording(recognizer, item, detect_recording(recognizer, item))
        scored.append(replace(result, is_trained_on=is_trained_on))
    return compute_timeline_metrics(scored)


def score_recordings(
    recognizer: Recognizer,
    data: Path,
    split: str | None,
    overrides: Mapping[str, Any],
    names: Iterable[str] | None = None,
    plot: PathLike | None = None,
) -> list[ScoredRecording]:
    """Predict the recordings of ``split``, or those in ``names``, and optionally plot them.

    Those with a frame that the run was trained on are skipped, unless ``split`` is train or all.
    If that leaves none, each is predicted by a fold run that held it out, if there is one.
    """
    options = recognizer.options.with_overrides(overrides)
    recordings = read_annotated_recordings(data, recognizer.layout, options, allow_overlap=True)
    check_output(plot, recordings.files, "plot")
    diagnostics = recordings.diagnostics
    window = overrides.get("window")
    selected = _select_recordings(recordings, recognizer, split) if names is None else list(names)

    def score_with(predictors: Sequence[Recognizer]) -> Iterator[ScoredRecording]:
        records = {item: TrainingRecord.from_run(item.run) for item in predictors}
        for recording in map(recordings.read, selected if predictors else []):
            for predictor, trained_on in records.items():
                is_seen = trained_on.overlaps_recording(recording.tracks, recording.origin)
                if not is_seen or split in ("train", "all"):
                    detection = detect_recording(predictor, recording, window)
                    result = score_recording(predictor, recording, detection, options.background)
                    is_fold = predictor is not recognizer
                    yield replace(result, is_trained_on=is_seen, is_out_of_fold=is_fold)
                    break

    scored = list(score_with([recognizer])) or list(score_with(load_fold_runs(recognizer)))
    if not scored:
        raise InputError("no recording is entirely held out; add one, or set split to 'all'")
    if skipped_count := len(selected) - len(scored):
        diagnostics["recordings skipped that the run was trained on"] = skipped_count
    for message in format_diagnostics(diagnostics):
        log.warning("%s", message)
    if plot is not None:
        plot_recordings(scored, plot)
    return scored


def detect_recording(
    recognizer: Recognizer, recording: AnnotatedRecording, window: int | str | None = None
) -> Detection:
    return recognizer.detect(recognizer.create_opener().open_tracks(recording.tracks), window)


def score_recording(
    recognizer: Recognizer,
    recording: AnnotatedRecording,
    detection: Detection,
    background: str | None = None,
) -> ScoredRecording:
    """Pair ``detection`` with the annotations, whose name for the background is ``background``."""
    tracks = recording.tracks
    background_keys = {
        normalize_name(name) for name in (background, recognizer.options.background) if name
    }

    def convert_spans(spans: Sequence[Span]) -> list[Segment]:
        segments = (
            Segment(row.track or ALL_PERSONS, start, end, row.label, 1.0)
            for start, end, row in spans
        )
        return [to_file_time(segment, tracks.time_axis, tracks.fps) for segment in segments]

    def drop_background(segments: Iterable[Segment]) -> list[Segment]:
        return [item for item in segments if normalize_name(item.label) not in background_keys]

    segments, frames = detection
    persons = _select_persons(frames.person_names, recording.spans, recognizer)
    row_persons = np.array(frames.person_names, str)[frames.person_index]
    is_scored = np.isin(row_persons, list(persons))
    is_action = [normalize_name(name) not in background_keys for name in recognizer.class_names]
    values = frames.values[np.ix_(is_scored, is_action)]
    labeled = convert_spans(recording.spans)
    has_sparse_labels = recognizer.config.get("recipe", {}).get("sparse_labels")
    return ScoredRecording(
        name=recording.origin.name,
        subject=recording.subject,
        class_names=np.compress(is_action, recognizer.class_names).tolist(),
        num_frames=tracks.num_frames,
        fps=tracks.fps,
        time_axis=tracks.time_axis,
        events=drop_background(labeled),
        segments=drop_background(item for item in segments if item.person in persons),
        scores=FrameScores(row_persons[is_scored], frames.frame_index[is_scored], values),
        labeled=labeled if has_sparse_labels else None,
        annotator_events={
            name: drop_background(convert_spans(spans))
            for name, spans in recording.annotator_spans.items()
        },
    )


def _select_persons(
    names: Iterable[str], spans: Sequence[Span], recognizer: Recognizer
) -> set[str]:
    """Where all spans name tracks, segmentation ignores the other tracks, as its training does."""
    annotated = {span.row.track for span in spans}
    if not recognizer.task.is_per_frame or not annotated or None in annotated:
        return set(names)
    return {name for name in names if name in annotated or name == ALL_PERSONS}


def _select_recordings(
    recordings: AnnotatedRecordings, recognizer: Recognizer, split: str | None
) -> list[str]:
    """Return the recordings of ``split`` or, without a split column, those not in calibration."""
    entries = recordings.entries
    if split == "all":
        return list(entries)
    if any(entry.split for entry in entries.values()):
        return [name for name, entry in entries.items() if entry.split == (split or "test")]
    return [name for name in entries if name not in recognizer.calibration["recordings"]]
