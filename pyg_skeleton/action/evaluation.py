"""Evaluating runs on a dataset."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pyg_skeleton.action.clip_scoring import ClipScorer
from pyg_skeleton.action.inference.loading import load
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.tasks import create_task
from pyg_skeleton.action.timeline_evaluation import evaluate_timelines
from pyg_skeleton.datasets import SkeletonDataset, open_dataset
from pyg_skeleton.datasets.registry import DataLike, get_dataset_class
from pyg_skeleton.datasets.sources import is_archive
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import PathLike, check_output
from pyg_skeleton.io.read import format_diagnostics
from pyg_skeleton.layout import Layout
from pyg_skeleton.models.ensemble import Fusion
from pyg_skeleton.recipes import Collecting

log = logging.getLogger(__name__)


def evaluate(
    runs: PathLike | Recognizer | Sequence[PathLike | Recognizer],
    data: DataLike,
    root: PathLike | None = None,
    *,
    split: str | None = None,
    protocol: str | int | None = None,
    val: float | None = None,
    views: int | None = None,
    weights: Sequence[float] | None = None,
    fusion: Fusion = "probabilities",
    timeline: bool = False,
    plot: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Evaluate a run, or the averaged predictions of several. Classes are matched by name.

    Args:
        runs: A run directory or a :class:`Recognizer`, or a list of them.
        data: A dataset name, a directory of clips, a dataset, or clips.
        root: The directory with a named dataset's files. (default: ``None``)
        split: ``train``, ``val``, ``test`` or ``all``. (default: ``None``, the test split or, if
            there is none, the clips that the run was not trained on). For a run that was trained
            on all of a few examples, the default and ``test`` give cross-validated metrics.
        protocol: The dataset's split protocol. (default: ``None``, the run's)
        val: The fraction of the training clips that forms the ``val`` split.
            (default: ``None``, the run's)
        views: The number of temporal crops to average: the full clip and ``views - 1`` crops.
            (default: ``None``, the run's)
        weights: The weight of each run. (default: ``None``, equal weights)
        fusion: Whether to average the runs' ``"probabilities"`` or their ``"logits"``.
            (default: ``"probabilities"``)
        timeline: Evaluate temporal action detection on a manifest's full recordings instead of its
            clips. The result has ``event_f1``, ``precision``, ``recall``,
            ``false_alarms_per_hour``, ``frame_accuracy`` and ``per_class``. (default: ``False``)
        plot: An image file for the confusion matrix, or the plot of another task. (default: ``None``)
        **options: Fields of :class:`~pyg_skeleton.recipes.Collecting`. (default: the run's)

    Returns:
        ``top1``, ``top5`` and ``mean_class_accuracy`` as fractions, ``per_class`` and
        ``confusion``. ``overlap`` counts the clips that the run was trained on: by id, by
        identical coordinates, or by a frame of the same recording. If there are any,
        ``without_overlap`` has the metrics of the others. A multi-label run has ``mAP``,
        ``macro_f1``, ``micro_f1`` and ``per_class`` instead of accuracies. A regression run has
        ``mae``, ``rmse``, ``spearman``, ``baseline_mae``, ``baseline_rmse`` and ``per_target``.
    """
    if isinstance(runs, str) or not isinstance(runs, Sequence):
        runs = [runs]
    if not runs:
        raise InputError("runs must contain at least one run")
    check_output(plot, parameter="plot")
    recognizers = [run if isinstance(run, Recognizer) else load(run) for run in runs]
    recognizers = [recognizer.for_converted_clips(options) for recognizer in recognizers]
    first = recognizers[0]
    if timeline or first.task.is_per_frame:
        if len(recognizers) != 1 or not isinstance(data, str | os.PathLike):
            raise InputError("timeline=True requires one run, and the path of a manifest as data")
        return evaluate_timelines(first, Path(data).expanduser(), split, options, plot)

    if len(task_names := {recognizer.task.name for recognizer in recognizers}) > 1:
        raise InputError(f"runs of different tasks cannot be fused: {sorted(task_names)}")
    data_config = _get_common_data_config(recognizers)
    dataset = open_run_dataset({**first.config, "data": data_config}, data, root, protocol, options)

    scorer = ClipScorer(recognizers, views, weights, fusion)
    metrics = scorer.score_split(dataset, split, data_config["val"] if val is None else val).metrics
    if plot is not None:
        first.task.plot_metrics(metrics, plot)
    return {"split": metrics["split"], "protocol": dataset.protocol} | metrics


def open_run_dataset(
    config: Mapping[str, Any],
    data: DataLike,
    root: PathLike | None,
    protocol: str | int | None,
    overrides: Mapping[str, Any],
) -> SkeletonDataset:
    """Open ``data`` with the layout, reading options and protocol of the run that has ``config``."""
    dataset_class = get_dataset_class(data, root)
    options = dict(overrides)
    if not isinstance(data, SkeletonDataset):
        options = Collecting.from_options(config["reading"]).with_overrides(overrides).to_dict()
        path = Path(data).expanduser() if isinstance(data, str | os.PathLike) else None
        has_protocols = dataset_class.protocols or (path and is_archive(path))
        if protocol is None and has_protocols and dataset_class.name == config["data"]["name"]:
            protocol = config["data"]["protocol"]
    options |= create_task(config).get_dataset_options()
    layout = None if dataset_class.layout else Layout.from_dict(config["layout"])
    dataset = open_dataset(data, root, layout, protocol, **options)
    for message in format_diagnostics(dataset.notes):
        log.warning("%s", message)
    return dataset


def _get_common_data_config(recognizers: Sequence[Recognizer]) -> dict[str, Any]:
    """Return the runs' ``data`` entry. Their protocols must match; an imported run has none."""
    configs = {
        str(recognizer.run.path): recognizer.config["data"]
        for recognizer in recognizers
        if recognizer.config["data"]["protocol"]
    }
    if len({config["protocol"] for config in configs.values()}) > 1:
        details = ", ".join(f"{path} has {config['protocol']}" for path, config in configs.items())
        raise InputError(f"runs with different protocols cannot be fused: {details}")
    return next(iter(configs.values()), recognizers[0].config["data"])
