"""Matching joint names across the spellings of pose tools."""

import re
from collections.abc import Sequence

_SIDES = {"l": "left", "left": "left", "r": "right", "right": "right"}
_FINGERS = {
    "index": ("indexfinger", "forefinger"),
    "middle": ("middlefinger",),
    "ring": ("ringfinger",),
    "pinky": ("pinky", "pinkyfinger"),
}
# The tools' names, without side and separators, and the built-in layouts' names for them.
_SYNONYMS = {
    "midhip": "pelvis",  # OpenPose
    "hipcenter": "pelvis",  # Kinect v1
    "spinebase": "pelvis",  # Kinect v2
    "spinemid": "spine",
    "spineshoulder": "shouldercenter",
    "handroot": "hand",  # MMPose
    **{f"thumb{joint}": f"thumb{i}" for i, joint in enumerate(("cmc", "mcp", "ip", "tip"), 1)},
    **{
        f"{spelling}{suffix}": f"{finger}{i}"
        for finger, spellings in _FINGERS.items()
        for spelling in spellings
        for i, joint in enumerate(("mcp", "pip", "dip", "tip"), 1)
        for suffix in (joint, i)
    },
}


def match_joint_names(joints: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """The index in ``names`` of each of ``joints``, or None. The closest spelling has priority."""
    matches: list[int | None] = [None] * len(joints)
    for get_key in (str, _remove_separators, _get_canonical_name):
        if None not in matches:
            break
        matched = set(matches)
        indices = {get_key(name): i for i, name in enumerate(names) if i not in matched}
        matches = [
            indices.get(get_key(joint)) if match is None else match
            for joint, match in zip(joints, matches, strict=True)
        ]
    return matches


def split_words(name: str) -> list[str]:
    """The lower-case words of a name in snake case, camel case or with any other separator."""
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return re.findall(r"[^\W_]+", spaced.casefold())


def _remove_separators(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _get_canonical_name(name: str) -> str:
    """One key for ``LShoulder``, ``ShoulderLeft`` and ``left_shoulder``."""
    # Halpe writes "Rknee" beside "LKnee".
    words = split_words(re.sub(r"(?i)^([lr])(?=knee)", r"\1_", name))
    side = "".join(_SIDES[word] for word in words if word in _SIDES)
    joint = "".join(word for word in words if word not in _SIDES)
    if joint == "hip" and not side:
        return "pelvis"
    return side + _SYNONYMS.get(joint, joint)
