"""Assembling the content of a report's page."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pyg_skeleton.action.report.results import Evaluation
from pyg_skeleton.action.report.summary import read_curves, summarize_metrics
from pyg_skeleton.datasets.registry import DataLike
from pyg_skeleton.viz.report.page import MAX_CONTENT_BYTES, count_bytes, shorten_name


def create_content(
    evaluation: Evaluation, run_directory: Path, data: DataLike, report_directory: Path
) -> dict[str, Any]:
    """The metrics and curves have a bounded size, and the poses get the remaining bytes."""
    header = {
        "title": shorten_name(run_directory.resolve().name),
        "facts": _list_facts(evaluation.config, evaluation.metrics, len(evaluation.runs), data),
        "warning": _format_overlap(evaluation.metrics),
    }
    sections = [
        summarize_metrics(evaluation.metrics, evaluation.folds),
        read_curves(evaluation.runs),
    ]
    remaining_bytes = MAX_CONTENT_BYTES - count_bytes([header, sections])
    sections.insert(0, evaluation.results.create_content(report_directory, remaining_bytes))
    content: dict[str, Any] = dict(header)
    for section in sections:
        content |= section
    content["notes"] = [note for section in sections for note in section["notes"]]
    return content


def _list_facts(
    config: Mapping[str, Any], metrics: Mapping[str, Any], run_count: int, data: DataLike
) -> dict[str, str]:
    is_path = isinstance(data, str | os.PathLike)
    data_name = Path(str(data)).resolve().name if is_path else getattr(data, "name", "")
    unit = "clips" if "clips" in metrics else "recordings"
    facts = {
        "Task": config.get("action_task", "classification"),
        "Model": config["model"]["name"],
        "Data": data_name,
        "Split": metrics["split"],
        "Folds": run_count if run_count > 1 else metrics.get("folds"),
        unit.capitalize(): f"{metrics[unit]:,}",
    }
    return {name: shorten_name(value) for name, value in facts.items() if value}


def _format_overlap(metrics: Mapping[str, Any]) -> str | None:
    if not metrics["overlap"]:
        return None
    unit = "clips" if "clips" in metrics else "recordings"
    return (
        f"The run was trained on {metrics['overlap']:,} of these {metrics[unit]:,} {unit}, so the "
        "metrics overestimate its performance on new data."
    )
