"""Inferring the roles of unnamed columns, such as frame numbers and labels, from their values."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

import numpy as np

from pyg_skeleton.io.column_roles import ColumnRoles
from pyg_skeleton.io.table import Table

# At either end of a row.
MAX_INDEX_COLUMNS = 4

_MIN_TIME_ROWS = 30


def iterate_pose_slices(table: Table, columns: Sequence[int]) -> Iterator[slice]:
    """Yields the slices of ``columns`` that exclude only index columns at either end."""

    def count_index_columns(candidates: Sequence[int]) -> int:
        candidates = candidates[: min(MAX_INDEX_COLUMNS, len(columns) - 2)]
        is_index = [bool(find_plausible_roles(table, i)) for i in candidates]
        return [*is_index, False].index(False)

    for num_leading in range(count_index_columns(columns) + 1):
        for num_trailing in range(count_index_columns(columns[::-1]) + 1):
            if num_leading + num_trailing < len(columns):
                yield slice(num_leading, len(columns) - num_trailing)


def find_plausible_roles(table: Table, column: int) -> list[str]:
    """The possible roles of a column that is not a coordinate, starting with the most likely."""
    if not table.is_numeric(column):
        names = set(table.columns[column])
        if len(names) == len(table):
            return []
        if all(PurePath(name).suffix for name in names):
            return ["clip"]
        return ["label", "track", "clip"] if len(names) > 1 else ["label"]
    values = table.get_numbers(column)
    if not np.isfinite(values).all():
        return []
    steps = np.diff(values)
    is_increasing = (steps > 0).all()
    if (values != values.round()).any():
        # Over a few rows, a coordinate may increase as well.
        is_evident = column < MAX_INDEX_COLUMNS or len(values) >= _MIN_TIME_ROWS
        return ["time"] if is_evident and is_increasing else []
    is_counter = not len(steps) or np.median(steps) == 1
    if is_increasing:
        return ["frame"] if is_counter else ["frame", "time_ms"]
    return ["frame", "label"] if is_counter else ["label", "track", "frame"]


def list_role_assignments(
    table: Table, roles: ColumnRoles, columns: Sequence[int]
) -> list[dict[str, int]]:
    """The plausible roles of ``columns``, as values of the ``columns`` option."""
    candidates = {i: names for i in columns if (names := find_plausible_roles(table, i))}
    likeliest: dict[str, int] = {}
    for column, names in candidates.items():
        free_roles = [role for role in names if role not in likeliest and role not in roles.indices]
        if free_roles:
            likeliest[free_roles[0]] = column
    is_certain = all(len(names) == 1 and names != ["time"] for names in candidates.values())
    if is_certain or not likeliest:
        return [likeliest]
    if len(candidates) > 1:
        return [likeliest, {}]
    [(column, names)] = candidates.items()
    return [*({role: column} for role in names if role not in roles.indices), {}]
