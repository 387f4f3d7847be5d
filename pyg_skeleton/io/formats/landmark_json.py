"""JSON with an object such as ``{"x": 0.6, "y": 0.4}`` per joint, or with nested lists of numbers."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.channels import CHANNEL_COUNTS
from pyg_skeleton.io.column_roles import TIMING_ROLES, ColumnRoles
from pyg_skeleton.io.formats.arrays import parse_numpy
from pyg_skeleton.io.formats.tables import parse_named_table
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.table import Table
from pyg_skeleton.io.validation import NUMBER, get_array
from pyg_skeleton.layout import Layout
from pyg_skeleton.limits import check_limit
from pyg_skeleton.recipes import Reading

_JOINT_KEYS = ("name", "part", "id", "index")
_MIN_TUPLES = 5
# An item with more poses is a clip or a dataset rather than a frame.
_MAX_POSES_PER_FRAME = 10
_FRAME_KEY = re.compile(r"(?i)(frame)?[ _]?\d+")


def matches_json(content: Any) -> bool:
    return _is_numeric_list(content) or _contains_point(content)


def parse_json(content: Any, layout: Layout | None, options: Reading) -> Recording:
    """Flattens each pose into a row of a wide table, with columns such as ``landmarks_0_x``."""
    if _is_numeric_list(content):
        return parse_numpy(get_array({"array": content}, "array"), layout, options)
    frames, metadata = _find_frames(content)
    rows = _build_rows(frames, options)
    names = _list_names(rows)
    check_limit("points", len(rows) * len(names))
    columns = [_to_column([row.get(name) for row in rows]) for name in names]
    table = Table(names, columns, np.arange(1, len(rows) + 1))
    recording = parse_named_table(table, layout, options)
    if not recording.fps and isinstance(metadata.get("fps"), NUMBER):
        recording.fps = metadata.pop("fps")
    if metadata:
        recording.notes[f"other fields ignored: {', '.join(metadata)}"] = len(metadata)
    return recording


def _build_rows(frames: list[Any], options: Reading) -> list[dict[str, Any]]:
    """A row per frame, or per frame and person if the frames have lists of persons."""
    splits = list(map(_split_persons, frames))
    for frame, (_, persons) in zip(frames, splits, strict=True):
        num_poses = max(len(persons), *map(_count_poses, persons or [frame]))
        if num_poses > _MAX_POSES_PER_FRAME:
            raise InputError(
                f"a frame has {num_poses} poses, expected at most {_MAX_POSES_PER_FRAME}; save "
                "several clips as one file each"
            )
    if not any(persons for _, persons in splits):
        return [dict(_flatten(frame, "")) for frame in frames]
    rows = []
    indices = []
    for frame_index, (fields, persons) in enumerate(splits):
        for person_index, person in enumerate(persons or [None]):
            rows.append(dict(_flatten(fields, "")) | dict(_flatten(person, "")))
            indices.append({"frame": frame_index, "person": person_index})
    roles = ColumnRoles.from_options(_list_names(rows), options)
    absent_keys = [
        key
        for key, key_roles in (("frame", TIMING_ROLES), ("person", ["track"]))
        if not roles.get_columns(key_roles)
    ]
    return [
        row | {key: row_indices[key] for key in absent_keys}
        for row, row_indices in zip(rows, indices, strict=True)
    ]


def _split_persons(frame: Any) -> tuple[Any, list[Any]]:
    """The frame's other fields and its persons: a list whose items have the same joints."""
    if isinstance(frame, dict):
        keys = [key for key, value in frame.items() if _contains_point(value)]
        if len(keys) == 1:
            fields, persons = _split_persons(frame[keys[0]])
            if persons:
                return frame | {keys[0]: fields}, persons
    elif _is_person_list(frame):
        return None, frame
    return frame, []


def _is_person_list(value: Any) -> bool:
    if not isinstance(value, list) or _is_pose(value) or not all(map(_contains_point, value)):
        return False
    return len(set(map(_count_points, value))) == 1


def _count_poses(value: Any) -> int:
    return 1 if _is_pose(value) else sum(map(_count_poses, _get_children(value)))


def _count_points(value: Any) -> int:
    if _is_point(value) or _is_tuple(value):
        return 1
    return sum(map(_count_points, _get_children(value)))


def _list_names(rows: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _is_numeric_list(value: Any) -> bool:
    while isinstance(value, list) and value and isinstance(value[0], list):
        value = value[0]
    return isinstance(value, list) and len(value) > 1 and isinstance(value[0], NUMBER)


def _is_point(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return all(isinstance(value.get(axis), NUMBER) for axis in "xy") or _is_point(
        value.get("position")
    )


def _get_children(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else []


def _is_pose(value: Any) -> bool:
    children = _get_children(value)
    has_named_tuples = isinstance(value, dict) and sum(map(_is_tuple, children)) >= _MIN_TUPLES
    return has_named_tuples or sum(map(_is_point, children)) > 1


def _is_tuple(value: Any) -> bool:
    is_short = isinstance(value, list) and len(value) in CHANNEL_COUNTS
    return is_short and all(isinstance(item, NUMBER) for item in value)


def _contains_point(value: Any) -> bool:
    return _is_pose(value) or any(map(_contains_point, _get_children(value)))


def _find_frames(content: Any) -> tuple[list[Any], dict[str, Any]]:
    """The frames, and the fields beside them."""
    if _is_pose(content):
        return [content], {}
    if isinstance(content, list):
        return content, {}
    if all(map(_FRAME_KEY.fullmatch, content)):
        return [{"frame": key, "": frame} for key, frame in content.items()], {}
    keys = [key for key, value in content.items() if _contains_point(value)]
    if len(keys) > 1 or _is_pose(content[keys[0]]):
        return [content], {}
    frames, metadata = _find_frames(content[keys[0]])
    return frames, metadata | {key: value for key, value in content.items() if key != keys[0]}


def _flatten(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        is_joint = _is_point(value) and not _is_pose(value)
        for key, child in value.items():
            if is_joint and _is_pose(child):  # Points that belong to a joint are not joints.
                yield _join(path, key), len(child)
            elif not (is_joint and key in _JOINT_KEYS):
                yield from _flatten(child, path if key == "position" else _join(path, key))
    elif _is_tuple(value):
        yield path, str(value)
    elif isinstance(value, list):
        for i, child in enumerate(value):
            names = [child[key] for key in _JOINT_KEYS if key in child] if _is_point(child) else []
            yield from _flatten(child, _join(path, names[0] if names else i))
    elif value is not None:
        yield path, value


def _join(path: str, key: object) -> str:
    return f"{path}_{key}".strip("_")


def _to_column(values: list[Any]) -> np.ndarray:
    if any(isinstance(value, str) for value in values):
        return np.array(["" if value is None else str(value) for value in values], object)
    return np.array(values, np.float64)
