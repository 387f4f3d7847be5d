"""Ultralytics YOLO-pose results, as written by ``save_txt``, ``to_json`` or ``to_csv``."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.io.formats.appended_frames import build_from_appended_poses
from pyg_skeleton.io.formats.detections import build_from_detections, describe_fields
from pyg_skeleton.io.recording import ParsedFrame, Pose, Recording
from pyg_skeleton.io.rows import Row, find_row, normalize_column_name, read_rows
from pyg_skeleton.io.validation import get_array, get_field, get_track_id
from pyg_skeleton.layout import Layout
from pyg_skeleton.recipes import Reading

# Ultralytics' own threshold for drawing a joint.
_MIN_SCORE = 0.5
_DEFAULT_NUM_JOINTS = 17
_ROLES = {"keypoints": "x, y, score", "track_id": "track"}
_FRAME_COLUMN = re.compile(r"frame(_?(id|idx|index|no|num|number))?")


def is_yolo_text(path: Path, header: bytes) -> bool:
    """Matches a class index, a normalized bounding box and more numbers, separated by spaces."""
    return bool(re.match(rb"\d+( [01](\.\d+)?(e-\d+)?){4}( [-+.\de]+){2,}\s*(\n|$)", header))


def read_text_frame(path: Path, layout: Layout | None, options: Reading) -> ParsedFrame:
    lines = filter(str.strip, path.read_text(encoding="utf-8").splitlines())
    poses = [_parse_line(line, layout, options.channels) for line in lines]
    roles = [("class", "unused"), ("box", "unused"), ("keypoints", "joints")]
    return poses, _get_metadata("text", roles)


def parse_json_frame(detections: list[Any]) -> ParsedFrame:
    poses = list(map(_parse_detection, detections))
    roles = describe_fields(detections, _ROLES)
    return poses, _get_metadata("JSON", roles)


def matches_table(rows: Sequence[Row]) -> bool:
    return find_row(rows, _is_header) is not None


def read_table(path: Path) -> Recording:
    """Reads one frame's table, or several with a frame column or appended to each other."""
    rows = read_rows(path)
    header_index = find_row(rows, _is_header)
    poses_by_frame: dict[int, list[Any]] = defaultdict(list)
    roles: dict[str, str] = {}
    number = -1
    for line, cells in rows[header_index:]:
        if _is_header(cells):
            names = list(map(normalize_column_name, cells))
            frame_column = next(filter(_FRAME_COLUMN.fullmatch, names), None)
            roles |= {n: "frame" if n == frame_column else _ROLES.get(n, "unused") for n in names}
            number += 1
            continue
        with add_error_context(f"line {line}", ValueError, KeyError):
            if len(cells) != len(names):
                raise InputError(f"expected {len(names)} cells, got {len(cells)}")
            record = dict(zip(names, cells, strict=True))
            if frame_column:
                number = int(record[frame_column])
            elif record.get("") == "0" and poses_by_frame[number]:  # pandas' index restarts.
                number += 1
            # The cell is the repr of a dict of lists, which differs from JSON only in its quotes.
            keypoints = json.loads(record["keypoints"].replace("'", '"') or "null")
            detection = {"keypoints": keypoints, "track_id": record.get("track_id") or None}
            poses_by_frame[number] += [_parse_detection(detection)] if keypoints else []
    metadata = _get_metadata("table", list(roles.items())) | {"omits_empty_frames": True}
    if len(poses_by_frame) == 1 and not frame_column:
        return build_from_appended_poses(poses_by_frame[number], 0, **metadata)
    return build_from_detections(list(poses_by_frame.items()), **metadata)


def _get_metadata(kind: str, roles: list[tuple[str, str]]) -> dict[str, Any]:
    return {"format": f"YOLO-pose {kind}", "min_score": _MIN_SCORE, "column_roles": roles}


def _is_header(cells: Sequence[str]) -> bool:
    return {"confidence", "box", "keypoints"} <= set(map(str.lower, cells))


def _parse_detection(detection: Any) -> Pose:
    keypoints = get_field(detection, "keypoints", dict)
    points = np.stack([get_array(keypoints, axis, ndim=1) for axis in "xy"], axis=1)
    score = get_array(keypoints, "visible", ndim=1, default=None)
    return _build_pose(points, score, get_track_id(detection))


def _parse_line(line: str, layout: Layout | None, channels: str | None) -> Pose:
    """A line has a class, a box and the joints, then optionally a confidence and a track id."""
    fields = line.split()[5:]
    values = np.array(fields, np.float32)
    num_joints, num_channels = _infer_shape(len(values), layout, channels)
    keypoints = values[: num_joints * num_channels].reshape(num_joints, num_channels)
    trailing = values[keypoints.size :]
    score = keypoints[:, 2] if num_channels == 3 else None
    has_track_id = len(trailing) == 2 or (len(trailing) == 1 and fields[-1].isdecimal())
    return _build_pose(keypoints[:, :2], score, int(trailing[-1]) if has_track_id else None)


def _infer_shape(num_values: int, layout: Layout | None, channels: str | None) -> tuple[int, int]:
    joint_counts = [layout.num_joints, _DEFAULT_NUM_JOINTS] if layout else [_DEFAULT_NUM_JOINTS]
    channel_counts = {"xy": [2], "xys": [3]}.get(channels or "", [3, 2])
    shapes = [
        (num_joints, num_channels)
        for num_joints in joint_counts
        for num_channels in channel_counts
        if 0 <= num_values - num_joints * num_channels <= 2
    ]
    if not shapes:
        raise InputError(
            f"{num_values} values after the bounding box do not match {joint_counts[0]} joints; "
            "set layout"
        )
    if (_DEFAULT_NUM_JOINTS, 3) in shapes[1:] and shapes[0][1] == 2:
        raise InputError(
            f"the file has {_DEFAULT_NUM_JOINTS} joints with scores, but layout is {layout}; set "
            f"layout='coco17', or channels='xy' if it has {shapes[0][0]} joints without scores"
        )
    return shapes[0]


def _build_pose(points: np.ndarray, score: np.ndarray | None, track: object) -> Pose:
    # Some releases write (0, 0) for low-confidence joints.
    is_visible = points.any(axis=1)
    return Pose(points, is_visible * (1.0 if score is None else score), track)
