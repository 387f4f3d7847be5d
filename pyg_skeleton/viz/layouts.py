"""Plots of layouts."""

from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pyg_skeleton.files import PathLike
from pyg_skeleton.layout import Layout
from pyg_skeleton.viz.figures import NotebookFigure, save_figure, use_plot_style

_PARTITION_HEIGHT_INCHES = 2.6
_ARROW_STYLE = {"arrowstyle": "-|>", "color": "grey", "shrinkA": 4, "shrinkB": 4}
_LABEL_STYLE: dict[str, Any] = {
    "xytext": (0, 7),
    "textcoords": "offset points",
    "ha": "center",
    "fontsize": 8,
    "bbox": {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0.5},
}


@use_plot_style
def draw_layout(layout: Layout, out: PathLike | None = None, strategy: str = "spatial") -> Figure:
    """Plot a layout's joints with indices and names, its bones as arrows, and its partitions.

    Args:
        layout: The layout.
        out: An image file to write. (default: ``None``)
        strategy: The partition strategy whose matrices are shown. (default: ``"spatial"``)
    """
    positions = compute_tree_positions(layout)
    adjacency = layout.adjacency(strategy)
    row_count = np.ptp(positions[:, 1]) + 1
    column_count = max(layout.depth) + 1
    tree_height = 1 + 0.45 * row_count
    figure = NotebookFigure(max(1.25 * column_count, 7), tree_height + _PARTITION_HEIGHT_INCHES)
    top, bottom = figure.split_vertically(tree_height, _PARTITION_HEIGHT_INCHES)
    tree_axes = top.subplots()
    tree_axes.margins(0.08, 0.5 / tree_height)
    _draw_tree(tree_axes, layout, positions)
    panels = bottom.subplots(1, len(adjacency), squeeze=False)[0]
    for partition, axes in enumerate(panels):
        axes.imshow(adjacency[partition].T.numpy(), cmap="Blues", vmin=0)
        axes.set(title=f"{strategy}, partition {partition}", xlabel="from joint", ylabel="to joint")
        axes.locator_params(integer=True)
    return save_figure(figure, out)


def _draw_tree(axes: Axes, layout: Layout, positions: np.ndarray) -> None:
    for parent, child in layout.bones:
        axes.annotate("", positions[child], positions[parent], arrowprops=_ARROW_STYLE)
    colors = ["C1" if depth == 0 else "C0" for depth in layout.depth]
    axes.scatter(positions[:, 0], positions[:, 1], c=colors, zorder=3)
    for index, name in enumerate(layout.joints):
        axes.annotate(f"{index} {name}", positions[index], **_LABEL_STYLE)
    axes.set_axis_off()
    axes.set_title(f"{layout.name}: bones point away from the root")


def compute_tree_positions(layout: Layout) -> np.ndarray:
    """Return ``[V, 2]`` positions that draw ``layout`` as a tree, with one row per leaf."""
    graph = nx.empty_graph(layout.num_joints)
    graph.add_edges_from(layout.bones)
    positions = np.zeros((layout.num_joints, 2))
    leaf_count = 0
    for root in layout.roots:
        tree = nx.bfs_tree(graph, root)
        for joint in nx.dfs_postorder_nodes(tree, root):
            child_rows = [positions[child, 1] for child in tree.successors(joint)]
            if not child_rows:
                leaf_count += 1
            row = np.mean(child_rows) if child_rows else -leaf_count
            positions[joint] = layout.depth[joint], row
    return positions
