"""A table in memory, by column, and its construction from a text file."""

import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched, chain, islice, zip_longest
from pathlib import Path

import numpy as np

from pyg_skeleton.data.heap import trim_heap
from pyg_skeleton.errors import InputError
from pyg_skeleton.io.rows import Row, is_number, open_rows, parse_cell, parse_number, strip_cells
from pyg_skeleton.limits import check_limit

_CELLS_PER_CHUNK = 2**18
_GROUPED_DIGITS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
_DASHES = re.compile(r"[-\s]*")
_MAX_PADDING_RATIO = 100


@dataclass
class Table:
    """Columns of equal length.

    Attributes:
        names: Each column's header, which may be empty.
        columns: Numeric arrays with NaN for missing values, or object arrays of strings.
        lines: Each row's line number, for messages.
        row_lengths: Each row's number of cells in the file, if rows can be incomplete.
        diagnostics: Counts of skipped rows, by description.
        is_derived: Whether the columns are parts of the file's cells.
    """

    names: list[str]
    columns: list[np.ndarray]
    lines: np.ndarray
    row_lengths: np.ndarray | None = None
    diagnostics: Counter[str] = field(default_factory=Counter)
    is_derived: bool = False

    @classmethod
    def from_array(cls, array: np.ndarray) -> Table:
        return cls([""] * array.shape[1], list(array.T), np.arange(1, len(array) + 1))

    def __len__(self) -> int:
        return len(self.lines)

    def is_text(self, column: int) -> bool:
        return self.columns[column].dtype == object

    def is_numeric(self, column: int) -> bool:
        """Whether most cells are numbers, so that any text is an invalid value."""
        if not self.is_text(column):
            return True
        cells = list(islice(filter(None, self.columns[column]), 100))
        return 2 * sum(map(is_number, cells)) >= len(cells)

    def is_empty(self, column: int) -> bool:
        values = self.columns[column]
        return not any(values) if self.is_text(column) else bool(np.isnan(values).all())

    def get_key(self, column: int) -> str | int:
        """How the ``columns`` option refers to a column: by its name if that is unique."""
        name = self.names[column]
        return name if name and not name.isdecimal() and self.names.count(name) == 1 else column

    def get_text(self, column: int) -> np.ndarray:
        return _format_cells(self.columns[column])

    def get_numbers(self, column: int) -> np.ndarray:
        values = self.columns[column]
        if not self.is_text(column):
            return values
        numbers = np.array([parse_cell(*item) for item in zip(values, self.lines, strict=True)])
        for cell, line in zip(values, self.lines, strict=True):
            if _GROUPED_DIGITS.fullmatch(cell):
                raise InputError(
                    f"line {line} has {cell!r}, whose comma may separate thousands or decimals; "
                    "save the table without thousands separators, or with a decimal point"
                )
        return numbers

    def stack_columns(self, columns: Sequence[int]) -> np.ndarray:
        """The pose ``columns`` as float32 ``[num_rows, num_columns]``. Rows must be complete."""
        self.check_complete(columns)
        with np.errstate(over="ignore"):
            return np.stack([self.get_numbers(i) for i in columns], axis=1, dtype=np.float32)

    def remove_rows(self, is_removed: np.ndarray, description: str) -> None:
        self.columns = [values[~is_removed] for values in self.columns]
        self.lines = self.lines[~is_removed]
        if self.row_lengths is not None:
            self.row_lengths = self.row_lengths[~is_removed]
        self.diagnostics[description] += int(is_removed.sum())

    def check_complete(self, columns: Collection[int]) -> None:
        """Rejects a row with a pose in ``columns`` that lacks numbers, since it may be shifted."""
        if self.row_lengths is None:
            return
        later_columns = range(max(columns) + 1, len(self.columns))
        numeric_columns = [i for i in later_columns if not (self.is_text(i) or self.is_empty(i))]
        min_length = max([*columns, *numeric_columns]) + 1
        is_truncated = (min(columns) < self.row_lengths) & (self.row_lengths < min_length)
        if is_truncated.any():
            row = is_truncated.argmax()
            raise InputError(
                f"line {self.lines[row]} has {self.row_lengths[row]} cells, expected {min_length}"
            )


def read_text_table(
    path: Path,
    header_index: int | None,
    start: int | None = None,
    text_columns: Collection[int] = (),
    float32_columns: Collection[int] = (),
) -> Table:
    """Reads a CSV or TSV file in chunks, so that only one chunk's cells exist as strings.

    Args:
        path: The file, optionally gzipped.
        header_index: The header's index among the non-empty rows, or None if there is no header.
        start: The index of the first data row. (default: the row after the header)
        text_columns: Columns to keep as text even if they are numeric, such as ids.
        float32_columns: Columns that need no double precision, such as coordinates.
    """
    if start is None:
        start = 0 if header_index is None else header_index + 1
    chunks: list[Table] = []
    diagnostics: Counter[str] = Counter()
    with open_rows(path) as (delimiter, rows):
        leading_rows = list(map(strip_cells, islice(rows, start)))
        header = [] if header_index is None else leading_rows[header_index].cells
        diagnostics["title rows skipped"] += len(leading_rows) - bool(header)
        first_row = next(rows, None)
        if header and first_row and all(map(_DASHES.fullmatch, first_row.cells)):
            diagnostics["rows of dashes below the header skipped"] += 1
            first_row = next(rows, None)
        if first_row is None:
            raise InputError("the table has a header but no rows")
        width = max(len(header), len(first_row.cells))
        data_rows = _filter_rows(chain([first_row], rows), header, width, diagnostics)
        num_rows = 0
        num_cells = 0
        for batch in batched(data_rows, _CELLS_PER_CHUNK // width + 1):  # noqa: B911 (Python 3.12)
            num_rows += len(batch)
            num_cells += sum(len(row.cells) for row in batch)
            width = max(width, *(len(row.cells) for row in batch))
            if num_rows * width > max(_MAX_PADDING_RATIO * num_cells, _CELLS_PER_CHUNK):
                raise InputError(f"few rows have the {width} cells of the longest row")
            check_limit("points", num_rows * width // 4, "split the table")
            chunks.append(_parse_chunk(batch, delimiter, text_columns, float32_columns))
    if not chunks:
        raise InputError("the table has a header but no rows")
    table = _concatenate_chunks(chunks, header)
    table.diagnostics = diagnostics
    return table


def _filter_rows(
    rows: Iterator[Row], header: list[str], width: int, diagnostics: Counter[str]
) -> Iterator[Row]:
    """Skips the headers of appended files, and lines of text between the rows."""
    for row in rows:
        if row.cells == header:
            diagnostics["repeated headers skipped"] += 1
        elif len(row.cells) == 1 < width and not header and not is_number(row.cells[0].strip()):
            diagnostics["lines of text between rows skipped"] += 1
        else:
            yield row


def _parse_chunk(
    rows: Sequence[Row],
    delimiter: str,
    text_columns: Collection[int],
    float32_columns: Collection[int],
) -> Table:
    columns = [
        _to_text(cells) if i in text_columns else _parse_column(cells, delimiter)
        for i, cells in enumerate(zip_longest(*(row.cells for row in rows), fillvalue=""))
    ]
    for i in float32_columns:
        if i < len(columns) and columns[i].dtype != object:
            with np.errstate(over="ignore"):
                columns[i] = columns[i].astype(np.float32)
    lines = np.array([row.line for row in rows])
    return Table([], columns, lines, np.array([len(row.cells) for row in rows]))


def _parse_column(cells: Sequence[str], delimiter: str) -> np.ndarray:
    """Numbers if every cell is unambiguously a number or missing, and otherwise text."""
    try:
        return np.array(cells, np.float64)
    except ValueError:
        text = _to_text(cells)
    # "1,200" has a decimal comma only if the delimiter or the column's other cells say so.
    comma_cells = [cell for cell in text if "," in cell]
    if comma_cells and all(map(_GROUPED_DIGITS.fullmatch, comma_cells)):
        has_decimal_point = any("." in cell for cell in text)
        has_values_around_1000 = any(re.fullmatch(r"\d{3}", cell) for cell in text) and all(
            cell[1] == "," for cell in comma_cells
        )
        if delimiter == "," or has_decimal_point or has_values_around_1000:
            return text
    try:
        return np.array(list(map(parse_number, text)))
    except ValueError:
        return text


def _to_text(cells: Sequence[str]) -> np.ndarray:
    return np.array([sys.intern(cell.strip()) for cell in cells], object)


def _format_cells(values: np.ndarray) -> np.ndarray:
    if values.dtype == object:
        return values
    numbers, indices = np.unique(values, return_inverse=True)
    cells = ["" if np.isnan(number) else str(number).removesuffix(".0") for number in numbers]
    return np.array(cells, object)[indices]


def _concatenate_chunks(chunks: Sequence[Table], header: list[str]) -> Table:
    """Empties ``chunks``, which bounds the peak memory."""
    columns: list[np.ndarray] = []
    num_bytes = 0
    for _ in range(max(len(header), *(len(chunk.columns) for chunk in chunks))):
        arrays = [c.columns.pop(0) if c.columns else np.full(len(c), np.nan) for c in chunks]
        if any(array.dtype == object for array in arrays):
            arrays = list(map(_format_cells, arrays))
        columns.append(np.concatenate(arrays))
        num_bytes += columns[-1].nbytes
        trim_heap(num_bytes)
    table = Table(
        header + [""] * (len(columns) - len(header)),
        columns,
        np.concatenate([chunk.lines for chunk in chunks]),
        np.concatenate([chunk.row_lengths for chunk in chunks if chunk.row_lengths is not None]),
    )
    while table.columns and not table.names[-1] and table.is_empty(-1):  # Trailing delimiters.
        table.columns.pop()
        table.names.pop()
    if header and len(table.columns) > len(header):
        row = np.argmax(table.get_text(-1) != "")
        raise InputError(
            f"line {table.lines[row]} has {len(table.columns)} cells under {len(header)} headings; "
            "correct the header, or remove it and set layout"
        )
    return table
