"""Assigning poses to persons: repeated frames, identity swaps and missing ids."""

from collections import Counter

import numpy as np

from pyg_skeleton.data.tracking import (
    compute_body_size,
    compute_pose_distance,
    has_simultaneous_poses,
    track_poses,
)
from pyg_skeleton.data.tracks import group_rows
from pyg_skeleton.errors import InputError
from pyg_skeleton.io.pose_rows import PoseRows
from pyg_skeleton.io.recording import Recording

# Distances are in body sizes. Repeated poses this far apart are different persons.
_MIN_PERSON_DISTANCE = 0.15
# After a swap, a pose is within this distance of another track, and this much closer to it.
_MAX_SWAP_DISTANCE = 0.3
_MIN_SWAP_RATIO = 2
_MIN_ONE_SIDED_RATIO = 3
# A pose that moves less between two frames is not a candidate for a swap.
_MIN_JUMP_DISTANCE = 0.1
_CHUNK_POINTS = 2**18
# Fewer repeats than both this count and this fraction of the poses are not another person or clip.
_MAX_STRAY_REPEATS = 16
_MAX_STRAY_FRACTION = 0.25
_MAX_COMPARED_POSES = 1000


def assign_tracks(poses: PoseRows, recording: Recording, retrack: bool | None) -> PoseRows:
    """Returns ``poses`` sorted by track and frame, with at most one pose per track and frame."""
    has_ids = recording.track is not None and not retrack
    if has_ids or (recording.has_unreliable_ids and not retrack):
        poses = _drop_repeated_frames(poses, has_ids, recording.notes)
    if not has_ids:
        track = np.zeros_like(poses.frame)
        if has_simultaneous_poses(poses.frame):  # Otherwise the coordinates need not be copied.
            track = track_poses(poses.get_positions(poses.indices), poses.frame)
        poses = poses._replace(track=track)
    elif recording.has_unreliable_ids and retrack is None and _has_several_tracks(poses):
        poses = _repair_swaps(poses.sort_by_track(), recording.notes)
    return poses.sort_by_track()


def _has_several_tracks(poses: PoseRows) -> bool:
    return bool((poses.track != poses.track[:1]).any())


def _drop_repeated_frames(poses: PoseRows, has_ids: bool, diagnostics: Counter[str]) -> PoseRows:
    """Keeps a person's first pose in each frame. Without ids, poses far apart are other persons."""
    order = np.lexsort((poses.frame, poses.track))
    is_same_track = np.diff(poses.track[order]) == 0
    is_repeat = is_same_track & (np.diff(poses.frame[order]) == 0)
    originals = order[:-1][is_repeat]
    repeats = order[1:][is_repeat]
    if not len(repeats):
        return poses
    is_frequent = len(repeats) > _MAX_STRAY_FRACTION * len(order)
    if is_frequent and np.median(repeats - originals) > 1:
        raise InputError(
            f"frame numbers restart, so {len(repeats)} poses repeat a frame; if these are several "
            "clips, split the file or open it as a dataset with columns={'clip': ...}; if they "
            "are several persons, set retrack=True"
        )
    if is_frequent or len(repeats) >= _MAX_STRAY_REPEATS:
        max_distance = _MIN_PERSON_DISTANCE
        if not is_frequent:  # A repeat may differ by as much as the person moves between frames.
            is_step = is_same_track & ~is_repeat
            step = _compute_median_distance(poses, order[:-1][is_step], order[1:][is_step])
            max_distance = max(max_distance, 2 * step)
        if _compute_median_distance(poses, originals, repeats) > max_distance:
            if not has_ids:
                return poses
            raise InputError(
                f"{len(repeats)} poses have the same frame and person id as another pose, but a "
                "different position; set retrack=True to track persons by their poses"
            )
    diagnostics["poses dropped that repeat a frame number"] += len(repeats)
    return poses.select(~np.isin(poses.indices, repeats))


def _compute_median_distance(poses: PoseRows, rows: np.ndarray, other_rows: np.ndarray) -> float:
    sample = slice(None, None, len(rows) // _MAX_COMPARED_POSES + 1)
    return float(np.median(_compute_distance(poses, rows[sample], other_rows[sample])))


def _compute_distance(poses: PoseRows, rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
    """The mean joint distance in body sizes. ``rows`` and ``other_rows`` are broadcast."""
    positions = poses.get_positions(rows)
    other_positions = poses.get_positions(other_rows)
    size = np.maximum(compute_body_size(positions), compute_body_size(other_positions))
    return compute_pose_distance(positions, other_positions) / size.clip(min=1e-12)


def _repair_swaps(poses: PoseRows, diagnostics: Counter[str]) -> PoseRows:
    """Permutes the ids from each frame in which a track jumps to where another one just was."""
    jumps = _find_jumps(poses)
    if not len(jumps):
        return poses
    order = poses.frame.argsort(kind="stable")
    sorted_frames = poses.frame[order]
    identity = np.arange(poses.track[-1] + 1)  # By the file's id.
    track = poses.track.copy()
    processed_count = 0
    for frame, indices in group_rows(poses.frame[jumps]).items():
        start, end = sorted_frames.searchsorted([frame, frame + 1])
        previous_rows = order[sorted_frames.searchsorted(sorted_frames[start - 1]) : start]
        sources = _match_swapped_ids(poses, previous_rows, order[start:end], jumps[indices])
        if sources:
            rows = order[processed_count:start]
            track[rows] = identity.take(poses.track[rows])
            processed_count = start
            identity[list(sources)] = identity[list(sources.values())]
            diagnostics["identity swaps repaired (retrack)"] += 1
    rows = order[processed_count:]
    track[rows] = identity.take(poses.track[rows])
    return poses._replace(track=track)


def _find_jumps(poses: PoseRows) -> np.ndarray:
    """The rows whose pose is far from the track's previous pose.

    Joints are compared, since the centroids of persons in close contact coincide.
    """
    sample = poses.indices[:: len(poses.frame) // 32 + 1]
    body_size = np.median(compute_body_size(poses.get_positions(sample)))
    is_jump = np.diff(poses.track) == 0
    chunk_size = _CHUNK_POINTS // poses.x.shape[1]
    for start in range(0, len(is_jump), chunk_size):
        end = min(start + chunk_size, len(is_jump))
        positions = poses.get_positions(np.arange(start, end + 1))
        distance = compute_pose_distance(positions[:-1], positions[1:])
        is_jump[start:end] &= distance > _MIN_JUMP_DISTANCE * body_size
    return np.flatnonzero(is_jump) + 1


def _match_swapped_ids(
    poses: PoseRows, previous_rows: np.ndarray, rows: np.ndarray, jump_rows: np.ndarray
) -> dict[int, int]:
    """Maps ids in a frame to their ids in the previous frame, as a permutation. Empty if no swap."""
    from scipy.optimize import linear_sum_assignment

    # Rows are sorted by track, so the previous pose of a track is the previous row.
    is_continued = np.isin(rows - 1, previous_rows) & (poses.track[rows - 1] == poses.track[rows])
    is_jump = is_continued & np.isin(rows, jump_rows)
    if not is_jump.any():
        return {}
    steady_rows = rows[is_continued & ~is_jump]
    jump_rows = rows[is_jump]
    previous_rows = np.setdiff1d(previous_rows, steady_rows - 1)
    rows = np.setdiff1d(rows, steady_rows)
    distance = _compute_distance(poses, previous_rows[:, None], rows)
    previous_indices, indices = linear_sum_assignment(distance)
    old_ids = poses.track.take(previous_rows[previous_indices])
    new_ids = poses.track.take(rows[indices])
    is_moved = old_ids != new_ids
    if not is_moved.any():
        return {}
    matched_distance = distance[previous_indices, indices].compress(is_moved)
    jump_distance = _compute_distance(poses, jump_rows - 1, jump_rows).max()
    is_close = matched_distance.max() <= _MAX_SWAP_DISTANCE
    if not is_close or _MIN_SWAP_RATIO * matched_distance.mean() > jump_distance:
        return {}
    sources = dict(zip(new_ids[is_moved].tolist(), old_ids[is_moved].tolist(), strict=True))
    # An id that lost its person takes over the identity that an id which gained one released.
    vacated_ids = sorted(set(sources.values()) - set(sources))
    released_ids = sorted(set(sources) - set(sources.values()))
    # With a person undetected, only one pose shows the swap, so it needs stronger evidence.
    min_jump = max(_MIN_ONE_SIDED_RATIO * matched_distance.max(), _MAX_SWAP_DISTANCE)
    if vacated_ids and jump_distance < min_jump:
        return {}
    return sources | dict(zip(vacated_ids, released_ids, strict=True))
