"""Plots of multi-label and regression metrics."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from pyg_skeleton.files import PathLike
from pyg_skeleton.metric_headings import METRIC_HEADINGS
from pyg_skeleton.viz.figures import NotebookFigure, save_figure, use_plot_style

_MAX_CLASSES = 60
_MAX_TARGETS = 24
_PANELS_PER_ROW = 4
_LABEL_MARKERS = {"average_precision": "o", "f1": "s", "precision": "+", "recall": "x"}


@use_plot_style
def draw_label_metrics(
    rows: Sequence[Mapping[str, Any]], out: PathLike | None = None, title: str = ""
) -> Figure:
    """Plot the metrics of each class of a multi-label run, or of the 60 most frequent ones.

    Args:
        rows: The ``per_class`` entry of :func:`~pyg_skeleton.evaluate`.
        out: An image file to write. (default: ``None``)
        title: The figure's title. (default: ``""``)
    """
    shown_rows = sorted(rows, key=lambda row: -row["clips"])[:_MAX_CLASSES]
    positions = range(len(shown_rows))
    figure = NotebookFigure(6, 1.3 + 0.25 * len(shown_rows))
    figure.suptitle(title)
    axes = figure.subplots()
    for key, marker in _LABEL_MARKERS.items():
        values = [row[key] for row in shown_rows]
        axes.plot(values, positions, marker, label=METRIC_HEADINGS[key], fillstyle="none")
    axes.set_yticks(positions, [f"{row['class']} ({row['clips']})" for row in shown_rows])
    axes.set(xlim=(-0.02, 1.02), ylim=(len(shown_rows) - 0.5, -0.5), ylabel="class (clips)")
    if len(shown_rows) < len(rows):
        axes.set_title(f"The {len(shown_rows)} most frequent of {len(rows)} classes")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=len(_LABEL_MARKERS), frameon=False)
    return save_figure(figure, out)


@use_plot_style
def draw_regression(
    rows: Sequence[Mapping[str, Any]], out: PathLike | None = None, title: str = ""
) -> Figure:
    """Plot the predicted against the true values of each target, or of the first 24.

    Args:
        rows: The ``per_target`` entry of :func:`~pyg_skeleton.evaluate`.
        out: An image file to write. (default: ``None``)
        title: The figure's title. (default: ``""``)
    """
    shown_rows = [row for row in rows if row["clips"]][:_MAX_TARGETS]
    column_count = min(max(len(shown_rows), 1), _PANELS_PER_ROW)
    row_count = max(math.ceil(len(shown_rows) / column_count), 1)
    figure = NotebookFigure(3.4 * column_count, 3.5 * row_count)
    figure.suptitle(title)
    for index, row in enumerate(shown_rows, start=1):
        axes = figure.add_subplot(row_count, column_count, index)
        mean = row["training_mean"]
        axes.scatter(row["expected"], row["predicted"], s=10, alpha=0.5, linewidths=0)
        axes.axline((mean, mean), slope=1, color="black", linewidth=0.8, label="exact")
        baseline_label = f"training mean (MAE {row['baseline_mae']:.3g})"
        axes.axhline(mean, color="gray", linewidth=0.8, linestyle="--", label=baseline_label)
        bounds = [*axes.get_xlim(), *axes.get_ylim()]
        limits = min(bounds), max(bounds)
        correlation = "" if row["spearman"] is None else f", Spearman {row['spearman']:.2f}"
        axes.set(xlim=limits, ylim=limits, xlabel="true", ylabel="predicted")
        axes.set_title(f"{row['target']}\nMAE {row['mae']:.3g}{correlation}")
        axes.legend(loc="upper left", frameon=False)
    return save_figure(figure, out)
