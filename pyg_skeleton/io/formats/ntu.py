"""NTU RGB+D's ``.skeleton`` files: a body count per frame, and an id and 25 joints per body."""

import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.recording import Recording, index_tracks
from pyg_skeleton.layout import Layout
from pyg_skeleton.recipes import Reading

_NUM_JOINTS = 25
_LINES_PER_BODY = _NUM_JOINTS + 2
# A track that starts within this distance, in meters, of the end of another is the same person.
_MAX_MERGE_DISTANCE = 0.5
# The Kinect detects bodies in furniture. Such false detections are brief, or low relative to the
# tallest body.
_MAX_FALSE_DETECTION_FRAMES = 11
_MIN_HEIGHT_RATIO = 0.7

# Maps a body id to the indices of its poses.
_Bodies = dict[str, np.ndarray]


def is_ntu(path: Path, header: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*\d+\s*\n(\s*\d+\s*\n|\s*0?\s*$)", header))


def read_ntu(path: Path, layout: Layout | None, options: Reading) -> Recording:
    lines = list(filter(None, path.read_bytes().removeprefix(BOM_UTF8).splitlines()))
    recording = _parse_lines(lines)
    if action := re.search(r"R\d{3}A(\d{3})", path.stem, re.IGNORECASE):
        recording.label = int(action[1]) - 1
    if len(recording.track_names) > 1:
        _select_bodies(recording)
    recording.empty_frames = np.setdiff1d(np.arange(recording.num_frames), recording.frame).tolist()
    return recording


def _parse_lines(lines: Sequence[bytes]) -> Recording:
    num_frames = int(lines[0])
    frame = []
    body_ids = []
    joint_lines: list[bytes] = []
    cursor = 1
    for frame_index in range(num_frames):
        num_bodies = int(lines[cursor]) if cursor < len(lines) else -1
        frame_end = cursor + 1 + num_bodies * _LINES_PER_BODY
        if num_bodies < 0 or frame_end > len(lines):
            raise InputError(f"the file is truncated in frame {frame_index + 1} of {num_frames}")
        for start in range(cursor + 1, frame_end, _LINES_PER_BODY):
            num_joints = int(lines[start + 1])
            if num_joints != _NUM_JOINTS:
                raise InputError(
                    f"a body in frame {frame_index + 1} has {num_joints} joints, expected 25"
                )
            frame.append(frame_index)
            body_ids.append(lines[start].split()[0].decode())  # A float would round its 17 digits.
            joint_lines += lines[start + 2 : start + _LINES_PER_BODY]
        cursor = frame_end
    x = np.empty(0, np.float32)
    if joint_lines:
        x = np.loadtxt(joint_lines, np.float32, comments=None, usecols=(0, 1, 2))
    return Recording(
        x.reshape(len(frame), _NUM_JOINTS, 3),
        score=None,
        frame=np.array(frame, dtype=np.int64),
        num_frames=max(num_frames, 1),
        layout="ntu",
        fps=30,
        max_persons=2,
        min_track=0,
        **index_tracks(body_ids),
    )


def _select_bodies(recording: Recording) -> None:
    """Merges fragmented tracks, drops false detections, and sorts by descending motion variance."""
    x = recording.x
    candidates = _merge_tracks(recording)
    bodies = _drop_false_detections(x, candidates)
    recording.notes["false body detections dropped"] += len(candidates) - len(bodies)
    variances = {body_id: x[rows].var(axis=0).sum() for body_id, rows in bodies.items()}
    body_ids = sorted(bodies, key=variances.__getitem__, reverse=True)
    rows = np.concatenate([bodies[body_id] for body_id in body_ids])
    recording.x = x[rows]
    recording.frame = recording.frame[rows]
    recording.track = np.arange(len(body_ids)).repeat([len(bodies[key]) for key in body_ids])
    recording.track_names = body_ids


def _merge_tracks(recording: Recording) -> _Bodies:
    x = recording.x
    frame = recording.frame
    bodies: _Bodies = {}
    for track, body_id in enumerate(recording.track_names):
        rows = np.flatnonzero(recording.track == track)
        first_row = int(rows[0])
        last_rows = {other_id: int(other_rows[-1]) for other_id, other_rows in bodies.items()}
        distances = {
            other_id: _measure_distance(x, last_row, first_row)
            for other_id, last_row in last_rows.items()
            if frame.item(last_row) < frame.item(first_row)
        }
        nearest_id = min(distances, key=distances.__getitem__, default=None)
        if nearest_id is not None and distances[nearest_id] < _MAX_MERGE_DISTANCE:
            bodies[nearest_id] = np.concatenate([bodies[nearest_id], rows])
            recording.notes["body ids merged into an earlier track"] += 1
        else:
            bodies[body_id] = rows
    return bodies


def _measure_distance(x: np.ndarray, row: int, other_row: int) -> float:
    """The mean distance between the joints of two poses."""
    pose: np.ndarray = x[row]
    other_pose: np.ndarray = x[other_row]
    offsets = pose - other_pose
    distances = np.linalg.norm(offsets, axis=1)
    return float(distances.mean())


def _measure_height(x: np.ndarray, rows: np.ndarray) -> float:
    y: np.ndarray = x[rows, :, 1]
    heights = np.ptp(y, axis=1)
    height = np.percentile(heights, 80)
    return float(height)


def _drop_false_detections(x: np.ndarray, bodies: _Bodies) -> _Bodies:
    """Returns at least one body: the longest, if all look like false detections."""
    heights = {
        body_id: _measure_height(x, rows)
        for body_id, rows in bodies.items()
        if len(rows) > _MAX_FALSE_DETECTION_FRAMES
    }
    min_height = _MIN_HEIGHT_RATIO * max(heights.values(), default=0)
    valid_ids = [body_id for body_id, height in heights.items() if height >= min_height]
    longest_id = max(bodies, key=lambda body_id: len(bodies[body_id]))
    return {body_id: bodies[body_id] for body_id in valid_ids or [longest_id]}
