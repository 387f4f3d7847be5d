"""The scores of a cross-validation: pooled, by fold, and by subject or recording."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from pyg_skeleton.action.cross_validation.base import OUT_OF_FOLD, FoldData
from pyg_skeleton.action.cross_validation.folds import index_items
from pyg_skeleton.files import write_table


def summarize_folds(data: FoldData, folds: Sequence[Sequence[int]], unit: str) -> dict[str, Any]:
    """Return the scores of the predictions in ``data``. ``folds`` has the held-out indices."""
    fold_rows: list[dict[str, Any]] = []
    group_rows = []
    for number, indices in enumerate(folds, start=1):
        groups = index_items(data.items, indices, unit)
        description: dict[str, Any] = {
            "fold": number,
            "held_out": list(groups),
            "missing_classes": list_missing_classes(data, indices),
        }
        fold_rows.append(description | data.compute_scores(indices))
        group_rows += [
            {unit: name, "fold": number} | data.compute_scores(group)
            for name, group in groups.items()
        ]
    pooled = data.compute_metrics(range(len(data.items)))
    fold_values = {
        key: [row[key] for row in fold_rows if row[key] is not None]
        for key, value in pooled.items()
        if key in fold_rows[0] and not isinstance(value, int)
    }
    return {
        "mean": {key: fmean(values) if values else None for key, values in fold_values.items()},
        "std": {
            key: stdev(values) if len(values) > 1 else None for key, values in fold_values.items()
        },
        "pooled": {"split": OUT_OF_FOLD} | pooled,
        "per_fold": fold_rows,
        "group": unit,
        "per_group": group_rows,
    }


def list_missing_classes(data: FoldData, held_out: Sequence[int]) -> list[str]:
    """Return the classes that only the ``held_out`` items have."""
    total_counts = data.class_counts.sum(axis=0)
    held_out_counts = data.class_counts.take(held_out, axis=0).sum(axis=0)
    columns = zip(data.class_names, held_out_counts, total_counts, strict=True)
    return [name for name, count, total_count in columns if 0 < count == total_count]


def save_scores(result: Mapping[str, Any], directory: Path) -> None:
    """Write each subject's or recording's scores as a table and as a plot."""
    # Importing the package must not import matplotlib.
    from pyg_skeleton.viz.fold_scores import draw_fold_scores

    rows = result["per_group"]
    write_table(directory / "scores.csv", rows[0], (row.values() for row in rows))
    draw_fold_scores(result, directory / "scores.png")
