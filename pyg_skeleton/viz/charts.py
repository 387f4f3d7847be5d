"""Training curves and confusion matrices."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from pyg_skeleton.files import PathLike
from pyg_skeleton.viz.figures import NotebookFigure, save_figure, use_plot_style

_MAX_CLASSES_WITH_NAMES = 60
_MAX_CLASSES_WITH_COUNTS = 30


@use_plot_style
def draw_curves(history: Sequence[Mapping[str, float]], out: PathLike | None = None) -> Figure:
    """Plot each logged value against the epoch, together with its ``val_`` counterpart.

    Args:
        history: One row per epoch, as in a run's ``log.csv``.
        out: An image file to write. (default: ``None``)
    """
    names = [
        name for name in history[0] if name not in ("epoch", "step") and not name.startswith("val_")
    ]
    figure = NotebookFigure(3 * len(names), 2.6)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for key, label in [(name, "training"), (f"val_{name}", "validation")]:
            epochs = [row["epoch"] for row in history if key in row]
            values = [row[key] for row in history if key in row]
            if values:
                axes.plot(epochs, values, label=label, marker="." if len(values) < 30 else "")
        axes.set(title=name, xlabel="epoch")
        if len(axes.lines) > 1:
            axes.legend()
    return save_figure(figure, out)


@use_plot_style
def draw_confusion(
    confusion: Sequence[Sequence[int]],
    names: Sequence[str],
    out: PathLike | None = None,
    title: str = "",
) -> Figure:
    """Plot a confusion matrix, shading each count by its fraction of the row.

    Args:
        confusion: ``[true class, predicted class]`` counts.
        names: The class names.
        out: An image file to write. (default: ``None``)
        title: The figure's title. (default: ``""``)
    """
    counts = np.array(confusion)
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    size = 3.5 + 0.2 * min(len(names), _MAX_CLASSES_WITH_NAMES)
    figure = NotebookFigure(size, size)
    axes = figure.subplots()
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted", ylabel="true", title=title)
    if len(names) <= _MAX_CLASSES_WITH_NAMES:
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
    if len(names) <= _MAX_CLASSES_WITH_COUNTS:
        for row, column in np.argwhere(counts).tolist():
            color = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=color)
    return save_figure(figure, out)
