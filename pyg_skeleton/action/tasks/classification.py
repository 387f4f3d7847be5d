"""Single-label classification of clips."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import cross_entropy

from pyg_skeleton.action.tasks.base import Task, format_plot_title
from pyg_skeleton.action.tasks.label_adaptation import LabelAdaptation
from pyg_skeleton.action.tasks.metrics import compute_accuracies, compute_confusion_metrics
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.datasets.labels import check_single_label
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import PathLike, normalize_name
from pyg_skeleton.models import Ensemble
from pyg_skeleton.recipes import Recipe

log = logging.getLogger(__name__)

# The sampling frequency of each class is within this factor of the median class's.
_MAX_CLASS_RATIO = 3


class Classification(Task):
    """One class per clip: a softmax over the logits, trained with cross-entropy."""

    name = "classification"
    prediction_name = "probabilities"
    primary_metric = "top1"

    @classmethod
    def from_dataset(cls, dataset: SkeletonDataset) -> Self:
        check_single_label(dataset)
        return super().from_dataset(dataset)

    def get_targets(self, dataset: SkeletonDataset) -> Tensor:
        labels = dataset.labels
        if -1 in labels:
            sample_id = dataset.samples[labels.index(-1)].sample_id
            raise InputError(f"clip {sample_id} has no label; set y on every clip")
        return torch.tensor(labels, dtype=torch.long)

    def check_training_targets(self, targets: Tensor) -> None:
        labels = set(targets.tolist())
        if len(labels) < 2:
            only_class = self.class_names[labels.pop()]
            raise InputError(f"all training clips have the label {only_class!r}; add a class")
        absent_classes = [name for i, name in enumerate(self.class_names) if i not in labels]
        if absent_classes:
            log.warning("These classes have no training clips: %s", ", ".join(absent_classes))

    def align_targets(self, dataset: SkeletonDataset) -> tuple[Tensor, list[str]]:
        clip_classes = self._get_clip_classes(dataset)
        known_keys = set(map(normalize_name, self.class_names))
        unknown_classes = sorted({n for n in clip_classes if normalize_name(n) not in known_keys})
        if len(unknown_classes) == len(set(clip_classes)):
            raise InputError(
                "the model and the dataset have no class in common: the model has "
                f"{', '.join(self.class_names)}, and the dataset has {', '.join(unknown_classes)}"
            )
        if unknown_classes:
            log.warning(
                "Classes that the model lacks count as errors: %s", ", ".join(unknown_classes)
            )
        class_names = [*self.class_names, *unknown_classes]
        indices = {normalize_name(name): index for index, name in enumerate(class_names)}
        return torch.tensor([indices[normalize_name(name)] for name in clip_classes]), class_names

    def get_sampling_weights(self, targets: Tensor) -> Tensor | None:
        # Without rebalancing, a dominant class such as the background suppresses the others.
        class_counts = targets.bincount()
        median_count = float(class_counts[class_counts > 0].median())
        counts = class_counts[targets].float()
        sampled_counts = counts.clamp(
            median_count / _MAX_CLASS_RATIO, median_count * _MAX_CLASS_RATIO
        )
        return None if sampled_counts.equal(counts) else sampled_counts / counts

    def compute_loss(self, outputs: Tensor, targets: Tensor, recipe: Recipe) -> Tensor:
        return cross_entropy(outputs, targets, label_smoothing=recipe.label_smoothing)

    def create_label_adaptation(self) -> Module:
        return LabelAdaptation(self.num_outputs)

    def activate(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=-1)

    def fuse(self, member_outputs: Tensor, weights: Sequence[float] = ()) -> Tensor:
        return Ensemble.fuse(member_outputs, weights)

    def compute_batch_metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        is_correct = outputs.argmax(dim=-1) == targets
        return {"top1": is_correct.float().mean()}

    def compute_metrics(self, predictions: Tensor, targets: Tensor) -> dict[str, Any]:
        return compute_accuracies(predictions, targets)

    def compute_class_metrics(
        self, predictions: Tensor, targets: Tensor, class_names: Sequence[str]
    ) -> dict[str, Any]:
        return compute_confusion_metrics(predictions, targets, class_names)

    def plot_metrics(self, metrics: Mapping[str, Any], path: PathLike) -> None:
        from pyg_skeleton.viz import draw_confusion  # Inference must not import matplotlib.

        names = [row["class"] for row in metrics["per_class"]]
        draw_confusion(metrics["confusion"], names, path, format_plot_title(metrics))

    def _get_clip_classes(self, dataset: SkeletonDataset) -> list[str]:
        """Return each clip's class name. If either side has only indices, match by index."""
        labels = self.get_targets(dataset).tolist()
        clip_classes = [dataset.class_names[label] for label in labels]
        has_same_count = self.num_outputs == dataset.num_classes
        is_unnamed = are_indices(dataset.class_names) or (
            has_same_count and are_indices(self.class_names)
        )
        if is_unnamed and set(map(normalize_name, self.class_names)).isdisjoint(clip_classes):
            class_names = [*self.class_names, *dataset.class_names[self.num_outputs :]]
            return [class_names[label] for label in labels]
        return clip_classes


def are_indices(class_names: Sequence[str]) -> bool:
    """Return whether the names are 0, 1, 2 and so on, as for classes that have no names."""
    return list(class_names) == [str(index) for index in range(len(class_names))]
