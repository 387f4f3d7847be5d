"""Ranking what to label next."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pyg_skeleton.action.inference.inputs import expand_sources
from pyg_skeleton.action.inference.loading import load
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.suggestion.pool import Pool
from pyg_skeleton.action.suggestion.selection import sample_candidates, select_candidates
from pyg_skeleton.action.suggestion.table import ManifestRow, write_manifest
from pyg_skeleton.datasets.annotation_source import has_annotations
from pyg_skeleton.errors import InputError, check_positive
from pyg_skeleton.files import PathLike, check_output
from pyg_skeleton.io.read import format_diagnostics
from pyg_skeleton.limits import check_limit
from pyg_skeleton.recipes import Collecting


def suggest(
    run: PathLike | Recognizer,
    files: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    *,
    data: PathLike | None = None,
    count: int = 50,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Rank the unlabeled clips that are most worth labeling next.

    The suggestions are uncertain, unlike each other and the labeled clips, and balanced over the
    predicted classes. Files that are in ``data``, or that the run was trained on, are skipped.

    Args:
        run: A classification run: its directory or its :class:`~pyg_skeleton.Recognizer`.
        files: A trimmed clip, a directory of clips, or an iterable of those.
        out: A ``.csv`` manifest for :func:`train`, with an empty label for each suggestion.
            Training skips the rows that stay empty. (default: ``None``)
        data: The labeled data that the run was trained on. ``out`` then also has its labels and
            splits. (default: ``None``)
        count: The number of suggestions, at most 1000. (default: ``50``)
        overwrite: Replace an existing ``out``. (default: ``False``)
        **options: Fields of :class:`~pyg_skeleton.recipes.Collecting` that override the run's.

    Returns:
        ``suggestions``, best first, each with its ``rank``, ``path``, ``predicted`` class and
        ``uncertainty``. Also ``candidates``, the number of unlabeled clips, ``notes`` and ``out``.
    """
    check_positive(count=count)
    check_limit("suggestions", count, "lower count, and train again between rounds")
    recognizer = run if isinstance(run, Recognizer) else load(run)
    if recognizer.task.name != "classification":
        raise InputError(f"run must be a classification run, got {recognizer.task.name}")
    paths = _list_clip_files(files, recognizer.has_estimator(options))
    out_path = None if out is None else Path(out).expanduser()
    if out_path:
        _check_manifest_path(out_path, [*paths, data], overwrite)

    pool = Pool(recognizer, data, options)
    candidates, candidate_count = sample_candidates(pool.iterate_candidates(paths))
    notes = format_diagnostics(pool.diagnostics)
    if not candidate_count:
        raise InputError("; ".join(["files has no unlabeled clip", *notes]))
    ranking = list(enumerate(select_candidates(candidates, count), start=1))
    if out_path:
        split = None if data is None else "train"
        rows = [
            ManifestRow(item.path, split=split, suggestion_rank=rank)
            for rank, item in ranking
            if item.path
        ]
        write_manifest(out_path, [*rows, *pool.labeled_rows])
    suggestions = [
        {
            "rank": rank,
            "path": str(item.path),
            "predicted": recognizer.class_names[item.class_index],
            "uncertainty": item.uncertainty,
        }
        for rank, item in ranking
    ]
    return {
        "suggestions": suggestions,
        "candidates": candidate_count,
        "notes": notes,
        "out": out_path and str(out_path),
    }


def _list_clip_files(files: PathLike | Iterable[PathLike], with_videos: bool) -> list[Path]:
    """Return each file once, without the manifests that a directory of clips may contain."""
    sources, _ = expand_sources(files, with_videos)
    paths = (Path(str(source)).expanduser() for source in sources)
    unique_paths = {path.resolve(): path for path in paths}.values()
    return [
        path for path in unique_paths if path.is_dir() or not has_annotations(path, Collecting())
    ]


def _check_manifest_path(path: Path, inputs: list[PathLike | None], overwrite: bool) -> None:
    if path.suffix.lower() != ".csv":
        raise InputError(f"out (--out) must end in .csv, got {path}")
    check_output(path, inputs)
    if path.exists() and not overwrite:
        raise InputError(
            f"{path} exists and may have labels; choose another out (--out), or set "
            "overwrite=True (--overwrite)"
        )
