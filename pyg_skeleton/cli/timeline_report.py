"""Formatting timelines and their metrics as text."""

from collections.abc import Mapping, Sequence

from pyg_skeleton.cli.tables import Result, format_percent, format_records, format_table
from pyg_skeleton.metric_headings import get_headings

_INTERVAL_COLUMNS = ("person", "start", "end", "start_seconds", "end_seconds", "label")
_SUMMARY_COLUMNS = get_headings(
    "frame_f1", "mean_average_precision", "f1_at_10", "f1_at_25", "f1_at_50", "edit_score"
)
_CLASS_COLUMNS = get_headings("frame_f1", "average_precision", "precision", "recall", "event_f1")
_AGREEMENT_ROWS = {
    "between_annotators": "annotator vs annotator",
    "model_against_annotators": "model vs annotator",
}
_MAX_LISTED_ERRORS = 10


def format_segments(rows: Sequence[Result]) -> str:
    extra_columns = ["repetitions"] if rows and "repetitions" in rows[0] else []
    return format_records(rows, ["file", *_INTERVAL_COLUMNS, "confidence", *extra_columns])


def format_timeline_metrics(result: Result) -> str:
    recordings = {row["recording"]: row for row in result["per_recording"]}
    sections = [
        _format_errors("Missed events", result["missed_events"]),
        _format_errors("False alarms", result["false_alarm_segments"]),
        _format_scores("recording", recordings) if len(recordings) > 1 else "",
        _format_classes(result),
        _format_agreement(result["agreement"]) if result["agreement"] else "",
        format_timeline_summary(result),
    ]
    return "\n\n".join(filter(None, sections))


def format_timeline_summary(result: Result) -> str:
    split = f"{result['split'].capitalize()}, " if "split" in result else ""
    scores = (f"{name} {format_percent(result[key])}" for key, name in _SUMMARY_COLUMNS.items())
    details = [f"{format_percent(result['frame_accuracy'])} of the labeled frames are correct"]
    if result["false_alarms_per_hour"] is not None:
        details.append(f"{result['false_alarms_per_hour']:.1f} false alarms per hour")
    lines = [f"{split}{result['recordings']} recording(s): {', '.join(scores)}", "; ".join(details)]
    if result["overlap"]:
        lines.append(
            f"The run was trained on {result['overlap']} of the recordings, so this does not "
            "measure generalization."
        )
    return "\n".join(lines)


def _format_classes(result: Result) -> str:
    total = {**result, "class": "all", "average_precision": result["mean_average_precision"]}
    rows = (
        (
            row["class"],
            row["events"],
            *(format_percent(row[key]) for key in _CLASS_COLUMNS),
            row["false_alarms"],
        )
        for row in [*result["per_class"], total]
    )
    return format_table(("class", "events", *_CLASS_COLUMNS.values(), "false alarms"), rows)


def _format_scores(heading: str, results: Mapping[str, Result]) -> str:
    rows = (
        (name, *(format_percent(result[key]) for key in _SUMMARY_COLUMNS))
        for name, result in results.items()
    )
    return format_table((heading, *_SUMMARY_COLUMNS.values()), rows)


def _format_agreement(agreement: Result) -> str:
    results = {name: agreement[key] for key, name in _AGREEMENT_ROWS.items()}
    class_rows = zip(*(result["per_class"] for result in results.values()), strict=True)
    rows = (
        (class_row[0]["class"], *(format_percent(row["frame_f1"]) for row in class_row))
        for class_row in class_rows
    )
    return (
        f"Agreement with {', '.join(agreement['annotators'])}:\n{_format_scores('', results)}\n\n"
        f"{format_table(('frame F1', *results), rows)}"
    )


def _format_errors(title: str, rows: Sequence[Result]) -> str:
    if not rows:
        return ""
    if len(rows) > _MAX_LISTED_ERRORS:
        title += f" (the {_MAX_LISTED_ERRORS} longest of {len(rows)}; --json lists all)"
        rows = sorted(rows, key=lambda row: row["start"] - row["end"])[:_MAX_LISTED_ERRORS]
    return f"{title}:\n{format_records(rows, ['recording', *_INTERVAL_COLUMNS])}"
