"""Plots. They need no display, and return a matplotlib figure, which a notebook renders."""

from pyg_skeleton.viz.charts import draw_confusion, draw_curves
from pyg_skeleton.viz.layouts import draw_layout
from pyg_skeleton.viz.sheet import Tile, contact_sheet
from pyg_skeleton.viz.skeletons import draw_clip, draw_explanation, show
from pyg_skeleton.viz.target_charts import draw_label_metrics, draw_regression
from pyg_skeleton.viz.timelines import draw_timeline

__all__ = [
    "Tile",
    "contact_sheet",
    "draw_clip",
    "draw_confusion",
    "draw_curves",
    "draw_explanation",
    "draw_label_metrics",
    "draw_layout",
    "draw_regression",
    "draw_timeline",
    "show",
]
