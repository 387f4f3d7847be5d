"""Cross-validation data for the tasks that predict once per clip."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyg_skeleton.action.clip_scoring import predict_sharded
from pyg_skeleton.action.clip_training import open_training_dataset
from pyg_skeleton.action.cross_validation.base import (
    OUT_OF_FOLD,
    SAVED_DECIMALS,
    FoldData,
    compute_detection_rates,
    count_outcomes,
)
from pyg_skeleton.action.cross_validation.folds import Item, link_shared_frames
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.tasks.multilabel import THRESHOLD
from pyg_skeleton.action.tasks.regression import Regression
from pyg_skeleton.action.training_plan import TrainingRequest
from pyg_skeleton.action.training_record import (
    HASH_STRIDE,
    TrainingRecord,
    get_clip_fingerprints,
    is_benchmark,
    iterate_clip_hashes,
)
from pyg_skeleton.datasets.store import compute_digest
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import write_table
from pyg_skeleton.io.read import format_diagnostics

log = logging.getLogger(__name__)

_QUARTILES = (0.25, 0.5, 0.75)


class ClipData(FoldData):
    """Labeled clips. Every fold's run has an output for every class of the dataset."""

    def __init__(self, request: TrainingRequest, split: str | None) -> None:
        dataset = open_training_dataset(request)
        for message in format_diagnostics(dataset.notes):
            log.warning("%s", message)
        self.has_splits = not dataset.automatic_split
        self.task = request.task_class.from_dataset(dataset)
        self.dataset = dataset if split is None else dataset.subset(split)
        if not self.dataset:
            raise InputError(f"the dataset has no {split} clips; choose another split")
        self.targets = self.task.get_targets(self.dataset)
        self.predictions = torch.zeros(len(self.dataset), self.task.num_outputs)
        self.items = self._list_items()
        self.class_names = self.task.class_names
        self.class_counts = self._count_classes()
        self.strata = self._get_strata()
        frame_rates = [entry.fps for entry in self.dataset.entries]
        fingerprints = get_clip_fingerprints(self.dataset)
        self.digest = compute_digest(repr((fingerprints, frame_rates, self.targets.tolist())))

    def find_seen(self, trained_on: TrainingRecord) -> list[bool]:
        return trained_on.find_seen(self.dataset)

    def check_training_items(self, indices: Sequence[int]) -> None:
        self.task.check_training_targets(self.targets[list(indices)])

    def assign_splits(self, request: TrainingRequest, splits: Sequence[str]) -> TrainingRequest:
        dataset = self.dataset.with_splits(splits)
        dataset.notes = Counter()  # They have been logged once.
        return replace(request, data=dataset, options={})

    def predict_items(self, recognizer: Recognizer, indices: Sequence[int]) -> None:
        clips = self.dataset.with_transform(None).index_select(list(indices))
        self.predictions[list(indices)] = predict_sharded(recognizer, clips)

    def compute_metrics(self, indices: Sequence[int]) -> dict[str, Any]:
        arguments = self.predictions[list(indices)], self.targets[list(indices)]
        class_metrics = self.task.compute_class_metrics(*arguments, self.class_names)
        return self.task.compute_metrics(*arguments) | {"overlap": 0} | class_metrics

    def save_predictions(self, directory: Path, fold_numbers: Sequence[int]) -> None:
        columns = dict(self._iterate_columns())
        rows = (
            [item.name, item.recording, item.subject, *cells]
            for item, *cells in zip(self.items, fold_numbers, *columns.values(), strict=True)
        )
        header = ["clip", "recording", "subject", "fold", *columns]
        write_table(directory / "predictions.csv", header, rows)
        metrics = {"split": OUT_OF_FOLD} | self.compute_metrics(range(len(self.items)))
        self.task.plot_metrics(metrics, directory / "predictions.png")

    def _list_items(self) -> list[Item]:
        dataset = self.dataset
        items = [
            Item(
                sample.sample_id,
                str(sample.recording or (origin.name if origin else sample.sample_id)),
                [] if sample.subject is None else [str(sample.subject)],
                keys,
            )
            for sample, origin, keys in zip(
                dataset.samples, dataset.origins, dataset.get_group_keys(), strict=True
            )
        ]
        if is_benchmark(dataset):
            return items
        iterate_hashes = partial(iterate_clip_hashes, dataset)
        return link_shared_frames(
            items, iterate_hashes, partial(iterate_hashes, stride=HASH_STRIDE)
        )

    def _count_classes(self) -> np.ndarray:
        return self.targets.numpy()[:, None] == np.arange(self.task.num_outputs)

    def _get_strata(self) -> np.ndarray:
        return self.class_counts

    def _iterate_columns(self) -> Iterator[tuple[str, list[Any]]]:
        """Yield the heading and the cells of each column of targets or predictions."""
        for heading, masks in ("label", self.class_counts), ("prediction", self._select_classes()):
            yield heading, [";".join(np.compress(mask, self.class_names)) for mask in masks]
        for name, column in zip(self.class_names, self.predictions.T.tolist(), strict=True):
            yield f"probability_{name}", [round(value, SAVED_DECIMALS) for value in column]

    def _select_classes(self) -> np.ndarray:
        """Return a ``[clips, classes]`` mask of the predicted classes."""
        top_classes = self.predictions.argmax(dim=1, keepdim=True)
        return top_classes.numpy() == np.arange(self.task.num_outputs)


class ClassificationData(ClipData):
    """Clips with one class each. A class's sensitivity and specificity are against all others."""

    def compute_metrics(self, indices: Sequence[int]) -> dict[str, Any]:
        metrics = super().compute_metrics(indices)
        is_positive = self.class_counts.take(indices, axis=0)
        top_classes = self.predictions[list(indices)].argmax(dim=1).numpy()
        for label, row in enumerate(metrics["per_class"]):
            confusion = count_outcomes(is_positive[:, label], top_classes == label)
            row |= compute_detection_rates(confusion)
        return metrics

    def compute_scores(self, indices: Sequence[int]) -> dict[str, Any]:
        # A confusion matrix for each recording would take time quadratic in the classes.
        rows = list(indices)
        return self.task.compute_metrics(self.predictions[rows], self.targets[rows])


class MultilabelData(ClipData):
    """Clips with any number of classes each."""

    def _count_classes(self) -> np.ndarray:
        return self.targets.numpy() == 1

    def _select_classes(self) -> np.ndarray:
        return self.predictions.numpy() >= THRESHOLD


class RegressionData(ClipData):
    """Clips with numbers. The baseline of a clip is the mean of its own fold's training clips."""

    def __init__(self, request: TrainingRequest, split: str | None) -> None:
        super().__init__(request, split)
        self.baselines = torch.zeros_like(self.predictions)

    def predict_items(self, recognizer: Recognizer, indices: Sequence[int]) -> None:
        super().predict_items(recognizer, indices)
        self.baselines[list(indices)] = torch.tensor(recognizer.config["target_mean"])

    def compute_metrics(self, indices: Sequence[int]) -> dict[str, Any]:
        means = self.baselines[list(indices)]
        self.task = task = Regression(self.class_names, means.mean(dim=0).tolist())
        metrics = super().compute_metrics(indices)
        task.replace_baselines(metrics, means, self.targets[list(indices)])
        return metrics

    def _count_classes(self) -> np.ndarray:
        return ~np.isnan(self.targets.numpy())

    def _get_strata(self) -> np.ndarray:
        """Return a mask of each target's four quartiles. A missing value is in none."""
        columns = []
        for values, is_known in zip(self.targets.numpy().T, self.class_counts.T, strict=True):
            quartiles = np.digitize(values, np.nanquantile(values, _QUARTILES))
            columns += [is_known & (quartiles == index) for index in range(len(_QUARTILES) + 1)]
        return np.stack(columns, axis=1)

    def _iterate_columns(self) -> Iterator[tuple[str, list[Any]]]:
        for index, name in enumerate(self.class_names):
            for prefix, values in ("target", self.targets), ("prediction", self.predictions):
                # A float32 prints with its own precision, so 0.1 stays 0.1.
                column = values[:, index].numpy()
                yield f"{prefix}_{name}", [None if np.isnan(value) else value for value in column]


CLIP_DATA_CLASSES: dict[str, type[ClipData]] = {
    "classification": ClassificationData,
    "multilabel": MultilabelData,
    "regression": RegressionData,
}
