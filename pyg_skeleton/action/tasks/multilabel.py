"""Multi-label classification of clips."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from pyg_skeleton.action.tasks.base import format_plot_title
from pyg_skeleton.action.tasks.metrics import (
    average_defined,
    compute_average_precision,
    divide_or_none,
)
from pyg_skeleton.action.tasks.vector import VectorTask, average_known
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import PathLike
from pyg_skeleton.models.ensemble import Ensemble, Fusion, fuse_probabilities
from pyg_skeleton.recipes import Recipe

log = logging.getLogger(__name__)

# A clip has each label whose probability is at least this.
THRESHOLD = 0.5


class Multilabel(VectorTask):
    """Any number of classes per clip: a sigmoid per logit, trained with binary cross-entropy."""

    name = "multilabel"
    prediction_name = "probabilities"
    primary_metric = "mAP"
    is_multilabel = True
    absent_target = 0.0
    # RandomTurn mirrors clips, which would exchange labels of the left and the right side.
    recipe_defaults: ClassVar[Mapping[str, Any]] = {
        "augment": [step for step in Recipe().augment if step != "RandomTurn"]
    }

    def check_target_type(self, targets: Tensor) -> None:
        if (targets.sum(dim=1) == 1).all():
            raise InputError(
                "every clip has exactly one label; set task='classification' (--task "
                "classification), or separate a clip's labels by ';'"
            )

    def check_training_targets(self, targets: Tensor) -> None:
        is_varied = (targets == 1).any(dim=0) & (targets == 0).any(dim=0)
        if not is_varied.any():
            raise InputError("all training clips have the same labels; add clips with others")
        constant_names = [name for i, name in enumerate(self.class_names) if not is_varied[i]]
        if constant_names:
            log.warning("No training clip, or every one, has: %s", ", ".join(constant_names))

    def compute_loss(self, outputs: Tensor, targets: Tensor, recipe: Recipe) -> Tensor:
        # Each class is a two-class problem, so smoothing moves a target towards 0.5.
        smoothed = targets.nan_to_num() * (1 - recipe.label_smoothing) + recipe.label_smoothing / 2
        losses = binary_cross_entropy_with_logits(outputs, smoothed, reduction="none")
        return average_known(losses, targets)

    def activate(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def fuse(self, member_outputs: Tensor, weights: Sequence[float] = ()) -> Tensor:
        # A sigmoid is a softmax over the logit and 0.
        logit_pairs = torch.stack([member_outputs, torch.zeros_like(member_outputs)], dim=-1)
        log_probabilities = Ensemble.fuse(logit_pairs, weights)
        return log_probabilities[..., 0] - log_probabilities[..., 1]

    def fuse_predictions(
        self, run_predictions: Tensor, weights: Sequence[float] | None, fusion: Fusion
    ) -> Tensor:
        probability_pairs = torch.stack([run_predictions, 1 - run_predictions], dim=-1)
        return fuse_probabilities(probability_pairs, weights, fusion)[..., 0]

    def compute_batch_metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        is_correct = (self.activate(outputs) >= THRESHOLD) == (targets == 1)
        return {"label_accuracy": average_known(is_correct.float(), targets)}

    def compute_metrics(self, predictions: Tensor, targets: Tensor) -> dict[str, Any]:
        rows = self.compute_class_metrics(predictions, targets, self.class_names)["per_class"]
        is_known = ~targets.isnan()
        return {
            "clips": len(targets),
            "mAP": average_defined(row["average_precision"] for row in rows),
            "macro_f1": average_defined(row["f1"] for row in rows),
            "micro_f1": _compute_binary_metrics(predictions[is_known], targets[is_known])["f1"],
        }

    def compute_class_metrics(
        self, predictions: Tensor, targets: Tensor, class_names: Sequence[str]
    ) -> dict[str, Any]:
        columns = zip(class_names, self.select_known_values(predictions, targets), strict=True)
        rows = [{"class": name, **_compute_binary_metrics(*values)} for name, values in columns]
        return {"per_class": rows}

    def plot_metrics(self, metrics: Mapping[str, Any], path: PathLike) -> None:
        from pyg_skeleton.viz import draw_label_metrics  # Inference must not import matplotlib.

        draw_label_metrics(metrics["per_class"], path, format_plot_title(metrics))


def _compute_binary_metrics(probabilities: Tensor, targets: Tensor) -> dict[str, Any]:
    is_positive = targets == 1
    is_predicted_positive = probabilities >= THRESHOLD
    true_positives = int((is_positive & is_predicted_positive).sum())
    positive_count = int(is_positive.sum())
    predicted_count = int(is_predicted_positive.sum())
    return {
        "clips": positive_count,
        "average_precision": compute_average_precision(probabilities.numpy(), is_positive.numpy()),
        "precision": divide_or_none(true_positives, predicted_count),
        "recall": divide_or_none(true_positives, positive_count),
        "f1": divide_or_none(2 * true_positives, positive_count + predicted_count),
    }
