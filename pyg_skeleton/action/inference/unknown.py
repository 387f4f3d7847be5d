"""Flagging input that is none of a run's classes: stillness, and unfamiliar motion."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pyg_skeleton.action.inference.posture import STILL_MOTION

UnknownReason = Literal["still", "unfamiliar"]

# A clip is still below this fraction of its class's low quantile of motion, and below the maximum.
_MOTION_QUANTILE = 0.05
_MOTION_FRACTION = 0.5
_MAX_STILL_MOTION = 2 * STILL_MOTION
_DISTANCE_QUANTILE = 0.95
_STORED_DECIMALS = 5


@dataclass(frozen=True)
class UnknownDetector:
    """Compares a clip with the training clips of its predicted class.

    Attributes:
        min_motions: ``[classes]`` bounds on :func:`measure_motion`; 0 for a class that is still.
        centroids: ``[classes, width]`` unit vectors along each class's mean feature.
        max_distances: ``[classes]`` bounds on the cosine distance from the centroid.
    """

    min_motions: np.ndarray
    centroids: np.ndarray
    max_distances: np.ndarray

    @classmethod
    def fit(
        cls,
        labels: np.ndarray,
        motions: np.ndarray,
        features: np.ndarray,
        perturbed_features: np.ndarray,
        num_classes: int,
    ) -> UnknownDetector:
        """Fit to the ``[N]`` labels and motions and the ``[N, width]`` features of training clips.

        A model fits those clips more tightly than new ones, so the distances are measured on
        perturbed copies.
        """
        min_motions = np.zeros(num_classes)
        centroids = np.zeros((num_classes, features.shape[-1]))
        distances = {}
        for label in np.unique(labels):
            rows = labels == label
            low_motion = np.quantile(motions[rows], _MOTION_QUANTILE, method="lower")
            if low_motion >= STILL_MOTION:
                min_motions[label] = min(_MOTION_FRACTION * low_motion, _MAX_STILL_MOTION)
            centroids[label] = _normalize_rows(_normalize_rows(features[rows]).mean(axis=0))
            distances[label] = 1 - _normalize_rows(perturbed_features[rows]) @ centroids[label]
        # A class's own quantile is unreliable with few clips, so it can only widen the common one.
        common_distance = np.quantile(np.concatenate([*distances.values()]), _DISTANCE_QUANTILE)
        max_distances = np.full(num_classes, common_distance)
        for label, values in distances.items():
            max_distances[label] = max(common_distance, np.quantile(values, _DISTANCE_QUANTILE))
        return cls(min_motions, centroids, max_distances)

    @classmethod
    def from_dict(cls, content: Mapping[str, Any], num_classes: int) -> UnknownDetector:
        """The inverse of :meth:`to_dict`. Invalid content raises ``TypeError`` or ``ValueError``."""
        detector = cls(**{name: np.array(values, float) for name, values in dict(content).items()})
        shapes = (
            detector.min_motions.shape,
            detector.centroids.shape[:-1],
            detector.max_distances.shape,
        )
        if set(shapes) != {(num_classes,)}:
            raise ValueError(f"unknown must have statistics for {num_classes} classes")
        return detector

    def to_dict(self) -> dict[str, Any]:
        return {name: array.round(_STORED_DECIMALS).tolist() for name, array in vars(self).items()}

    def find_reason(
        self, scores: np.ndarray, motion: float, feature: np.ndarray
    ) -> UnknownReason | None:
        """Return why a clip with the class probabilities ``scores`` is unknown, if it is."""
        label = scores.argmax()
        if motion < self.min_motions[label]:
            return "still"
        # A model with a custom `forward` or hooks yields no features.
        if not 0 < len(feature) == self.centroids.shape[1]:
            return None
        distance = 1 - _normalize_rows(feature) @ self.centroids[label]
        return "unfamiliar" if distance > self.max_distances[label] else None


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / norms.clip(min=1e-12)
