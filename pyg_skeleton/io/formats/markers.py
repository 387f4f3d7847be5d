"""Building a recording from the named markers of a motion capture system."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.recording import Recording

# Vicon's and OptiTrack's names for trajectories that belong to no marker.
_UNLABELED_MARKER = re.compile(r"(.*:)?(\*\d+|unlabel+ed[ _]?\d*|)", re.IGNORECASE)


def build_from_markers(
    names: Sequence[str],
    x: np.ndarray,
    time_fields: Mapping[str, Any],
    unit: str,
    other_quantities: Mapping[str, str] | None = None,
) -> Recording:
    """Builds a recording with one track per subject, if the names have the form ``subject:marker``.

    Args:
        names: The name of each point.
        x: ``[T, V, 3]`` coordinates.
        time_fields: The result of :func:`~pyg_skeleton.io.timing.index_frames` for the T frames.
        unit: The coordinates' unit. It is reported, not converted.
        other_quantities: The quantity of each point that is not a position, by name.
    """
    excluded = {name: "unlabeled" for name in names if _UNLABELED_MARKER.fullmatch(name)}
    excluded |= other_quantities or {}
    unique_names = deduplicate_names(names)
    markers = {unique_names[i]: i for i, name in enumerate(names) if name not in excluded}
    if not markers:
        raise InputError(f"none of the file's {len(names)} points is a labeled marker")
    subjects = _group_by_subject(markers)
    joints = list(next(iter(subjects.values())))
    indices = [[subject[joint] for joint in joints] for subject in subjects.values()]
    tracks = np.take(x, indices, axis=1).swapaxes(0, 1)
    track_names = [name for name in subjects if name]
    recording = Recording.from_tracks(tracks, joints=joints, track_names=track_names)
    for key, value in time_fields.items():
        is_per_frame = isinstance(value, np.ndarray)
        setattr(recording, key, np.tile(value, len(subjects)) if is_per_frame else value)
    role = f"x, y, z in {unit}" if unit else "x, y, z"
    recording.column_roles = [
        (name, f"unused ({excluded[name]})" if name in excluded else role) for name in names
    ]
    recording.notes["points ignored that are not labeled markers"] += len(names) - len(markers)
    return recording


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Appends ``#2``, ``#3`` and so on to repeated names."""
    counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        counts[name] += 1
        unique_names.append(f"{name}#{counts[name]}" if counts[name] > 1 else name)
    return unique_names


def _group_by_subject(markers: dict[str, int]) -> dict[str, dict[str, int]]:
    """One unnamed subject with all markers, unless all subjects have the same markers."""
    subjects: dict[str, dict[str, int]] = defaultdict(dict)
    for name, index in markers.items():
        subject, _, marker = name.rpartition(":")
        subjects[subject][marker] = index
    has_equal_markers = len(set(map(frozenset, subjects.values()))) == 1
    return subjects if has_equal_markers and "" not in subjects else {"": markers}
