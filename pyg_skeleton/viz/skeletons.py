"""Plots and animations of clips and attributions."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from pyg_skeleton.data import SkeletonData
from pyg_skeleton.errors import InputError, check_positive
from pyg_skeleton.files import PathLike, check_output, write_atomically
from pyg_skeleton.io import read
from pyg_skeleton.layout import Layout, LayoutLike, get_layout, layout_names
from pyg_skeleton.viz.colors import SIDE_COLORS, list_bone_sides, list_joint_sides
from pyg_skeleton.viz.figures import NotebookFigure, save_figure, use_plot_style
from pyg_skeleton.viz.geometry import DEFAULT_VIEW, compute_viewports, project_clip
from pyg_skeleton.viz.layouts import draw_layout

_MAX_GIF_FRAMES = 120
_GIF_FPS = 20
_MAX_GIF_INTERVAL_MS = 200
_MAX_JOINTS_WITH_NAMES = 40
_ATTRIBUTION_COLORMAP = "YlOrRd"
_ATTRIBUTION_MARKER_STYLE: dict[str, Any] = {
    "cmap": _ATTRIBUTION_COLORMAP,
    "vmin": 0,
    "vmax": 1,
    "edgecolors": "grey",
    "linewidths": 0.3,
}
_TIME_TICK_COUNT = 3

# A frame's number and timestamp in its file.
FrameTime = tuple[int | None, float | None]


def show(
    source: SkeletonData | Layout | PathLike,
    out: PathLike | None = None,
    layout: LayoutLike | None = None,
    strategy: str = "spatial",
    *,
    start: int | None = None,
    end: int | None = None,
    view: Sequence[float] | None = None,
    **options: Any,
) -> Figure:
    """Plot a clip or a layout.

    Args:
        source: A clip or its file; or a layout, its name or its YAML file.
        out: An image file to write. For a clip, ``.gif`` gives an animation. (default: ``None``)
        layout: The layout of a clip's file, if the file does not determine it. (default: ``None``)
        strategy: The partition strategy shown for a layout. (default: ``"spatial"``)
        start: As in :func:`~pyg_skeleton.viz.draw_clip`. (default: ``None``)
        end: Likewise. (default: ``None``)
        view: Likewise. (default: ``None``)
        **options: The options of :func:`~pyg_skeleton.read`.
    """
    check_output(out, [source, layout])
    if not isinstance(source, SkeletonData):
        if isinstance(source, Layout) or _is_layout_source(source):
            if (start, end, view) != (None, None, None):
                raise InputError("start, end and view apply to a clip, but source is a layout")
            return draw_layout(get_layout(source), out, strategy)
        source = read(source, layout, **options)
    return draw_clip(source, out, start=start, end=end, view=view)


@use_plot_style
def draw_clip(
    clip: SkeletonData,
    out: PathLike | None = None,
    frames: int = 6,
    *,
    start: int | None = None,
    end: int | None = None,
    view: Sequence[float] | None = None,
) -> Figure:
    """Plot evenly spaced frames of a clip, with the left side in blue and the right in orange.

    The viewport follows a subject who travels.

    Args:
        clip: The clip.
        out: An image file to write. A ``.gif`` animates the whole clip. (default: ``None``)
        frames: The number of frames in a static image. (default: ``6``)
        start: The file's number of the first frame. (default: ``None``, the clip's first)
        end: That of the exclusive end. (default: ``None``, the clip's end)
        view: The azimuth and the elevation of the camera in degrees, for a 3-D clip.
            (default: ``None``, which is ``(25, 10)``)
    """
    check_positive(frames=frames)
    scene = _Scene(clip, _find_frame_range(clip, start, end), view)
    if _is_gif(out):
        return scene.write_gif(clip.sample_id, Path(str(out)))
    figure = NotebookFigure(2 * min(frames, len(scene.indices)), 2.8)
    figure.suptitle(clip.sample_id)
    scene.draw_frames(figure, frames)
    return save_figure(figure, out)


@use_plot_style
def draw_explanation(
    clip: SkeletonData,
    weights: Tensor,
    graph: Tensor | None,
    title: str,
    out: PathLike | None = None,
    times: Sequence[FrameTime] = (),
) -> Figure:
    """Plot a clip colored by attribution. A static image adds heatmaps of ``weights`` and ``graph``.

    Args:
        clip: The preprocessed clip.
        weights: ``[M, T, V]``, the attribution of each joint in each frame.
        graph: The model's ``[V, V]`` adjacency matrix, or ``None``.
        title: The title of the figure.
        out: An image file to write. A ``.gif`` animates the whole clip. (default: ``None``)
        times: Each frame's number and timestamp in the file. (default: ``()``, which shows indices)
    """
    times = times or [(index, None) for index in range(clip.num_frames)]
    intensity = (weights / weights.max().clamp(min=1e-12)).numpy()
    names = clip.layout.joints
    scene = _Scene(clip, range(clip.num_frames), None, intensity, times)
    if _is_gif(out):
        return scene.write_gif(title, Path(str(out)))
    figure = NotebookFigure(10, 6.4)
    figure.suptitle(title)
    top, bottom = figure.split_vertically(2, 3)
    scene.draw_frames(top, 6)
    panels = bottom.subplots(1, 1 if graph is None else 2, squeeze=False)[0]
    panels[0].imshow(intensity.max(axis=0).T, cmap=_ATTRIBUTION_COLORMAP, aspect="auto")
    panels[0].set(title="Attribution")
    ticks = _sample_indices(len(times), _TIME_TICK_COUNT)
    panels[0].set_xticks(ticks, [_format_time(clip, tick, times, "\n") for tick in ticks])
    if graph is not None:
        bottom.colorbar(panels[1].imshow(graph.T.numpy(), cmap="Blues"))
        panels[1].set(title="The model's graph", xlabel="from joint, in the same order", xticks=[])
    if len(names) <= _MAX_JOINTS_WITH_NAMES:
        for axes in panels:
            axes.set_yticks(range(len(names)), names, fontsize=7)
    return save_figure(figure, out)


def _is_layout_source(source: PathLike) -> bool:
    path = Path(source)
    is_name = str(source).lower() in layout_names() and not path.exists()
    return is_name or path.suffix.lower() in (".yaml", ".yml")


def _sample_indices(size: int, count: int) -> np.ndarray:
    """Return up to ``count`` evenly spaced indices, from 0 to ``size - 1``."""
    return np.unique(np.linspace(0, size - 1, count).round().astype(int))


def _is_gif(out: PathLike | None) -> bool:
    return out is not None and Path(out).suffix.lower() == ".gif"


def _format_time(
    clip: SkeletonData, index: int, times: Sequence[FrameTime], separator: str = ", "
) -> str:
    """Describe frame ``index`` by ``times`` or, if that is empty, by the clip's time axis."""
    if times:
        number, seconds = times[index]
    else:
        number = clip.time_axis.get_frame_number(index)
        seconds = clip.time_axis.get_seconds(index, float(clip.fps)) if clip.fps > 0 else None
    if number is None:
        return ""
    return f"frame {number}" + ("" if seconds is None else f"{separator}{seconds:.2f} s")


def _find_frame_range(clip: SkeletonData, start: int | None, end: int | None) -> range:
    """Convert the file's frame numbers ``[start, end)`` to indices of ``clip``."""
    axis = clip.time_axis
    first = 0 if start is None else axis.find_frame_index(start)
    stop = clip.num_frames if end is None else axis.find_frame_index(end)
    indices = range(max(first, 0), min(stop, clip.num_frames))
    if not indices:
        raise InputError(
            f"start={start} and end={end} select no frame; the clip has the frames "
            f"{axis.first_frame} to {axis.get_frame_number(clip.num_frames - 1)}"
        )
    return indices


class _Scene:
    """The projected frames ``indices`` of a clip, colored by side or by ``intensity [M, T, V]``."""

    def __init__(
        self,
        clip: SkeletonData,
        indices: range,
        view: Sequence[float] | None,
        intensity: np.ndarray | None = None,
        times: Sequence[FrameTime] = (),
    ) -> None:
        if view is not None:
            if len(view) != 2 or not np.isfinite(view).all():
                raise InputError(f"view must be an azimuth and an elevation in degrees, got {view}")
            if clip.x.size(-1) == 2 or clip.layout.name == "mediapipe33":
                raise InputError("view requires a 3-D clip, but this one has image coordinates")
        self.clip = clip
        self.indices = indices
        self.intensity = intensity
        self.times = times
        # The up axis is estimated from the whole clip, since the range may show a person lying.
        points = project_clip(clip, DEFAULT_VIEW if view is None else view)
        self.points = points[:, indices.start : indices.stop]
        if np.isnan(self.points).all():
            raise InputError(f"{clip.sample_id or 'clip'}: no person detected in any frame")
        self.lower, self.upper = compute_viewports(self.points)

    def draw_frames(self, figure: Any, count: int) -> None:
        visible_frames = np.flatnonzero(~np.isnan(self.points).all(axis=(0, 2, 3)))
        selected = visible_frames.take(_sample_indices(len(visible_frames), count))
        panels = figure.subplots(1, len(selected), squeeze=False)[0]
        for axes, frame in zip(panels, selected, strict=True):
            self._draw_frame(axes, frame)

    def write_gif(self, title: str, out: Path) -> Figure:
        fps = float(self.clip.fps) if self.clip.fps > 0 else _GIF_FPS
        frame_count = len(self.indices)
        step = max(math.ceil(frame_count / _MAX_GIF_FRAMES), math.floor(fps / _GIF_FPS), 1)
        figure = NotebookFigure(4, 4)
        figure.set_dpi(90)
        canvas = FigureCanvasAgg(figure)
        axes = figure.subplots()
        figure.suptitle(title)
        images = []
        for frame in range(0, frame_count, step):
            # Clearing the axes and repeating the layout would take most of the time.
            for artist in [*axes.collections, *axes.texts]:
                artist.remove()
            self._draw_frame(axes, frame)
            canvas.draw()
            figure.set_layout_engine("none")
            images.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
        duration = min(1000 * step / fps, _MAX_GIF_INTERVAL_MS)
        with write_atomically(out) as path:
            images[0].save(
                path, "GIF", append_images=images[1:], save_all=True, duration=duration, loop=0
            )
        return figure

    def _draw_frame(self, axes: Axes, frame: int) -> None:
        layout = self.clip.layout
        bones = np.array(layout.bones, dtype=int).reshape(-1, 2)
        style: dict[str, Any]
        for person, joints in enumerate(self.points[:, frame]):
            if np.isnan(joints).all():
                continue
            if self.intensity is None:
                colors = [SIDE_COLORS[side] for side in list_bone_sides(layout)]
                style = {"s": 6, "c": [SIDE_COLORS[side] for side in list_joint_sides(layout)]}
            else:
                colors = ["grey"]
                weight = self.intensity[person, frame]
                style = {"s": 10 + 120 * weight, "c": weight, **_ATTRIBUTION_MARKER_STYLE}
            axes.add_collection(LineCollection(list(joints[bones]), colors=colors, linewidths=1.5))
            axes.scatter(joints[:, 0], joints[:, 1], zorder=3, **style)
            if len(self.points) > 1:
                top = joints[np.nanargmax(joints[:, 1])]
                name = self.clip.person_names[person]
                axes.annotate(name, top, (0, 3), textcoords="offset points", ha="center", size=7)
        axes.set_xlim(self.lower[frame, 0], self.upper[frame, 0])
        axes.set_ylim(self.lower[frame, 1], self.upper[frame, 1])
        axes.set(aspect="equal", xticks=[], yticks=[])
        axes.set_xlabel(_format_time(self.clip, self.indices[frame], self.times))
        axes.spines[:].set_color("#dddddd")
