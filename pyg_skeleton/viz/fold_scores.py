"""The scores of a cross-validation."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from pyg_skeleton.files import PathLike
from pyg_skeleton.metric_headings import METRIC_HEADINGS
from pyg_skeleton.viz.figures import NotebookFigure, save_figure, use_plot_style

_MAX_NAMED_ROWS = 60
_MAX_NAME_LENGTH = 32


@use_plot_style
def draw_fold_scores(result: Mapping[str, Any], out: PathLike | None = None) -> Figure:
    """Plot each subject's or recording's score, with the mean and spread over the folds.

    Args:
        result: The result of :func:`~pyg_skeleton.cross_validate`.
        out: An image file to write. (default: ``None``)
    """
    metric = result["metric"]
    unit = result["group"]
    rows = [row for row in result["per_group"] if row[metric] is not None]
    has_names = len(rows) <= _MAX_NAMED_ROWS
    figure = NotebookFigure(7, 1.6 + 0.2 * len(rows) if has_names else 5)
    axes = figure.subplots()
    axes.plot([row[metric] for row in rows], range(len(rows)), "o", markersize=4, label=unit)
    mean = result["mean"][metric]
    std = result["std"][metric]
    if std is not None:
        label = f"mean ± SD over folds: {mean:.3g} ± {std:.2g}"
        axes.axvspan(mean - std, mean + std, alpha=0.15, linewidth=0, label=label)
        axes.axvline(mean, linewidth=0.8)
    if (pooled := result["pooled"][metric]) is not None:
        axes.axvline(pooled, color="black", linewidth=0.8, ls="--", label=f"pooled: {pooled:.3g}")
    if has_names:
        axes.set_yticks(range(len(rows)), [_shorten_name(row[unit]) for row in rows])
    axes.set(
        xlabel=f"out-of-fold {METRIC_HEADINGS[metric]}", ylabel=unit, ylim=(len(rows) - 0.5, -0.6)
    )
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return save_figure(figure, out)


def _shorten_name(name: str) -> str:
    """Keep both ends, since either may be what distinguishes a file."""
    half = _MAX_NAME_LENGTH // 2
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[:half]}…{name[-half:]}"
