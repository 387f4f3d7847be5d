"""Expanding cells such as ``(0.6, 0.4)`` or ``{"x": 0.6, "y": 0.4}`` into a column per number."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.channels import CHANNEL_COUNTS, CHANNEL_NAMES, infer_channels
from pyg_skeleton.io.table import Table
from pyg_skeleton.layout import Layout
from pyg_skeleton.recipes import Reading

# What Python prints around the numbers of NumPy and torch.
_WRAPPERS = re.compile(r"(?:dtype|device)=[^,)]*|(?:np\.)?(?:float\d+|int\d+|array|tensor)(?=\()")
_KEY = re.compile(r"([A-Za-z]\w{0,40})['\"]?\s*[:=]")
_SEPARATORS = re.compile(r"[\s,;()\[\]{}'\"]+")


def parse_tuple(cell: str) -> list[float]:
    """The numbers in ``cell``. Empty if it holds anything else, or only one number."""
    text = _KEY.sub(" ", _WRAPPERS.sub(" ", cell)).replace("None", "nan")
    try:
        numbers = [float(token) for token in _SEPARATORS.split(text) if token]
    except ValueError:
        return []
    return numbers if len(numbers) > 1 else []


def find_tuple_columns(table: Table, candidates: Sequence[int]) -> list[int]:
    """The columns among ``candidates`` with the tuple length that accounts for most values."""
    lengths = {
        column: max(len(parse_tuple(cell)) for cell in _sample_cells(table, column))
        for column in candidates
        if not table.is_numeric(column)
    }
    totals: Counter[int] = Counter()
    for length in lengths.values():
        totals[length] += length
    if not totals.total():
        return []
    [(best_length, _)] = totals.most_common(1)
    columns = [column for column, length in lengths.items() if length == best_length]
    # A joint that is never detected has an empty column.
    return [i for i in candidates if i in columns or (len(columns) > 1 and table.is_empty(i))]


def expand_tuples(
    table: Table, columns: Sequence[int], layout: Layout | None, options: Reading
) -> Table:
    """A table of the numbers in ``columns``. Its headers name joints and axes if each cell is a joint."""
    table.check_complete(columns)
    tuples = [list(map(parse_tuple, table.get_text(column))) for column in columns]
    length = max(len(numbers) for cells in tuples for numbers in cells)
    values = np.full((len(table), len(columns), length), np.nan)
    for i, cells in enumerate(tuples):
        for row, numbers in enumerate(cells):
            cell = str(table.columns[columns[i]][row])
            if len(numbers) == length:
                values[row, i] = numbers
            elif re.search(r"[1-9]", cell):
                raise InputError(
                    f"line {table.lines[row]} has {cell[:80]!r}, expected {length} numbers"
                )

    names = [name for column in columns for name in _name_values(table, column, length)]
    if not all(names) and length in CHANNEL_COUNTS:
        axes = [CHANNEL_NAMES[letter] for letter in infer_channels(values, layout, options)]
        joints = [table.names[column] or str(i) for i, column in enumerate(columns)]
        names = [f"{joint}_{axis}" for joint in joints for axis in axes]
    return Table(names, list(values.reshape(len(table), -1).T), table.lines, is_derived=True)


def _sample_cells(table: Table, column: int) -> list[str]:
    return sorted(set(table.get_text(column)[:1000]), key=len)[-3:]


def _name_values(table: Table, column: int, length: int) -> list[str]:
    """The names of a cell's values from the header or the cell's keys, or empty strings."""
    header = table.names[column]
    if header.count(",") == length - 1 and not re.search(r"[(\[]", header):
        return [name.strip() for name in header.split(",")]
    keys = _KEY.findall(_WRAPPERS.sub(" ", _sample_cells(table, column)[-1]))
    if len(keys) != length:
        return [""] * length
    if len(set(keys)) == length:
        return [f"{header or column}_{key}" for key in keys]
    return [f"{header}_{keys[:i].count(key)}_{key}" for i, key in enumerate(keys)]
