"""Completing the track ids of a tool that identified only some poses."""

from collections import Counter
from collections.abc import Sequence
from itertools import count

import numpy as np

from pyg_skeleton.data.tracking import track_poses
from pyg_skeleton.io.recording import Recording, index_tracks


def set_track_ids(recording: Recording, track_ids: Sequence[object]) -> None:
    """Sets the recording's tracks from each pose's id, which may be None.

    An id that occurs twice in one frame is invalid, and counts as None. Without any id, the
    recording stays untracked.
    """
    pair_counts = Counter(zip(recording.frame.tolist(), track_ids, strict=True))
    invalid_ids = {track_id for (_, track_id), size in pair_counts.items() if size > 1} | {None}
    ids = [None if track_id in invalid_ids else track_id for track_id in track_ids]
    num_missing = ids.count(None)
    if num_missing == len(ids):
        return
    if num_missing:
        _infer_missing_ids(recording, ids)
        recording.notes["poses without a unique id assigned to a track by position"] += num_missing
    vars(recording).update(index_tracks(ids))


def _infer_missing_ids(recording: Recording, ids: list[object]) -> None:
    """Gives a pose the id that its trajectory has nearest in time, or else the trajectory's own."""
    frame = recording.frame
    is_visible = np.isfinite(recording.x).all(axis=-1)
    if recording.score is not None:
        is_visible &= ~(recording.score <= 0)
    has_joints = is_visible.any(axis=1)
    x = np.where(is_visible[..., None], recording.x, np.nan)
    trajectory = np.full(len(ids), -1)
    trajectory[has_joints] = track_poses(x[has_joints], frame[has_joints])

    has_id = np.array([track_id is not None for track_id in ids])
    occupied = set(zip(frame.tolist(), ids, strict=True))
    names = set(map(str, ids))
    new_ids = (name for i in count(1) if (name := f"untracked_{i}") not in names)
    order = np.lexsort((frame, trajectory))
    boundaries = np.flatnonzero(np.diff(trajectory[order]))
    for rows in np.split(order, boundaries + 1):
        is_identified = has_id[rows]
        if is_identified.all():
            continue
        identified_rows = rows[is_identified]
        identified_frames = frame[identified_rows]
        new_id = None
        for row in rows[~is_identified]:
            index = identified_frames.searchsorted(frame[row])
            neighbors = identified_rows[max(index - 1, 0) : index + 1]
            distances = np.abs(frame[neighbors] - frame[row])
            neighbors = neighbors[distances.argsort()]
            available_ids = [ids[i] for i in neighbors if (frame[row], ids[i]) not in occupied]
            if not available_ids:
                new_id = new_id or next(new_ids)
            ids[row] = available_ids[0] if available_ids else new_id
            occupied.add((frame[row], ids[row]))
