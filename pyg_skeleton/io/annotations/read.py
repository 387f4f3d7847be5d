"""Detecting and reading annotation files of any format."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.files import read_header_bytes
from pyg_skeleton.io.annotations.binary_table import (
    find_behavior_columns,
    find_behavior_header,
    find_binary_header,
    read_binary_table,
)
from pyg_skeleton.io.annotations.boris import find_boris_header, read_boris
from pyg_skeleton.io.annotations.elan import read_elan
from pyg_skeleton.io.annotations.manifest import find_manifest_header, read_header_rows
from pyg_skeleton.io.annotations.observation import AnnotationFile
from pyg_skeleton.io.annotations.workbook import is_workbook, read_sheets
from pyg_skeleton.io.rows import Row, open_rows, read_leading_rows, read_rows, strip_cells
from pyg_skeleton.recipes import Collecting

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_DELIMITERS = b",;\t"
_FLAG_CELL = re.compile(rb"""[,;\t][ "]*(?:[01](?:[.,]0+)?|true|false)(?![\d.])""")


def is_export(path: Path, options: Collecting) -> bool:
    """Whether ``path`` is an annotation tool's file, or a pose table with ``behaviors`` columns."""
    suffix = path.suffix.lower()
    with suppress(InputError, OSError):  # Another reader reports an invalid file.
        if is_workbook(path):
            return any(map(_is_export_table, read_sheets(path).values()))
        if suffix in _TEXT_SUFFIXES:
            return _is_text_export(path) or _has_behavior_columns(path, options)
    return suffix == ".eaf"


def read_export(path: Path, options: Collecting) -> list[AnnotationFile]:
    """Reads a file for which :func:`is_export` is true. A workbook gives one result per sheet."""
    with add_error_context(path, OSError):
        if path.suffix.lower() == ".eaf":
            return [read_elan(path, options)]
        if is_workbook(path):
            sheets = filter(_is_export_table, read_sheets(path).values())
            return [_read_export_table(path, rows, options) for rows in sheets]
        if _is_text_export(path):
            return [_read_export_table(path, read_rows(path), options)]
        return [_read_behavior_columns(path, options.behaviors or [])]


def _is_text_export(path: Path) -> bool:
    # Every table of a dataset is checked on every open, so most are rejected without parsing.
    header = read_header_bytes(path).lower()
    delimiter_count = sum(map(header.count, _DELIMITERS))
    flag_count = len(_FLAG_CELL.findall(header))
    is_candidate = b"behavior" in header or 5 * flag_count >= delimiter_count
    return is_candidate and _is_export_table(read_header_rows(path))


def _is_export_table(rows: Sequence[Row]) -> bool:
    return find_boris_header(rows) is not None or find_binary_header(rows) is not None


def _read_export_table(path: Path, rows: Sequence[Row], options: Collecting) -> AnnotationFile:
    if find_boris_header(rows) is not None:
        return read_boris(path, rows, options)
    header_index = find_binary_header(rows)
    if header_index is None:
        raise InputError("expected BORIS's events, or a 0/1 column per behavior")
    return read_binary_table(path, rows[header_index:])


def _has_behavior_columns(path: Path, options: Collecting) -> bool:
    if not options.behaviors:
        return False
    rows = read_leading_rows(path)
    is_manifest = find_manifest_header(rows, options.manifest_columns) is not None
    return not is_manifest and find_behavior_header(rows, options.behaviors) is not None


def _read_behavior_columns(path: Path, behaviors: Sequence[str]) -> AnnotationFile:
    """Keeps only the needed cells, since SimBA's tables have hundreds of feature columns."""
    leading_rows = read_leading_rows(path)
    header_index = find_behavior_header(leading_rows, behaviors) or 0
    columns = find_behavior_columns(leading_rows[header_index].cells, behaviors)
    with open_rows(path) as (_, rows):
        selected_rows = [
            strip_cells(Row(line, [cells[i] for i in columns if i < len(cells)]))
            for line, cells in islice(rows, header_index, None)
        ]
    return read_binary_table(path, selected_rows, in_pose_table=True)
