"""Kinetics-skeleton's JSON, as distributed with ST-GCN."""

from typing import Any

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.recording import Pose, Recording
from pyg_skeleton.io.validation import get_array, get_field

_NUM_JOINTS = 18


def matches_json(content: Any) -> bool:
    if not isinstance(content, dict):
        return False
    return isinstance(content.get("data"), list) or _is_label_file(content)


def parse_json(content: Any) -> Recording:
    if not isinstance(content.get("data"), list):
        raise InputError(
            "the file contains Kinetics labels and no poses; open its directory as the kinetics "
            "dataset (--data kinetics --root DIR)"
        )
    frames = list(map(_parse_frame, content["data"])) or [(1, [])]
    first_number = min(1, *(number for number, _ in frames))
    label = content.get("label_index")
    recording = Recording.from_frames(
        [(number - first_number, poses) for number, poses in frames],
        joints_if_empty=_NUM_JOINTS,
        first_frame=first_number,
        frame_origin=first_number,
        omits_empty_frames=True,
        label=label if isinstance(label, int) else None,
        format="Kinetics JSON",
    )
    if recording.x.shape[1] == _NUM_JOINTS:
        recording.usual_layout = "openpose18"
    return recording


def _is_label_file(content: dict[str, Any]) -> bool:
    first_value = next(iter(content.values()), None)
    return isinstance(first_value, dict) and "has_skeleton" in first_value


def _parse_frame(frame: Any) -> tuple[int, list[Pose]]:
    poses = [
        Pose(get_array(person, "pose").reshape(-1, 2), get_array(person, "score", 1, None))
        for person in get_field(frame, "skeleton", list)
    ]
    return get_field(frame, "frame_index", int), poses
