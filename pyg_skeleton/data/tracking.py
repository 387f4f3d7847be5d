"""Multi-person tracking for poses without track ids."""

from dataclasses import dataclass

import numpy as np

from pyg_skeleton.data.tracks import group_rows
from pyg_skeleton.limits import check_limit

# A track ends after this many frames without a match.
_MAX_AGE_FRAMES = 30
# The gating distance between a pose and a prediction, in body sizes, and its growth per frame of age.
_MAX_DISTANCE = 0.6
_MAX_DISTANCE_PER_FRAME = 0.05
_MAX_EXTRAPOLATION_FRAMES = 5


@dataclass
class _Track:
    index: int
    pose: np.ndarray
    velocity: np.ndarray
    frame: int

    def predict_pose(self, frame: int) -> np.ndarray:
        return self.pose + self.velocity * min(frame - self.frame, _MAX_EXTRAPOLATION_FRAMES)

    def update(self, frame: int, pose: np.ndarray) -> None:
        shift = _compute_nanmean(pose - self.pose, axis=0)
        self.velocity = (self.velocity + shift / max(frame - self.frame, 1)) / 2
        self.pose = np.where(np.isnan(pose), self.pose + shift, pose)
        self.frame = frame


class Tracker:
    """Assigns each frame's poses to tracks by Hungarian matching on constant-velocity predictions."""

    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._next_index = 0

    def update(self, frame: int, poses: np.ndarray) -> list[int]:
        """The track index of each of ``poses [N, V, C]``, which need at least one non-NaN joint."""
        from scipy.optimize import linear_sum_assignment

        check_limit("persons in one frame", len(poses), "provide track ids")
        self._tracks = [track for track in self._tracks if frame - track.frame <= _MAX_AGE_FRAMES]
        matches = {}
        if self._tracks and len(poses):
            cost = self._compute_cost(frame, poses)
            pairs = zip(*linear_sum_assignment(cost.clip(max=1)), strict=True)
            matches = {j: self._tracks[i] for i, j in pairs if cost[i, j] < 1}
        indices = []
        for j, pose in enumerate(poses):
            if j in matches:
                track = matches[j]
                track.update(frame, pose)
            else:
                track = _Track(self._next_index, pose, np.zeros(pose.shape[1]), frame)
                self._tracks.append(track)
                self._next_index += 1
            indices.append(track.index)
        return indices

    def _compute_cost(self, frame: int, poses: np.ndarray) -> np.ndarray:
        """``[num_tracks, num_poses]`` mean joint distances, divided by the gating distance."""
        ages = np.array([frame - track.frame for track in self._tracks])
        predicted = np.stack([track.predict_pose(frame) for track in self._tracks])
        distance = compute_pose_distance(predicted[:, None], poses)
        predicted_size = compute_body_size(predicted)
        pose_size = compute_body_size(poses)
        size = np.maximum.outer(predicted_size, pose_size)
        # Single points have no size, so the nearest one always matches.
        size = np.where(size > 0, size, 10 * distance.max() + 1e-9)
        return distance / (size * (_MAX_DISTANCE + _MAX_DISTANCE_PER_FRAME * ages[:, None]))


def track_poses(x: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """The track index of each of ``x [D, V, C]``. Without any multi-person frame, all are 0."""
    track = np.zeros(len(x), dtype=np.int64)
    if has_simultaneous_poses(frame):
        tracker = Tracker()
        for frame_index, rows in group_rows(frame).items():
            track[rows] = tracker.update(frame_index, x[rows])
    return track


def has_simultaneous_poses(frame: np.ndarray) -> bool:
    return len(np.unique(frame)) < len(frame)


def compute_pose_distance(poses: np.ndarray, other_poses: np.ndarray) -> np.ndarray:
    """The mean distance of the joints that ``[..., V, C]`` poses share, or else of their centers."""
    center_offset = _compute_nanmean(poses, -2) - _compute_nanmean(other_poses, -2)
    joint_distance = np.linalg.norm(poses - other_poses, axis=-1)
    return _compute_nanmean(joint_distance, -1, default=np.linalg.norm(center_offset, axis=-1))


def _compute_nanmean(
    values: np.ndarray, axis: int, default: float | np.ndarray = 0.0
) -> np.ndarray:
    count = (~np.isnan(values)).sum(axis)
    return np.where(count > 0, np.nansum(values, axis) / count.clip(min=1), default)


def compute_body_size(poses: np.ndarray) -> np.ndarray:
    """The diagonal of the bounding box of each of ``poses [..., V, C]``."""
    return np.linalg.norm(np.nanmax(poses, axis=-2) - np.nanmin(poses, axis=-2), axis=-1)
