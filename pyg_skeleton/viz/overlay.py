"""Drawing skeletons, labels and a timeline on the frames of a video."""

import math
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.video.decoding import VideoFrame, VideoInfo, decode_frames
from pyg_skeleton.video.encoding import encode_video
from pyg_skeleton.viz.colors import SIDE_COLORS, list_bone_sides, list_joint_sides
from pyg_skeleton.viz.figures import find_covering_font

_SIDE_COLORS = ("white", *SIDE_COLORS[1:])  # Gray has too little contrast with a video.
_BACKGROUND_COLOR = "#111827"
_ROW_COLOR = "#273142"
_MAX_TIMELINE_ROWS = 8
_MAX_TEXT_LENGTH = 80
_FPS_TOLERANCE = 0.05


class Caption(NamedTuple):
    """A ``text`` for the pose frames ``[start, end)``. A ``label`` also gets a timeline bar."""

    person: str | None
    start: int
    end: int
    text: str
    label: str | None = None
    confidence: float = 1


def write_overlay(
    video: Path,
    info: VideoInfo,
    tracks: Tracks,
    captions: Sequence[Caption],
    class_colors: Mapping[str, str],
    out: Path,
) -> None:
    """Write ``video`` with ``tracks``, which are in its pixels. It holds one frame at a time."""
    renderer = _FrameRenderer(info, tracks, captions, class_colors)

    def render_frames() -> Iterator[tuple[float, np.ndarray]]:
        pending = deque(sorted(captions, key=attrgetter("start")))
        active: list[Caption] = []
        for frame in decode_frames(video):
            index = find_pose_index(tracks, frame, info.fps)
            while pending and pending[0].start <= index:
                active.append(pending.popleft())
            active = [caption for caption in active if index < caption.end]
            yield frame.time, renderer.render_frame(frame, index, active)

    encode_video(out, render_frames(), renderer.background.size, info.fps)


def find_pose_index(tracks: Tracks, frame: VideoFrame, video_fps: float) -> int:
    """Match by time if the poses have timestamps or another frame rate, and else by number."""
    axis = tracks.time_axis
    has_other_fps = abs(tracks.fps / video_fps - 1) > _FPS_TOLERANCE
    if tracks.fps > 0 and (axis.start_time is not None or has_other_fps):
        return axis.find_time_index(frame.time, tracks.fps)
    return axis.find_frame_index(frame.number + axis.frame_origin)


class _FrameRenderer:
    """Draws the timeline once, and each frame on a copy of it."""

    def __init__(
        self,
        info: VideoInfo,
        tracks: Tracks,
        captions: Sequence[Caption],
        class_colors: Mapping[str, str],
    ) -> None:
        self.info = info
        self.tracks = tracks
        self.class_colors = class_colors
        self.font_size = max(min(info.width, info.height) // 28, 10)
        self.row_height = round(1.4 * self.font_size)
        self.line_width = self.font_size // 4
        self.joint_sides = list_joint_sides(tracks.layout)
        self.bone_sides = list_bone_sides(tracks.layout)
        self.timeline_left = min(info.width // 4, 10 * self.font_size)
        self.background = self._draw_timeline(captions)

    def render_frame(self, frame: VideoFrame, index: int, captions: list[Caption]) -> np.ndarray:
        image = Image.fromarray(frame.to_image())
        rows = range(*self.tracks.frame.searchsorted([index, index + 1]))
        poses = [self._get_pose(row) for row in rows]
        for _, points in poses:
            self._draw_skeleton(ImageDraw.Draw(image), points)
        for name, points in poses:
            own_captions = [caption for caption in captions if caption.person == name]
            left, top = map(min, zip(*points.values(), strict=True))
            identity = Caption(name, index, index + 1, f"person {name}")
            top -= (len(own_captions) + 1.5) * self.row_height
            self._draw_captions(image, [identity, *own_captions], left, top)
        self._draw_captions(image, [item for item in captions if item.person is None], 0, 0)

        canvas = self.background.copy()
        canvas.paste(image)
        clock_top = canvas.height - self.row_height
        cursor = self._get_timeline_x(index + 0.5)
        ImageDraw.Draw(canvas).line([cursor, image.height, cursor, clock_top], "white", 2)
        self._draw_text(canvas, f"{frame.time:.1f} s", 0, clock_top)
        return np.asarray(canvas)

    def _get_pose(self, row: int) -> tuple[str, dict[int, list[float]]]:
        """Return the person's name and the position of each visible joint."""
        limit = 2 * max(self.info.width, self.info.height)  # Pillow's coordinates are 32-bit.
        points = self.tracks.x[row].clip(-limit, limit).tolist()
        visible_joints = np.flatnonzero(self.tracks.score[row]).tolist()
        name = self.tracks.track_names[self.tracks.track.item(row)]
        return name, {joint: points[joint] for joint in visible_joints}

    def _draw_skeleton(self, draw: ImageDraw.ImageDraw, points: dict[int, list[float]]) -> None:
        for (source, target), side in zip(self.tracks.layout.bones, self.bone_sides, strict=True):
            if source in points and target in points:
                draw.line(points[source] + points[target], _SIDE_COLORS[side], self.line_width)
        for joint, point in points.items():
            draw.circle(point, self.line_width + 1, _SIDE_COLORS[self.joint_sides[joint]], "black")

    def _draw_captions(
        self, image: Image.Image, captions: list[Caption], left: float, top: float
    ) -> None:
        top = max(min(top, image.height - len(captions) * self.row_height), 0)
        for line, caption in enumerate(captions):
            self._draw_text(image, caption.text, left, top + line * self.row_height, caption.label)

    def _draw_text(
        self, image: Image.Image, text: str, left: float, top: float, label: str | None = None
    ) -> None:
        color = _BACKGROUND_COLOR if label is None else self.class_colors[label]
        box = _render_text(text, color, self.font_size, self.row_height)
        left = max(min(left, image.width - box.width), 0)
        image.paste(box, (round(left), round(top)))

    def _draw_timeline(self, captions: Sequence[Caption]) -> Image.Image:
        """Return the canvas, with a row for each of the labels that have the longest duration."""
        durations: Counter[str | None] = Counter()
        for caption in captions:
            if caption.label is not None:
                durations[caption.label] += caption.end - caption.start
        longest = dict(durations.most_common(_MAX_TIMELINE_ROWS))
        labels = [label for label in self.class_colors if label in longest] or [""]
        height = self.info.height + (len(labels) + 1) * self.row_height
        # Chroma subsampling requires even sizes.
        size = 2 * math.ceil(self.info.width / 2), 2 * math.ceil(height / 2)
        canvas = Image.new("RGB", size, _BACKGROUND_COLOR)
        draw = ImageDraw.Draw(canvas)
        bar_height = self.row_height - 3
        for row, label in enumerate(labels):
            top = self.info.height + row * self.row_height
            bottom = top + self.row_height - 1
            self._draw_text(canvas, label, 0, top)
            draw.rectangle([self.timeline_left, top, canvas.width, bottom], _BACKGROUND_COLOR)
            draw.rectangle([self.timeline_left, top + 2, canvas.width, bottom], _ROW_COLOR)
            for caption in captions:
                if caption.label == label:
                    left = self._get_timeline_x(caption.start)
                    right = self._get_timeline_x(caption.end)
                    bar_top = bottom - round(caption.confidence * bar_height)
                    draw.rectangle([left, bar_top, right, bottom], self.class_colors[label])
        return canvas

    def _get_timeline_x(self, index: float) -> int:
        fraction = min(max(index / self.tracks.num_frames, 0), 1)
        return self.timeline_left + round(fraction * (self.info.width - 1 - self.timeline_left))


@lru_cache(maxsize=256)
def _render_text(text: str, color: str, font_size: int, height: int) -> Image.Image:
    """Return one line of text, with a stripe in ``color`` on its left."""
    text = " ".join(text.split())[:_MAX_TEXT_LENGTH]
    font = ImageFont.truetype(find_covering_font(text), font_size)
    margin = font_size // 3
    stripe_width = 0 if color == _BACKGROUND_COLOR else font_size
    width = stripe_width + math.ceil(font.getlength(text)) + 2 * margin
    box = Image.new("RGB", (width, height), _BACKGROUND_COLOR)
    box.paste(color, (0, 0, stripe_width, height))
    ImageDraw.Draw(box).text((stripe_width + margin, height / 2), text, "white", font, "lm")
    return box
