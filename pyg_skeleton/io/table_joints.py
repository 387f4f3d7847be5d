"""Deciding which of a table's joints to read, and which layout they are in."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyg_skeleton.layout import Layout, builtin_layouts, get_layout
from pyg_skeleton.layout.joint_names import match_joint_names, split_words

_NUMBERED_NAME = re.compile(r"(.*?)(\d{1,9})\W*")
_BOX_WORDS = {"bbox", "box", "min", "max"}
# The parts of MediaPipe Holistic in the layouts' order, and their joint counts.
_HOLISTIC_PARTS = {"pose": 33, "face": 468, "left": 21, "right": 21}
_HOLISTIC_WORDS = {
    "face": "face", "pose": "pose", "body": "pose", "left": "left", "lh": "left", "l": "left",
    "right": "right", "rh": "right", "r": "right",
}  # fmt: skip
_NUM_IRIS_JOINTS = 10


class JointSelection(NamedTuple):
    """The file's joints to read, in order, and the fields of ``Recording`` that describe them.

    A source that is not among the file's joints is missing in every frame.
    """

    sources: Sequence[str]
    joints: Sequence[str] | None = None
    usual_layout: str | None = None


def select_joints(
    names: Sequence[str], layout: Layout | None, has_visibility: bool
) -> list[JointSelection]:
    """The plausible selections among ``names``, of which there is usually one."""
    mediapipe_layouts = {33: "mediapipe33", 21: "hand21"} if has_visibility else {}
    usual_layout = mediapipe_layouts.get(len(names))
    prefix_length = _measure_common_prefix(names)
    for spellings in (names, [name[prefix_length:] for name in names]):
        if layout and not layout.missing_from(spellings):
            joints = layout.bind_joints(spellings).joints
            indices = [i for i in match_joint_names(joints, spellings) if i is not None]
            is_mediapipe = not get_layout("mediapipe33").missing_from(spellings)
            sources = [names[i] for i in indices]
            return [JointSelection(sources, joints, "mediapipe33" if is_mediapipe else None)]
        if not layout and prefix_length and has_builtin_layout(spellings):
            return [JointSelection(names, spellings, usual_layout)]

    names = [name for name in names if not _BOX_WORDS & set(split_words(name))] or names
    groups = _group_numbered_names(names)
    is_builtin = layout is None or layout in builtin_layouts()
    if is_builtin and (selection := _select_holistic_joints(groups, layout)):
        return [selection]
    if layout:
        matches = [group for group in groups.values() if len(group) == layout.num_joints]
        if matches:
            usual_layout = mediapipe_layouts.get(layout.num_joints)
            return [JointSelection(group, None, usual_layout) for group in matches]
    if layout and layout.name == "mediapipe33" and (selection := _select_by_number(groups)):
        return [selection]
    for prefix, group in groups.items():
        usual_layout = mediapipe_layouts.get(len(group))
        is_mediapipe = usual_layout is not None and len(groups) == 1
        has_only_numbers = len(group) == len(names) and (layout or not prefix)
        if is_mediapipe or has_only_numbers:
            return [JointSelection(group, None, usual_layout)]
    return [JointSelection(names, names, mediapipe_layouts.get(len(names)))]


def has_builtin_layout(names: Sequence[str]) -> bool:
    return any(
        layout.num_joints == len(names) and not layout.missing_from(names)
        for layout in builtin_layouts()
    )


def _measure_common_prefix(names: Sequence[str]) -> int:
    """The length of the words that all ``names`` start with, such as ``PoseLandmark.``."""
    ends = [match.end() for match in re.finditer(r"[\W_]", names[0])]
    return max((end for end in ends if all(n[:end] == names[0][:end] for n in names)), default=0)


def _group_numbered_names(names: Sequence[str]) -> dict[str, list[str]]:
    """The names that end in a number, by prefix and sorted by that number."""
    groups = defaultdict(list)
    for name in names:
        if match := _NUMBERED_NAME.fullmatch(name):
            groups[match[1]].append((int(match[2]), name))
    return {prefix: [name for _, name in sorted(group)] for prefix, group in groups.items()}


def _select_by_number(groups: Mapping[str, list[str]]) -> JointSelection | None:
    """Some of MediaPipe Pose's joints, if their numbers are not just a count from 0 or 1."""
    if len(groups) != 1:
        return None
    [group] = groups.values()
    names = {int(re.findall(r"\d+", name)[-1]): name for name in group}
    size = _HOLISTIC_PARTS["pose"]
    if not len(group) == len(names) < max(names) < size:
        return None
    return JointSelection([names.get(i, f"absent {i}") for i in range(size)], None, "mediapipe33")


def _select_holistic_joints(
    groups: Mapping[str, list[str]], layout: Layout | None
) -> JointSelection | None:
    parts = {}
    for prefix, group in groups.items():
        words = split_words(prefix)
        part = next((_HOLISTIC_WORDS[word] for word in words if word in _HOLISTIC_WORDS), None)
        if part is None or "world" in words:
            continue
        size = _HOLISTIC_PARTS[part]
        valid_sizes = (size, size + _NUM_IRIS_JOINTS) if part == "face" else (size,)
        if part in parts or len(group) not in valid_sizes:
            return None
        parts[part] = group[:size]
    if layout and layout.name == "hand21":
        return None
    min_parts = 1 if layout and layout.name in ("mediapipe75", "mediapipe543") else 2
    if len(parts) < min_parts:
        return None
    has_face = "face" in parts or (layout is not None and layout.name == "mediapipe543")
    sources = [
        name
        for part, size in _HOLISTIC_PARTS.items()
        if has_face or part != "face"
        for name in parts.get(part, [f"absent {part} {i}" for i in range(size)])
    ]
    return JointSelection(sources, None, f"mediapipe{len(sources)}")
