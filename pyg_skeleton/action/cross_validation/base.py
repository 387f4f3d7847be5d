"""The interface through which cross-validation uses clips and whole recordings alike."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyg_skeleton.action.cross_validation.folds import Item
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.tasks.metrics import divide_or_none
from pyg_skeleton.action.training_plan import TrainingRequest
from pyg_skeleton.action.training_record import TrainingRecord

OUT_OF_FOLD = "out-of-fold"
SAVED_DECIMALS = 6


class FoldData(ABC):
    """Data that has been read once, and the out-of-fold predictions for it so far.

    Attributes:
        items: The clips or recordings. All ``indices`` refer to these.
        class_names: The names of the K classes or targets.
        class_counts: ``[items, K]``, how many clips or frames of each class an item has.
        strata: The counts to divide evenly among the folds.
        digest: A hash of the poses and their labels.
        has_splits: Whether the data defines its own splits.
    """

    items: list[Item]
    class_names: list[str]
    class_counts: np.ndarray
    strata: np.ndarray
    digest: str
    has_splits: bool

    @abstractmethod
    def find_seen(self, trained_on: TrainingRecord) -> list[bool]:
        """Return whether each item has a frame in ``trained_on``."""

    @abstractmethod
    def check_training_items(self, indices: Sequence[int]) -> None:
        """Raise ``InputError`` if a model cannot be trained on these items."""

    @abstractmethod
    def assign_splits(self, request: TrainingRequest, splits: Sequence[str]) -> TrainingRequest:
        """Return ``request`` for the items, each in its entry of ``splits``."""

    @abstractmethod
    def predict_items(self, recognizer: Recognizer, indices: Sequence[int]) -> None:
        """Store the predictions of a fold's run for its held-out items."""

    @abstractmethod
    def compute_metrics(self, indices: Sequence[int]) -> dict[str, Any]:
        """Return what ``evaluate`` would for the stored predictions of these items."""

    def compute_scores(self, indices: Sequence[int]) -> dict[str, Any]:
        """Return the entries of :meth:`compute_metrics` that are numbers, or are undefined."""
        return {
            key: value
            for key, value in self.compute_metrics(indices).items()
            if isinstance(value, int | float | None) and key not in ("overlap", "agreement")
        }

    @abstractmethod
    def save_predictions(self, directory: Path, fold_numbers: Sequence[int]) -> None:
        """Write all predictions as tables, and plot them. ``fold_numbers`` has each item's fold."""


def compute_detection_rates(confusion: np.ndarray) -> dict[str, float | None]:
    """Return the rates of ``[[true negatives, false positives], [false negatives, true positives]]``."""
    (true_negatives, false_positives), (false_negatives, true_positives) = confusion.tolist()
    return {
        "sensitivity": divide_or_none(true_positives, true_positives + false_negatives),
        "specificity": divide_or_none(true_negatives, true_negatives + false_positives),
    }


def count_outcomes(is_positive: np.ndarray, is_predicted_positive: np.ndarray) -> np.ndarray:
    """Return the ``[2, 2]`` confusion matrix of two boolean vectors."""
    return np.bincount(2 * is_positive + is_predicted_positive, minlength=4).reshape(2, 2)
