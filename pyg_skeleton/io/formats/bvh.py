"""BVH motion capture files, converted to joint positions by forward kinematics."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.formats.markers import deduplicate_names
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.layout import Layout
from pyg_skeleton.limits import check_size
from pyg_skeleton.recipes import Reading

_MOTION_HEADER = re.compile(
    r"^\s*MOTION\s+Frames\s*:\s*(\d+)\s+Frame\s+Time\s*:\s*(\S+)", re.IGNORECASE | re.MULTILINE
)
_CHANNEL = re.compile(r"[xyz](position|rotation)")


@dataclass
class _Joint:
    name: str
    parent: int | None
    offset: list[float] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)


def is_bvh(path: Path, header: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*HIERARCHY", header, re.IGNORECASE))


def read_bvh(path: Path, layout: Layout | None, options: Reading) -> Recording:
    text = path.read_text(encoding="utf-8-sig")
    header = _MOTION_HEADER.search(text)
    if not header:
        raise InputError(
            "the file is truncated or invalid: expected the lines 'MOTION', 'Frames:' and "
            "'Frame Time:' after the hierarchy"
        )
    lines = list(filter(str.strip, text[header.end() :].splitlines()))
    if not lines or int(header[1]) > len(lines):
        raise InputError(f"the file is truncated: it has {len(lines)} of {header[1]} frames")
    joints = _parse_hierarchy(text[: header.start()])
    check_size(1, len(lines), len(joints))
    motion = np.loadtxt(lines, ndmin=2, comments=None)
    num_channels = sum(len(joint.channels) for joint in joints)
    if motion.shape[1] != num_channels:
        raise InputError(f"expected {num_channels} channels per frame, got {motion.shape[1]}")
    bones = [(joint.parent, i) for i, joint in enumerate(joints) if joint.parent is not None]
    recording = Recording.from_tracks(
        _compute_positions(joints, motion)[None],
        layout=Layout("bvh", deduplicate_names([joint.name for joint in joints]), bones, root=0),
        fps=_compute_fps(float(header[2])),
        zero_is_missing=False,
        column_roles=[("CHANNELS", "joint positions"), ("End Site", "unused")],
    )
    recording.notes["frames read beyond the number in 'Frames:'"] += len(lines) - int(header[1])
    return recording


def _parse_hierarchy(text: str) -> list[_Joint]:
    """The joints in the order of their channels, without end sites."""
    joints: list[_Joint] = []
    stack: list[int | None] = []  # The open blocks; None is an end site.
    for line in filter(str.strip, re.sub(r"([{}])", r"\n\1\n", text).splitlines()):
        keyword, *words = line.split()
        keyword = keyword.upper()
        parent = stack[-1] if stack else None
        if keyword in ("ROOT", "JOINT"):
            if joints and parent is None:
                raise InputError(
                    f"expected one ROOT that contains all joints, got {line.strip()!r}"
                )
            stack.append(len(joints))
            joints.append(_Joint(" ".join(words), parent))
        elif keyword == "END":
            stack.append(None)
        elif keyword == "}":
            stack.pop()
        elif keyword == "OFFSET" and parent is not None:
            joints[parent].offset = list(map(float, words))
        elif keyword == "CHANNELS" and parent is not None:
            joints[parent].channels = [word.lower() for word in words[1:]]
        elif keyword not in ("HIERARCHY", "{", "OFFSET"):
            raise InputError(f"unexpected line in the hierarchy: {line.strip()[:80]!r}")
    for joint in joints:
        if len(joint.offset) != 3 or not all(map(_CHANNEL.fullmatch, joint.channels)):
            raise InputError(
                f"joint {joint.name!r} must have an OFFSET of 3 values, and only position and "
                "rotation CHANNELS"
            )
    return joints


def _compute_positions(joints: Sequence[_Joint], motion: np.ndarray) -> np.ndarray:
    """``[T, V, 3]``. As in Blender, position channels replace a joint's offset."""
    num_frames = len(motion)
    positions = np.empty((num_frames, len(joints), 3))
    rotations: list[np.ndarray] = []
    columns = iter(motion.T)
    for i, joint in enumerate(joints):
        channels = [("xyz".index(name[0]), name[1:], next(columns)) for name in joint.channels]
        translation = {axis: values for axis, kind, values in channels if kind == "position"}
        offset = np.tile(joint.offset, (num_frames, 1))
        # Some exporters write constant zeros for a joint that keeps its offset.
        if joint.parent is None or np.any(list(translation.values())):
            for axis, values in translation.items():
                offset[:, axis] = values
        if joint.parent is None:
            rotation = np.eye(3)
            positions[:, i] = offset
        else:
            rotation = rotations[joint.parent]
            rotated_offset = np.einsum("...ij,...j->...i", rotation, offset)
            positions[:, i] = positions[:, joint.parent] + rotated_offset
        for axis, kind, degrees in channels:
            if kind == "rotation":
                rotation = rotation @ _build_rotations(axis, np.radians(degrees))
        rotations.append(rotation)
    return positions


def _build_rotations(axis: int, radians: np.ndarray) -> np.ndarray:
    """``[T, 3, 3]`` rotation matrices about one axis. A NaN angle makes its descendants missing."""
    generator = np.cross(np.eye(3), np.eye(3)[axis])
    angles = radians[:, None, None]
    sine_term = np.sin(angles) * generator
    cosine_term = (1 - np.cos(angles)) * (generator @ generator)
    return np.eye(3) + sine_term + cosine_term


def _compute_fps(frame_time: float) -> float:
    if not 1e-6 < frame_time < 1e6:
        raise InputError(f"'Frame Time:' must be between 1e-6 and 1e6 seconds, got {frame_time}")
    fps = 1 / frame_time
    # Files truncate the frame time, as in 0.033333.
    return round(fps) if abs(round(fps) - fps) < 1e-4 * fps else fps
