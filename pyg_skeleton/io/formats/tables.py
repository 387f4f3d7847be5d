"""Tables of poses in CSV, TSV and Parquet files: finding the header, and choosing the form."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.extras import import_extra
from pyg_skeleton.files import convert_parse_errors
from pyg_skeleton.io import joint_headers
from pyg_skeleton.io.column_roles import TEXT_ROLES, ColumnRoles, get_header_key
from pyg_skeleton.io.formats import headerless_table, long_table, sbu, wide_table
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.rows import Row, find_row, is_number, read_leading_rows
from pyg_skeleton.io.table import Table, read_text_table
from pyg_skeleton.io.table_recording import TablePoses, build_recording
from pyg_skeleton.io.tuple_cells import expand_tuples, find_tuple_columns, parse_tuple
from pyg_skeleton.layout import Layout
from pyg_skeleton.limits import check_limit
from pyg_skeleton.recipes import Reading

PARQUET_MAGIC = b"PAR1"

_MEDIAPIPE_MIN_SCORE = 0.5
_MIN_SCORE = 0.1


def read_table(path: Path, layout: Layout | None, options: Reading) -> Recording:
    rows = read_leading_rows(path)
    header_index, start = _find_header(rows, options)
    names = [""] * max(len(row.cells) for row in rows)
    if header_index is not None:
        names = _qualify_repeated_axes(rows, header_index)
    roles = ColumnRoles.from_options(names, options)
    text_columns = roles.get_columns(TEXT_ROLES)
    joint_columns = joint_headers.find_joint_columns(roles)
    table = read_text_table(path, header_index, start, text_columns, joint_columns)
    table.names[: len(names)] = names[: len(table.names)]
    if sbu.matches_table(table, layout, options):
        return sbu.parse_table(table)
    return parse_named_table(table, layout, options)


def read_parquet(path: Path, layout: Layout | None, options: Reading) -> Recording:
    pyarrow = import_extra("pyarrow", "parquet")
    parquet = import_extra("pyarrow.parquet", "parquet")
    with (
        convert_parse_errors("Parquet file", (pyarrow.ArrowException, OSError)),
        parquet.ParquetFile(path) as file,
    ):
        metadata = file.metadata
        check_limit("bytes", 8 * metadata.num_rows * metadata.num_columns)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        check_limit("bytes", sum(group.total_byte_size for group in groups))
        content = file.read()
    if not content.num_rows:
        raise InputError("the table has a header but no rows")
    roles = ColumnRoles.from_options(content.column_names, options)
    text_columns = roles.get_columns(TEXT_ROLES)
    columns = []
    for i, column in enumerate(content.columns):
        is_numeric = pyarrow.types.is_floating(column.type) or pyarrow.types.is_integer(column.type)
        if is_numeric and i not in text_columns:
            columns.append(column.to_numpy().astype(np.float64))
        else:
            cells = ["" if value is None else str(value) for value in column.to_pylist()]
            columns.append(np.array(cells, object))
    table = Table(content.column_names, columns, np.arange(1, content.num_rows + 1))
    return parse_named_table(table, layout, options)


def parse_named_table(table: Table, layout: Layout | None, options: Reading) -> Recording:
    """Like :func:`parse_table`, with the default ``min_score`` of tables."""
    recording = parse_table(table, layout, options)
    has_scores = any(
        role.startswith("score") or ", score" in role for _, role in recording.column_roles
    )
    is_mediapipe = has_scores and (recording.usual_layout or "").startswith("mediapipe")
    recording.format = "MediaPipe table" if is_mediapipe else "table"
    recording.min_score = _MEDIAPIPE_MIN_SCORE if is_mediapipe else _MIN_SCORE
    return recording


def parse_table(table: Table, layout: Layout | None, options: Reading) -> Recording:
    roles = ColumnRoles.from_options(table.names, options)
    return build_recording(table, roles, _parse_poses(table, roles, layout, options), options)


def _parse_poses(
    table: Table, roles: ColumnRoles, layout: Layout | None, options: Reading
) -> TablePoses:
    pose_columns = roles.indices.get("poses")
    joint_columns = joint_headers.find_joint_columns(roles)
    is_positional = pose_columns and options.channels
    if not is_positional and len(roles.indices.get("x", ())) < 2:
        long_roles = ColumnRoles.from_options(table.names, options)
        long_table.detect_columns(long_roles)
        num_joints = len({column.joint for column in joint_columns.values()})
        has_joint_column = long_roles.get("joint") is not None and num_joints < 5
        if long_roles.get("x") is not None and (
            "x" in roles.explicit or has_joint_column or num_joints < 2
        ):
            return long_table.parse_poses(table, roles, layout, options)
    tuple_columns = find_tuple_columns(table, pose_columns or roles.get_unassigned())
    if joint_columns and not is_positional and len(tuple_columns) < len(joint_columns):
        return wide_table.parse_poses(table, roles, layout, options)
    if not tuple_columns:
        return headerless_table.parse_poses(table, roles, layout, options)

    expanded = expand_tuples(table, tuple_columns, layout, options)
    expanded_roles = ColumnRoles(expanded.names)
    poses = _parse_poses(expanded, expanded_roles, layout, replace(options, columns=None))
    length = len(expanded.names) // len(tuple_columns)
    for i, column in enumerate(tuple_columns):
        values = [expanded_roles.descriptions.get(i * length + j) for j in range(length)]
        if any(values):
            summary = ", ".join(value or "skipped" for value in values[:5])
            roles.descriptions[column] = summary + (", ..." if length > 5 else "")
    return poses


def _find_header(rows: Sequence[Row], options: Reading) -> tuple[int | None, int]:
    """The indices of the header, if there is one, and of the first data row."""
    header_index = find_row(rows, _has_coordinate_headers)
    start = find_row(rows, _is_data_row)
    if header_index is None and start is not None:
        if _is_numbered_header(rows[start].cells):
            header_index = start
        elif start and 2 * sum(map(bool, rows[start - 1].cells)) > len(rows[start].cells) + 1:
            header_index = start - 1
    if header_index is not None:
        return header_index, header_index + 1
    if start is not None:
        return None, start
    if options.columns and rows:
        return 0, 1
    raise InputError(headerless_table.UNKNOWN_FORMAT)


def _has_coordinate_headers(cells: Sequence[str]) -> bool:
    return {"x", "y"} <= set(map(get_header_key, cells)) or joint_headers.is_header(cells)


def _is_data_row(cells: Sequence[str]) -> bool:
    num_values = sum(is_number(cell) or len(parse_tuple(cell)) for cell in cells)
    return num_values > max(sum(map(bool, cells)) // 3, 1)


def _is_numbered_header(cells: Sequence[str]) -> bool:
    """Whether the numbers count the columns, as pandas' default header does."""
    numbers = list(filter(is_number, cells))
    starts = (0, 1) if len(numbers) > 8 else (0,)
    counts = [list(map(str, range(start, start + len(numbers)))) for start in starts]
    return len(numbers) > 1 and numbers in counts


def _qualify_repeated_axes(rows: Sequence[Row], header_index: int) -> list[str]:
    """The header. If it repeats ``x`` and ``y``, the row above or a number names each joint."""
    header = rows[header_index].cells
    axes = [re.sub(r"\.\d+$", "", name).lower() for name in header]  # pandas appends ".1".
    if header.count("x") + header.count("X") == 0 or axes.count("x") < 2:
        return header
    first = min(axes.index(axis) for axis in "xyz" if axis in axes)
    above = rows[header_index - 1].cells + [""] * len(header) if header_index else []
    starts = [i for i, axis in enumerate(axes) if axis == axes[first]]
    joints = [above[i] for i in starts] if above else []
    if len(set(filter(None, joints))) < len(starts):
        joints = list(map(str, range(len(starts))))
    names = [name or (above[i] if above else "") for i, name in enumerate(header)]
    for start, joint in zip(starts, joints, strict=True):
        for i in range(start, min(start + starts[1] - starts[0], len(header))):
            names[i] = f"{joint}_{axes[i]}"
    return names
