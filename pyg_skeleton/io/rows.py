"""Splitting CSV and TSV files into rows, including the dialects that spreadsheets write."""

import csv
import gzip
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.files import convert_parse_errors, read_header_bytes
from pyg_skeleton.limits import check_limit

UTF16_BOMS = (b"\xff\xfe", b"\xfe\xff")
GZIP_MAGIC = b"\x1f\x8b"
# A title or comments may precede the header.
MAX_HEADER_ROWS = 10

_NUM_LEADING_ROWS = 50
_MISSING_VALUES = {"", "na", "n/a", "#n/a", "null", "none", "-"}
_QUOTED_TEXT = re.compile(r'"[^"]*"')


class Row(NamedTuple):
    line: int
    cells: list[str]


@contextmanager
def open_rows(path: Path) -> Iterator[tuple[str, Iterator[Row]]]:
    """Yields the delimiter and the non-empty rows, with unstripped cells. The file may be gzipped."""
    is_compressed = read_header_bytes(path).startswith(GZIP_MAGIC)
    check_limit("bytes", _count_decompressed_bytes(path) if is_compressed else path.stat().st_size)
    try:
        with (gzip.open if is_compressed else open)(path, "rt", encoding="utf-8-sig") as file:
            yield _parse_rows(file)
    except UnicodeDecodeError as error:
        raise InputError("the file is not UTF-8 text; save it as 'CSV UTF-8'") from error


def read_rows(path: Path, max_rows: int | None = None) -> list[Row]:
    """The non-empty rows of a file."""
    with open_rows(path) as (_, rows):
        return list(map(strip_cells, islice(rows, max_rows)))


def read_leading_rows(path: Path) -> list[Row]:
    """Enough rows to detect a table's format."""
    return read_rows(path, _NUM_LEADING_ROWS)


def split_rows(text: str) -> list[Row]:
    return list(map(strip_cells, _parse_rows(io.StringIO(text, newline=None))[1]))


def strip_cells(row: Row) -> Row:
    return Row(row.line, [cell.strip() for cell in row.cells])


def find_row(rows: Sequence[Row], predicate: Callable[[list[str]], bool]) -> int | None:
    """The index of the first leading row whose cells satisfy ``predicate``."""
    return next((i for i, row in enumerate(rows[:MAX_HEADER_ROWS]) if predicate(row.cells)), None)


def get_data_rows(rows: Sequence[Row], start: int) -> Sequence[Row]:
    if start >= len(rows):
        raise InputError("the table has a header but no rows")
    return rows[start:]


def normalize_column_name(cell: str) -> str:
    """A header cell in snake case."""
    return "_".join(re.findall(r"[^\W_]+", cell.casefold()))


def parse_number(cell: str) -> float:
    """Parses a number with a decimal point or comma. A missing value gives NaN."""
    if cell.lower() in _MISSING_VALUES:
        return np.nan
    return float(cell.replace(",", ".").replace("\u2212", "-"))


def is_number(cell: str) -> bool:
    try:
        return not np.isnan(parse_number(cell))
    except ValueError:
        return False


def parse_columns(rows: Sequence[Row], columns: Sequence[int]) -> np.ndarray:
    """Parses ``columns`` as ``[num_rows, num_columns]`` numbers. Errors name the line."""
    values = np.empty((len(rows), len(columns)))
    min_cells = max(columns) + 1
    for row_values, (line, cells) in zip(values, rows, strict=True):
        if len(cells) < min_cells:
            raise InputError(f"line {line} has {len(cells)} cells, expected {min_cells}")
        row_values[:] = [parse_cell(cells[column], line) for column in columns]
    return values


def parse_cell(cell: str, line: int) -> float:
    try:
        return parse_number(cell)
    except ValueError:
        raise InputError(f"line {line} has {cell[:80]!r}, expected a number") from None


def _count_decompressed_bytes(path: Path) -> int:
    """Stops at the limit on bytes. The size in a gzip trailer is not reliable."""
    with convert_parse_errors("gzip file"), gzip.open(path) as file:
        while file.read(2**24):
            check_limit("bytes", file.tell())
        return file.tell()


def _parse_rows(file: IO[str]) -> tuple[str, Iterator[Row]]:
    delimiter = _detect_delimiter(file.read(200_000))
    file.seek(0)
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)

    def iterate_rows() -> Iterator[Row]:
        with convert_parse_errors("table", (csv.Error,)):
            yield from (
                Row(reader.line_num, cells) for cells in reader if any(map(str.strip, cells))
            )

    return delimiter, iterate_rows()


def _detect_delimiter(text: str) -> str:
    lines = [line for line in _QUOTED_TEXT.sub('""', text).splitlines()[:40] if line.strip()]
    # A cell may be a list of labels that are separated by ";" or "|", unlike the header above it.
    list_index = next((i for i, line in enumerate(lines) if re.search("[\t;|]", line)), 0)
    if list_index:
        table_lines = lines[list_index - 1 :]
        table_lines[2:] = table_lines[2:-1]  # The last line may be truncated.
        comma_counts = {line.count(",") for line in table_lines}
        if len(comma_counts) == 1 and min(comma_counts) > 0:
            return ","
    # A comma may be a decimal separator, so it has the lowest priority.
    for delimiter in "\t;|":
        if 2 * sum(delimiter in line for line in lines) > len(lines):
            return delimiter
    return "," if 3 * sum("," in line for line in lines) > len(lines) else " "
