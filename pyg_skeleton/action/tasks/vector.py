"""The base class of tasks whose target is a vector of named values per clip."""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from pyg_skeleton.action.tasks.base import Task
from pyg_skeleton.action.tasks.classification import are_indices
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import normalize_name

log = logging.getLogger(__name__)


class VectorTask(Task):
    """A task with ``[clips, outputs]`` float targets, in which NaN marks a missing value.

    Attributes:
        absent_target: The target of an output that an evaluated dataset does not name.
    """

    absent_target: ClassVar[float]
    plot_file = "metrics.png"

    @classmethod
    def get_dataset_options(cls) -> dict[str, Any]:
        return {"target_type": cls.name}

    @classmethod
    def from_dataset(cls, dataset: SkeletonDataset) -> Self:
        task = cls(dataset.class_names)
        task.check_target_type(task.get_targets(dataset))
        return task

    @abstractmethod
    def check_target_type(self, targets: Tensor) -> None:
        """Raise ``InputError`` if the ``targets`` of a whole dataset belong to another task."""

    def get_targets(self, dataset: SkeletonDataset) -> Tensor:
        if dataset.options.target_type != self.name:
            raise InputError(
                f"task={self.name!r} requires target_type={self.name!r}, got "
                f"{dataset.options.target_type!r}; omit target_type"
            )
        return dataset.targets

    def align_targets(self, dataset: SkeletonDataset) -> tuple[Tensor, list[str]]:
        targets = self.get_targets(dataset)
        names = list(dataset.class_names)
        own_keys = list(map(normalize_name, self.class_names))
        columns = {normalize_name(name): column for column, name in enumerate(names)}
        if names and columns.keys().isdisjoint(own_keys):
            is_unnamed = are_indices(names) or are_indices(self.class_names)
            if is_unnamed and len(names) == self.num_outputs:
                return targets, self.class_names
            raise InputError(
                "the model and the dataset have no target in common: the model has "
                f"{', '.join(self.class_names)}, and the dataset has {', '.join(names)}"
            )
        if unknown_names := [name for name in names if normalize_name(name) not in own_keys]:
            log.warning("Targets that the model lacks are ignored: %s", ", ".join(unknown_names))
        padded = torch.nn.functional.pad(targets, (0, 1), value=self.absent_target)
        return padded[:, [columns.get(key, -1) for key in own_keys]], self.class_names

    def select_known_values(
        self, predictions: Tensor, targets: Tensor
    ) -> Sequence[tuple[Tensor, Tensor]]:
        """Return each output's predictions and targets on the clips that have that target."""
        columns = zip(predictions.double().T, targets.double().T, ~targets.isnan().T, strict=True)
        return [(values[is_known], expected[is_known]) for values, expected, is_known in columns]


def average_known(values: Tensor, targets: Tensor) -> Tensor:
    """Return the mean of ``values`` where ``targets`` is not NaN, using static shapes only."""
    is_known = ~targets.isnan()
    return values.where(is_known, 0).sum() / is_known.sum().clamp(min=1)
