"""Interpolating poses onto evenly spaced frames at the file's full rate."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import torch

from pyg_skeleton.data import TimeAxis
from pyg_skeleton.io.pose_rows import PoseRows
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.limits import check_limit
from pyg_skeleton.recipes import Reading
from pyg_skeleton.transforms.functional import fill_gaps

# Timestamps that deviate from a constant rate by more frames than this are uneven.
_MAX_JITTER_FRAMES = 0.5
# A step of up to this many typical steps is skipped frames. A longer one is a gap.
_MAX_STEP_RATIO = 3
# Frames that are typically further apart are separate stills, such as those chosen for labeling.
_MAX_TYPICAL_STEP = 64
_CHUNK_POINTS = 2**18


class FrameGrid(NamedTuple):
    """The frames of a clip.

    Attributes:
        listed_frames: The ascending indices of the frames that the file lists.
        positions: The clip's frame index of each of those, which is fractional if they are uneven.
        max_step: The longest distance between positions that is interpolated.
    """

    listed_frames: np.ndarray
    positions: np.ndarray
    max_step: float
    num_frames: int
    fps: float | None
    time_axis: TimeAxis


def build_frame_grid(recording: Recording, options: Reading) -> FrameGrid:
    is_listed = np.zeros(recording.num_frames, bool)
    is_listed[recording.frame] = True
    empty_frames = [i for i in recording.empty_frames if 0 <= i < recording.num_frames]
    is_listed[empty_frames] = True
    listed_frames = np.flatnonzero(is_listed)
    positions = listed_frames.astype(np.float64)
    num_frames = recording.num_frames
    fps = options.fps or recording.fps or options.default_fps
    time_axis = TimeAxis(recording.first_frame, frame_origin=recording.frame_origin)

    if recording.time is not None and len(recording.time):
        frames, rows = np.unique(recording.frame, return_index=True)
        seconds = recording.time[rows].astype(np.float64)
        start_time = float(seconds[0] - (frames[0] / fps if fps else 0))
        frame_numbers: tuple[int, ...] = ()
        # An explicit fps overrides the timestamps too.
        if (
            not options.fps
            and frames[-1] - frames[0] == num_frames - 1
            and _is_uneven(frames, seconds)
        ):
            duration = float(seconds[-1] - start_time)
            num_frames = round(duration * np.median(np.diff(frames) / np.diff(seconds))) + 1
            check_limit("frames", num_frames, "split the recording")
            fps = (num_frames - 1) / duration
            positions = (np.interp(listed_frames, frames, seconds) - start_time) * fps
            numbers = np.interp(np.arange(num_frames), positions, listed_frames).round()
            frame_numbers = tuple((numbers.astype(np.int64) + recording.first_frame).tolist())
            recording.notes["unevenly timed frames resampled to a constant rate"] += len(frames)
        time_axis = TimeAxis(recording.first_frame, start_time, frame_numbers)

    max_step = _compute_file_max_step(np.diff(positions), recording.omits_empty_frames)
    return FrameGrid(listed_frames, positions, max_step, num_frames, fps, time_axis)


def _is_uneven(frames: np.ndarray, seconds: np.ndarray) -> bool:
    """False also for timestamps that are too coarse to distinguish the frames."""
    if len(frames) < 3 or (np.diff(seconds) <= 0).any():
        return False
    time_range = seconds.item(0), seconds.item(-1)
    frame_range = frames.item(0), frames.item(-1)
    expected_frames = np.interp(seconds, time_range, frame_range)
    return bool(np.abs(frames - expected_frames).max() > _MAX_JITTER_FRAMES)


def compute_max_step(steps: np.ndarray) -> float:
    """The longest step that is interpolated, given the ``[N]`` steps between poses, in frames."""
    if not len(steps):
        return _MAX_STEP_RATIO
    sorted_steps = np.sort(steps)
    last_index = len(steps) - 1
    median = sorted_steps.item(last_index // 2)
    typical_step = min(sorted_steps.item(int(0.9 * last_index)), 2 * median)
    return _MAX_STEP_RATIO * max(typical_step, 1)


def _compute_file_max_step(steps: np.ndarray, omits_empty_frames: bool) -> float:
    if not len(steps):
        return 0
    if omits_empty_frames:  # Only a fixed stride distinguishes skipped frames from empty ones.
        stride = int(np.gcd.reduce(steps.round().astype(np.int64)))
        return stride if len(steps) > 1 and stride <= _MAX_TYPICAL_STEP else 1
    max_step = compute_max_step(steps)
    return max_step if max_step <= _MAX_STEP_RATIO * _MAX_TYPICAL_STEP else 1


def resample_poses(poses: PoseRows, grid: FrameGrid, diagnostics: Counter[str]) -> PoseRows:
    """Interpolates ``poses``, which are sorted by track and frame, at the frames of ``grid``."""
    is_even = not grid.time_axis.frame_numbers
    if not len(poses.frame) or (is_even and len(grid.listed_frames) == grid.num_frames):
        return poses
    listed_index = grid.listed_frames.searchsorted(poses.frame)
    position = grid.positions[listed_index]
    first_frame = np.ceil(position - 1e-6).astype(np.int64)
    is_same_track = np.diff(poses.track) == 0
    step = np.diff(position)
    is_linked = is_same_track & (np.diff(listed_index) == 1) & (step <= grid.max_step)
    # Each pose yields the frames up to the next pose if it is linked to that, and otherwise one.
    frame_step = np.where(is_same_track, np.diff(first_frame), 1)
    counts = np.append(np.where(is_linked, frame_step, frame_step.clip(max=1)), 1)
    num_poses = int(counts.sum())
    if is_even:
        if num_poses == len(counts):
            return poses
        diagnostics["poses interpolated in frames that the file skips"] += num_poses - len(counts)
    check_limit("points", num_poses * poses.x.shape[1], "split the recording")

    source = poses.indices.repeat(counts)
    frame = np.arange(num_poses) + (first_frame - counts.cumsum() + counts)[source]
    linked_step = np.append(np.where(is_linked, step, np.inf), np.inf)
    weight = ((frame - position[source]) / linked_step[source]).clip(0, 1).astype(np.float32)
    x = np.empty((num_poses, *poses.x.shape[1:]), np.float32)
    score = np.empty(x.shape[:2], np.float32)
    chunk_size = _CHUNK_POINTS // x.shape[1]
    for start in range(0, num_poses, chunk_size):
        chunk = slice(start, start + chunk_size)
        x[chunk], score[chunk] = _interpolate(poses, source[chunk], weight[chunk])
    return PoseRows(x, score, frame, poses.track[source])


def _interpolate(
    poses: PoseRows, rows: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Blends each row with the next. A joint that is missing in either takes the nearer one."""
    next_rows = rows + (weight > 0)
    score = poses.score[rows]
    next_score = poses.score[next_rows]
    is_shared = (score > 0) & (next_score > 0)
    weight = weight[:, None]
    rounded_weight = weight.round()
    weight = np.where(is_shared, weight, rounded_weight)
    next_weight = weight[..., None]
    x = poses.x[rows]
    next_x = poses.x[next_rows]
    x *= 1 - next_weight
    x += next_x * next_weight
    return x, score + weight * (next_score - score)


def fill_joint_gaps(poses: PoseRows, max_gap: int, diagnostics: Counter[str]) -> PoseRows:
    """Interpolates each joint over up to ``max_gap`` frames. ``poses`` are sorted by track."""
    is_boundary = (np.diff(poses.track) != 0) | (np.diff(poses.frame) > max_gap + 1)
    starts = np.flatnonzero(is_boundary) + 1
    spans = map(poses.select, np.split(poses.indices, starts))
    filled_spans = [_fill_span(span, max_gap, diagnostics) for span in spans]
    return PoseRows(*map(np.concatenate, zip(*filled_spans, strict=True)))


def _fill_span(poses: PoseRows, max_gap: int, diagnostics: Counter[str]) -> PoseRows:
    """Fills the gaps of one track's ``poses``, which are at most ``max_gap`` frames apart."""
    first_frame = poses.frame.item(0)
    num_frames = poses.frame.item(-1) + 1 - first_frame
    check_limit("points", num_frames * poses.x.shape[1], "lower max_gap")
    x = np.zeros((num_frames, *poses.x.shape[1:]), np.float32)
    score = np.zeros(x.shape[:2], np.float32)
    indices = poses.frame - first_frame
    x[indices] = poses.x
    score[indices] = poses.score
    filled = fill_gaps(torch.from_numpy(x), torch.from_numpy(score), max_gap)
    filled_x, filled_score = (tensor.numpy() for tensor in filled)
    diagnostics["missing joints interpolated (max_gap)"] += int((filled_score > score).sum())
    frame = np.arange(first_frame, first_frame + num_frames)
    track = np.full(num_frames, poses.track.item(0))
    is_present = np.any(filled_score, axis=1)
    return PoseRows(filled_x, filled_score, frame, track).select(is_present)
