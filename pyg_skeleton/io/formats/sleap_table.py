"""SLEAP's analysis CSV: a row per instance, with columns such as ``head.x`` and ``head.score``."""

import re
from collections.abc import Sequence
from pathlib import Path

from pyg_skeleton.io.columns import Column, build_from_columns
from pyg_skeleton.io.formats.track_ids import set_track_ids
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.rows import Row, find_row
from pyg_skeleton.io.table import read_text_table

_INDEX_ROLES = {"track": "track", "frame_idx": "frame", "instance.score": "unused"}
_JOINT_COLUMN = re.compile(r"(.+)\.(x|y|score)", re.IGNORECASE)


def matches_table(rows: Sequence[Row]) -> bool:
    """A table with further columns is read as a generic table."""
    return find_row(rows, _is_header) is not None


def read_table(path: Path, rows: Sequence[Row]) -> Recording:
    table = read_text_table(path, find_row(rows, _is_header), text_columns=[0])
    track_names = table.get_text(0).tolist()
    if track_names[-1].casefold() == "total" and track_names.count(track_names[-1]) == 1:
        table.remove_rows(table.lines == table.lines[-1], "total rows skipped")
    matches = enumerate(map(_JOINT_COLUMN.fullmatch, table.names))
    columns = {i: Column("", *match.groups()) for i, match in matches if match and i > 2}
    values = table.stack_columns(list(columns))
    recording = build_from_columns(list(columns.values()), values, table.get_numbers(1))
    recording.format = "SLEAP table"
    recording.min_score = 0.1
    recording.omits_empty_frames = True
    recording.column_roles = [
        *_INDEX_ROLES.items(),
        *((table.names[i], column.axis) for i, column in columns.items()),
    ]
    recording.notes.update(table.diagnostics)
    set_track_ids(recording, [name or None for name in table.get_text(0)])
    return recording


def _is_header(cells: Sequence[str]) -> bool:
    names = [cell.lower() for cell in cells if cell]
    has_joints = len(names) > 3 and all(map(_JOINT_COLUMN.fullmatch, names[3:]))
    return has_joints and names[:3] == list(_INDEX_ROLES)
