"""Preparing the training of a model on clips."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from statistics import median_low
from typing import Any

from pyg_skeleton.action.batches import TrainingBatches, apply_train_resample
from pyg_skeleton.action.calibration import calibrate
from pyg_skeleton.action.clip_scoring import ClipScorer
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.objective import TaskObjective
from pyg_skeleton.action.splits import log_splits, split_dataset
from pyg_skeleton.action.tasks import Task
from pyg_skeleton.action.training_plan import TrainingPlan, TrainingRequest
from pyg_skeleton.action.training_record import TrainingRecord, get_clip_fingerprints
from pyg_skeleton.action.up_axis import adapt_preprocessing
from pyg_skeleton.action.yaw import filter_yaw_transforms
from pyg_skeleton.datasets import SkeletonDataset, open_dataset
from pyg_skeleton.datasets.registry import get_dataset_class
from pyg_skeleton.datasets.store import compute_digest
from pyg_skeleton.errors import InputError
from pyg_skeleton.io.read import format_diagnostics
from pyg_skeleton.layout import Layout
from pyg_skeleton.models.compact_net import is_compact_model
from pyg_skeleton.recipes import Recipe
from pyg_skeleton.recipes.parse import get_task_recipe
from pyg_skeleton.training import distributed, fork_seeded_rng
from pyg_skeleton.transforms import Pipeline
from pyg_skeleton.video.pose_file import add_extraction_options

log = logging.getLogger(__name__)

_CALIBRATION_FRACTION = 0.2


def plan_clip_training(request: TrainingRequest) -> TrainingPlan:
    """Open and validate the dataset, and build the model and its batches."""
    recipe = get_clip_recipe(request)
    source = request.source
    dataset = open_training_dataset(request)
    task = request.task_class.from_dataset(dataset)
    val = request.val
    if val is None:
        has_thresholds = dataset.options.background and not task.is_multilabel
        needs_calibration = has_thresholds and not dataset.subset("val")
        val = _CALIBRATION_FRACTION if needs_calibration else 0.0
    splits = _prepare_splits(dataset, task, val)
    targets = task.get_targets(splits["train"])
    task.check_training_targets(targets)
    recipe = task.fit(splits["train"], recipe)
    fingerprints = get_clip_fingerprints(splits["train"])
    trained_on = request.extend_record(TrainingRecord.from_dataset(splits["train"]))

    module, config = request.initialize_model(
        request.model if callable(request.model) else recipe.model,
        dataset.skeleton,
        dataset.num_coords,
        task,
        [] if source else _get_member_arguments(recipe, dataset.skeleton),
        recipe.get_ensemble_arguments(),
    )
    preprocess = source.config["preprocess"] if source else recipe.get_preprocess()
    preprocess, convention = adapt_preprocessing(
        preprocess, splits["train"], recipe, source, request.run, request.overwrite
    )
    config |= {
        "reading": add_extraction_options(dataset.options, dataset.recording_files).to_dict(),
        "preprocess": preprocess,
        "clips": _compute_clip_medians(splits["train"]),
        "recipe": recipe.to_dict(),
        "data": {
            "name": dataset.name,
            "protocol": dataset.protocol,
            "val": val,
            "digest": compute_digest(repr((fingerprints, targets.tolist()))),
        },
    }
    recognizer = Recognizer(module, config, request.run)
    task.check_preprocessing(recognizer.preprocess, module)
    augmentations = Pipeline.from_config(recipe.augment).steps
    augmentations = filter_yaw_transforms(augmentations, splits["train"], recognizer)
    pipeline = recognizer.preprocess_with(augmentations)
    batches = TrainingBatches(splits["train"], apply_train_resample(pipeline.steps, recipe))
    # A dry run materializes lazy layers, and raises configuration errors before `out` is modified.
    with fork_seeded_rng(request.seed):
        pipeline(splits["train"][0])
        # Too many persons for `person_slots` must fail here: a GPU could only assert it.
        person_counts = [entry.persons for entry in splits["train"].entries]
        recognizer.probabilities([splits["train"][person_counts.index(max(person_counts))]])
    label_adaptation = task.create_label_adaptation() if batches.rotated_fraction else None
    objective = TaskObjective(recognizer.model, targets, recipe, task, label_adaptation)

    def evaluate_split(name: str) -> dict[str, Any]:
        return ClipScorer([recognizer]).score_clips(splits[name], trained_on, sharded=True).metrics

    evaluators = {name: partial(evaluate_split, name) for name in ("test", "val") if splits[name]}

    def finalize(metrics: Mapping[str, Any]) -> dict[str, Any]:
        if metrics and distributed.is_main_process():
            task.plot_metrics(metrics, request.run.get_file(task.plot_file))
        return calibrate(recognizer, splits, convention)

    schedule = replace(recipe, steps=recipe.steps or compute_step_count(len(targets)))
    return TrainingPlan(recognizer, objective, batches, schedule, trained_on, evaluators, finalize)


def get_clip_recipe(request: TrainingRequest) -> Recipe:
    """Return the recipe of ``request``, with the defaults of its kind of model."""
    recipe = get_task_recipe(request.task_class.recipe_defaults, request.recipe, request.overrides)
    model = request.source.model if request.source else request.model
    is_compact = is_compact_model(model) if callable(model) else recipe.selects_compact()
    return recipe.resolve_auto(is_compact)


def compute_step_count(clip_count: int) -> int:
    """Return the default number of steps of the compact model for ``clip_count`` training clips."""
    small_dataset_steps = min(max(6 * clip_count, 600), 1600)
    return max(small_dataset_steps, round(35 * math.sqrt(clip_count)))


def open_training_dataset(request: TrainingRequest) -> SkeletonDataset:
    layout = request.layout
    if request.source and not get_dataset_class(request.data, request.root).layout:
        layout = layout or request.source.layout
    options = {**request.task_class.get_dataset_options(), **request.options}
    return open_dataset(request.data, request.root, layout, request.protocol, **options)


def _get_member_arguments(recipe: Recipe, layout: Layout) -> list[dict[str, Any]]:
    arguments = recipe.network.get_arguments()
    if not layout.bones and layout.num_joints > 1:
        log.warning(
            "The layout has no bones, so the model learns its graph; a layout file can define them"
        )
        arguments["graph"] = "learned"
    return [arguments | {"streams": entry.split("+")} for entry in recipe.ensemble] or [arguments]


def _compute_clip_medians(dataset: SkeletonDataset) -> dict[str, Any]:
    entries = dataset.entries
    durations = [entry.frames / entry.fps for entry in entries if entry.fps]
    return {
        "frames": median_low(entry.frames for entry in entries),
        "persons": median_low(entry.persons for entry in entries),
        "seconds": median_low(durations) if durations else None,
    }


def _prepare_splits(
    dataset: SkeletonDataset, task: Task, val_fraction: float
) -> dict[str, SkeletonDataset]:
    """Validate and split ``dataset``, and log its diagnostics."""
    task.get_targets(dataset)  # Invalid test targets must raise before training, not after it.
    splits = split_dataset(dataset, val_fraction)
    if not splits["train"]:
        raise InputError("the dataset has no training clips; put some in train/<class>/")
    for message in format_diagnostics(dataset.notes):
        log.warning("%s", message)
    if dataset.transform is not None:
        log.warning("The dataset's transform is ignored: a run uses the transforms of its recipe")
    log_splits(dataset, splits)
    return splits
