"""The TRC marker files of Motion Analysis, OpenSim, OpenCap and Pose2Sim."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.formats.markers import build_from_markers
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.rows import Row, is_number, parse_columns, parse_number
from pyg_skeleton.io.timing import index_frames
from pyg_skeleton.layout import Layout
from pyg_skeleton.limits import check_size
from pyg_skeleton.recipes import Reading

# Writers round the time column, to as few as two decimals.
_TIME_TOLERANCE = 0.011


def is_trc(path: Path, header: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*PathFileType", header, re.IGNORECASE))


def read_trc(path: Path, layout: Layout | None, options: Reading) -> Recording:
    # The first line may have a path in any encoding.
    lines = enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1)
    rows = [Row(number, _split_cells(line)) for number, line in lines if line.strip()]
    if len(rows) < 5 or not rows[3].cells[0].lower().startswith("frame"):
        raise InputError("expected a 'Frame#' header in the fourth line, and rows of data below it")
    keys, values, header = (list(filter(None, row.cells)) for row in rows[1:4])
    properties = dict(zip(map(str.lower, keys), values, strict=False))
    names = _get_marker_names(header[2:])
    data_rows = rows[4:] if is_number(rows[4].cells[0]) else rows[5:]  # Skips X1, Y1, Z1.
    check_size(1, len(data_rows), len(names))
    if not data_rows:
        raise InputError("the file has a header but no rows")
    num_columns = 2 + 3 * len(names)
    table = parse_columns([_pad_row(row, num_columns) for row in data_rows], range(num_columns))
    recording = build_from_markers(
        names,
        table[:, 2:].reshape(len(table), len(names), 3),
        _index_rows(table[:, 0], table[:, 1], parse_number(properties.get("datarate", ""))),
        properties.get("units", ""),
    )
    num_absent = parse_number(properties.get("numframes", "")) - len(table)
    if num_absent > 0:
        recording.notes["frames declared by NumFrames but absent"] += int(num_absent)
    return recording


def _split_cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.split("\t")] if "\t" in line else line.split()


def _get_marker_names(cells: Sequence[str]) -> list[str]:
    """Some writers name each column, as in ``nose_x``, and not each marker."""
    names = [cell[:-2] for cell in cells[::3]]
    column_names = [f"{name}_{axis}".lower() for name in names for axis in "xyz"]
    return names if column_names == [cell.lower() for cell in cells] else list(cells)


def _pad_row(row: Row, num_columns: int) -> Row:
    """A row may omit the empty cells of its last markers."""
    num_cells = max(i for i, cell in enumerate(row.cells, 1) if cell)
    if num_cells > num_columns or (num_cells - 2) % 3:
        raise InputError(
            f"line {row.line} has {num_cells} cells, expected {num_columns}: a frame number, a time "
            "and 3 coordinates per named marker"
        )
    return Row(row.line, row.cells + [""] * (num_columns - len(row.cells)))


def _index_rows(numbers: np.ndarray, seconds: np.ndarray, fps: float) -> dict[str, Any]:
    """``DataRate`` is more precise than the time column, which has priority if they disagree."""
    fields = index_frames(numbers, seconds)
    if not 0 < fps < np.inf:
        return fields
    if "time" not in fields:
        return fields | {"fps": fps}
    even_seconds = seconds.min() + fields["frame"] / fps
    if np.allclose(seconds, even_seconds, rtol=0, atol=_TIME_TOLERANCE):
        return fields | {"fps": fps, "time": even_seconds}
    return fields
