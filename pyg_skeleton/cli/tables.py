"""Formatting values and tables as text."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Result = Mapping[str, Any]


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Left-align the first column, and right-align the others."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)])
        for row in cells
    )


def format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.2%}"


def format_records(records: Sequence[Result], columns: Sequence[str] = ()) -> str:
    """Format one row per record. ``columns`` defaults to the first record's keys."""
    columns = columns or list(next(iter(records), ()))
    return format_table(columns, ([_format_cell(row[key]) for key in columns] for row in records))


def _format_cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if isinstance(value, float) else str(value)
