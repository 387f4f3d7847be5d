"""Skeleton layouts: joints, and the bones that connect them."""

from pyg_skeleton.layout.layout import Layout, repeat_edges
from pyg_skeleton.layout.partition import STRATEGIES
from pyg_skeleton.layout.registry import (
    LayoutLike,
    builtin_layouts,
    get_layout,
    layout_names,
    register_layout,
)

__all__ = [
    "STRATEGIES",
    "Layout",
    "LayoutLike",
    "builtin_layouts",
    "get_layout",
    "layout_names",
    "register_layout",
    "repeat_edges",
]
