"""The part of a report that shows clips: the matrix, the scatter plots and the poses."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pyg_skeleton.action.report.examples import MAX_CELL_EXAMPLES, Cell, Example, Matrix
from pyg_skeleton.action.report.videos import VideoFinder
from pyg_skeleton.action.tasks import Multilabel, Regression
from pyg_skeleton.action.tasks.multilabel import THRESHOLD
from pyg_skeleton.data.tracks import Tracks, group_rows
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.viz.report.encoding import encode_layout, encode_poses
from pyg_skeleton.viz.report.page import count_bytes, format_file_name, shorten_name

_MAX_CLIP_BYTES = 60_000
_MAX_SCATTER_PLOTS = 12
_MAX_SCATTER_POINTS = 1500


@dataclass(frozen=True)
class ClipResults:
    """``predictions [N, K]`` for a dataset, and its ``targets``: ``[N]`` classes or ``[N, K]``."""

    task_name: str
    dataset: SkeletonDataset
    class_names: list[str]
    predictions: np.ndarray
    targets: np.ndarray

    def create_content(self, directory: Path, max_bytes: int) -> dict[str, Any]:
        """Return at most ``max_bytes`` of content, for a report in ``directory``."""
        content: dict[str, Any] = {"skeleton": encode_layout(self.dataset.skeleton)}
        notes: list[str] = []
        if self.task_name == Regression.name:
            matrix = self._create_residual_matrix()
            content["scatterPlots"] = list(self._iterate_scatter_plots(notes))
        elif self.task_name == Multilabel.name:
            matrix = self._create_label_matrix()
        else:
            matrix = self._create_confusion_matrix()

        dataset = self.dataset.with_transform(None)
        samples = dataset.samples
        paths = _list_recording_paths(dataset)
        videos = VideoFinder(directory, set(filter(None, paths)))
        sequences: dict[int, dict[str, Any]] = {}

        def embed_clip(index: int, remaining_bytes: int) -> int | None:
            if index in sequences:
                return 0
            poses = encode_poses(Tracks.from_clip(dataset[index]), _MAX_CLIP_BYTES)
            if poses is None:
                return None
            sample = samples[index]
            path = paths[index]
            sequence = poses | {
                "name": format_file_name(sample.sample_id),
                "subject": None if sample.subject is None else shorten_name(sample.subject),
                "video": path and videos.find_url(path),
            }
            size = count_bytes({index: sequence})
            if size > remaining_bytes:
                return None
            sequences[index] = sequence
            return size

        matrix.select_examples(max_bytes - count_bytes([content, matrix.to_content()]), embed_clip)
        if len(sequences) < len(dataset):
            notes.append(
                f"{len(sequences):,} of {len(dataset):,} clips can be played: the first of each "
                "cell, with priority for errors. The counts and metrics include all clips."
            )
        if subsampled_count := sum(item["stride"] > 1 for item in sequences.values()):
            notes.append(f"Long clips stored at a reduced frame rate: {subsampled_count:,}.")
        notes += [*matrix.list_notes(), *videos.list_notes()]
        return content | {"matrix": matrix.to_content(), "sequences": sequences, "notes": notes}

    def _create_confusion_matrix(self) -> Matrix:
        names = list(map(shorten_name, self.class_names))
        top_classes = self.predictions.argmax(axis=1)
        confidences = self.predictions.max(axis=1)

        def describe(index: int) -> str:
            label = names[self.targets.item(index)]
            prediction = names[top_classes.item(index)]
            return f"Labeled {label}, predicted {prediction} ({confidences[index]:.0%})"

        cells = []
        for key, indices in group_rows(self.targets * len(names) + top_classes).items():
            row, column = divmod(key, len(names))
            cells.append(_create_cell(row, column, row != column, indices, confidences, describe))
        labels = {"title": "Confusion matrix", "rowTitle": "Label", "columnTitle": "Prediction"}
        return Matrix(cells, names, None, **labels, unit="clip", order="most confident first")

    def _create_label_matrix(self) -> Matrix:
        cells = [cell for row in range(len(self.class_names)) for cell in self._split_label(row)]
        columns = ["False negative", "False positive", "True positive", "True negative"]
        labels = {"title": "Outcomes by label", "rowTitle": "Label", "columnTitle": "Outcome"}
        order = "most confident first"
        return Matrix(cells, self.class_names, columns, **labels, unit="prediction", order=order)

    def _split_label(self, row: int) -> Iterator[Cell]:
        name = shorten_name(self.class_names[row])
        targets = self.targets[:, row]
        probabilities = self.predictions[:, row]
        is_predicted = probabilities >= THRESHOLD
        confidences = np.maximum(probabilities, 1 - probabilities)

        def describe(index: int) -> str:
            label = "present" if targets[index] else "absent"
            return f"{name}: labeled {label}, probability {probabilities[index]:.0%}"

        for column, (target, prediction) in enumerate([(1, 0), (0, 1), (1, 1), (0, 0)]):
            indices = np.flatnonzero((targets == target) & (is_predicted == prediction))
            if len(indices):
                yield _create_cell(
                    row, column, target != prediction, indices, confidences, describe
                )

    def _create_residual_matrix(self) -> Matrix:
        cells = [cell for row in range(len(self.class_names)) for cell in self._split_target(row)]
        columns = ["Too low", "Too high"]
        labels = {"title": "Errors by target", "rowTitle": "Target", "columnTitle": "Prediction"}
        order = "largest error first"
        return Matrix(cells, self.class_names, columns, **labels, unit="prediction", order=order)

    def _split_target(self, row: int) -> Iterator[Cell]:
        name = shorten_name(self.class_names[row])
        targets = self.targets[:, row]
        values = self.predictions[:, row]
        residuals = values - targets

        def describe(index: int) -> str:
            return f"{name}: labeled {targets[index]:.4g}, predicted {values[index]:.4g}"

        for column, is_in_cell in enumerate([residuals < 0, residuals >= 0]):
            if is_in_cell.any():
                # Standardizing makes the errors of targets with different units comparable.
                errors = np.abs(residuals) / (np.nanstd(targets) or 1)
                yield _create_cell(row, column, True, np.flatnonzero(is_in_cell), errors, describe)

    def _iterate_scatter_plots(self, notes: list[str]) -> Iterator[dict[str, Any]]:
        if len(self.class_names) > _MAX_SCATTER_PLOTS:
            notes.append(f"The first {_MAX_SCATTER_PLOTS} targets have a scatter plot.")
        for row, name in enumerate(self.class_names[:_MAX_SCATTER_PLOTS]):
            known = np.flatnonzero(~np.isnan(self.targets[:, row])).tolist()
            indices = known[:: math.ceil(len(known) / _MAX_SCATTER_POINTS) or 1]
            if len(indices) < len(known):
                notes.append(
                    f"The scatter plot of {shorten_name(name)} has {len(indices):,} evenly spaced "
                    f"clips of {len(known):,}."
                )
            points = [
                [self.targets.item(i, row), self.predictions.item(i, row), i] for i in indices
            ]
            yield {"title": shorten_name(name), "points": points}


def _create_cell(
    row: int,
    column: int,
    is_error: bool,
    indices: np.ndarray,
    severities: np.ndarray,
    describe: Callable[[int], str],
) -> Cell:
    """Return the cell of the clips ``indices``. ``severities`` has an entry for every clip."""
    order = np.argsort(-severities.take(indices), kind="stable")
    ranked = indices.take(order[:MAX_CELL_EXAMPLES]).tolist()
    candidates = [Example(severities.item(index), index, describe(index)) for index in ranked]
    return Cell(row, column, len(indices), is_error, candidates)


def _list_recording_paths(dataset: SkeletonDataset) -> list[Path | None]:
    if not any(dataset.origins):
        return [None] * len(dataset)
    root = dataset.root_directory
    directory = root if root.is_dir() else root.parent
    return [origin and directory / origin.name for origin in dataset.origins]
