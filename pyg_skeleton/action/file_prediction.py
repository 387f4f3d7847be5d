"""Predicting files, and writing the results as a table, a plot or an overlay."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pyg_skeleton.action.inference.inputs import expand_sources
from pyg_skeleton.action.inference.loading import load
from pyg_skeleton.action.inference.overlay import resolve_video, save_overlay
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.scoring.bouts import iterate_detections, list_action_names
from pyg_skeleton.datasets.directories import iterate_input_files
from pyg_skeleton.errors import InputError, check_positive
from pyg_skeleton.files import PathLike, check_output, write_json, write_table
from pyg_skeleton.recipes import Reading


def predict_files(
    run: PathLike | Recognizer,
    files: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    *,
    top: int = 3,
    timeline: bool = False,
    frames: bool = False,
    repetitions: bool = False,
    bouts: bool = False,
    plot: PathLike | None = None,
    overlay: PathLike | None = None,
    video: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Predict recordings as ``pyg-skeleton predict`` does, and return its JSON object.

    Args:
        run: A run directory or a :class:`~pyg_skeleton.Recognizer`.
        files: A recording, a directory of recordings, or an iterable of those.
        out: A ``.csv`` or ``.json`` file for the results. (default: ``None``)
        top: The number of classes to list for a clip. (default: ``3``)
        timeline: Return ``segments``, as a segmentation run always does, instead of
            ``predictions``. (default: ``False``)
        frames: Only write each frame's probabilities to ``out``. (default: ``False``)
        repetitions: Return the ``segments`` of :func:`list_bouts`. (default: ``False``)
        bouts: Return the ``bouts`` of :func:`summarize_bouts`. (default: ``False``)
        plot: An image file for one recording's timeline. (default: ``None``)
        overlay: An ``.mp4`` file for one recording's video with its skeletons, identities and
            results. (default: ``None``)
        video: The video for ``overlay``. (default: ``None``, the recording itself, the video that
            it was extracted from, or the video of the same name beside it)
        **options: The arguments of :meth:`Recognizer.predict <pyg_skeleton.Recognizer.predict>`,
            or those of :meth:`Recognizer.timeline <pyg_skeleton.Recognizer.timeline>`.
    """
    check_positive(top=top)
    sources: list[Any] = [files] if isinstance(files, str | os.PathLike) else list(files)
    recognizer = run if isinstance(run, Recognizer) else load(run)
    paths = list(map(str, expand_sources(sources, recognizer.has_estimator(options))[0]))
    for name, path in {"plot": plot, "overlay": overlay}.items():
        if path and len(paths) != 1:
            raise InputError(f"{name} (--{name}) requires one recording, got {len(paths)}")
    if overlay:
        video = resolve_video(paths[0], video, overlay)
    elif video:
        raise InputError("video (--video) requires overlay (--overlay)")
    check_output(out, iterate_input_files(sources))
    check_output(plot, iterate_input_files(sources), "plot")
    if out and Path(out).suffix.lower() not in (".csv", ".json"):
        raise InputError(f"out (--out) must end in .csv or .json, got {out}")
    if bouts and repetitions:
        raise InputError("bouts and repetitions give different tables; set one of them")

    reading = {key: options[key] for key in options.keys() & Reading.get_option_names()}
    settings = options.keys() - reading.keys() - {"per_person"}
    flags = {"timeline": timeline, "bouts": bouts, "repetitions": repetitions}
    settings |= {name for name, value in {**flags, "plot": plot}.items() if value}
    if frames:
        if out is None:
            raise InputError("frames (--frames) requires out (--out), a .csv file")
        if overlay or settings - {"window", "stride"}:
            name = min(settings - {"window", "stride"}, default="overlay")
            raise InputError(f"{name} (--{name}) cannot be combined with frames (--frames)")
        recognizer.save_frames(paths, out, **options)
        return {"out": str(out)}

    if any(flags.values()) or recognizer.task.is_per_frame:
        rows = []
        results: list[Any] = []
        for recording in iterate_detections(recognizer, paths, options):
            results += recording.detection.segments
            if bouts:
                rows += recording.summarize_bouts(recognizer)
            else:
                rows += recording.list_bouts() if repetitions else recording.list_segments()
        content: dict[str, Any] = {"bouts" if bouts else "segments": rows}
    elif settings:
        raise InputError(f"{min(settings)} (--{min(settings)}) requires timeline (--timeline)")
    else:
        predictions = results = recognizer.predict(paths, **options)
        content = {"predictions": [prediction.to_record(top) for prediction in predictions]}
        rows = [row for prediction in predictions for row in prediction.to_rows(top)]

    if out:
        _write_results(Path(out).expanduser(), content, rows)
    if plot:
        from pyg_skeleton.viz import draw_timeline  # Inference must not import matplotlib.

        draw_timeline(results, plot, list_action_names(recognizer))
    if overlay and video:
        save_overlay(recognizer, paths[0], overlay, results, Path(video), **reading)
        content["overlay"] = str(overlay)
    return content


def _write_results(path: Path, content: dict[str, Any], rows: list[dict[str, Any]]) -> None:
    if path.suffix.lower() == ".json":
        write_json(path, content)
    else:
        write_table(path, rows[0] if rows else ["file"], (row.values() for row in rows))
