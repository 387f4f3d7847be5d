"""The predictions that a report shows: computed for a run, and stored for a cross-validation."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pyg_skeleton.action.clip_scoring import ClipScorer
from pyg_skeleton.action.cross_validation.directory import METRICS_FILE
from pyg_skeleton.action.evaluation import open_run_dataset
from pyg_skeleton.action.inference.loading import load
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.report.clips import ClipResults
from pyg_skeleton.action.report.recordings import RecordingResults, Timeline
from pyg_skeleton.action.report.stored import read_clip_results, read_timelines
from pyg_skeleton.action.scoring.metrics import list_class_names
from pyg_skeleton.action.tasks import create_task
from pyg_skeleton.action.timeline_evaluation import compute_split_metrics, score_recordings
from pyg_skeleton.action.training_record import TrainingRecord
from pyg_skeleton.datasets.registry import DataLike
from pyg_skeleton.datasets.segmentation import AnnotatedRecordings, read_annotated_recordings
from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.files import PathLike, read_mapping
from pyg_skeleton.layout import Layout
from pyg_skeleton.recipes import Collecting
from pyg_skeleton.training import RunDirectory


class Evaluation(NamedTuple):
    """The results of ``runs``, which are one run or all folds, with the first one's ``config``.

    ``folds`` is the content of a cross-validation's ``metrics.json``, and empty for a run.
    """

    runs: list[RunDirectory]
    config: Mapping[str, Any]
    metrics: Mapping[str, Any]
    folds: Mapping[str, Any]
    results: ClipResults | RecordingResults


def evaluate_run(
    run: PathLike | Recognizer,
    data: DataLike,
    root: PathLike | None,
    split: str | None,
    protocol: str | int | None,
    timeline: bool,
    options: Mapping[str, Any],
) -> Evaluation:
    """Predict and score ``data`` as ``evaluate`` does."""
    recognizer = (run if isinstance(run, Recognizer) else load(run)).for_converted_clips(options)
    config = recognizer.config
    task = recognizer.task
    if timeline or task.is_per_frame:
        recordings = _open_recordings(config, data, options)
        scored = score_recordings(recognizer, Path(str(data)).expanduser(), split, options)
        class_names = list_class_names(scored)
        timelines = [
            Timeline(item.name, person, item.time_axis.get_frame_number(int(frames.start)), labels)
            for item in scored
            for person, frames, labels in item.iterate_frame_labels(class_names)
        ]
        metrics = compute_split_metrics(scored, split)
        results = RecordingResults(recordings, timelines, class_names)
        return Evaluation([recognizer.run], config, metrics, {}, results)

    dataset = open_run_dataset(config, data, root, protocol, options)
    clips, class_names, predictions, targets, metrics = ClipScorer([recognizer]).score_split(
        dataset, split, config["data"]["val"]
    )
    clip_results = ClipResults(task.name, clips, class_names, predictions.numpy(), targets.numpy())
    return Evaluation([recognizer.run], config, metrics, {}, clip_results)


def read_cross_validation(
    directory: Path,
    data: DataLike,
    root: PathLike | None,
    protocol: str | int | None,
    options: Mapping[str, Any],
) -> Evaluation:
    """Read the stored metrics and predictions. No model is loaded."""
    metrics_path = directory / METRICS_FILE
    if not metrics_path.exists():
        raise InputError(f"{directory} has no {METRICS_FILE}; repeat its command to finish it")
    folds = read_mapping(metrics_path, lower=False)
    with add_error_context(metrics_path, KeyError):
        metrics = folds["pooled"]
        runs = [RunDirectory(directory / f"fold_{row['fold']:02}") for row in folds["per_fold"]]
    config = runs[0].read_config("action")
    task = create_task(config)
    path = directory / "predictions.csv"
    if task.is_per_frame:
        recordings = _open_recordings(config, data, options)
        class_names = [row["class"] for row in metrics["per_class"]]
        timelines = read_timelines(path, class_names, list(recordings.entries))
        results = RecordingResults(recordings, timelines, class_names)
        return Evaluation(runs, config, metrics, folds, results)

    dataset = open_run_dataset(config, data, root, protocol, options)
    # Any two folds together were trained on every clip, except for their validation clips.
    trained_on = [clip for run in runs[:2] for clip in TrainingRecord.from_run(run).clips]
    clip_results = read_clip_results(path, task, dataset, trained_on)
    return Evaluation(runs, config, metrics, folds, clip_results)


def _open_recordings(
    config: Mapping[str, Any], data: DataLike, overrides: Mapping[str, Any]
) -> AnnotatedRecordings:
    if not isinstance(data, str | os.PathLike):
        raise InputError(
            f"timelines need the path of annotations as data, got {type(data).__name__}"
        )
    options = Collecting.from_options(config["reading"]).with_overrides(overrides)
    layout = Layout.from_dict(config["layout"])
    return read_annotated_recordings(data, layout, options, allow_overlap=True)
