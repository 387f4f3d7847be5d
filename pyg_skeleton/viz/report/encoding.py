"""Compressing poses and per-frame labels to a given size. ``data.js`` decodes them."""

import math
import zlib
from base64 import b64encode
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pyg_skeleton.data import SkeletonData
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.layout import Layout
from pyg_skeleton.viz.colors import SIDE_COLORS, list_bone_sides, list_joint_sides
from pyg_skeleton.viz.geometry import project_clip
from pyg_skeleton.viz.report.page import count_bytes

# Coordinates are rounded to this many steps across the median pose.
_STEPS_PER_POSE = 1000
_MAX_COORDINATE = 2**29
_PROBABILITY_STEPS = 100
# A browser decodes an array of this size in about 0.1 s.
_MAX_VALUES = 2**22
_MAX_BONES = 20_000
_MIN_STRIDE_FACTOR = 1.2


def encode_integers(values: np.ndarray) -> str:
    """Delta-encode the flattened ``values``, and deflate the byte planes of the zigzag codes."""
    deltas = np.diff(values.ravel().astype(np.int64), prepend=0)
    codes = np.where(deltas < 0, -2 * deltas - 1, 2 * deltas).astype("<u4")
    planes = codes.view(np.uint8).reshape(-1, 4).T
    return b64encode(zlib.compress(planes.tobytes())).decode()


def encode_layout(layout: Layout) -> dict[str, Any]:
    """Return the bones, and the index into ``colors`` of each joint and bone."""
    return {
        "bones": layout.bones[:_MAX_BONES],
        "sides": list_joint_sides(layout),
        "boneSides": list_bone_sides(layout)[:_MAX_BONES],
        "colors": SIDE_COLORS,
    }


def encode_poses(tracks: Tracks, max_bytes: int) -> dict[str, Any] | None:
    """Encode every ``stride``-th frame, or return ``None`` if one frame exceeds ``max_bytes``."""
    points = _quantize_poses(tracks)
    axis = tracks.time_axis
    has_fps = tracks.fps > 0

    def encode(stride: int) -> dict[str, Any]:
        # Ordering by track keeps the differences between successive poses small.
        rows = tracks.track.argsort(kind="stable")
        rows = rows.compress(tracks.frame.take(rows) % stride == 0)
        numbers = map(axis.get_frame_number, range(0, tracks.num_frames, stride))
        return {
            "stride": stride,
            "frameCount": tracks.num_frames,
            "fps": tracks.fps if has_fps else None,
            "startSeconds": axis.get_seconds(0, tracks.fps) if has_fps else None,
            "firstFrame": axis.first_frame,
            "frameOffsets": encode_integers(np.fromiter(numbers, int) - axis.first_frame),
            "frames": encode_integers(tracks.frame.take(rows)),
            "tracks": encode_integers(tracks.track.take(rows)),
            "points": encode_integers(points.take(rows, axis=0).transpose(1, 2, 0)),
        }

    return _fit_stride(encode, tracks.num_frames, points.size, max_bytes)


def encode_labels(
    targets: np.ndarray,
    predictions: np.ndarray,
    probabilities: np.ndarray,
    is_scored: np.ndarray,
    max_bytes: int,
) -> dict[str, Any] | None:
    """Encode ``[T, K]`` arrays and ``is_scored [T]`` as the maximum of each ``stride`` frames."""
    arrays = {
        "targets": targets,
        "predictions": predictions,
        "probabilities": np.rint(probabilities * _PROBABILITY_STEPS),
        "isScored": is_scored,
    }

    def encode(stride: int) -> dict[str, Any]:
        starts = np.arange(0, len(targets), stride)
        maxima = {name: np.maximum.reduceat(array, starts) for name, array in arrays.items()}
        return {"stride": stride} | {key: encode_integers(item.T) for key, item in maxima.items()}

    return _fit_stride(encode, len(targets), targets.size, max_bytes)


def _fit_stride(
    encode: Callable[[int], dict[str, Any]], frame_count: int, value_count: int, max_bytes: int
) -> dict[str, Any] | None:
    """Return ``encode(stride)`` for a small stride at which it has at most ``max_bytes``."""
    stride = max(math.ceil(value_count / _MAX_VALUES), 1)
    while True:
        content = encode(stride)
        size = count_bytes(content)
        if size <= max_bytes:
            return content
        if stride >= frame_count or max_bytes <= 0:
            return None
        stride = math.ceil(stride * max(size / max_bytes, _MIN_STRIDE_FACTOR))


def _quantize_poses(tracks: Tracks) -> np.ndarray:
    """Return ``[D, V, 2]`` positive integer coordinates with y up, and 0 for a missing joint."""
    if not len(tracks.x):
        return np.zeros((0, tracks.layout.num_joints, 2), np.int32)
    # All poses form one person, so that the clip's size does not depend on the number of tracks.
    x, score = (torch.from_numpy(array)[None] for array in (tracks.x, tracks.score))
    clip = SkeletonData.from_poses(x, score, tracks.layout)
    clip.image_size = tracks.image_size
    points = project_clip(clip)[0].astype(float)
    points -= np.nanmin(points, axis=(0, 1))
    extents = np.nanmax(points, axis=1) - np.nanmin(points, axis=1)
    scene_size = np.nanmax(points) or 1
    pose_size = np.median(extents.max(axis=1)) or scene_size
    step = max(pose_size / _STEPS_PER_POSE, scene_size / _MAX_COORDINATE)
    return np.nan_to_num(np.rint(points / step) + 1).astype(np.int32)
