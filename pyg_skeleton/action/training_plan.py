"""What ``train`` passes to the preparation of each kind of run, and what it receives."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch.nn import Module

from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.model_factory import (
    Arguments,
    ModelLike,
    build_model,
    get_model_config,
    resolve_model,
    select_arguments,
)
from pyg_skeleton.action.tasks import Task
from pyg_skeleton.action.training_record import TrainingRecord
from pyg_skeleton.datasets.registry import DataLike
from pyg_skeleton.datasets.segmentation import AnnotatedRecording
from pyg_skeleton.errors import add_error_context
from pyg_skeleton.files import PathLike
from pyg_skeleton.layout import Layout, LayoutLike
from pyg_skeleton.models.base import check_clip
from pyg_skeleton.models.ensemble import get_ensemble_members
from pyg_skeleton.recipes import RecipeLike, Schedule
from pyg_skeleton.training import Objective, RunDirectory, fork_seeded_rng
from pyg_skeleton.training.loading import BatchSource

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingRequest:
    """The arguments of ``train``.

    Attributes:
        source: The run of ``init``.
        overrides: The settings that override ``recipe``.
        options: The settings that are reading options.
        recordings: For segmentation, the recordings of ``data`` if they have already been read.
    """

    data: DataLike
    run: RunDirectory
    task_class: type[Task]
    root: PathLike | None
    layout: LayoutLike | None
    protocol: str | int | None
    val: float | None
    model: ModelLike | None
    recipe: RecipeLike
    source: Recognizer | None
    seed: int
    overwrite: bool
    overrides: Mapping[str, Any]
    options: Mapping[str, Any]
    recordings: list[AnnotatedRecording] | None = None

    def initialize_model(
        self,
        model: ModelLike,
        layout: Layout,
        num_coords: int,
        task: Task,
        member_arguments: Sequence[Arguments],
        ensemble_arguments: Arguments | None = None,
    ) -> tuple[Module, dict[str, Any]]:
        """Return the module to train, and the entries of ``config.json`` that describe it.

        The module is that of :attr:`source` if there is one, or else the result of ``build_model``.
        """
        with fork_seeded_rng(self.seed):
            if self.source:
                module, model_config = _reuse_model(self.source, layout, num_coords, task)
            else:
                model = resolve_model(model, task)
                module = build_model(
                    model, layout, num_coords, task, member_arguments, ensemble_arguments
                )
                factory_arguments = []
                if not isinstance(model, Module):
                    factory_arguments = [select_arguments(model, item) for item in member_arguments]
                model_config = get_model_config(module, num_coords, factory_arguments)
        return module, {
            **task.to_config(),
            "model": model_config,
            "layout": layout.to_dict(),
            "num_coords": num_coords,
            "init": self.source and self.source.run.path.name,
            "seed": self.seed,
        }

    def extend_record(self, trained_on: TrainingRecord) -> TrainingRecord:
        """A fine-tuned run has also been trained on the data of its source."""
        return trained_on | TrainingRecord.from_run(self.source.run) if self.source else trained_on


class TrainingPlan(NamedTuple):
    """Everything that ``train`` needs after the data has been validated.

    Attributes:
        schedule: The parsed recipe.
        evaluators: For the ``test`` and ``val`` splits that exist, returns their metrics.
        finalize: Receives the final metrics, and returns the content of ``calibration.json``.
    """

    recognizer: Recognizer
    objective: Objective
    batches: BatchSource
    schedule: Schedule
    trained_on: TrainingRecord
    evaluators: Mapping[str, Callable[[], dict[str, Any]]]
    finalize: Callable[[Mapping[str, Any]], dict[str, Any]]


def _reuse_model(
    source: Recognizer, layout: Layout, num_coords: int, task: Task
) -> tuple[Module, dict[str, Any]]:
    """Return the model of another run, with a new head unless its task and classes are the same."""
    with add_error_context(source.run.path):
        check_clip(source.layout, source.num_coords, layout, num_coords)
        if _describe_head(source.task) != _describe_head(task):
            for member in get_ensemble_members(source.model):
                task.reset_head(member)
    log.info("The model and the preprocessing come from %s, not the recipe", source.run.path)
    saved = source.config["model"]
    return source.model, get_model_config(source.model, saved["num_coords"], saved["members"])


def _describe_head(task: Task) -> tuple[object, ...]:
    return task.name, task.class_names, task.is_multilabel
