"""What a run measures after training: detection thresholds, and the bounds of known input."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_skeleton.action.clip_scoring import predict_sharded
from pyg_skeleton.action.inference.batching import BatchedModel, View
from pyg_skeleton.action.inference.convention import Convention
from pyg_skeleton.action.inference.posture import measure_motion
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.inference.unknown import UnknownDetector
from pyg_skeleton.action.tasks.vector import VectorTask
from pyg_skeleton.action.up_axis import select_evenly
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.recipes import Recipe
from pyg_skeleton.training import fork_seeded_rng
from pyg_skeleton.transforms import Pipeline

_MAX_CLIPS_PER_CLASS = 32
_MEAN_POSE_CLIPS = 100


def calibrate(
    recognizer: Recognizer, splits: Mapping[str, SkeletonDataset], convention: Convention
) -> dict[str, Any]:
    """Return the content of ``calibration.json``."""
    mean_pose = _compute_mean_pose(recognizer, splits["train"])
    common = {"convention": asdict(convention), "mean_pose": mean_pose.tolist()}
    if isinstance(recognizer.task, VectorTask):  # The other statistics need one class per clip.
        return {"thresholds": {}, "recordings": [], **common}
    return {
        **_calibrate_thresholds(recognizer, splits["val"]),
        **common,
        "unknown": fit_unknown_detector(recognizer, splits["train"]).to_dict(),
    }


def fit_unknown_detector(recognizer: Recognizer, dataset: SkeletonDataset) -> UnknownDetector:
    """Measure the motion and the features of evenly spaced training clips of each class."""
    labels = np.array(dataset.labels)
    class_indices = (np.flatnonzero(labels == label) for label in np.unique(labels))
    indices = [
        int(i)
        for rows in class_indices
        for i in rows[select_evenly(len(rows), _MAX_CLIPS_PER_CLASS)]
    ]
    augmentations = Pipeline.from_config(Recipe().augment).steps
    perturb = recognizer.preprocess_with([step for step in augmentations if not step.changes_label])
    motions = []

    def iterate_views() -> Iterator[View]:
        for clip in dataset.index_select(indices):
            motions.append(measure_motion(*clip.poses()))
            yield from (View(clip, recognizer.preprocess), View(clip, perturb))

    with fork_seeded_rng(0):
        _, rows = BatchedModel(recognizer.model, recognizer.task).predict(iterate_views())
    features = rows.nan_to_num().numpy()
    return UnknownDetector.fit(
        labels[indices],
        np.array(motions),
        features[::2],
        features[1::2],
        recognizer.task.num_outputs,
    )


def _compute_mean_pose(recognizer: Recognizer, dataset: SkeletonDataset) -> Tensor:
    """Return the ``[V, C]`` mean of the preprocessed poses, which is a baseline of ``explain``."""
    sums = []
    counts = []
    for clip in dataset.index_select(select_evenly(len(dataset), _MEAN_POSE_CLIPS)):
        x, score = recognizer.preprocess(clip).poses()
        is_visible = (score > 0)[..., None]
        sums.append((x * is_visible).sum(dim=(0, 1)))
        counts.append(is_visible.sum(dim=(0, 1)))
    return torch.stack(sums).sum(dim=0) / torch.stack(counts).sum(dim=0).clamp(min=1)


def _calibrate_thresholds(recognizer: Recognizer, val_split: SkeletonDataset) -> dict[str, Any]:
    # Only background clips show how high a class scores when no action occurs.
    if not (val_split and val_split.options.background):
        return {"thresholds": {}, "recordings": []}
    probabilities = predict_sharded(recognizer, val_split, views=1)
    labels = recognizer.task.get_targets(val_split)
    return {
        "thresholds": fit_thresholds(probabilities, labels, val_split.class_names),
        "recordings": sorted({sample.recording or "" for sample in val_split.samples}),
    }


def fit_thresholds(scores: Tensor, labels: Tensor, class_names: Sequence[str]) -> dict[str, float]:
    """Return, for each class in ``labels``, the median of the thresholds that maximize its F1."""
    candidates = torch.linspace(0.2, 0.9, 15)
    thresholds = {}
    for label in labels.unique().tolist():
        is_predicted_positive = scores[:, label] >= candidates[:, None]
        is_positive = labels == label
        true_positives = (is_predicted_positive & is_positive).sum(dim=1)
        f1 = 2 * true_positives / (is_predicted_positive.sum(dim=1) + is_positive.sum())
        thresholds[class_names[label]] = round(candidates[f1 == f1.max()].median().item(), 2)
    return thresholds
