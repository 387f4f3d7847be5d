"""DeepLabCut's CSV and HDF5 tables, for one or several animals."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.columns import Column, build_from_columns
from pyg_skeleton.io.pandas_hdf5 import find_data_frames, read_data_frame
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.rows import Row, find_row
from pyg_skeleton.io.table import read_text_table

# DeepLabCut's default `pcutoff`.
MIN_SCORE = 0.6

_AXES = ("x", "y", "z", "likelihood")
# The individual that holds a multi-animal project's unique body parts, such as arena corners.
_UNIQUE_INDIVIDUAL = "single"


def matches_table(rows: Sequence[Row]) -> bool:
    return _find_level(rows, "bodyparts") is not None and _find_level(rows, "coords") is not None


def read_table(path: Path, rows: Sequence[Row]) -> Recording:
    indices = {level: _find_level(rows, level) for level in ("individuals", "bodyparts", "coords")}
    levels = {level: rows[i].cells for level, i in indices.items() if i is not None}
    tracks = levels.get("individuals", [""] * len(levels["coords"]))
    labels = zip(tracks, levels["bodyparts"], levels["coords"], strict=True)
    columns = {i: Column(*label) for i, label in enumerate(labels) if i and any(label)}
    table = read_text_table(path, indices["coords"])
    values = table.stack_columns(_select_columns(columns))
    # Labeled training data is indexed by image path.
    has_frame_index = not table.is_text(0) or not any(table.get_text(0)[0].strip("0123456789"))
    return _build_recording(columns, values, table.get_numbers(0) if has_frame_index else None)


def matches_hdf5(file: Any) -> bool:
    return bool(find_data_frames(file))


def parse_hdf5(file: Any) -> Recording:
    group, *other_groups = find_data_frames(file)
    labels, index, values = read_data_frame(group)
    if any(len(label) < 2 for label in labels):
        raise InputError("expected DeepLabCut's column levels: scorer, bodyparts and coords")
    columns = {
        i: Column(label[1] if len(label) == 4 else "", label[-2], label[-1])
        for i, label in enumerate(labels)
    }
    recording = _build_recording(columns, values[:, _select_columns(columns)], index)
    for other_group in other_groups:
        recording.notes[f"further table ignored: {other_group.name}"] += 1
    return recording


def _find_level(rows: Sequence[Row], level: str) -> int | None:
    return find_row(rows, lambda cells: cells[0].lower() == level)


def _select_columns(columns: dict[int, Column]) -> list[int]:
    """The indices of the animals' coordinates and likelihoods."""
    indices = [i for i, column in columns.items() if column.axis.lower() in _AXES]
    if not indices:
        raise InputError("the coords level has no x and y columns")
    return [i for i in indices if columns[i].track != _UNIQUE_INDIVIDUAL] or indices


def _build_recording(
    columns: dict[int, Column], values: np.ndarray, frame_numbers: np.ndarray | None
) -> Recording:
    """``values`` has only the selected ``columns``."""
    used_columns = {i: columns[i] for i in _select_columns(columns)}
    recording = build_from_columns(list(used_columns.values()), values, frame_numbers)
    recording.format = "DeepLabCut"
    recording.min_score = MIN_SCORE
    recording.column_roles = [
        (".".join(filter(None, column)), column.axis if i in used_columns else "unused")
        for i, column in columns.items()
    ]
    unused_names = [column.joint for i, column in columns.items() if i not in used_columns]
    if unused_names:
        names = ", ".join(dict.fromkeys(unused_names))
        description = f"columns ignored that are no animal's joints ({names})"
        recording.notes[description] += len(unused_names)
    return recording
