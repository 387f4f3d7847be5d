"""Gathering the results of a run or a cross-validation, and writing their report."""

from pathlib import Path
from typing import Any

from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.datasets.registry import DataLike
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import CROSS_VALIDATION_TASK, PathLike, is_run_directory


def write_report(
    run: PathLike | Recognizer,
    data: DataLike,
    out: PathLike,
    *,
    root: PathLike | None = None,
    split: str | None = None,
    protocol: str | int | None = None,
    timeline: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Write one HTML file of under 20 MB, with metrics and the skeletons of the errors.

    Args:
        run: A run directory or a :class:`Recognizer`, which is evaluated on ``data``. Or the
            directory of a cross-validation, whose stored out-of-fold predictions are shown.
        data: As in :func:`evaluate`. For a cross-validation, the data that it was run on.
        out: The ``.html`` file. Videos below its directory are linked.
        root: The directory with a named dataset's files. (default: ``None``)
        split: As in :func:`evaluate`. (default: ``None``, the held-out data)
        protocol: The dataset's split protocol. (default: ``None``, the run's)
        timeline: Show a classification run's timelines of whole recordings instead of its clips.
            (default: ``False``)
        **options: Fields of :class:`~pyg_skeleton.recipes.Collecting`. (default: the run's)

    Returns:
        ``out``, the file's size in ``bytes``, the number of linked ``videos``, and the ``notes``
        that state what was sampled.
    """
    # Importing the package must not import matplotlib.
    from pyg_skeleton.action.report.content import create_content
    from pyg_skeleton.action.report.results import evaluate_run, read_cross_validation
    from pyg_skeleton.viz.report.page import write_page

    path = Path(out).expanduser()
    # No input and no file of a run has this suffix, so none can be replaced.
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"out must be a file that ends in .html, got {out}")
    directory = run.run.path if isinstance(run, Recognizer) else Path(run).expanduser()
    if is_run_directory(directory, [CROSS_VALIDATION_TASK]):
        if split or timeline:
            raise InputError("split and timeline do not apply to a cross-validation; omit them")
        evaluation = read_cross_validation(directory, data, root, protocol, options)
    else:
        evaluation = evaluate_run(run, data, root, split, protocol, timeline, options)

    content = create_content(evaluation, directory, data, path.parent)
    write_page(content, path)
    videos = {sequence["video"] for sequence in content["sequences"].values()} - {None}
    size = path.stat().st_size
    return {"out": str(out), "bytes": size, "videos": len(videos), "notes": content["notes"]}
