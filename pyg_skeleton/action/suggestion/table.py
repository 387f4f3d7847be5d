"""The manifest that ``suggest`` writes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pyg_skeleton.files import write_table

_REQUIRED_COLUMNS = ("suggestion_rank", "path", "label")


class ManifestRow(NamedTuple):
    """The field names are the headings. A suggestion has a rank, and no label."""

    path: Path
    label: str | None = None
    start_frame: int | None = None
    end_frame: int | None = None
    track: str | None = None
    fps: float | None = None
    subject: str | int | None = None
    split: str | None = None
    suggestion_rank: int | None = None


def write_manifest(path: Path, rows: Sequence[ManifestRow]) -> None:
    """Write ``rows`` without the empty columns, and with paths relative to the manifest."""
    directory = path.parent.resolve()
    records = [
        row._asdict()
        | {"path": Path(os.path.relpath(_resolve_parent(row.path), directory)).as_posix()}
        for row in rows
    ]
    columns = [
        name
        for name in ManifestRow._fields
        if name in _REQUIRED_COLUMNS or any(record[name] is not None for record in records)
    ]
    write_table(path, columns, ([record[name] for name in columns] for record in records))


def _resolve_parent(path: Path) -> Path:
    """A symbolic link to a file keeps its name, whose suffix may select the reader."""
    return path.parent.resolve() / path.name
