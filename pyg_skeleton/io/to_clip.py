"""Applying the reading options to a recording, which gives its tracks or its clip."""

import math

import numpy as np
import torch

from pyg_skeleton.data import SkeletonData
from pyg_skeleton.data.attributes import build_target
from pyg_skeleton.data.axes import convert_axes
from pyg_skeleton.data.missing import are_clearly_visible, check_magnitude, mask_missing_joints
from pyg_skeleton.data.tracks import Tracks, group_rows
from pyg_skeleton.errors import InputError
from pyg_skeleton.io.identities import assign_tracks
from pyg_skeleton.io.joint_mapping import resolve_layout
from pyg_skeleton.io.pose_rows import PoseRows
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.resampling import build_frame_grid, fill_joint_gaps, resample_poses
from pyg_skeleton.layout import Layout
from pyg_skeleton.limits import check_limit
from pyg_skeleton.recipes import Reading

# The default `min_track` is the lesser of this many frames and this fraction of the longest track.
_MIN_TRACK_FRAMES = 16
_MIN_TRACK_FRACTION = 0.1
# Joints are masked in chunks of this size, so that temporary arrays stay small.
_CHUNK_POINTS = 2**18


def to_clip(recording: Recording, layout: Layout | None, options: Reading) -> SkeletonData:
    """Applies ``options``, and counts the values that they drop in ``recording.notes``."""
    return densify_tracks(to_tracks(recording, layout, options), recording)


def densify_tracks(tracks: Tracks, recording: Recording) -> SkeletonData:
    """Moves the poses of ``tracks`` into a clip, which gets the label of their ``recording``."""
    clip = tracks.pop_clip()
    if tracks.max_persons:
        num_dropped = max(len(tracks.track_names) - tracks.max_persons, 0)
        recording.notes["persons dropped (max_persons)"] += num_dropped
    recording.notes["tracks placed in shared person slots"] += len(clip.get("track_spans", ()))
    if isinstance(recording.label, int):
        clip.y = build_target(recording.label)
    return clip


def to_tracks(recording: Recording, layout: Layout | None, options: Reading) -> Tracks:
    """Like :func:`to_clip`, but the result is sparse, and ``max_persons`` is not yet applied."""
    layout, joint_indices = resolve_layout(recording, layout)
    grid = build_frame_grid(recording, options)
    poses = _mask_joints(recording, layout, joint_indices, options)
    poses = assign_tracks(poses, recording, options.retrack)
    poses = resample_poses(poses, grid, recording.notes)
    poses = _drop_short_tracks(poses, recording, options)
    if options.max_gap and len(poses.frame):
        poses = fill_joint_gaps(poses, options.max_gap, recording.notes)
    poses = poses.sort_by_frame()

    is_used = np.bincount(poses.track) > 0
    file_names = () if options.retrack else recording.track_names
    names = [file_names[i] if file_names else str(i) for i in np.flatnonzero(is_used).tolist()]
    max_persons = options.max_persons or recording.max_persons
    hint = "split the recording, or set max_persons or min_track"
    check_limit("persons", min(len(names), max_persons or len(names)), hint)
    return Tracks(
        poses.x,
        poses.score,
        poses.frame,
        track=(is_used.cumsum() - 1)[poses.track],
        track_names=tuple(names),
        num_frames=grid.num_frames,
        layout=layout,
        fps=float(grid.fps or math.nan),
        time_axis=grid.time_axis,
        image_size=tuple(map(int, options.image_size or recording.image_size or ())),
        max_persons=max_persons,
    )


def _mask_joints(
    recording: Recording, layout: Layout, joint_indices: list[int] | slice, options: Reading
) -> PoseRows:
    """The poses that have a visible joint of ``layout``, grouped by track, on the standard axes."""
    min_score = recording.min_score if options.min_score is None else options.min_score
    num_coords = recording.x.shape[2]
    if layout.name == "coco17" and (recording.usual_layout or "").startswith("mediapipe"):
        num_coords = 2  # COCO is 2-D, and MediaPipe's first two coordinates are in the image plane.
    frame = recording.frame.astype(np.int64, copy=False)
    track = np.zeros_like(frame) if recording.track is None else recording.track

    # The pages that absent poses would fill are never touched, and so never allocated.
    x = np.empty((len(frame), layout.num_joints, num_coords), np.float32)
    score = np.empty(x.shape[:2], np.float32)
    source_rows = np.empty_like(frame)
    num_poses = 0
    max_score = 0.0
    for track_rows in group_rows(track).values():
        chunk_count = len(track_rows) * layout.num_joints // _CHUNK_POINTS + 1
        for rows in np.array_split(track_rows, chunk_count):
            chunk_x, chunk_score = _load_poses(recording, rows, joint_indices, num_coords, layout)
            max_score = max(max_score, float(chunk_score.max()))
            if min_score > 0:
                is_low = (chunk_score > 0) & (chunk_score < min_score)
                chunk_x[is_low] = 0
                chunk_score[is_low] = 0
                description = f"joints dropped for a score below {min_score} (min_score)"
                recording.notes[description] += int(is_low.sum())

            is_present = chunk_score.any(axis=1)
            target = slice(num_poses, num_poses + int(is_present.sum()))
            present_x = torch.from_numpy(chunk_x[is_present])
            x[target] = convert_axes(present_x, options.up, options.flip_z).numpy()
            score[target] = chunk_score[is_present]
            source_rows[target] = rows[is_present]
            num_poses = target.stop
    if max_score and not num_poses:
        raise InputError(
            f"every score is below min_score={min_score} (the maximum is {max_score:.2g}); lower "
            "min_score if the poses are valid"
        )
    rows = source_rows[:num_poses]
    return PoseRows(x[:num_poses], score[:num_poses], frame[rows], track[rows])


def _load_poses(
    recording: Recording,
    rows: np.ndarray,
    joint_indices: list[int] | slice,
    num_coords: int,
    layout: Layout,
) -> tuple[np.ndarray, np.ndarray]:
    """Copies one track's ``rows``, with coordinates and scores of 0 where a joint is missing."""
    with np.errstate(over="ignore"):
        x = recording.x[rows][:, joint_indices, :num_coords].astype(np.float32, copy=False)
        score = np.ones(x.shape[:2], np.float32)
        if recording.score is not None:
            score[:] = recording.score[rows][:, joint_indices]
    if are_clearly_visible(x, score):
        return x, score
    poses = torch.from_numpy(x), torch.from_numpy(score)
    check_magnitude("coordinates", poses[0])
    check_magnitude("scores", poses[1])
    masked = mask_missing_joints(*poses, 0, layout.roots, recording.zero_is_missing)
    masked_x, masked_score = (tensor.numpy() for tensor in masked)
    if not masked_score.all():
        is_present = masked_score.any(axis=1, keepdims=True)
        is_dropped = (masked_score == 0) & (score != 0) & is_present
        is_sentinel = np.isfinite(x[is_dropped]).all(axis=1)
        description = "joints marked missing by a sentinel such as (0, 0) or -1"
        recording.notes[description] += int(is_sentinel.sum())
    return masked_x, masked_score


def _drop_short_tracks(poses: PoseRows, recording: Recording, options: Reading) -> PoseRows:
    lengths = np.bincount(poses.track)
    max_length = int(lengths.max(initial=0))
    min_track: float | None = (
        recording.min_track if options.min_track is None else options.min_track
    )
    if min_track is None:
        min_track = min(_MIN_TRACK_FRAMES, _MIN_TRACK_FRACTION * max_length)
    if 0 < max_length < min_track:
        raise InputError(
            f"every track is shorter than min_track={min_track} (the longest has {max_length} frames)"
        )
    is_short = (lengths > 0) & (lengths < min_track)
    recording.notes["short tracks dropped (min_track)"] += int(is_short.sum())
    return poses.select(~is_short[poses.track])
