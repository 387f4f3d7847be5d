"""Summaries of recordings and datasets, for ``pyg-skeleton info``."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from pyg_skeleton.data.attributes import NO_LABEL
from pyg_skeleton.data.tracks import rank_tracks
from pyg_skeleton.datasets.annotation_source import has_annotations
from pyg_skeleton.datasets.annotation_summary import summarize_annotations
from pyg_skeleton.datasets.dataset import SkeletonDataset
from pyg_skeleton.datasets.directories import find_clips
from pyg_skeleton.datasets.few_examples import has_few_examples
from pyg_skeleton.datasets.registry import get_dataset_class, open_dataset
from pyg_skeleton.datasets.segmentation import read_annotated_recordings
from pyg_skeleton.datasets.sources import find_source
from pyg_skeleton.datasets.splits import list_subjects
from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.files import PathLike
from pyg_skeleton.io.annotations.split_names import SPLITS
from pyg_skeleton.io.read import format_diagnostics, read_recording
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.to_clip import to_tracks
from pyg_skeleton.layout import Layout, LayoutLike, get_layout
from pyg_skeleton.recipes import Collecting


def info(
    path: PathLike,
    root: PathLike | None = None,
    layout: LayoutLike | None = None,
    protocol: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Summarizes a recording or dataset, read with the same options as in training.

    Args:
        path: A recording, the path of a dataset, or the name of a registered dataset.
        root: The directory of a registered dataset. (default: ``None``)
        layout: As in :func:`~pyg_skeleton.read`. (default: ``None``)
        protocol: The dataset's evaluation protocol. (default: its first)
        **options: The fields of :class:`~pyg_skeleton.recipes.Collecting`.
    """
    parsed_options = Collecting.from_options(options)
    is_path = root is None and get_dataset_class(path, root) is SkeletonDataset
    if is_path and has_annotations(Path(path), parsed_options):
        recordings = read_annotated_recordings(path, layout, parsed_options, allow_overlap=True)
        describes_clips = parsed_options.window or parsed_options.background
        if not (recordings.source.is_plain_manifest or describes_clips):
            return summarize_annotations(recordings)
    elif is_path and _is_recording(Path(path), parsed_options):
        requested_layout = None if layout is None else get_layout(layout)
        recording = read_recording(Path(path), requested_layout, parsed_options)
        if "label" not in recording.annotations:
            with add_error_context(path):
                return _summarize_recording(recording, requested_layout, parsed_options)
    return _summarize_dataset(open_dataset(path, root, layout, protocol, **options))


def _is_recording(path: Path, options: Collecting) -> bool:
    if find_source(path, None, options, "default"):
        return False
    if not path.is_dir():
        return True
    clips, _ = find_clips(path)
    return len(clips) == 1 and clips[0].is_dir() and path in (clips[0], clips[0].parent)


def _summarize_layout(layout: Layout, num_coords: int) -> dict[str, Any]:
    return {
        "layout": layout.name,
        "joints": layout.num_joints,
        "bones": layout.num_bones,
        "coordinates": num_coords,
    }


def _summarize_recording(
    recording: Recording, layout: Layout | None, options: Collecting
) -> dict[str, Any]:
    tracks = to_tracks(recording, layout, options)
    ranked = rank_tracks(tracks.track, tracks.score)
    selected = np.sort(ranked[: tracks.max_persons])
    recording.notes["persons dropped (max_persons)"] += len(ranked) - len(selected)
    is_selected = np.isin(tracks.track, selected)
    visible_counts = np.count_nonzero(tracks.score, axis=1)
    visible_count = visible_counts[is_selected].sum()
    point_count = len(selected) * tracks.num_frames * tracks.layout.num_joints
    return _summarize_layout(tracks.layout, tracks.x.shape[2]) | {
        "format": recording.format,
        "frames": tracks.num_frames,
        "first_frame": tracks.time_axis.first_frame,
        "persons": len(selected),
        "tracks": [tracks.track_names[i] for i in selected],
        "missing": 1 - int(visible_count) / max(point_count, 1),
        "fps": None if math.isnan(tracks.fps) else round(tracks.fps, 3),
        "image_size": list(tracks.image_size) or None,
        "columns": list(map(list, recording.column_roles)),
        "notes": format_diagnostics(recording.notes),
    }


def _summarize_dataset(dataset: SkeletonDataset) -> dict[str, Any]:
    entries = dataset.entries
    split_counts = Counter(sample.split for sample in dataset.samples)
    splits = {split: split_counts[split] for split in SPLITS if split in split_counts}
    clip_labels = zip(dataset.samples, _list_clip_labels(dataset), strict=True)
    class_counts = Counter((y, sample.split) for sample, labels in clip_labels for y in labels)
    class_names = dict(enumerate(dataset.class_names))
    if any(y == NO_LABEL for y, _ in class_counts):
        class_names[NO_LABEL] = "(no label)"
    pose_count = sum(entry.persons * entry.frames for entry in entries)
    point_count = pose_count * dataset.skeleton.num_joints
    return _summarize_layout(dataset.skeleton, dataset.num_coords) | {
        "format": dataset.name or dataset.format,
        "clips": len(dataset),
        "frames": _summarize_counts([entry.frames for entry in entries]),
        "persons": _summarize_counts([entry.persons for entry in entries]),
        "missing": 1 - sum(entry.num_visible_joints for entry in entries) / point_count,
        "splits": splits,
        "automatic_split": dataset.automatic_split,
        "few_examples": has_few_examples(dataset),
        "classes": {
            name: {split: class_counts[y, split] for split in splits}
            for y, name in class_names.items()
        },
        "subjects": {split: list_subjects(dataset.subset(split).samples) for split in splits},
        "manifest_columns": list(map(list, dataset.manifest_columns.items())),
        "columns": _read_first_column_roles(dataset),
        "ignored_files": list(map(str, dataset.ignored_files)),
        "duplicates_across_splits": _find_duplicates_across_splits(dataset),
        "notes": format_diagnostics(dataset.notes),
    }


def _list_clip_labels(dataset: SkeletonDataset) -> list[list[int]]:
    """The indices of each clip's classes, or of the regression targets that it has a value for."""
    targets = dataset.targets
    if not targets.is_floating_point():
        return [[label] for label in dataset.labels]
    has_label = ~targets.isnan() if dataset.options.target_type == "regression" else targets == 1
    return [row.nonzero().flatten().tolist() or [NO_LABEL] for row in has_label]


def _read_first_column_roles(dataset: SkeletonDataset) -> list[list[str]]:
    """How the columns of the first valid pose file are read, unless the dataset has its own reader."""
    if dataset.name:
        return []
    for path in dataset.recording_files:
        with suppress(InputError):  # With skip_bad, the dataset has already reported it.
            recording = read_recording(path, dataset.skeleton, dataset.options)
            return list(map(list, recording.column_roles))
    return []


def _summarize_counts(counts: Sequence[int]) -> dict[str, float]:
    return {"min": min(counts), "median": median(counts), "max": max(counts)}


def _find_duplicates_across_splits(dataset: SkeletonDataset) -> list[list[str]]:
    samples_by_digest = defaultdict(list)
    for digest, sample in zip(dataset.digests, dataset.samples, strict=True):
        samples_by_digest[digest].append(sample)
    return [
        [sample.sample_id for sample in group]
        for group in samples_by_digest.values()
        if len({sample.split for sample in group}) > 1
    ]
