"""Training one run per fold, and scoring the out-of-fold predictions."""

import copy
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pyg_skeleton.action.cross_validation.base import FoldData
from pyg_skeleton.action.cross_validation.clips import CLIP_DATA_CLASSES
from pyg_skeleton.action.cross_validation.directory import METRICS_FILE, CrossValidationDirectory
from pyg_skeleton.action.cross_validation.folds import (
    assign_folds,
    format_group_names,
    get_group_unit,
    parse_folds,
)
from pyg_skeleton.action.cross_validation.recordings import RecordingData
from pyg_skeleton.action.cross_validation.summary import (
    list_missing_classes,
    save_scores,
    summarize_folds,
)
from pyg_skeleton.action.inference.loading import load
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.model_factory import ModelLike
from pyg_skeleton.action.training import create_request, plan_training
from pyg_skeleton.action.training_plan import TrainingPlan, TrainingRequest
from pyg_skeleton.action.training_record import TrainingRecord
from pyg_skeleton.action.training_run import copy_request, run_training
from pyg_skeleton.datasets.registry import DataLike
from pyg_skeleton.datasets.store import compute_digest
from pyg_skeleton.errors import InputError, add_error_context, check_choice
from pyg_skeleton.files import RUN_WEIGHTS, PathLike, write_json
from pyg_skeleton.io.annotations.split_names import SPLITS
from pyg_skeleton.layout import LayoutLike
from pyg_skeleton.recipes import RecipeLike
from pyg_skeleton.training import Callback, check_logger, distributed

log = logging.getLogger(__name__)

_DATA_CLASSES: dict[str, Callable[[TrainingRequest, str | None], FoldData]] = {
    **CLIP_DATA_CLASSES,
    "segmentation": RecordingData,
}


def cross_validate(
    data: DataLike,
    out: PathLike,
    folds: str | int = "subject",
    *,
    split: str | None = None,
    task: str = "classification",
    root: PathLike | None = None,
    layout: LayoutLike | None = None,
    protocol: str | int | None = None,
    val: float | None = None,
    model: ModelLike | None = None,
    recipe: RecipeLike = None,
    init: PathLike | None = None,
    seed: int = 0,
    overwrite: bool = False,
    callbacks: Sequence[Callback] = (),
    logger: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train one run per fold, and score each on the data that it did not see.

    An unfinished cross-validation in ``out`` is resumed. The arguments that are not listed here are
    those of :func:`train`, and apply to every fold. Each fold trains a copy of a model instance.

    Args:
        data: As in :func:`train`. Its own splits are ignored, unless ``split`` selects one.
        out: The directory for the results, and for the runs ``fold_01``, ``fold_02`` and so on.
        folds: ``"subject"`` or ``"recording"`` to hold out one at a time, or a number of stratified
            folds of whole subjects and recordings. (default: ``"subject"``)
        split: Use only ``train``, ``val`` or ``test``. (default: ``None``, all the data)
        overwrite: Replace an existing cross-validation in ``out``. (default: ``False``)

    Returns:
        The content of ``metrics.json``: each metric's ``mean`` and ``std`` over the folds, the
        ``pooled`` metrics of all out-of-fold predictions, ``per_fold``, and ``per_group``, which
        has a row per subject or recording.
    """
    strategy = parse_folds(folds)
    check_choice("split", split or "all", (*SPLITS, "all"))
    split = None if split == "all" else split
    check_logger(logger)
    directory = CrossValidationDirectory(out)
    distributed.run_on_main_process(lambda: directory.check_writable(overwrite))
    request = create_request(
        data, out, task, root, layout, protocol, val, model, recipe, init, seed, overwrite, settings
    )
    fold_data = _DATA_CLASSES[task](request, split)
    if fold_data.has_splits and split is None:
        log.info("The data's own splits are ignored; split='train' would leave out its test split")
    held_out = assign_folds(fold_data.items, fold_data.strata, strategy)
    _check_folds(fold_data, held_out, request)
    unit = get_group_unit(fold_data.items, strategy)
    numbers = {index: number for number, fold in enumerate(held_out, start=1) for index in fold}
    fold_numbers = [numbers[index] for index in range(len(fold_data.items))]

    def plan_fold(number: int) -> tuple[TrainingRequest, TrainingPlan]:
        names = format_group_names(fold_data.items, held_out[number - 1], unit)
        log.info("Fold %d of %d holds out: %s", number, len(held_out), names)
        splits = ["test" if fold == number else "train" for fold in fold_numbers]
        fold_request = replace(copy_request(request), run=directory.get_fold_run(number))
        fold_request = fold_data.assign_splits(fold_request, splits)
        return fold_request, plan_training(fold_request)

    # The first fold's plan validates and resolves all settings before `out` is modified.
    planned = {1: plan_fold(1)}
    config = _describe_settings(*planned[1]) | {"folds": strategy, "split": split}
    config["data"] = compute_digest(repr((fold_data.digest, held_out)))
    with directory.open_for_writing(config, overwrite):
        for number, indices in enumerate(held_out, start=1):
            run = directory.get_fold_run(number)
            if distributed.run_on_main_process(partial(getattr, run, "finished")):
                planned.clear()
                log.info("Fold %d of %d is already trained", number, len(held_out))
                factory = None if isinstance(model, str) else copy.deepcopy(model)
                fold_data.predict_items(load(run.path, factory), indices)
            else:
                fold_request, plan = planned.pop(number) if planned else plan_fold(number)
                # The run's own test metrics come from the same predictions as the pooled ones.
                evaluate_fold = partial(_evaluate_fold, fold_data, plan.recognizer, indices)
                plan = plan._replace(evaluators={**plan.evaluators, "test": evaluate_fold})
                # The directory has removed every checkpoint that must not be resumed.
                run_training(replace(fold_request, overwrite=False), plan, callbacks, logger)

        result = {"task": task, "folds": strategy, "metric": request.task_class.primary_metric}
        result |= summarize_folds(fold_data, held_out, unit)

        def save_results() -> None:
            fold_data.save_predictions(directory.output_path, fold_numbers)
            save_scores(result, directory.output_path)
            write_json(directory.output_path / METRICS_FILE, result)

        distributed.run_on_main_process(save_results)
    return result


def _evaluate_fold(data: FoldData, recognizer: Recognizer, held_out: list[int]) -> dict[str, Any]:
    data.predict_items(recognizer, held_out)
    return data.compute_metrics(held_out)


def _check_folds(data: FoldData, held_out: Sequence[list[int]], request: TrainingRequest) -> None:
    """Raise for any fold that cannot be trained or scored, before the first is trained."""
    if request.source:
        is_seen = data.find_seen(TrainingRecord.from_run(request.source.run))
        if any(is_seen):
            raise InputError(
                f"init was trained on {data.items[is_seen.index(True)].name}, so that cannot be "
                "held out; use a run that was trained on other data"
            )
    for number, indices in enumerate(held_out, start=1):
        context = f"fold {number}, which holds out {data.items[indices[0]].recording}"
        with add_error_context(context):
            data.check_training_items(sorted(set(range(len(data.items))).difference(indices)))
        if missing_classes := list_missing_classes(data, indices):
            log.warning(
                "Fold %d holds out all the data of %s, which therefore counts as errors",
                number,
                ", ".join(missing_classes),
            )


def _describe_settings(request: TrainingRequest, plan: TrainingPlan) -> dict[str, Any]:
    """Return the settings that all folds must share."""
    config = plan.recognizer.config
    settings = {key: config[key] for key in ("action_task", "layout", "reading", "recipe", "seed")}
    # A run stores no more than "custom" about a model that is not registered.
    layers = [type(module).__qualname__ for module in plan.recognizer.model.modules()]
    source = request.source
    return settings | {
        "model": compute_digest(repr((config["model"], layers))),
        "init": source and compute_digest(source.run.get_file(RUN_WEIGHTS).read_bytes()),
        "val": config["data"]["val"],
    }
