"""Formatting the results of commands as text."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from pyg_skeleton.cli.tables import Result, format_percent, format_records, format_table
from pyg_skeleton.cli.target_report import (
    format_target_prediction,
    format_target_summary,
    format_target_table,
)
from pyg_skeleton.cli.timeline_report import (
    format_segments,
    format_timeline_metrics,
    format_timeline_summary,
)
from pyg_skeleton.metric_headings import get_headings

_ACCURACIES = get_headings("top1", "top5", "mean_class_accuracy")
_INFO_LABELS = {
    "clips": "Clips:",
    "frames": "Frames:",
    "first_frame": "Start:",
    "persons": "Persons:",
    "tracks": "Tracks:",
    "fps": "Fps:",
    "image_size": "Image:",
}


def format_evaluation(result: Result) -> str:
    if "event_f1" in result:
        return format_timeline_metrics(result)
    if "top1" not in result:
        return f"{format_target_table(result)}\n\n{_format_split_summary(result)}"
    rows = (
        (
            row["class"],
            row["clips"],
            format_percent(row["accuracy"]),
            format_percent(row["precision"]),
        )
        for row in result["per_class"]
    )
    table = format_table(("class", "clips", "accuracy", "precision"), rows)
    return f"{table}\n\n{_format_split_summary(result)}"


def format_training(result: Result) -> str:
    summaries = map(_format_split_summary, list_split_metrics(result))
    return "\n".join([*summaries, f"Saved in {result['run']}"])


def format_predictions(result: Result) -> str:
    if "segments" in result:
        return format_segments(result["segments"])
    if "bouts" in result:
        return format_records(result["bouts"])
    lines = []
    for row in result["predictions"]:
        person = "" if row["person"] is None else f", person {row['person']}"
        if "label" not in row:
            lines.append(f"{row['file']}{person}: {format_target_prediction(row)}")
            continue
        classes = ", ".join(f"{entry['label']} {entry['probability']:.1%}" for entry in row["top"])
        flag = f" (unknown input: {row['unknown']})" if row["is_unknown"] else ""
        lines.append(f"{row['file']}{person}: {classes}{flag}")
    return "\n".join(lines)


def format_export(result: Result) -> str:
    lines = ["Saved {out}. ONNX Runtime matches PyTorch to {difference:.1g}.".format_map(result)]
    for axis in ("persons", "frames"):
        if result[axis]:
            lines.append(f"The input must have exactly {result[axis]} {axis}.")
    lines += [f"Not included, so apply it first: {step}" for step in result["not_included"]]
    lines.append("Reading files is not included: tracking, min_score and the other options.")
    return "\n".join(lines)


def format_explanation(result: Result) -> str:
    top_joints = list(result["joints"].items())[:5]
    joints = ", ".join(f"{name} {weight:.0%}" for name, weight in top_joints)
    return f"{result['title']}, attributed mostly to {joints}\nSaved {result['out']}"


def format_info(result: Result) -> str:
    lines = [
        f"Format:  {result['format']}",
        "Layout:  {layout}, {joints} joints, {bones} bones, {coordinates}-D".format_map(result),
    ]
    for key, label in _INFO_LABELS.items():
        value = result.get(key)
        if isinstance(value, Mapping):
            value = "{min} to {max}, median {median:g}".format_map(value)
        elif isinstance(value, list):
            value = ", ".join(map(str, value))
        if value:
            lines.append(f"{label:<9}{value}")
    lines.append(f"Missing: {result['missing']:.1%} of all joints")
    for key in ("recordings", "behaviors"):
        if result.get(key):
            lines += ["", format_records(result[key])]
    if "classes" in result:
        class_counts = [*result["classes"].items(), ("all", result["splits"])]
        rows = [[name, *counts.values()] for name, counts in class_counts]
        lines += ["", format_table(("class", *result["splits"]), rows), ""]
        for split, subjects in result["subjects"].items():
            if subjects:
                lines.append(f"Subjects in {split}: {', '.join(subjects)}")
        if not any(result["subjects"].values()):
            lines.append("The clips have no subjects, so one person may be in several splits.")
        if result["few_examples"]:
            lines.append("There are few examples, so train uses all clips, and cross-validates.")
        elif result["automatic_split"]:
            lines.append("The dataset defines no splits; this one is automatic.")
        duplicates = result["duplicates_across_splits"]
        example = f", such as {' = '.join(duplicates[0])}" if duplicates else ""
        lines.append(f"Duplicates across splits: {len(duplicates)}{example}")
    columns_title = "Columns of the first recording" if "classes" in result else "Columns"
    if "recordings" in result:
        columns_title = "Columns of the annotations"
    lines += _format_columns("Columns of the manifest", result.get("manifest_columns", []))
    lines += _format_columns(columns_title, result["columns"])
    lines += [f"Note: {message}" for message in result["notes"]]
    return "\n".join(lines)


def format_import(result: Result) -> str:
    return "Saved {program}'s {model}, with {classes} classes, in {run}".format_map(result)


def format_demo(result: Result) -> str:
    example = result["prediction"]
    return (
        f"Synthetic motions of held-out subjects:\n\n{format_evaluation(result)}\n"
        f"{example['sample_id']} is a {example['truth']}, and is predicted as {example['label']} "
        f"({example['probability']:.0%})."
    )


def _format_columns(title: str, column_roles: Sequence[Sequence[str]]) -> list[str]:
    width = max((len(column) for column, _ in column_roles), default=0)
    lines = []
    for is_joint, pairs in groupby(column_roles, key=lambda pair: " of joint " in pair[1]):
        group = [f"  {column:<{width}}  {role}" for column, role in pairs]
        if is_joint and len(group) > 12:
            group[6:-3] = [f"  ... {len(group) - 9} more of joints, which --json lists"]
        lines += group
    return [f"{title}:", *lines] if lines else []


def _format_accuracies(metrics: Result) -> str:
    if "top1" not in metrics:
        return format_target_summary(metrics)
    scores = (f"{title} {format_percent(metrics[key])}" for key, title in _ACCURACIES.items())
    return f"{metrics['clips']} clips: {', '.join(scores)}"


def _format_split_summary(metrics: Result) -> str:
    if "event_f1" in metrics:
        return format_timeline_summary(metrics)
    lines = [f"{metrics['split'].capitalize()}, {_format_accuracies(metrics)}"]
    if "folds" in metrics:
        lines.append(
            f"Each clip was predicted by the one of {metrics['folds']} fold runs that held it out. "
            "The saved model was trained on all clips."
        )
    if "without_overlap" in metrics:
        lines.append(
            f"{metrics['overlap']} of them duplicate or overlap training clips. "
            f"The other {_format_accuracies(metrics['without_overlap'])}"
        )
    elif metrics["overlap"]:
        lines.append("All of them overlap training clips, so this does not measure generalization.")
    return "\n".join(lines)


def list_split_metrics(result: Result) -> list[Result]:
    return [metrics for metrics in (result.get("val", {}), result) if "split" in metrics]
