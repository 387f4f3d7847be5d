"""SLEAP's analysis HDF5 files."""

from typing import Any

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.hdf5 import get_dataset, read_array, read_json_attribute, read_names
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.validation import (
    NUMBER,
    SEQUENCE,
    check_items,
    check_joint_pairs,
    check_numeric,
    get_field,
    parse_image_size,
)
from pyg_skeleton.layout import Layout
from pyg_skeleton.limits import check_size

_AXIS_ORDER = ("track", "frame", "node", "xy")


def matches_hdf5(file: Any) -> bool:
    return "tracks" in file and "node_names" in file


def parse_hdf5(file: Any) -> Recording:
    x = _read_transposed(file, "tracks", ["track", "xy", "node", "frame"])
    score = np.ones(x.shape[:3])
    if "point_scores" in file:
        score = fill_point_scores(
            _read_transposed(file, "point_scores", ["track", "node", "frame"])
        )
    track_names = read_names(file, "track_names") if "track_names" in file else []
    if 0 < len(track_names) < len(x):
        raise InputError(f"expected {len(x)} track_names, got {len(track_names)}")
    video = read_json_attribute(file, "video_backend_metadata", dict, {})
    return Recording.from_tracks(
        x,
        score,
        layout=_read_layout(file),
        track_names=check_items("track_names", track_names, str),
        format="SLEAP analysis",
        **parse_video_metadata(video),
    )


def fill_point_scores(score: np.ndarray) -> np.ndarray:
    """Makes all scores positive: SLEAP marks missing points by NaN, and scores no manual label."""
    return np.nan_to_num(score, nan=1).clip(min=1e-6)


def parse_video_metadata(video: dict[str, Any]) -> dict[str, Any]:
    """The ``fps`` and ``image_size`` in the metadata of a video backend."""
    return {
        "fps": get_field(video, "fps", NUMBER, None),
        "image_size": parse_image_size("shape", get_field(video, "shape", SEQUENCE, [])[1:3]),
    }


def _read_layout(file: Any) -> Layout:
    joints = read_names(file, "node_names")
    links = read_names(file, "edge_names") if "edge_names" in file else []
    mirror = read_json_attribute(file, "skeleton_symmetries", list, [])
    return Layout.from_links(
        "sleap", joints, check_joint_pairs("edge_names", links), mirror or None
    )


def _read_transposed(file: Any, name: str, default_axes: list[str]) -> np.ndarray:
    """Reads a dataset with its axes in ``_AXIS_ORDER``."""
    dataset = get_dataset(file, name)
    stored_axes = read_json_attribute(dataset, "dims", list, default_axes)
    axes = [stored_axes.index(axis) for axis in _AXIS_ORDER if axis in default_axes]
    check_size(*(dataset.shape[axis] for axis in axes[:3]))
    return check_numeric(name, read_array(file, name)).transpose(axes)
