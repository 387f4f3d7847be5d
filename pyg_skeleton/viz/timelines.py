"""Timelines: predicted segments, alone or with their annotation and probabilities."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pyg_skeleton.files import PathLike
from pyg_skeleton.viz.colors import get_class_colors
from pyg_skeleton.viz.figures import NotebookFigure, save_figure, use_plot_style

_HATCHES = ["", "//", "..", "xx"]
_LEGEND_COLUMNS = 5
_MAX_CURVE_POINTS = 2000

ClassStyles = Mapping[str, Mapping[str, Any]]


class TimelinePanel(NamedTuple):
    """One person's ``[T, K]`` labels, with the ``[T + 1]`` frame boundaries in ``unit``."""

    title: str
    unit: str
    times: np.ndarray
    targets: np.ndarray
    predictions: np.ndarray
    probabilities: np.ndarray | None
    mask: np.ndarray | None


@use_plot_style
def draw_timeline(
    segments: Sequence[Any], out: PathLike | None = None, class_names: Sequence[str] = ()
) -> Figure:
    """Plot detected actions as horizontal bars, with one row per person.

    The black line in a bar is its confidence, from 0 at the bottom to 1 at the top.

    Args:
        segments: The result of :meth:`~pyg_skeleton.Recognizer.timeline`.
        out: An image file to write. (default: ``None``)
        class_names: The run's classes, which give a class the same color in every plot.
            (default: ``()``, the labels of ``segments``)
    """
    persons = list(dict.fromkeys(segment.person for segment in segments))
    labels = sorted({segment.label for segment in segments})
    all_styles = _create_class_styles(list(dict.fromkeys([*class_names, *labels])))
    styles = {name: style for name, style in all_styles.items() if name in labels}
    has_seconds = bool(segments) and segments[0].start_seconds is not None
    figure = NotebookFigure(10, 1.4 + 0.4 * len(persons) + 0.2 * (len(labels) // _LEGEND_COLUMNS))
    axes = figure.subplots()
    lanes = _assign_lanes(segments)
    height = 0.7 / (max(lanes.values(), default=0) + 1)
    confidence_lines = []
    for segment in segments:
        start = segment.start_seconds if has_seconds else segment.start
        end = segment.end_seconds if has_seconds else segment.end
        bottom = persons.index(segment.person) - 0.35 + lanes[segment.label] * height
        axes.barh(bottom, end - start, height, start, align="edge", **styles[segment.label])
        level = bottom + segment.confidence * height
        confidence_lines.append([(start, level), (end, level)])
    axes.add_collection(LineCollection(confidence_lines, colors="black", linewidths=1))
    axes.set_yticks(range(len(persons)), persons)
    axes.ticklabel_format(axis="x", useOffset=False, style="plain")
    axes.set(
        xlabel="seconds" if has_seconds else "frame",
        ylabel="person",
        title="" if labels else "No action found",
    )
    if labels:
        axes.set_title("black line: confidence, 1 at the top of a bar", loc="right", fontsize=7)
    _add_legend(figure, styles)
    return save_figure(figure, out)


@use_plot_style
def draw_scored_timelines(
    panels: Sequence[TimelinePanel], class_names: Sequence[str], out: PathLike | None = None
) -> Figure:
    """Plot each panel's annotation above its prediction and its probabilities."""
    styles = _create_class_styles(class_names)
    legend_height = 0.4 + 0.2 * (len(class_names) // _LEGEND_COLUMNS)
    figure = NotebookFigure(14, legend_height + 1.9 * len(panels))
    for axes, panel in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
        _draw_panel(axes, panel, styles)
    _add_legend(figure, styles)
    return save_figure(figure, out)


def _draw_panel(axes: Axes, panel: TimelinePanel, styles: ClassStyles) -> None:
    """Probabilities occupy y from 0 to 1, and the two rows of bars lie above them."""
    times = panel.times
    bottoms = {"prediction": 1.1, "annotation": 1.7}
    has_overlap = any(np.any(item.sum(1) > 1) for item in (panel.targets, panel.predictions))
    height = 0.5 / len(styles) if has_overlap else 0.5
    for index, style in enumerate(styles.values()):
        for bottom, labels in zip(
            bottoms.values(), (panel.predictions, panel.targets), strict=True
        ):
            lane = (bottom + index * height * has_overlap, height)
            axes.broken_barh(_find_bars(labels[:, index], times), lane, **style)
        if panel.probabilities is not None:
            # The maximum of each bin keeps a brief event visible.
            starts = np.arange(0, len(times) - 1, len(times) // _MAX_CURVE_POINTS + 1)
            curve = np.maximum.reduceat(panel.probabilities[:, index], starts)
            axes.plot(times[starts], curve, color=style["facecolor"], linewidth=0.7)
    if panel.mask is not None:
        axes.broken_barh(_find_bars(~panel.mask, times), (bottoms["annotation"], 0.5), color="0.92")
    axes.set_yticks(
        [0, 0.5, 1, *(bottom + 0.25 for bottom in bottoms.values())],
        ["0", "probability", "1", *bottoms],
    )
    axes.ticklabel_format(axis="x", useOffset=False, style="plain")
    axes.set(xlabel=panel.unit, xlim=(times[0], times[-1]), ylim=(0, 2.3))
    axes.set_title(panel.title, loc="left")


def _find_bars(is_active: np.ndarray, times: np.ndarray) -> list[tuple[float, float]]:
    """Return the start and the duration of each interval in which ``is_active [T]`` is true."""
    boundaries = times[np.diff(is_active, prepend=False, append=False)]
    return [(start, end - start) for start, end in boundaries.reshape(-1, 2).tolist()]


def _assign_lanes(segments: Sequence[Any]) -> dict[str, int]:
    """Give each label a separate lane if any of a person's segments overlap, and otherwise lane 0."""
    ordered = sorted((segment.person, segment.start, segment.end) for segment in segments)
    has_overlap = any(
        person == next_person and next_start < end
        for (person, _, end), (next_person, next_start, _) in pairwise(ordered)
    )
    labels = sorted({segment.label for segment in segments})
    return {label: index * has_overlap for index, label in enumerate(labels)}


def _create_class_styles(class_names: Sequence[str]) -> ClassStyles:
    colors = get_class_colors(class_names)
    color_count = len(set(colors.values()))
    return {
        name: {
            "facecolor": colors[name],
            "edgecolor": "white",
            "linewidth": 0,
            "hatch": _HATCHES[index // color_count % len(_HATCHES)],
        }
        for index, name in enumerate(class_names)
    }


def _add_legend(figure: Figure, styles: ClassStyles) -> None:
    if styles:
        handles = [Patch(**style) for style in styles.values()]
        figure.legend(
            handles, list(styles), loc="outside upper center", ncols=_LEGEND_COLUMNS, frameon=False
        )
