"""Predicting and scoring labeled clips, with runs or with their fold runs."""

import logging
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_skeleton.action.fold_runs import CROSS_VALIDATED, load_fold_runs, select_predictors
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.splits import select_split
from pyg_skeleton.action.tasks import Regression, Task
from pyg_skeleton.action.training_record import TrainingRecord
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import normalize_name
from pyg_skeleton.models.ensemble import Fusion
from pyg_skeleton.training import distributed

log = logging.getLogger(__name__)


class ScoredClips(NamedTuple):
    """``predictions`` and ``targets`` have a row per clip, and a column per class name."""

    clips: SkeletonDataset
    class_names: list[str]
    predictions: Tensor
    targets: Tensor
    metrics: dict[str, Any]


class ClipScorer(NamedTuple):
    """One run, or several whose predictions are fused. The fields are those of ``evaluate``."""

    recognizers: Sequence[Recognizer]
    views: int | None = None
    weights: Sequence[float] | None = None
    fusion: Fusion = "probabilities"

    @property
    def task(self) -> Task:
        return self.recognizers[0].task

    def score_split(
        self, dataset: SkeletonDataset, split: str | None, val_fraction: float
    ) -> ScoredClips:
        """Score ``split``. Fold runs predict the test clips that the runs were trained on."""
        records = (TrainingRecord.from_run(recognizer.run) for recognizer in self.recognizers)
        trained_on = reduce(or_, records)
        name, clips = select_split(dataset, split, val_fraction, trained_on)
        scored = self.score_clips(clips, trained_on)
        if split in (None, "test") and scored.metrics["overlap"]:
            is_seen = trained_on.find_seen(clips)
            # The folds replace the automatic split, so its test clips stand for all clips.
            population = dataset if dataset.automatic_split else clips
            if any(is_seen) and (cross_validated := self.score_out_of_fold(population)):
                return cross_validated
            if name == "test" and all(is_seen):
                name = "train"
        return scored._replace(metrics={"split": name} | scored.metrics)

    def score_clips(
        self, clips: SkeletonDataset, trained_on: TrainingRecord, sharded: bool = False
    ) -> ScoredClips:
        """Score all ``clips``. With ``sharded``, each process predicts one shard."""
        predict = predict_sharded if sharded else Recognizer.probabilities
        clips = clips.with_transform(None)
        targets, class_names = self.task.align_targets(clips)
        predictions = self._fuse([predict(item, clips, self.views) for item in self.recognizers])
        is_seen = _find_training_clips(clips, trained_on)
        metrics = self.task.compute_metrics(predictions, targets) | {"overlap": int(is_seen.sum())}
        if is_seen.any() and not is_seen.all():
            is_new = ~is_seen
            metrics["without_overlap"] = self.task.compute_metrics(
                predictions[is_new], targets[is_new]
            )
        metrics |= self.task.compute_class_metrics(predictions, targets, class_names)
        return ScoredClips(clips, class_names, predictions, targets, metrics)

    def score_out_of_fold(self, dataset: SkeletonDataset) -> ScoredClips | None:
        """Score each clip with runs that were not trained on it, if there are fold runs."""
        fold_runs = list(map(load_fold_runs, self.recognizers))
        if not any(fold_runs):
            return None
        predictors = [
            select_predictors(recognizer, folds, dataset)
            for recognizer, folds in zip(self.recognizers, fold_runs, strict=True)
        ]
        indices = sorted(set(predictors[0]).intersection(*predictors))
        if not indices:
            return None
        if skipped_count := len(dataset) - len(indices):
            log.warning("%d clips are not scored, since no fold held them out", skipped_count)
        clips = dataset.with_transform(None).index_select(indices)
        clip_predictors = [[by_index[index] for index in indices] for by_index in predictors]
        targets, class_names = self.task.align_targets(clips)
        predictions = self._fuse([self._predict_each(items, clips) for items in clip_predictors])
        metrics = {"split": CROSS_VALIDATED, "folds": max(map(len, fold_runs)), "overlap": 0}
        metrics |= self.task.compute_metrics(predictions, targets)
        metrics |= self.task.compute_class_metrics(predictions, targets, class_names)
        if isinstance(self.task, Regression):
            means = torch.tensor([item.config["target_mean"] for item in clip_predictors[0]])
            self.task.replace_baselines(metrics, means, targets)
        return ScoredClips(clips, class_names, predictions, targets, metrics)

    def _predict_each(self, predictors: list[Recognizer], clips: SkeletonDataset) -> Tensor:
        """Predict each clip with its entry of ``predictors``."""
        predictions = torch.zeros(len(clips), self.task.num_outputs)
        for predictor in dict.fromkeys(predictors):
            rows = [row for row, item in enumerate(predictors) if item is predictor]
            predictions[rows] = predictor.probabilities(clips.index_select(rows), self.views)
        return predictions

    def _fuse(self, run_predictions: Sequence[Tensor]) -> Tensor:
        aligned = [
            predictions[..., _get_class_order(recognizer, self.recognizers[0])]
            for recognizer, predictions in zip(self.recognizers, run_predictions, strict=True)
        ]
        return self.task.fuse_predictions(torch.stack(aligned), self.weights, self.fusion)


def predict_sharded(
    recognizer: Recognizer, dataset: SkeletonDataset, views: int | None = None
) -> Tensor:
    """Predict this process's shard of ``dataset``, and all-gather the predictions."""
    shard = (dataset[index] for index in distributed.get_shard_indices(len(dataset)))
    return distributed.all_gather_with_grad(recognizer.probabilities(shard, views))


def _find_training_clips(dataset: SkeletonDataset, trained_on: TrainingRecord) -> Tensor:
    """Return a mask of the clips that share a ``sample_id`` or any data with a training clip."""
    sample_ids = {sample_id for sample_id, _ in trained_on.clips}
    has_same_id = [sample.sample_id in sample_ids for sample in dataset.samples]
    return torch.tensor(has_same_id) | torch.tensor(trained_on.find_seen(dataset))


def _get_class_order(recognizer: Recognizer, reference: Recognizer) -> list[int]:
    """Return the index in ``recognizer`` of each class of ``reference``."""
    names = list(map(normalize_name, recognizer.class_names))
    reference_names = list(map(normalize_name, reference.class_names))
    if unmatched := set(names) ^ set(reference_names):
        paths = f"{reference.run.path} and {recognizer.run.path}"
        raise InputError(f"{paths} cannot be fused: only one has the class {min(unmatched)!r}")
    return [names.index(name) for name in reference_names]
