"""OpenPose's JSON in any version, and AlphaPose's ``--format open`` and ``--format cmu``."""

from functools import cache
from typing import Any

import numpy as np

from pyg_skeleton.io.formats import coco
from pyg_skeleton.io.formats.detections import describe_fields
from pyg_skeleton.io.recording import ParsedFrame, Pose, Recording
from pyg_skeleton.io.validation import NUMBER, check_type, get_array, get_field
from pyg_skeleton.layout import get_layout

_BODY_LAYOUTS = {15: "mpi15", 18: "openpose18", 25: "body25"}
_REGION_SIZES = {"face": 70, "hand_left": 21, "hand_right": 21}


def is_frame(content: Any) -> bool:
    return isinstance(content, dict) and ("people" in content or "bodies" in content)


def matches_json(content: Any) -> bool:
    """Matches an object that maps image names to frames."""
    return isinstance(content, dict) and is_frame(next(iter(content.values()), None))


def parse_json(content: Any) -> Recording:
    frames = {name: parse_json_frame(frame) for name, frame in content.items()}
    metadata = next((metadata for poses, metadata in frames.values() if poses), {})
    return coco.build_from_images({name: poses for name, (poses, _) in frames.items()}, **metadata)


def parse_json_frame(content: Any) -> ParsedFrame:
    metadata: dict[str, Any] = {"format": "OpenPose JSON"}
    if str(get_field(content, "version", default="")).startswith("AlphaPose"):
        metadata = {"format": "AlphaPose JSON", "min_score": coco.MIN_SCORE}
    people = get_field(content, "bodies" if "bodies" in content else "people", list)
    poses = []
    roles = {"person_id": "track"}
    for person in people:
        num_coords = 3 if get_field(person, "pose_keypoints_3d", default=None) else 2
        keypoints = _get_keypoints(person, "pose", num_coords)
        if not len(keypoints):
            continue
        names: tuple[str, ...] = ()
        if layout := _BODY_LAYOUTS.get(len(keypoints)):
            regions = {name: _get_keypoints(person, name, num_coords) for name in _REGION_SIZES}
            names = tuple(
                name for name, size in _REGION_SIZES.items() if len(regions[name]) == size
            )
            metadata |= {"layout": layout, "joints": _get_joint_names(layout, names)}
            keypoints = np.concatenate([keypoints, *(regions[name] for name in names)])
        for region in ("pose", *names):
            roles[_find_key(person, region, num_coords)] = ", ".join([*"xyz"[:num_coords], "score"])
        poses.append(Pose(keypoints[:, :-1], keypoints[:, -1], _get_person_id(person)))
    return poses, metadata | {"column_roles": describe_fields(people, roles)}


def _find_key(person: dict[str, Any], region: str, num_coords: int) -> str:
    """The key of a region's keypoints, which depends on the version. Empty if there are none."""
    keys = [f"{region}_keypoints_{num_coords}d", f"{region}_keypoints"]
    if region == "pose":
        keys += ["body_parts", "joints"]
    return next(filter(person.get, keys), "")


def _get_keypoints(person: dict[str, Any], region: str, num_coords: int) -> np.ndarray:
    """``[V, num_coords + 1]``, with V = 0 if the region is absent."""
    key = _find_key(person, region, num_coords)
    values = get_array(person, key) if key else np.empty(0, np.float32)
    return values.reshape(-1, num_coords + 1)


def _get_person_id(person: dict[str, Any]) -> int | None:
    value = get_field(person, "person_id", default=-1)
    if isinstance(value, list) and value:
        value = value[0]
    person_id = int(check_type("person_id", value, (*NUMBER, str)))
    return person_id if person_id >= 0 else None


@cache
def _get_joint_names(body_layout: str, regions: tuple[str, ...]) -> list[str]:
    """Hand and face joints take COCO-WholeBody's names, so that they can be mapped to that layout."""
    wholebody_joints = get_layout("coco_wholebody").joints
    names = {
        "face": [f"face_{i}" for i in range(_REGION_SIZES["face"])],
        "hand_left": wholebody_joints[91:112],
        "hand_right": wholebody_joints[112:],
    }
    return [
        *get_layout(body_layout).joints,
        *(name for region in regions for name in names[region]),
    ]
