"""Training on all clips of a small dataset, with cross-validated metrics instead of a test split."""

import copy
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pyg_skeleton.action.calibration import fit_thresholds
from pyg_skeleton.action.clip_scoring import ClipScorer, ScoredClips
from pyg_skeleton.action.clip_training import plan_clip_training
from pyg_skeleton.action.cross_validation.clips import CLIP_DATA_CLASSES, ClipData
from pyg_skeleton.action.cross_validation.folds import (
    assign_folds,
    format_group_names,
    get_group_unit,
    group_items,
)
from pyg_skeleton.action.cross_validation.summary import list_missing_classes
from pyg_skeleton.action.fold_runs import get_fold_run, load_fold_runs
from pyg_skeleton.action.tasks import Classification
from pyg_skeleton.action.training_plan import TrainingPlan, TrainingRequest
from pyg_skeleton.action.training_record import TrainingRecord
from pyg_skeleton.action.training_run import copy_request, run_training
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.datasets.few_examples import has_few_examples
from pyg_skeleton.datasets.store import compute_digest
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import RUN_CHECKPOINT, RUN_CONFIG
from pyg_skeleton.training import distributed

log = logging.getLogger(__name__)

# Each fold costs as much as the saved model.
_MAX_FOLDS = 3


class Fold(NamedTuple):
    """The indices of the held-out clips, and a request whose modules no other run shares."""

    held_out: list[int]
    request: TrainingRequest


def should_cross_validate(request: TrainingRequest, dataset: SkeletonDataset) -> bool:
    def resumes_train_split() -> bool:
        run = request.run
        has_checkpoint = not request.overwrite and run.get_file(RUN_CHECKPOINT).exists()
        return has_checkpoint and "folds" not in run.read_json(RUN_CONFIG).get("data", {})

    if request.val or not has_few_examples(dataset):
        return False
    return not distributed.run_on_main_process(resumes_train_split)


def plan_cross_validated_training(request: TrainingRequest) -> TrainingPlan:
    """Return a plan for all clips, whose evaluation trains and scores the fold runs.

    They follow the saved model, so its last checkpoint guards their settings when resuming.
    """
    data = CLIP_DATA_CLASSES[request.task_class.name](request, None)
    request = replace(request, val=0.0)
    folds = _list_folds(request, data)
    log.info("The dataset has no splits and few examples, so the model is trained on all clips")
    plan = plan_clip_training(data.assign_splits(request, ["train"] * len(data.items)))
    recognizer = plan.recognizer
    recognizer.config["data"]["folds"] = compute_digest(repr([fold.held_out for fold in folds]))
    if not folds:
        log.warning("No clip can be held out, so there are no metrics; evaluate on new clips")
        return plan
    # The folds do not call a factory again, since it may return modules that have been trained.
    untrained_model = copy.deepcopy(recognizer.model)

    def score_folds(views: int | None = None) -> ScoredClips:
        scored = ClipScorer([recognizer], views).score_out_of_fold(data.dataset)
        assert scored
        return scored

    def cross_validate() -> dict[str, Any]:
        unit = get_group_unit(data.items, len(folds))
        for number, (held_out, fold_request) in enumerate(folds, start=1):
            names = format_group_names(data.items, held_out, unit)
            log.info("Fold %d of %d holds out: %s", number, len(folds), names)
            run = get_fold_run(request.run, number)
            model = copy.deepcopy(untrained_model)
            _train_fold(replace(fold_request, run=run, model=model, overwrite=False))
        return distributed.run_on_main_process(lambda: score_folds().metrics)

    def fit_fold_thresholds() -> dict[str, float]:
        scored = score_folds(views=1)
        return fit_thresholds(scored.predictions, scored.targets, scored.class_names)

    def finalize(metrics: Mapping[str, Any]) -> dict[str, Any]:
        calibration = plan.finalize(metrics)
        if data.dataset.options.background and isinstance(data.task, Classification):
            calibration["thresholds"] = distributed.run_on_main_process(fit_fold_thresholds)
        return calibration

    return plan._replace(evaluators={"test": cross_validate}, finalize=finalize)


def _list_folds(request: TrainingRequest, data: ClipData) -> list[Fold]:
    """Return the folds that can be trained, and that hold out a clip that is new to ``init``."""
    groups = group_items(data.items, use_subjects=True)
    if len(groups) < 2:
        return []
    sources = [request.source, *load_fold_runs(request.source)] if request.source else []
    seen_masks = [np.array(data.find_seen(TrainingRecord.from_run(item.run))) for item in sources]
    folds = []
    for indices in assign_folds(data.items, data.strata, min(len(groups), _MAX_FOLDS)):
        held_out: list[int] = []
        # As in the automatic split, every class keeps a training clip.
        for group in groups:
            if group[0] in indices and not list_missing_classes(data, held_out + group):
                held_out += group
        new_counts = [np.count_nonzero(~is_seen[held_out]) for is_seen in seen_masks]
        if not max(new_counts, default=len(held_out)) or not _can_hold_out(data, held_out):
            continue
        # If init was trained on these clips, one of its own fold runs may not have been.
        source = sources[np.argmax(new_counts)] if sources else None
        splits = ["test" if index in held_out else "train" for index in range(len(data.items))]
        fold_request = copy_request(replace(request, source=source))
        folds.append(Fold(held_out, data.assign_splits(fold_request, splits)))
    return folds


def _can_hold_out(data: ClipData, held_out: list[int]) -> bool:
    try:
        data.check_training_items(sorted(set(range(len(data.items))).difference(held_out)))
    except InputError:
        return False
    return True


def _train_fold(request: TrainingRequest) -> None:
    if not distributed.run_on_main_process(lambda: request.run.finished):
        plan = plan_clip_training(request)
        run_training(
            request, plan._replace(evaluators={}), callbacks=[], logger=None, plot_curves=False
        )
