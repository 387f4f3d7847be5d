"""Formatting the results of multi-label and regression runs as text."""

from pyg_skeleton.cli.tables import Result, format_percent, format_table
from pyg_skeleton.metric_headings import get_headings

_LABEL_COLUMNS = get_headings("average_precision", "precision", "recall", "f1")
_LABEL_SUMMARY = get_headings("mAP", "macro_f1", "micro_f1")
_TARGET_COLUMNS = get_headings("mae", "rmse", "spearman", "baseline_mae")


def format_target_table(result: Result) -> str:
    """Format a row per class or regression target."""
    is_regression = "per_target" in result
    name = "target" if is_regression else "class"
    columns = _TARGET_COLUMNS if is_regression else _LABEL_COLUMNS
    format_value = _format_number if is_regression else format_percent
    rows = (
        [row[name], row["clips"], *(format_value(row[key]) for key in columns)]
        for row in result[f"per_{name}"]
    )
    return format_table([name, "clips", *columns.values()], rows)


def format_target_summary(metrics: Result) -> str:
    if "mae" in metrics:
        cells = [
            f"{title} {_format_number(metrics[key])}" for key, title in _TARGET_COLUMNS.items()
        ]
    else:
        cells = [f"{title} {format_percent(metrics[key])}" for key, title in _LABEL_SUMMARY.items()]
    return f"{metrics['clips']} clips: {', '.join(cells)}"


def format_target_prediction(record: Result) -> str:
    if "values" in record:
        return ", ".join(f"{name} = {_format_number(v)}" for name, v in record["values"].items())
    scores = record["scores"]
    return ", ".join(f"{name} {scores[name]:.1%}" for name in record["labels"]) or "(no label)"


def _format_number(value: float | None) -> str:
    return "-" if value is None else format(value, ".4g" if abs(value) < 1000 else ".0f")
