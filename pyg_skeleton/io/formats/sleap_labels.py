"""SLEAP's ``.slp`` files, through sleap-io."""

from pathlib import Path
from typing import Any

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.extras import import_extra
from pyg_skeleton.files import PARSE_ERRORS, convert_parse_errors
from pyg_skeleton.io.formats.detections import build_from_detections
from pyg_skeleton.io.formats.sleap import fill_point_scores, parse_video_metadata
from pyg_skeleton.io.recording import Pose, Recording
from pyg_skeleton.io.validation import check_type
from pyg_skeleton.layout import Layout


def matches_hdf5(file: Any) -> bool:
    return "videos_json" in file and "instances" in file


def parse_hdf5(file: Any) -> Recording:
    """Parses a file that has passed the checks of ``open_hdf5``, without opening its videos."""
    sleap_io = import_extra("sleap_io", "sleap")
    with convert_parse_errors("SLEAP file", (*PARSE_ERRORS, MemoryError)):
        # An absolute path cannot be mistaken for a URL.
        labels = sleap_io.load_slp(str(Path(file.filename).absolute()), open_videos=False)
        labeled_frames = [frame for frame in labels.labeled_frames if frame.instances]
    instances = [frame.user_instances + frame.unused_predictions for frame in labeled_frames]
    video = _get_only("video", [frame.video for frame in labeled_frames])
    skeleton = _get_only("skeleton", [item.skeleton for items in instances for item in items])
    frames = [
        (frame.frame_idx, list(map(_parse_instance, items)))
        for frame, items in zip(labeled_frames, instances, strict=True)
    ]
    mirror = skeleton.symmetry_names or None
    recording = build_from_detections(
        frames,
        layout=Layout.from_links("sleap", skeleton.node_names, skeleton.edge_names, mirror),
        omits_empty_frames=True,
        format="SLEAP labels",
        **parse_video_metadata(check_type("backend", video.backend_metadata, dict)),
    )
    num_replaced = sum(map(len, labeled_frames)) - len(recording.x)
    recording.notes["predictions replaced by manual labels"] += num_replaced
    return recording


def _get_only(kind: str, items: list[Any]) -> Any:
    count = len(set(map(id, items)))
    if count != 1:
        raise InputError(
            f"expected the poses of one {kind}, got {count}; in SLEAP, export one analysis file per "
            "video"
        )
    return items[0]


def _parse_instance(instance: Any) -> Pose:
    has_scores = "score" in instance.points.dtype.names
    score = fill_point_scores(np.array(instance.points["score"])) if has_scores else None
    return Pose(instance.numpy(), score, instance.track and str(instance.track.name))
