"""The columns of a manifest that hold multi-label or regression targets."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.annotations.manifest_columns import (
    IGNORE,
    find_column,
    format_option,
    infer_role,
    list_columns,
)
from pyg_skeleton.io.annotations.times import check_digit_grouping
from pyg_skeleton.io.rows import is_number, parse_number
from pyg_skeleton.recipes import Collecting

VECTOR_TYPES = ("multilabel", "regression")
# The label of a clip with an empty cell. It is a missing value, whereas an empty label is no clip.
NO_TARGET = "none"

_FLAGS = dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y", "x"), 1.0) | dict.fromkeys(
    ("0", "0.0", "0,0", "false", "no", "n", ""), 0.0
)
_LIST_HEADING = re.compile("(?i)labels|classes|actions|activities|behaviou?rs|categories|tags?")
_SCORE_HEADING = re.compile("(?i)score|target|rating")


class TargetColumns(NamedTuple):
    """The columns that replace the label column.

    Attributes:
        names: Each column's heading by index. Empty if one column has the labels as text.
        manifest_columns: The option with which no other role is assigned to these columns.
        is_numeric: Whether the cells are numbers rather than flags.
    """

    names: dict[int, str]
    manifest_columns: dict[str, Any] | None
    is_numeric: bool = False

    def parse_values(self, cells: Sequence[str], separators: str) -> dict[str, float]:
        """A row's value by heading, NaN if missing. ``separators`` could group digits."""
        values = {}
        for index, name in self.names.items():
            cell = cells[index] if index < len(cells) else ""
            if not self.is_numeric and cell.lower() in _FLAGS:
                values[name] = _FLAGS[cell.lower()]
            elif is_missing_value(cell):
                values[name] = math.nan
            elif self.is_numeric and is_number(cell):
                check_digit_grouping(cell, separators)
                values[name] = parse_number(cell)
            else:
                expected = "a number" if self.is_numeric else "0 or 1"
                raise InputError(f"column {name!r} has {cell[:80]!r}, expected {expected}")
        return values


def find_target_columns(
    headings: Sequence[str], rows: Sequence[Sequence[str]], options: Collecting
) -> TargetColumns:
    """The columns of ``options.target_type``. Those of another task raise an error naming it."""
    if options.behaviors and options.target_type in VECTOR_TYPES:
        raise InputError(
            f"behaviors does not apply to {options.target_type}; select columns in manifest_columns"
        )
    mapping = options.manifest_columns or {}
    mapped = {find_column(headings, c) for role in mapping for c in list_columns(mapping, role)}
    roles = {i: infer_role(text) for i, text in enumerate(headings) if text and i not in mapped}
    label_columns = [i for i, role in roles.items() if role == "label"]
    label_columns = label_columns or [i for i in roles if headings[i].lower() == "type"]
    given = [_require_column(headings, column) for column in list_columns(mapping, "label")]
    candidates = given or [i for i, role in roles.items() if role in (None, "label")]
    cells = {i: {row[i] for row in rows} for i in candidates}
    flag_columns = [i for i in candidates if _are_flags(cells[i])]
    number_columns = [i for i in candidates if _are_mostly_numbers(cells[i])]
    text_columns = [i for i in candidates if _LIST_HEADING.fullmatch(headings[i])]

    def select(indices: Sequence[int], has_values: bool) -> TargetColumns:
        others = [i for i in (*indices[1:], *label_columns) if i != indices[0]]
        ignored = list_columns(mapping, IGNORE) + list(dict.fromkeys(others))
        names = {i: headings[i] for i in indices if has_values}
        if len(set(map(str.casefold, names.values()))) < len(names):
            raise InputError(f"target columns must have different headings, got {names}")
        columns = {**mapping, "label": indices[0], IGNORE: ignored}
        return TargetColumns(names, columns, options.target_type == "regression")

    if options.target_type == "regression":
        scores = [i for i in number_columns if _SCORE_HEADING.search(headings[i])]
        if not given and len(number_columns) > 1 and scores != number_columns:
            names = [headings[i] for i in number_columns]
            raise InputError(
                "several columns have numbers; list those that are targets, as in "
                + format_option(mapping, {"label": names})
            )
        if given or number_columns:
            return select(given or number_columns, has_values=True)
    has_text = not given and bool(label_columns or text_columns)
    has_flags = len(given) > 1 or (bool(flag_columns) and not has_text)
    if options.target_type == "multilabel" and has_flags:
        return select(given or flag_columns, has_values=True)

    if len(given) == 1 or (label_columns and not given):
        return TargetColumns({}, dict(mapping))
    if len(text_columns) == 1 and not given:
        return select(text_columns, has_values=False)
    message = "several label columns" if given else "no label column"
    hint = "name it in manifest_columns (--manifest_columns.label)"
    if columns := flag_columns or number_columns:
        task = "multilabel" if flag_columns else "regression"
        names = [headings[i] for i in columns]
        hint += f", or set task={task!r} (--task, or --target_type for info) to read {names}"
    raise InputError(f"{message}; {hint}")


def is_missing_value(cell: str) -> bool:
    """Whether ``cell`` is empty, or has text such as ``NA``."""
    try:
        return math.isnan(parse_number(cell))
    except ValueError:
        return False


def _require_column(headings: Sequence[str], column: object) -> int:
    index = find_column(headings, column)
    if index is None:
        raise InputError(
            f"manifest_columns names the label column {column!r}, but the columns are "
            + ", ".join(headings)
        )
    return index


def _are_flags(cells: Iterable[str]) -> bool:
    values = [cell.lower() for cell in cells if not is_missing_value(cell)]
    return bool(values) and _FLAGS.keys() >= set(values)


def _are_mostly_numbers(cells: Iterable[str]) -> bool:
    """A typing error must not hide a column, but raise an error that names its row."""
    is_valid = [is_number(cell) for cell in cells if not is_missing_value(cell)]
    return 2 * sum(is_valid) > len(is_valid)
