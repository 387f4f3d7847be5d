"""Tasks. Each defines what a model predicts: its targets, head, loss, activation and metrics."""

from collections.abc import Mapping
from typing import Any

from pyg_skeleton.action.tasks.base import Task
from pyg_skeleton.action.tasks.classification import Classification
from pyg_skeleton.action.tasks.multilabel import Multilabel
from pyg_skeleton.action.tasks.regression import Regression
from pyg_skeleton.action.tasks.segmentation import Segmentation
from pyg_skeleton.errors import check_choice

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Classification, Multilabel, Regression, Segmentation)
}

__all__ = ["TASKS", "Classification", "Multilabel", "Regression", "Task", "create_task"]


def create_task(config: Mapping[str, Any]) -> Task:
    """Return the task of a run, from the content of its ``config.json``."""
    name = config.get("action_task", Classification.name)
    check_choice("action_task", name, TASKS)
    return TASKS[name].from_config(config)
