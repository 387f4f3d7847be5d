"""Building a recording from a pose estimator's per-frame detections."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.formats.track_ids import set_track_ids
from pyg_skeleton.io.recording import Pose, Recording

_DEFAULT_2D_LAYOUTS = {
    17: "coco17",
    21: "hand21",
    26: "halpe26",
    133: "coco_wholebody",
    136: "halpe136",
}


def build_from_detections(
    frames: Sequence[tuple[int, Sequence[Pose]]], first_frame: int | None = None, **metadata: Any
) -> Recording:
    """Like :meth:`Recording.from_frames`, with a default layout for the number of 2-D joints.

    Args:
        frames: Pairs of the file's frame number and the poses in that frame.
        first_frame: The number of the recording's first frame. (default: the lowest number)
        **metadata: Fields of :class:`Recording`.
    """
    all_poses = [pose for _, poses in frames for pose in poses]
    if not all_poses:
        raise InputError("no person detected in any frame")
    if first_frame is None:
        first_frame = min(number for number, _ in frames)
    # In 3-D output, a person that could not be triangulated has only 2-D joints.
    num_coords = max(pose.points.shape[-1] for pose in all_poses)
    track_ids = [pose.track for pose in all_poses if pose.points.shape[-1] == num_coords]
    indexed_frames = [
        (
            number - first_frame,
            [Pose(points, score) for points, score, _ in poses if points.shape[-1] == num_coords],
        )
        for number, poses in frames
    ]
    metadata |= {"first_frame": first_frame, "frame_origin": int(first_frame == 1)}
    recording = Recording.from_frames(indexed_frames, **metadata)
    recording.notes["2-D poses dropped among 3-D poses"] += len(all_poses) - len(track_ids)
    set_track_ids(recording, track_ids)
    if num_coords == 2:
        recording.usual_layout = _DEFAULT_2D_LAYOUTS.get(recording.x.shape[1])
    return recording


def describe_fields(records: Iterable[Any], roles: Mapping[str, str]) -> list[tuple[str, str]]:
    """The ``column_roles`` of the non-empty fields of JSON objects. Those without a role are unused."""
    keys = (key for record in records for key, value in record.items() if value != [])
    return [(key, roles.get(key, "unused")) for key in dict.fromkeys(keys)]


def get_first_record(content: Any) -> dict[str, Any]:
    """The top-level JSON object, or the first object of a top-level array. Empty if neither."""
    first = content[0] if isinstance(content, list) and content else content
    return first if isinstance(first, dict) else {}
