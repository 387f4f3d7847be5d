"""Recovering the frames of a file to which an estimator appended those of a whole video."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyg_skeleton.io.formats.detections import build_from_detections
from pyg_skeleton.io.recording import Pose, Recording

# Mean joint distances, relative to the diagonal of a pose's bounding box. Non-maximum suppression
# leaves no two poses within the first in one frame. The second allows for motion between frames.
_MAX_DUPLICATE_DISTANCE = 0.1
_MAX_MOTION_DISTANCE = 0.25
_NUM_COMPARED_POSES = 20


def build_from_appended_poses(poses: Sequence[Pose], number: int, **metadata: Any) -> Recording:
    """Builds a recording from the poses of frame ``number``, which may really be several frames."""
    frames = _split_frames(poses)
    recording = build_from_detections(list(enumerate(frames, number)), **metadata)
    if len(frames) > 1:
        recording.notes["appended frames separated where a pose or id repeats"] += len(frames)
    return recording


def drop_duplicate_poses(poses: Sequence[Pose]) -> list[Pose]:
    """Drops the exact copies that a second run on the same video appends to a frame's file."""
    return list({(pose.points.tobytes(), pose.track): pose for pose in poses}.values())


def _split_frames(poses: Sequence[Pose]) -> list[list[Pose]]:
    """One frame, unless at least half of the poses are repeats. Each of those starts a frame."""
    num_repeats = sum(
        _is_repeat(pose, poses[max(i - _NUM_COMPARED_POSES, 0) : i], _MAX_DUPLICATE_DISTANCE)
        for i, pose in enumerate(poses)
    )
    if 2 * num_repeats < len(poses):
        return [list(poses)]
    frames: list[list[Pose]] = [[]]
    for pose in poses:
        if _is_repeat(pose, frames[-1][-_NUM_COMPARED_POSES:], _MAX_MOTION_DISTANCE):
            frames.append([])
        frames[-1].append(pose)
    return frames


def _is_repeat(pose: Pose, earlier_poses: Sequence[Pose], max_distance: float) -> bool:
    for other in earlier_poses:
        if pose.track is not None and other.track is not None:
            if pose.track == other.track:
                return True
        elif pose.points.shape == other.points.shape:
            is_visible = (pose.score > 0) & (other.score > 0)
            if not is_visible.any():
                continue
            points = pose.points[is_visible]
            distance = np.linalg.norm(points - other.points[is_visible], axis=1).mean()
            if distance < max_distance * np.linalg.norm(np.ptp(points, axis=0)):
                return True
    return False
