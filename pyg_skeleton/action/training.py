"""Training a skeleton model into a run directory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pyg_skeleton.action.clip_training import (
    get_clip_recipe,
    open_training_dataset,
    plan_clip_training,
)
from pyg_skeleton.action.few_examples import plan_cross_validated_training, should_cross_validate
from pyg_skeleton.action.inference.loading import load
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.model_factory import ModelLike
from pyg_skeleton.action.segmentation.training import (
    plan_segmentation_training,
    read_training_recordings,
)
from pyg_skeleton.action.tasks import TASKS
from pyg_skeleton.action.training_plan import TrainingPlan, TrainingRequest
from pyg_skeleton.action.training_run import run_training
from pyg_skeleton.datasets.registry import DataLike
from pyg_skeleton.errors import InputError, check_choice
from pyg_skeleton.files import PathLike
from pyg_skeleton.layout import LayoutLike
from pyg_skeleton.recipes import Collecting, Recipe, RecipeLike, SegmentationRecipe
from pyg_skeleton.training import Callback, RunDirectory, check_logger, distributed

_SEGMENTATION_SETTINGS = set(SegmentationRecipe.__match_args__) - set(Recipe.__match_args__)


def train(
    data: DataLike,
    out: PathLike,
    *,
    task: str = "classification",
    root: PathLike | None = None,
    layout: LayoutLike | None = None,
    protocol: str | int | None = None,
    split: str | None = None,
    val: float | None = None,
    model: ModelLike | None = None,
    recipe: RecipeLike = None,
    init: PathLike | None = None,
    seed: int = 0,
    overwrite: bool = False,
    callbacks: Sequence[Callback] = (),
    logger: str | None = None,
    **settings: Any,
) -> Recognizer:
    """Train a model and save it in ``out``. An unfinished run in ``out`` is resumed.

    Args:
        data: A dataset name or path, a dataset, or clips. The model is trained on the ``train``
            split, and evaluated on the others after the last epoch.
        out: The run directory.
        task: ``"classification"``, ``"multilabel"`` or ``"regression"`` for clips, or
            ``"segmentation"`` to label every frame of annotated recordings.
            (default: ``"classification"``)
        root: The directory with a named dataset's files. (default: ``None``)
        layout: The skeleton, if the files do not determine it. (default: ``None``)
        protocol: The dataset's split protocol or fold. (default: ``None``, its first)
        split: ``"all"`` to train on all the data and measure no test metrics, or ``"train"``.
            (default: ``None``, which is ``"train"`` unless the data has no splits and under 10 clips
            per class. Then the model is trained on all clips, and the metrics are cross-validated)
        val: The fraction of the training data to hold out. (default: ``None``, which is 0, or 0.2
            for clips with a ``background`` class, to fit the thresholds of timelines)
        model: A registered name, a model instance, or a callable such as
            ``partial(STGCN, conv=MyConv)``, which is called with the layout, ``num_coords``,
            ``num_classes`` and the recipe's ``network``. (default: ``None``, the recipe's)
        recipe: A name, a YAML file, a mapping or a :class:`~pyg_skeleton.Recipe`.
            (default: ``None``, the task's default recipe)
        init: A run to fine-tune. Its architecture, weights and preprocessing replace the recipe's.
            (default: ``None``)
        seed: Determines the initial weights, the batches and the augmentation. (default: ``0``)
        overwrite: Replace an existing run in ``out``. (default: ``False``)
        callbacks: :class:`~pyg_skeleton.training.Callback` instances. They run after the built-in
            one, which plots ``curves.png``. (default: ``()``)
        logger: Also log the metrics to ``"tensorboard"``, ``"wandb"`` or ``"mlflow"``.
            (default: ``None``)
        **settings: Overrides of the recipe, such as ``epochs=10``, and fields of
            :class:`~pyg_skeleton.recipes.Collecting`.
    """
    check_choice("split", split or "train", ("train", "all"))
    check_logger(logger)
    distributed.run_on_main_process(lambda: RunDirectory(out).check_writable(overwrite))
    request = create_request(
        data, out, task, root, layout, protocol, val, model, recipe, init, seed, overwrite, settings
    )
    return run_training(request, plan_training(request, split), callbacks, logger)


def create_request(
    data: DataLike,
    out: PathLike,
    task: str,
    root: PathLike | None,
    layout: LayoutLike | None,
    protocol: str | int | None,
    val: float | None,
    model: ModelLike | None,
    recipe: RecipeLike,
    init: PathLike | None,
    seed: int,
    overwrite: bool,
    settings: Mapping[str, Any],
) -> TrainingRequest:
    """Resolve the arguments of :func:`train`, without reading the data."""
    check_choice("task", task, TASKS)
    options = Collecting.among(settings)
    overrides = {key: value for key, value in settings.items() if key not in options}
    if isinstance(model, str):
        overrides["model"] = model
    task_class = TASKS[task]
    for name in _SEGMENTATION_SETTINGS.intersection(overrides):
        if not task_class.is_per_frame:
            raise InputError(f"{name} requires task='segmentation' (--task segmentation)")
    source = None if init is None else load(init, model)
    if source and source.task.is_per_frame != task_class.is_per_frame:
        raise InputError(
            f"init is a run for {source.task.name}, whose model cannot be trained for {task}"
        )
    return TrainingRequest(
        data=data,
        run=RunDirectory(out),
        task_class=task_class,
        root=root,
        layout=layout,
        protocol=protocol,
        val=val,
        model=model,
        recipe=recipe,
        source=source,
        seed=seed,
        overwrite=overwrite,
        overrides=overrides,
        options=options,
    )


def plan_training(request: TrainingRequest, split: str | None = "train") -> TrainingPlan:
    """Read and validate the data, and build the model. Nothing is written."""
    if request.task_class.is_per_frame:
        if split == "all":
            recordings = [
                replace(item, split="train") for item in read_training_recordings(request)
            ]
            request = replace(request, recordings=recordings)
        return plan_segmentation_training(request)
    get_clip_recipe(request)  # An invalid setting must raise before the data is read.
    dataset = open_training_dataset(request)
    request = replace(request, data=dataset, options={})
    if split == "all":
        dataset = dataset.with_splits(["train"] * len(dataset))
        request = replace(request, data=dataset, val=request.val or 0.0)
    elif split is None and should_cross_validate(request, dataset):
        return plan_cross_validated_training(request)
    return plan_clip_training(request)
