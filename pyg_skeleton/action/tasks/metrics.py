"""Metrics of clips, most of them from ``scores [clips, classes]`` and ``labels [clips]``."""

from collections.abc import Iterable, Sequence
from statistics import correlation, fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor


def compute_accuracies(scores: Tensor, labels: Tensor) -> dict[str, Any]:
    """Return top-1, top-5 and mean class accuracy. A label without a score counts as incorrect."""
    # The stable sort breaks ties as argmax does, so that equal scores do not count as correct.
    top5_classes = scores.argsort(dim=1, descending=True, stable=True)[:, :5]
    is_correct = top5_classes == labels[:, None]
    clip_counts = labels.bincount()
    correct_counts = labels[is_correct[:, 0]].bincount(minlength=len(clip_counts))
    class_accuracies = correct_counts.double() / clip_counts
    return {
        "clips": len(labels),
        "top1": is_correct[:, 0].double().mean().item(),
        "top5": is_correct.any(dim=1).double().mean().item(),
        "mean_class_accuracy": class_accuracies[clip_counts > 0].mean().item(),
    }


def compute_confusion_metrics(
    scores: Tensor, labels: Tensor, class_names: Sequence[str]
) -> dict[str, Any]:
    """Return per-class metrics, and the confusion matrix as ``[true class][predicted class]``."""
    num_classes = len(class_names)
    flat_index = labels * num_classes + scores.argmax(dim=1)
    confusion = torch.bincount(flat_index, minlength=num_classes**2).view(num_classes, num_classes)
    correct_counts = confusion.diag().tolist()
    clip_counts = confusion.sum(dim=1).tolist()
    predicted_counts = confusion.sum(dim=0).tolist()
    rows = [
        {
            "class": name,
            "clips": clip_counts[index],
            "accuracy": divide_or_none(correct_counts[index], clip_counts[index]),
            "precision": divide_or_none(correct_counts[index], predicted_counts[index]),
        }
        for index, name in enumerate(class_names)
    ]
    return {"per_class": rows, "confusion": confusion.tolist()}


def compute_average_precision(scores: np.ndarray, is_positive: np.ndarray) -> float | None:
    """Return the mean over the positives of the precision at their score, without interpolation."""
    positive_scores = np.sort(scores[is_positive])
    true_positives = len(positive_scores) - positive_scores.searchsorted(positive_scores)
    predicted_counts = len(scores) - np.sort(scores).searchsorted(positive_scores)
    return divide_or_none(float(np.sum(true_positives / predicted_counts)), len(positive_scores))


def compute_spearman(values: Tensor, other_values: Tensor) -> float | None:
    """Return the rank correlation, with ties at their mean rank, or ``None`` if one is constant."""
    if min(len(values.unique()), len(other_values.unique())) < 2:
        return None
    return correlation(values.tolist(), other_values.tolist(), method="ranked")


def average_defined(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are not ``None``, if there are any."""
    defined_values = [value for value in values if value is not None]
    return fmean(defined_values) if defined_values else None


def divide_or_none(numerator: float, denominator: float) -> float | None:
    """Return the ratio, or ``None`` if ``denominator`` is 0 and the metric is undefined."""
    return numerator / denominator if denominator else None
