"""The pose files that extraction writes."""

from pathlib import Path
from typing import Any

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.files import convert_parse_errors
from pyg_skeleton.io.numpy_files import ZIP_MAGIC, open_npz, read_npz_array
from pyg_skeleton.io.recording import Recording, index_tracks
from pyg_skeleton.io.timing import index_frames
from pyg_skeleton.io.validation import check_numeric
from pyg_skeleton.layout import Layout
from pyg_skeleton.recipes import Reading
from pyg_skeleton.video.pose_file import read_metadata

_ARRAY_NAMES = ("keypoints", "scores", "frame", "time", "track")


def is_pose_file(path: Path, header: bytes) -> bool:
    return header.startswith(ZIP_MAGIC) and read_metadata(path) is not None


def read_pose_file(path: Path, layout: Layout | None, options: Reading) -> Recording:
    metadata = read_metadata(path) or {}
    with open_npz(path) as archive:
        arrays = [check_numeric(name, read_npz_array(archive, name)) for name in _ARRAY_NAMES]
    x, score, frame, time, track = arrays
    if any(array.shape != x.shape[:1] for array in (frame, time, track)):
        raise InputError("frame, time and track must have one value per row of keypoints")
    with convert_parse_errors("pose file"):
        width, height = map(int, metadata["image_size"])
        fields: dict[str, Any] = {"fps": float(metadata["fps"])}
        fields["layout"] = Layout.from_dict(metadata["layout"])
    # The rows of frames without a person are NaN, and have track -1.
    fields |= index_frames(frame, time) | index_tracks(track.clip(min=0).tolist())
    return Recording(
        x, np.nan_to_num(score), image_size=(width, height), zero_is_missing=False, **fields
    )
