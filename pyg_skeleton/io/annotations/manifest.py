"""Manifests: tables of recordings and labels, optionally with a time interval per row."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pyg_skeleton.errors import InputError, add_error_context, check_choice
from pyg_skeleton.files import normalize_name, read_header_bytes, unescape_formula
from pyg_skeleton.io.annotations.manifest_columns import (
    SUGGESTION_RANK,
    TIME_ROLES,
    ColumnOptions,
    ManifestColumns,
    is_manifest_header,
    resolve_columns,
)
from pyg_skeleton.io.annotations.split_names import check_split_names, require_split
from pyg_skeleton.io.annotations.targets import NO_TARGET, VECTOR_TYPES, find_target_columns
from pyg_skeleton.io.annotations.times import UNITS, Time, check_digit_grouping, parse_time
from pyg_skeleton.io.annotations.workbook import is_workbook, read_sheets
from pyg_skeleton.io.rows import (
    UTF16_BOMS,
    Row,
    find_row,
    open_rows,
    parse_number,
    read_rows,
    split_rows,
)
from pyg_skeleton.recipes import Collecting

_POSE_SUFFIXES = (".csv", ".npy", ".npz", ".json", ".h5", ".slp", ".c3d", ".trc", ".bvh")
_MAX_UNNAMED_COLUMNS = 10


class Annotation(NamedTuple):
    """One row. ``end`` is exclusive. The interval defaults to the whole recording.

    A row with an empty ``label`` is no event, and only shows that its recording was annotated.
    ``values`` has the cells of multi-label or regression columns by heading, and replaces ``label``.
    """

    line: int
    label: str
    split: str | None
    subject: str | None
    track: str | None
    fps: float | None
    start: Time | None = None
    end: Time | None = None
    duration: Time | None = None
    annotator: str | None = None
    is_point: bool = False
    values: Mapping[str, float] | None = None


class Manifest(NamedTuple):
    """The annotations by relative path, each column's role by heading, and diagnostics."""

    annotations: dict[str, list[Annotation]]
    column_roles: dict[str, str]
    diagnostics: Counter[str]


def is_manifest(path: Path, columns: ColumnOptions = None) -> bool:
    if is_workbook(path):
        return True
    rows = read_header_rows(path)
    has_header = find_manifest_header(rows, columns) is not None
    return has_header or _lists_files(rows, path.parent, _find_path_header(rows, columns))


def read_header_rows(path: Path) -> list[Row]:
    """The rows at the start of a text file, for detecting its format. They end at a NUL."""
    header = read_header_bytes(path)
    text = header.decode("utf-16" if header.startswith(UTF16_BOMS) else "utf-8", "ignore")
    return split_rows(text.removeprefix("\ufeff").partition("\0")[0])


def find_manifest_header(rows: Sequence[Row], columns: ColumnOptions = None) -> int | None:
    return find_row(rows, lambda cells: is_manifest_header(cells, columns))


def _find_path_header(rows: Sequence[Row], columns: ColumnOptions) -> int | None:
    """The header of a manifest that may have target columns instead of a label column."""
    return find_row(rows, lambda cells: is_manifest_header(cells, columns, requires_label=False))


def read_manifest(path: Path, options: Collecting) -> Manifest:
    """Reads a CSV file or a workbook. One error lists all invalid rows."""
    diagnostics: Counter[str] = Counter()
    with add_error_context(path, OSError):
        (_, headings), *rows = _read_table(path, options.manifest_columns, diagnostics)
        padded_rows = [cells + [""] * (len(headings) - len(cells)) for _, cells in rows]
        targets = find_target_columns(headings, padded_rows, options)
        columns = resolve_columns(headings, padded_rows, targets.manifest_columns)
        records = [{role: cells[i] for role, i in columns.indices.items()} for cells in padded_rows]
        check_split_names(record.get("split", "") for record in records)
        separators = "," if _is_comma_separated(path) else ""
        annotations = defaultdict(list)
        errors = []
        for (line, cells), record in zip(rows, records, strict=True):
            if SUGGESTION_RANK in record:
                if not any(
                    cells[i] for i in (columns.indices["label"], *targets.names) if i < len(cells)
                ):
                    diagnostics["suggested rows skipped that have no label"] += 1
                    continue
                record = {role: unescape_formula(cell) for role, cell in record.items()}
            try:
                if any("\0" in cell for cell in cells):
                    raise InputError("contains a NUL byte; the file may be damaged")
                if any(cells[len(headings) :]):
                    raise InputError("more cells than the header; quote text with the delimiter")
                for role in TIME_ROLES:
                    check_digit_grouping(record.get(role, ""), separators)
                annotation = _parse_annotation(line, record, columns, options)
                annotation = annotation._replace(values=targets.parse_values(cells, separators))
            except InputError as error:
                errors.append(f"row {line}: {error}")
            else:
                annotations[Path(record["path"].replace("\\", "/")).as_posix()].append(annotation)
        if errors or not annotations:
            raise InputError(" | ".join(errors) or "the manifest has no rows with a label")
        if options.target_type in VECTOR_TYPES:
            for recording_rows in annotations.values():
                recording_rows[:] = _merge_clip_rows(recording_rows, options)

    column_roles = columns.to_report() | dict.fromkeys(targets.names.values(), "label")
    if unused := [heading for heading, role in column_roles.items() if role == "unused"]:
        diagnostics[f"manifest columns not used: {', '.join(unused)}"] = len(unused)
    subjects = [record.get("subject") for record in records]
    diagnostics["manifest rows without a subject"] = subjects.count("")
    return Manifest(annotations, column_roles, +diagnostics)


def parse_id(text: str) -> str | None:
    """A subject or track id. pandas writes 1 as ``1.0`` if its column has an empty cell."""
    return re.sub(r"^(\d+)\.0$", r"\1", text) or None


def _merge_clip_rows(rows: Sequence[Annotation], options: Collecting) -> list[Annotation]:
    """Joins the labels of rows that differ in nothing else, as in ``walk;carry``."""
    # A majority of label sets or of numbers would drop the clips that annotators disagree on.
    annotators = {row.annotator for row in rows if row.annotator}
    if len(annotators) > 1 and options.annotator in (None, "majority"):
        raise InputError(
            f"row {rows[0].line}: {options.target_type} needs one annotator per recording; set "
            f"annotator to one of {sorted(annotators)}, or combine their rows"
        )
    groups = defaultdict(list)
    for row in rows:
        groups[repr(row._replace(line=0, label=""))].append(row)
    return [
        group[0]._replace(label=";".join(row.label for row in group if row.label))
        for group in groups.values()
    ]


def _lists_files(rows: Sequence[Row], directory: Path, header_index: int | None) -> bool:
    """Whether the first data row names an existing pose file, whatever the headings are."""
    cells = next((row.cells for row in rows[(header_index or 0) + 1 :]), [])
    names = [cell for cell in cells if cell.lower().endswith(_POSE_SUFFIXES)]
    is_plausible = header_index is not None or len(cells) <= _MAX_UNNAMED_COLUMNS
    return is_plausible and any((directory / n).is_file() for n in names)


def _is_comma_separated(path: Path) -> bool:
    if is_workbook(path):
        return False
    with open_rows(path) as (delimiter, _):
        return delimiter == ","


def _read_table(path: Path, columns: ColumnOptions, diagnostics: Counter[str]) -> list[Row]:
    """The rows from the header on. In a workbook, exactly one sheet must have such a header."""
    sheets = read_sheets(path) if is_workbook(path) else {"": read_rows(path)}
    headers = {name: find_manifest_header(rows, columns) for name, rows in sheets.items()}
    if set(headers.values()) == {None}:
        headers = {name: _find_path_header(rows, columns) for name, rows in sheets.items()}
    names = [name for name, index in headers.items() if index is not None]
    if not names:
        raise InputError(
            "no header has path and label columns; name them in manifest_columns "
            "(--manifest_columns.path, --manifest_columns.label)"
        )
    if len(names) > 1:
        raise InputError(f"the sheets {' and '.join(names)} are all manifests; merge them into one")
    if unused := [name for name, rows in sheets.items() if rows and name not in names]:
        diagnostics[f"sheets not used: {', '.join(unused)}"] = len(unused)
    return sheets[names[0]][headers[names[0]] :]


def _parse_annotation(
    line: int, record: Mapping[str, str], columns: ManifestColumns, options: Collecting
) -> Annotation:
    # With time columns, a row without a label and times lists a recording that has no events.
    time_cells = [record[role] for role in TIME_ROLES if role in record]
    has_no_event = bool(time_cells) and not any(time_cells)
    label = record["label"]
    if options.target_type in VECTOR_TYPES and not has_no_event:
        label = label or NO_TARGET
    for role in ("path", "split") if has_no_event or label else ("path", "label", "split"):
        if record.get(role) == "":
            hint = " (valid with task='multilabel' or 'regression')" if role == "label" else ""
            raise InputError(f"{role} is empty{hint}")
    split = None
    if "split" in record:
        split = require_split(record["split"], columns.get_heading("split"))
    unit: str | None = options.unit
    if record.get("unit"):
        check_choice("unit", record["unit"].lower(), UNITS)
        unit = UNITS[record["unit"].lower()]
    fps = _parse_fps(record.get("fps", ""))
    subject = parse_id(record.get("subject", ""))
    track = parse_id(record.get("track", ""))
    annotator = record.get("annotator") or None
    row = Annotation(line, label, split, subject, track, fps, annotator=annotator)
    if options.behaviors and normalize_name(row.label) not in map(
        normalize_name, options.behaviors
    ):
        return row  # It is dropped later, so its times need not be valid.
    start, end, duration = (_parse_time_cell(role, record, columns, unit) for role in TIME_ROLES)
    has_no_length = end in (None, start) and not (duration and duration.value)
    is_point = bool(options.point_duration and start and has_no_length)
    return row._replace(start=start, end=end, duration=duration, is_point=is_point)


def _parse_fps(cell: str) -> float | None:
    with add_error_context("fps", ValueError):
        fps = parse_number(cell)
    if math.isnan(fps):
        return None
    if not 0 < fps < math.inf:
        raise InputError(f"fps must be a positive number, got {cell!r}")
    return fps


def _parse_time_cell(
    role: str, record: Mapping[str, str], columns: ManifestColumns, unit: str | None
) -> Time | None:
    if not record.get(role):
        return None
    try:
        return parse_time(record[role], columns.get_unit(role) or unit)
    except InputError as error:
        raise InputError(f"{error} (column {columns.get_heading(role)!r})") from error
