"""Pose tables with a label column, as datasets."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

from pyg_skeleton.data import SkeletonData, TimeAxis
from pyg_skeleton.data.tracks import group_rows
from pyg_skeleton.datasets.build import Clips
from pyg_skeleton.datasets.origins import Origin, compute_recording_keys
from pyg_skeleton.datasets.samples import Sample
from pyg_skeleton.datasets.segmentation import iterate_windows, resolve_window
from pyg_skeleton.errors import InputError
from pyg_skeleton.io.annotations.split_names import parse_split, require_split
from pyg_skeleton.io.read import read_recording
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.to_clip import to_tracks
from pyg_skeleton.layout import Layout
from pyg_skeleton.recipes import Collecting

# The squared distance of consecutive rows over that of random rows of one label (von Neumann's
# ratio, halved) is 1 for independent poses and near 0 for a motion.
_MIN_STILL_RATIO = 0.75

# The interval of rows, their annotations by role, and their clip.
_Segment = tuple[int, int, dict[str, str], SkeletonData]


def read_labeled_table(
    path: Path, root: Path, layout: Layout | None, options: Collecting, diagnostics: Counter[str]
) -> Clips:
    """Yields a clip per run of one label or, for unrelated still poses, per row."""
    recording = read_recording(path, layout, options)
    is_whole_dataset = path == root
    if "label" not in recording.annotations:
        problem = "not a dataset" if is_whole_dataset else "not in a class directory"
        raise InputError(
            f"{problem}, and no column is a label; use <class>/ directories or a manifest with "
            "path and label, or name the column in columns (--columns.label)"
        )
    relative_path = Path(path.name) if is_whole_dataset else path.relative_to(root)
    name = relative_path.as_posix()
    file_split = None if is_whole_dataset else parse_split(relative_path.parts[0].split(".")[0])
    keys = compute_recording_keys(path, recording.x)
    runs = list(recording.split_by_annotations())
    has_stills = options.window in (None, 1, "1") and _has_still_poses(recording, runs)
    if has_stills:
        row_count = len(recording.x)
        diagnostics["rows read as unrelated still poses (set window to read runs)"] += row_count
        segments = _iterate_rows(recording, layout, options)
    else:
        segments = _iterate_runs(runs, layout, options, diagnostics)

    for i, (start, end, annotations, clip) in enumerate(segments):
        label = annotations["label"] or options.background
        if not label or not clip.num_persons:
            diagnostics[f"clips dropped with no {'detected person' if label else 'label'}"] += 1
            continue
        split = require_split(annotations["split"]) if "split" in annotations else None
        # A single table can only be split within itself. Several are split by file.
        group = name
        if is_whole_dataset or has_stills:
            group = f"{name}[{annotations.get('clip') or start}]"
        subject = annotations.get("subject") or None
        sample = Sample(f"{name}[{i}]", label, split or file_split, subject, group)
        yield sample, clip, Origin(name, keys, 0, start, end)
    diagnostics.update(recording.notes)


def _iterate_rows(
    recording: Recording, layout: Layout | None, options: Collecting
) -> Iterator[_Segment]:
    row_count = len(recording.x)
    rows = replace(
        recording,
        frame=np.arange(row_count),
        num_frames=row_count,
        track=np.zeros(row_count, np.int64),
        track_names=(),
        time=None,
        empty_frames=(),
        has_unreliable_ids=False,
    )
    tracks = to_tracks(rows, layout, replace(options, max_gap=0, min_track=0, retrack=False))
    for row in range(row_count):
        clip = tracks.to_clip(row, row + 1)
        clip.time_axis = TimeAxis()
        yield row, row + 1, _get_annotations(recording, row), clip


def _iterate_runs(
    runs: Sequence[Recording], layout: Layout | None, options: Collecting, diagnostics: Counter[str]
) -> Iterator[_Segment]:
    first_row = 0
    for run in runs:
        tracks = to_tracks(run, layout, options)
        diagnostics.update(run.notes)
        end_row = first_row + len(run.x)
        window = min(resolve_window(options, tracks.fps) or tracks.num_frames, tracks.num_frames)
        for start, end in iterate_windows(0, tracks.num_frames, window, diagnostics):
            yield first_row, end_row, _get_annotations(run, 0), tracks.to_clip(start, end)
        first_row = end_row


def _get_annotations(recording: Recording, row: int) -> dict[str, str]:
    return {role: str(values[row]) for role, values in recording.annotations.items()}


def _has_still_poses(recording: Recording, runs: Sequence[Recording]) -> bool:
    """Whether consecutive rows are about as different as any two rows with their label."""
    if len(np.unique(recording.frame)) < len(recording.frame):  # Several persons, or restarts.
        return False
    if median(len(run.x) for run in runs) == 1:
        return True
    if "clip" in recording.annotations or recording.time is not None:
        return False
    x = np.ma.masked_invalid(recording.x.reshape(len(recording.x), -1))
    labels = np.unique(recording.annotations["label"], return_inverse=True)[1]
    has_same_label = np.diff(labels) == 0
    steps = np.ma.diff(x, axis=0)[has_same_label]
    mean_squared_step = np.square(steps).mean()
    groups = [x[rows] for rows in group_rows(labels).values()]
    variances = np.ma.array([group.var(axis=0).mean() * len(group) for group in groups])
    pooled_variance = variances.sum() / len(x)
    return bool(mean_squared_step > _MIN_STILL_RATIO * 2 * pooled_variance)
