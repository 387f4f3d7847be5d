"""MMPose's JSON, for a video or a single image."""

from typing import Any

from pyg_skeleton.io.formats.detections import (
    build_from_detections,
    describe_fields,
    get_first_record,
)
from pyg_skeleton.io.recording import ParsedFrame, Pose, Recording
from pyg_skeleton.io.validation import check_joint_pairs, get_array, get_field, get_track_id
from pyg_skeleton.layout import Layout

_LAYOUTS = {
    "coco": "coco17",
    "h36m": "h36m",
    "halpe": "halpe136",
    "halpe26": "halpe26",
    "coco_wholebody": "coco_wholebody",
}
_ROLES = {"keypoints": "coordinates", "keypoint_scores": "score", "track_id": "track"}


def matches_json(content: Any) -> bool:
    record = get_first_record(content)
    return "instance_info" in record or "instances" in record


def parse_json(content: Any) -> Recording:
    if isinstance(content, list):
        content = {"instance_info": content}
    records = get_field(content, "instance_info", list)
    if "keypoints" in get_first_record(records):  # The demos list an image's instances directly.
        records = [{"frame_id": 0, "instances": records}]
    frames = [
        (
            get_field(record, "frame_id", int),
            list(map(_parse_pose, get_field(record, "instances", list))),
        )
        for record in records
    ]
    instances = [instance for record in records for instance in record["instances"]]
    layout = _parse_layout(get_field(content, "meta_info", dict, {}))
    return build_from_detections(frames, layout=layout, **_get_metadata(instances))


def parse_json_frame(instances: list[Any]) -> ParsedFrame:
    return list(map(_parse_pose, instances)), _get_metadata(instances)


def _get_metadata(instances: list[Any]) -> dict[str, Any]:
    roles = describe_fields(instances, _ROLES)
    return {"format": "MMPose JSON", "min_score": 0.3, "column_roles": roles}


def _parse_layout(meta_info: dict[str, Any]) -> Layout | str | None:
    name = get_field(meta_info, "dataset_name", str, "mmpose")
    if name in _LAYOUTS:
        return _LAYOUTS[name]
    names_by_id = get_field(meta_info, "keypoint_id2name", dict, None)
    if not names_by_id:
        return None
    joints = [get_field(names_by_id, str(i)) for i in range(len(names_by_id))]
    links = check_joint_pairs("skeleton_links", get_field(meta_info, "skeleton_links", default=[]))
    return Layout.from_links(name, joints, links)


def _parse_pose(instance: Any) -> Pose:
    points = get_array(instance, "keypoints", ndim=2)
    score = get_array(instance, "keypoint_scores", ndim=1, default=None)
    track_id = get_track_id(instance)
    return Pose(points, score, None if track_id == -1 else track_id)
