"""Reshaping ``values [num_rows, width]`` into poses: their layout and the order of the values."""

from collections.abc import Sequence

import numpy as np

from pyg_skeleton.io.channels import (
    CHANNEL_COUNTS,
    CHANNEL_NAMES,
    describe_channels,
    find_plausible_channels,
    get_channel_counts,
    is_more_coherent,
    is_score_range,
)
from pyg_skeleton.io.column_roles import Readings, format_range
from pyg_skeleton.layout import Layout, get_layout
from pyg_skeleton.recipes import Reading

# Widths that imply MediaPipe. Holistic's pose has visibilities, and its face and hands do not.
_MEDIAPIPE_WIDTHS = {
    132: "mediapipe33",
    165: "mediapipe33",
    258: "mediapipe75",
    1662: "mediapipe543",
}
_NUM_POSE_JOINTS = 33


def find_layout(values: np.ndarray, layout: Layout | None, options: Reading) -> Layout | None:
    """``layout`` or MediaPipe's, if the width of ``values`` matches it."""
    width = values.shape[1]
    if layout:
        joints_per_row = 1 if is_stacked(values, layout) else layout.num_joints
        if width / joints_per_row in get_channel_counts(options):
            return layout
    if is_mediapipe(values):
        mediapipe = get_layout(_MEDIAPIPE_WIDTHS[width])
        if not options.channels or width == len(options.channels) * mediapipe.num_joints:
            return mediapipe
    return None


def is_mediapipe(values: np.ndarray) -> bool:
    width = values.shape[1]
    stride = 5 if width == 5 * _NUM_POSE_JOINTS else 4
    visibility = values[:, 3 : stride * _NUM_POSE_JOINTS : stride]
    return width in _MEDIAPIPE_WIDTHS and is_score_range(visibility, 1)


def is_stacked(values: np.ndarray, layout: Layout) -> bool:
    """Whether each row is one joint."""
    num_rows, width = values.shape
    is_narrow = width in CHANNEL_COUNTS and width < 2 * layout.num_joints
    return is_narrow and num_rows % layout.num_joints == 0


def is_holistic(values: np.ndarray, layout: Layout) -> bool:
    """Whether the joints of ``layout``, a result of :func:`find_layout`, differ in their channels."""
    return values.shape[1] % layout.num_joints > 0 and not is_stacked(values, layout)


def reshape_by_joint(values: np.ndarray, layout: Layout) -> np.ndarray:
    """``[D, V, C]``, if the values of each joint are adjacent."""
    joints_per_row = 1 if is_stacked(values, layout) else layout.num_joints
    return values.reshape(-1, layout.num_joints, values.shape[1] // joints_per_row)


def split_holistic(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates ``[D, V, 3]`` and scores ``[D, V]`` of MediaPipe Holistic's rows."""
    pose, face_and_hands = np.split(values, [4 * _NUM_POSE_JOINTS], axis=1)
    pose = pose.reshape(len(values), -1, 4)
    face_and_hands = face_and_hands.reshape(len(values), -1, 3)
    x = np.concatenate([pose[..., :3], face_and_hands], axis=1)
    return x, np.concatenate([pose[..., 3], face_and_hands.any(axis=-1)], axis=1)


def describe_holistic_columns(layout: Layout) -> list[str]:
    return [
        f"{CHANNEL_NAMES[letter]} of joint {name}"
        for i, name in enumerate(layout.joints)
        for letter in ("xyzs" if i < _NUM_POSE_JOINTS else "xyz")
    ]


def list_value_orders(
    values: np.ndarray, columns: Sequence[int], layout: Layout, options: Reading
) -> Readings:
    """The plausible orders of the values in ``columns``: by joint, or all x before all y."""
    if is_holistic(values, layout):
        return {"MediaPipe Holistic": {}}
    if options.channels:
        return {describe_channels(options.channels): {"channels": options.channels}}
    by_joint = reshape_by_joint(values, layout)
    readings: Readings = {
        describe_channels(channels): {"channels": channels}
        for channels in find_plausible_channels(by_joint, layout)
    }
    if is_stacked(values, layout):
        return readings
    num_joints = layout.num_joints
    planar = values.reshape(len(values), -1, num_joints).swapaxes(1, 2)
    if not is_more_coherent(planar, by_joint, layout):
        return readings
    blocks = [columns[i : i + num_joints] for i in range(0, len(columns), num_joints)]
    planar_readings: Readings = {}
    for channels in find_plausible_channels(planar, layout):
        mapping = {
            CHANNEL_NAMES[letter]: format_range(block)
            for letter, block in zip(channels, blocks, strict=True)
            if letter != "_"
        }
        description = f"one block per value of {describe_channels(channels)}"
        planar_readings[description] = {"columns": mapping}
    return planar_readings | readings
