"""Poses from table columns that each hold one axis of one joint."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.recording import Recording, enumerate_unique, index_tracks
from pyg_skeleton.io.timing import index_frames
from pyg_skeleton.limits import check_limit

SCORE_NAMES = (
    "score", "confidence", "conf", "likelihood", "visibility", "visible", "vis", "prob",
    "probability", "v", "c", "s",
)  # fmt: skip
VISIBILITY_NAMES = ("visibility", "vis", "v")
_SCORE_CHANNEL = 3
_CHANNELS = {"x": 0, "y": 1, "z": 2} | dict.fromkeys(SCORE_NAMES, _SCORE_CHANNEL)


class Column(NamedTuple):
    track: str
    joint: str
    axis: str


def build_from_columns(
    columns: Sequence[Column],
    values: np.ndarray,
    frame: np.ndarray | None = None,
    track_ids: Sequence[str] | None = None,
    **metadata: Any,
) -> Recording:
    """Builds a recording from ``values [num_rows, num_columns]``.

    Args:
        columns: The meaning of each column.
        values: The cells.
        frame: The frame number of each row. By default, each track's rows are consecutive frames.
        track_ids: The track of each row, if the columns do not name one.
        **metadata: Fields of :class:`Recording`.
    """
    tracks = enumerate_unique(column.track for column in columns)
    joints = list(enumerate_unique(column.joint for column in columns))
    x, score = gather_poses(columns, lambda i: values[:, i], len(values), joints)
    if track_ids is not None:
        metadata |= index_tracks(track_ids)
    if frame is None:
        frame = count_occurrences(metadata.get("track", np.zeros(len(values), np.int64)))
    if "" not in tracks:
        metadata |= {"track": np.arange(len(tracks)).repeat(len(values)), "track_names": [*tracks]}
    if not all(map(str.isdecimal, joints)):
        metadata["joints"] = joints
    return Recording(x, score, **index_frames(np.tile(frame, len(tracks))), **metadata)


def gather_poses(
    columns: Sequence[Column],
    get_values: Callable[[int], np.ndarray],
    num_rows: int,
    joints: Sequence[str],
) -> tuple[np.ndarray, np.ndarray]:
    """Coordinates ``[tracks * num_rows, V, C]`` and scores. Joints without columns are NaN."""
    tracks = enumerate_unique(column.track for column in columns)
    joint_indices = enumerate_unique(joints)
    indices = [
        (tracks[c.track], joint_indices[c.joint], _CHANNELS[c.axis.lower()]) for c in columns
    ]
    num_coords = 3 if any(column.axis.lower() == "z" for column in columns) else 2
    _check_columns(columns, indices, num_coords)
    check_limit("points", len(tracks) * num_rows * len(joints), "split the recording")

    x = np.full((len(tracks), num_rows, len(joints), num_coords), np.nan, np.float32)
    score = np.ones(x.shape[:-1], np.float32)
    for i, (track, joint, channel) in enumerate(indices):
        target = score if channel == _SCORE_CHANNEL else x[..., channel]
        with np.errstate(over="ignore"):
            target[track, :, joint] = get_values(i)
    return x.reshape(-1, *x.shape[2:]), score.reshape(-1, len(joints))


def encode_values(values: np.ndarray) -> np.ndarray:
    """Numbers the distinct values in order of first appearance."""
    if values.dtype == object:
        codes = enumerate_unique(values)
        return np.fromiter(map(codes.get, values), np.int64, len(values))
    _, first_rows, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first_rows.argsort().argsort()[inverse]


def encode_rows(columns: Sequence[np.ndarray], num_rows: int) -> np.ndarray:
    """Numbers the distinct combinations of ``columns`` in order of first appearance."""
    codes = np.zeros(num_rows, np.int64)
    for values in columns:
        codes = encode_values(codes * num_rows + encode_values(values))
    return codes


def count_repeats(columns: Sequence[np.ndarray]) -> int:
    """The number of rows of ``columns`` that equal an earlier row."""
    num_rows = len(columns[0])
    return num_rows - int(encode_rows(columns, num_rows).max()) - 1


def count_occurrences(codes: np.ndarray) -> np.ndarray:
    """For each item, the number of earlier items that equal it."""
    order = codes.argsort(kind="stable")
    counts = np.empty(len(codes), np.int64)
    sorted_codes = codes[order]
    counts[order] = np.arange(len(codes)) - sorted_codes.searchsorted(sorted_codes)
    return counts


def _check_columns(
    columns: Sequence[Column], indices: Sequence[tuple[int, int, int]], num_coords: int
) -> None:
    counts = Counter(indices)
    for column, (track, joint, channel) in zip(columns, indices, strict=True):
        if counts[track, joint, channel] > 1:
            raise InputError(f"joint {column.joint!r} has more than one {column.axis} column")
        for axis in "xyz"[:num_coords]:
            if (track, joint, _CHANNELS[axis]) not in counts:
                raise InputError(f"joint {column.joint!r} has no {axis} column")
