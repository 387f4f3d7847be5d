"""The matches of queries as records, tables and contact sheets."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pyg_skeleton.datasets import Embeddings, PersonImages
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import PathLike, check_output, write_json, write_table
from pyg_skeleton.reid.metrics import normalize_label
from pyg_skeleton.viz.sheet import Tile, contact_sheet

_MAX_SHEET_QUERIES = 30
_MAX_SHEET_MATCHES = 20


def build_result(
    query: Embeddings,
    index: int,
    gallery: Embeddings,
    rows: Sequence[int],
    similarities: Sequence[float],
) -> dict[str, Any]:
    """Return the record of the query ``index``, whose matches are the gallery's ``rows``."""
    labels = _get_labels(query, index)
    matches = [
        {"rank": rank, "row": row, **_get_labels(gallery, row), "similarity": round(similarity, 6)}
        for rank, (row, similarity) in enumerate(zip(rows, similarities, strict=True), start=1)
    ]
    return {
        "query": labels["name"],
        "query_person": labels["person"],
        "unknown": not matches,
        "matches": matches,
    }


def check_result_paths(out: PathLike | None, sheet: PathLike | None, *sources: object) -> None:
    """Raise if ``out`` or ``sheet`` has the wrong suffix, or would replace a file of ``sources``."""
    _check_suffix("out", out, (".csv", ".json"))
    _check_suffix("sheet", sheet, (".png", ".jpg", ".jpeg"))
    check_output(out, _list_input_files(sources))
    check_output(sheet, _list_input_files(sources), "sheet")


def write_results(
    results: list[dict[str, Any]], out: PathLike | None, sheet: PathLike | None
) -> None:
    if out is not None:
        _write_records(results, Path(out))
    if sheet is not None:
        contact_sheet([_build_tiles(result) for result in results[:_MAX_SHEET_QUERIES]], sheet)


def _list_input_files(sources: Sequence[object]) -> Iterator[object]:
    for source in sources:
        if isinstance(source, str | os.PathLike) and Path(source).is_dir():
            source = PersonImages(source)
        if isinstance(source, PersonImages | Embeddings) and source.name is not None:
            yield from source.name
        else:
            yield source


def _check_suffix(parameter: str, path: PathLike | None, suffixes: tuple[str, ...]) -> None:
    if path is not None and Path(path).suffix.lower() not in suffixes:
        raise InputError(f"{parameter} must end in {' or '.join(suffixes)}, got {path}")


def _get_labels(embeddings: Embeddings, row: int) -> dict[str, Any]:
    return {
        "name": str(row if embeddings.name is None else embeddings.name[row]),
        "person": None if embeddings.person is None else embeddings.person[row].item(),
    }


def _write_records(results: list[dict[str, Any]], path: Path) -> None:
    if path.suffix.lower() == ".json":
        return write_json(path, {"results": results})
    columns = ("rank", "row", "name", "person", "similarity")
    rows = (
        (result["query"], *map(match.get, columns))
        for result in results
        for match in result["matches"] or [{"person": "unknown"}]
    )
    write_table(path, ("query", *columns), rows)


def _build_tiles(result: dict[str, Any]) -> list[Tile]:
    query_person = result["query_person"]
    title = "unknown" if result["unknown"] else "query"
    tiles = [_build_tile(result["query"], title, query_person)]
    for match in result["matches"][:_MAX_SHEET_MATCHES]:
        tile = _build_tile(match["name"], f"{match['similarity']:.2f}", match["person"])
        if query_person is not None and match["person"] is not None:
            is_correct = normalize_label(query_person) == normalize_label(match["person"])
            tile = tile._replace(right=is_correct)
        tiles.append(tile)
    return tiles


def _build_tile(path: str, title: str, person: object) -> Tile:
    return Tile(path, f"{title}\n{'' if person is None else person}\n{Path(path).name}")
