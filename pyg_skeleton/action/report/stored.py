"""Reading a cross-validation's out-of-fold predictions from its ``predictions.csv``."""

import csv
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np

from pyg_skeleton.action.report.clips import ClipResults
from pyg_skeleton.action.report.recordings import Timeline
from pyg_skeleton.action.scoring.frame_metrics import FrameLabels
from pyg_skeleton.action.tasks import Multilabel, Regression, Task
from pyg_skeleton.action.training_record import Fingerprint, get_clip_fingerprints
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.files import READER_ERRORS, convert_parse_errors, escape_formula

_REMEDY = "pass the data (--data) and the reading options of the cross-validation"


def read_clip_results(
    path: Path, task: Task, dataset: SkeletonDataset, trained_on: Collection[Fingerprint]
) -> ClipResults:
    """Join the stored labels and predictions to the clips of ``dataset``, by name."""
    names = task.class_names
    with _open_rows(path) as rows:
        table = list(rows)
        indices = _index_cells(sample.sample_id for sample in dataset.samples)
        dataset = dataset.index_select([_find_index(indices, row["clip"]) for row in table])
        if task.name == Regression.name:
            predictions = _parse_numbers(table, "prediction", names)
            targets = _parse_numbers(table, "target", names)
        else:
            predictions = _parse_numbers(table, "probability", names)
            targets = _parse_classes(table, "label", names)
    digests = dict(trained_on)
    for sample_id, digest in get_clip_fingerprints(dataset):
        if digests.get(sample_id, digest) != digest:
            raise InputError(f"{sample_id} has other poses than in the cross-validation; {_REMEDY}")
    if task.name == Multilabel.name:
        # The table does not distinguish an unknown label from an absent one.
        is_unknown = task.align_targets(dataset)[0].isnan().numpy()
        targets = np.where(is_unknown & ~targets, np.nan, targets)
    elif task.name != Regression.name:
        targets = targets.argmax(axis=1)
    return ClipResults(task.name, dataset, names, predictions, targets)


def read_timelines(
    path: Path, class_names: Sequence[str], recording_names: Sequence[str]
) -> list[Timeline]:
    """Return the stored timeline of each recording and person."""
    indices = _index_cells(recording_names)
    timelines = []
    with _open_rows(path) as rows:
        for (recording, person), group in groupby(rows, itemgetter("recording", "person")):
            table = list(group)
            labels = FrameLabels(
                _parse_classes(table, "label", class_names),
                _parse_classes(table, "prediction", class_names),
                _parse_numbers(table, "probability", class_names),
                np.array([row["is_scored"] == "1" for row in table]),
            )
            name = recording_names[_find_index(indices, recording)]
            timelines.append(Timeline(name, _unescape(person), int(table[0]["frame"]), labels))
    return timelines


@contextmanager
def _open_rows(path: Path) -> Iterator[Iterator[dict[str, str]]]:
    with (
        add_error_context(path, OSError),
        path.open(encoding="utf-8-sig", newline="") as file,
        convert_parse_errors("predictions", READER_ERRORS),
    ):
        yield csv.DictReader(file, restval="")


def _index_cells(names: Iterable[str]) -> dict[object, int]:
    """Map each name, as ``write_table`` stores it, to its index."""
    cells = (name.encode(errors="backslashreplace").decode() for name in names)
    return {escape_formula(cell): index for index, cell in enumerate(cells)}


def _find_index(indices: dict[object, int], cell: str) -> int:
    if cell not in indices:
        raise InputError(f"the data has no {_unescape(cell)!r}; {_REMEDY}")
    return indices[cell]


def _unescape(cell: str) -> str:
    return cell[1:] if escape_formula(cell[1:]) == cell else cell


def _parse_numbers(
    table: Sequence[dict[str, str]], prefix: str, names: Sequence[str]
) -> np.ndarray:
    """Return the columns ``<prefix>_<name>``. Only a target may be empty, which gives NaN."""
    empty = "nan" if prefix == "target" else ""
    headings = list(_index_cells(f"{prefix}_{name}" for name in names))
    return np.array([[float(row[str(key)] or empty) for key in headings] for row in table])


def _parse_classes(
    table: Sequence[dict[str, str]], heading: str, names: Sequence[str]
) -> np.ndarray:
    """Return a ``[rows, classes]`` mask from a column of names that are separated by ``;``."""
    indices = _index_cells(names)
    mask = np.zeros((len(table), len(names)), bool)
    for row_mask, row in zip(mask, table, strict=True):
        if cell := row[heading]:
            cells = [cell] if cell in indices else map(escape_formula, _unescape(cell).split(";"))
            row_mask[[indices[item] for item in cells]] = True
    return mask
