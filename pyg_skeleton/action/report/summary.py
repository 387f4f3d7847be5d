"""The part of a report that has numbers: metrics, tables and training curves."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pyg_skeleton.errors import add_error_context
from pyg_skeleton.files import READER_ERRORS, RUN_LOG
from pyg_skeleton.metric_headings import FRACTION_HEADINGS, METRIC_HEADINGS
from pyg_skeleton.training import RunDirectory
from pyg_skeleton.viz.report.page import format_file_name, shorten_name

Metrics = Mapping[str, Any]

_MAX_TABLE_ROWS = 200
_MAX_CHARTS = 6
_MAX_CURVES = 50
_MAX_CURVE_POINTS = 200

_NAME_HEADINGS = {
    "class": "Class",
    "target": "Target",
    "recording": "Recording",
    "subject": "Subject",
    "comparison": "Comparison",
}
_COUNT_HEADINGS = {"fold": "Fold", "clips": "Clips", "events": "Events"}
_SCORE_HEADINGS = {
    key: heading if key in ("mAP", "mean_average_precision") else heading[0].upper() + heading[1:]
    for key, heading in METRIC_HEADINGS.items()
    if key not in ("top5", "f1_at_10", "f1_at_25")
}
_HEADINGS = _NAME_HEADINGS | _COUNT_HEADINGS | _SCORE_HEADINGS
_EVENT_HEADINGS = {"precision": "Event precision", "recall": "Event recall"}


def summarize_metrics(metrics: Metrics, folds: Metrics) -> dict[str, Any]:
    """Return the scores, tables and notes. ``folds`` is a cross-validation's result, or empty."""
    scores = []
    for key, heading in _SCORE_HEADINGS.items():
        if key in metrics and key not in _EVENT_HEADINGS:
            detail = None
            if key in folds.get("mean", {}):
                mean, std = (_format_value(key, folds[name][key]) for name in ("mean", "std"))
                detail = f"{mean} ± {std} over folds"
            elif key in metrics.get("without_overlap", {}):
                detail = f"{_format_value(key, metrics['without_overlap'][key])} on unseen clips"
            scores.append(
                {"name": heading, "value": _format_value(key, metrics[key]), "detail": detail}
            )
    tables = []
    notes = []
    for title, rows in _iterate_tables(metrics, folds):
        if rows:
            tables.append(_format_table(title, rows[:_MAX_TABLE_ROWS]))
            if len(rows) > _MAX_TABLE_ROWS:
                notes.append(
                    f"{title}: the table has the first {_MAX_TABLE_ROWS} of {len(rows):,} rows."
                )
    return {"scores": scores, "tables": tables, "notes": notes}


def read_curves(runs: Sequence[RunDirectory]) -> dict[str, Any]:
    """Return a chart for each logged metric, with a curve per run. An imported run has no log."""
    charts = defaultdict(list)
    notes = []
    if len(runs) > _MAX_CURVES:
        notes.append(f"The curves are those of the first {_MAX_CURVES} of {len(runs):,} folds.")
    is_subsampled = False
    for run in runs[:_MAX_CURVES]:
        for key, points in _read_log(run).items():
            stride = math.ceil(len(points) / _MAX_CURVE_POINTS)
            is_subsampled |= stride > 1
            charts[key].append(points[::-stride][::-1])
    if is_subsampled:
        notes.append(f"Each curve has at most {_MAX_CURVE_POINTS} evenly spaced epochs.")
    content = []
    for key, curves in list(charts.items())[:_MAX_CHARTS]:
        name = key.removeprefix("val_")
        heading = _HEADINGS.get(name, name.replace("_", " ").capitalize())
        split = "training" if name == key else "validation"
        content.append({"title": shorten_name(f"{heading}, {split}"), "curves": curves})
    return {"charts": content, "notes": notes}


def _read_log(run: RunDirectory) -> dict[str, list[tuple[float, float]]]:
    path = run.get_file(RUN_LOG)
    curves = defaultdict(list)
    if path.exists():
        with add_error_context(path, *READER_ERRORS), path.open(encoding="utf-8") as file:
            for row in csv.DictReader(file):
                for key, cell in row.items():
                    if key not in ("epoch", "step", "lr") and cell and math.isfinite(float(cell)):
                        curves[key].append((float(row["epoch"]), float(f"{float(cell):.4g}")))
    return curves


def _iterate_tables(metrics: Metrics, folds: Metrics) -> Iterator[tuple[str, Sequence[Metrics]]]:
    yield "By class", metrics.get("per_class", [])
    yield "By target", metrics.get("per_target", [])
    if folds:
        yield f"By {folds['group']}", folds["per_group"]
    if folds.get("group") != "recording":
        yield "By recording", metrics.get("per_recording", [])
    if agreement := metrics.get("agreement"):
        rows = [
            {"comparison": key.replace("_", " ").capitalize()} | agreement[key]
            for key in ("between_annotators", "model_against_annotators")
        ]
        yield "Agreement", rows


def _format_table(title: str, rows: Sequence[Metrics]) -> dict[str, Any]:
    keys = [key for key in _HEADINGS if any(row.get(key) is not None for row in rows)]
    headings = _HEADINGS | _EVENT_HEADINGS if "event_f1" in keys else _HEADINGS
    return {
        "title": title,
        "columns": [headings[key] for key in keys],
        "rows": [[_format_value(key, row.get(key)) for key in keys] for row in rows],
    }


def _format_value(key: str, value: Any) -> str:
    if value is None:
        return "-"
    if key in _NAME_HEADINGS:
        return format_file_name(value) if key in ("recording", "subject") else shorten_name(value)
    if key in _COUNT_HEADINGS:
        return f"{value:,}"
    return f"{value:.1%}" if key in FRACTION_HEADINGS else f"{value:.4g}"
