"""Formatting the result of a cross-validation as text."""

from collections.abc import Sequence

from pyg_skeleton.cli.report import format_evaluation
from pyg_skeleton.cli.tables import Result, format_percent, format_table
from pyg_skeleton.metric_headings import get_headings

_HEADINGS = {
    "classification": get_headings("top1", "mean_class_accuracy"),
    "multilabel": get_headings("mAP", "macro_f1", "micro_f1"),
    "regression": get_headings("mae", "rmse", "spearman"),
    "segmentation": get_headings("frame_f1", "mean_average_precision", "f1_at_50", "edit_score"),
}
_MAX_LISTED_GROUPS = 40
# These lists are long, and are in metrics.json.
_OMITTED_LISTS = ("per_recording", "missed_events", "false_alarm_segments")


def format_cross_validation(result: Result) -> str:
    headings = _HEADINGS[result["task"]]

    def format_score(value: float | None) -> str:
        is_number = result["task"] == "regression" and value is not None
        return f"{value:.4g}" if is_number else format_percent(value)

    def format_scores(columns: Sequence[str], rows: Sequence[Result]) -> str:
        cells = (
            [*(row[key] for key in columns), *(format_score(row[key]) for key in headings)]
            for row in rows
        )
        return format_table([*columns, *headings.values()], cells)

    fold_count = len(result["per_fold"])
    sections = []
    if len(result["per_group"]) <= _MAX_LISTED_GROUPS:
        sections.append(format_scores([result["group"], "fold"], result["per_group"]))
    if fold_count < len(result["per_group"]) and fold_count <= _MAX_LISTED_GROUPS:
        sections.append(format_scores(["fold"], result["per_fold"]))
    sections.append(format_evaluation({**result["pooled"], **dict.fromkeys(_OMITTED_LISTS, ())}))
    scores = (
        f"{heading} {format_score(result['mean'][key])} ± {format_score(result['std'][key])}"
        for key, heading in headings.items()
    )
    lines = [
        *_format_detection_rates(result),
        *(
            f"Fold {row['fold']} had no training data for {', '.join(row['missing_classes'])}."
            for row in result["per_fold"]
            if row["missing_classes"]
        ),
        f"Mean ± SD over {fold_count} folds: {', '.join(scores)}",
        f"Saved in {result['out']}",
    ]
    return "\n\n".join([*sections, "\n".join(lines)])


def _format_detection_rates(result: Result) -> list[str]:
    """Return a line for each class that can be the positive one of two."""
    rows = result["pooled"].get("per_class", [])
    if len(rows) != {"classification": 2, "segmentation": 1}.get(result["task"]):
        return []
    return [
        f"Detecting {row['class']}: sensitivity {format_percent(row['sensitivity'])}, "
        f"specificity {format_percent(row['specificity'])}"
        for row in rows
    ]
