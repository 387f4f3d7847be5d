"""Tables with a 0/1 column per behavior: those of BORIS, A-SOiD, DeepEthogram and SimBA."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.files import normalize_name
from pyg_skeleton.io.annotations.boris import NO_SUBJECT
from pyg_skeleton.io.annotations.manifest import Annotation
from pyg_skeleton.io.annotations.manifest_columns import infer_role
from pyg_skeleton.io.annotations.observation import AnnotationFile, Media, Observation
from pyg_skeleton.io.annotations.times import Time
from pyg_skeleton.io.rows import Row, find_row, is_number, normalize_column_name, parse_cell

BINARY_FORMAT = "0/1 column per behavior"

_INDEX_UNITS = {
    "frames": re.compile(r"|unnamed_0|index|frames?(_?(id|idx|index|no|num|number))?"),
    "seconds": re.compile(r"time(_s|_sec|_seconds)?|seconds"),
}
_COORDINATE = re.compile(r"(?<![a-zA-Z])[xyXY](?![a-zA-Z])|[a-z]X$")
_MAX_NUMBERED_COLUMNS = 12
_BOOLEANS = {"true": "1", "false": "0"}
_BINARY_CELL = re.compile(r"[01]([.,]0+)?|true|false", re.IGNORECASE)
_MIN_BINARY_FRACTION = 0.9
_NUM_SAMPLED_ROWS = 50


def find_binary_header(rows: Sequence[Row]) -> int | None:
    """The header's index, if the table has only 0/1 columns besides a frame or time column."""
    start = find_row(rows, lambda cells: 2 * sum(map(_is_value, cells)) > sum(map(bool, cells)))
    if not start:
        return None
    keys = list(map(normalize_column_name, rows[start - 1].cells))
    # A pose table may begin with zeros too.
    has_coordinates = any(map(_COORDINATE.search, rows[start - 1].cells))
    is_manifest = any("path" in map(infer_role, row.cells) for row in rows[:start])
    if (
        is_manifest
        or has_coordinates
        or sum(key[-1:].isdigit() for key in keys) > _MAX_NUMBERED_COLUMNS
    ):
        return None
    sample = rows[start : start + _NUM_SAMPLED_ROWS]
    columns = [i for i, key in enumerate(keys) if not _get_index_unit(key)]
    cells = [cell for i in columns for cell in _list_values(sample, i)]
    binary_count = sum(bool(_BINARY_CELL.fullmatch(cell)) for cell in cells)
    return start - 1 if binary_count > _MIN_BINARY_FRACTION * len(cells) else None


def find_behavior_header(rows: Sequence[Row], behaviors: Sequence[str]) -> int | None:
    """The index of a header that names any of ``behaviors``, as that of SimBA's pose tables does."""
    keys = set(map(normalize_name, behaviors))
    index = find_row(rows, lambda cells: not keys.isdisjoint(map(normalize_name, cells)))
    return None if index is None or any(map(is_number, rows[index].cells)) else index


def find_behavior_columns(headings: Sequence[str], behaviors: Sequence[str]) -> list[int]:
    """The indices of the frame, time and ``behaviors`` columns."""
    keys = set(map(normalize_name, behaviors))
    return [
        index
        for index, heading in enumerate(headings)
        if normalize_name(heading) in keys or _get_index_unit(normalize_column_name(heading))
    ]


def read_binary_table(
    path: Path, rows: Sequence[Row], in_pose_table: bool = False
) -> AnnotationFile:
    """Reads ``rows``, of which the first is the header. A row lasts until the next one."""
    headings = rows[0].cells
    data_rows = rows[1:]
    if not data_rows:
        raise InputError("the table has a header but no rows")
    units = [_get_index_unit(normalize_column_name(heading)) for heading in headings]
    # The rows of a separate table may be samples at another rate than the frames.
    preferred_units = ("frames", "seconds") if in_pose_table else ("seconds", "frames")
    unit = next((unit for unit in preferred_units if unit in units), "indices")
    if unit == "frames" and not headings[units.index(unit)]:
        unit = "indices"  # An unnamed column is the row index of pandas or R, or is empty.
    times = np.arange(len(data_rows), dtype=float)
    if unit != "indices":
        times = _parse_column(data_rows, units.index(unit))
    steps = np.diff(times)
    is_valid = np.isfinite(times) & np.append(True, steps > 0)
    if not is_valid.all():
        line = data_rows[is_valid.argmin()].line
        raise InputError(
            f"row {line}: {headings[units.index(unit)]} must be a number that increases"
        )
    bounds = np.append(times, times[-1] + (np.median(steps) if len(steps) else 1)).tolist()

    template = Annotation(0, "", None, None, None, None)
    annotations = [template]
    roles = dict.fromkeys(headings, "unused")
    if unit != "indices":
        roles[headings[units.index(unit)]] = f"time in {unit}"
    for column, label in enumerate(headings):
        is_text = not in_pose_table and not _list_values(data_rows, column)
        if units[column] or is_text or label.lower() == "background":
            continue
        roles[label] = "behavior"
        for start, end in find_runs(_parse_flags(data_rows, column, label, unit)):
            row = template._replace(line=data_rows[start].line, label=label)
            annotations.append(
                row._replace(start=Time(bounds[start], unit), end=Time(bounds[end], unit))
            )
    observation = Observation(path, [Media(path.stem)], annotations)
    observation.duration = Time(bounds[-1], unit)
    observation.allows_shorter_poses = unit == "seconds"
    observation.allows_longer_poses = unit == "seconds"
    observation.pose_path = path if in_pose_table else None
    if unit == "seconds":
        observation.media = _list_boris_names(path.stem)
    unused = [name for name, role in roles.items() if name and role == "unused"]
    diagnostics = Counter(f"annotation column not used: {name}" for name in unused)
    return AnnotationFile(BINARY_FORMAT, [observation], roles, diagnostics)


def find_runs(mask: np.ndarray) -> list[list[int]]:
    """The start and exclusive end of each run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges.reshape(-1, 2).tolist()


def _list_boris_names(stem: str) -> list[Media]:
    """BORIS names a binary table ``<observation>_<subject>``. Either may contain underscores."""
    if stem.lower().replace("_", " ").endswith(f" {NO_SUBJECT}"):
        return [Media(stem[: -len(NO_SUBJECT) - 1])]
    positions = [match.start() for match in re.finditer(r"_(?=\D)", stem)]
    return [Media(stem), *(Media(stem[:i], track=stem[i + 1 :]) for i in reversed(positions))]


def _is_value(cell: str) -> bool:
    return is_number(cell) or cell.lower() in _BOOLEANS


def _list_values(rows: Sequence[Row], column: int) -> list[str]:
    """The cells of a column that are numbers or booleans. A column of comments has none."""
    cells = (row.cells[column] for row in rows if column < len(row.cells))
    return list(filter(_is_value, cells))


def _get_index_unit(key: str) -> str | None:
    return next((unit for unit, pattern in _INDEX_UNITS.items() if pattern.fullmatch(key)), None)


def _parse_column(rows: Sequence[Row], column: int) -> np.ndarray:
    cells = [(row.cells[column] if column < len(row.cells) else "", row.line) for row in rows]
    return np.array([parse_cell(_BOOLEANS.get(cell.lower(), cell), line) for cell, line in cells])


def _parse_flags(rows: Sequence[Row], column: int, label: str, unit: str) -> np.ndarray:
    values = _parse_column(rows, column)
    # In each time interval, BORIS counts the point events.
    is_valid = (
        (values >= 0)
        & (values < np.inf)
        & (values == values.round())
        & ((values <= 1) | (unit == "seconds"))
    )
    if not is_valid.all():
        index = is_valid.argmin()
        raise InputError(f"row {rows[index].line}: {label} must be 0 or 1, got {values[index]:g}")
    return values > 0
