"""Arrays without metadata, in NumPy files: a clip per file, or a directory with a frame per file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.io.channels import (
    CHANNEL_COUNTS,
    CHANNEL_NAMES,
    get_channel_counts,
    has_pixels_and_scores,
    infer_channels,
    split_channels,
)
from pyg_skeleton.io.column_roles import Readings, build_ambiguity_error
from pyg_skeleton.io.formats.tables import parse_table
from pyg_skeleton.io.numpy_files import load_npy, open_npz, read_npz_array
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.table import Table
from pyg_skeleton.io.timing import index_frames
from pyg_skeleton.io.validation import check_numeric
from pyg_skeleton.layout import Layout
from pyg_skeleton.limits import check_limit
from pyg_skeleton.recipes import Reading

_COORDINATE_KEYS = ("x", "keypoints", "keypoint", "poses", "joints", "data", "reconstruction")
_SCORE_KEYS = ("score", "scores", "keypoint_score", "keypoint_scores", "confidence")
_AGCN_NUM_FRAMES = 300
_MOVENET_FRAME_SHAPE = (1, 1, 17, 3)
_AXIS_ROLES = ("track", "frame", "joint")
_MAX_CONSTANT_PERSONS = 16
_INFERRED_SCORE_MESSAGE = "third channel interpreted as scores (channels)"


def read_npy(path: Path, layout: Layout | None, options: Reading) -> Recording:
    return parse_numpy(load_npy(path), layout, options)


def read_npz(path: Path, layout: Layout | None, options: Reading) -> Recording:
    with open_npz(path) as archive:
        keys = {key.lower(): key for key in archive}
        if "x_test" in keys:
            raise InputError("the file is a dataset; open it with SkeletonDataset or --data")
        coordinate_key = _find_key(keys, _COORDINATE_KEYS)
        if coordinate_key is None and len(keys) != 1:
            raise InputError(
                f"expected an array named 'x' or 'keypoints', got {', '.join(archive) or 'no arrays'}"
            )
        coordinate_key = coordinate_key or next(iter(archive))
        array = read_npz_array(archive, coordinate_key)
        score_key = _find_key(keys, _SCORE_KEYS)
        score = read_npz_array(archive, score_key) if score_key else None
        fps = None
        if "fps" in keys:
            fps = float(check_numeric("fps", read_npz_array(archive, keys["fps"])).item())
    recording = parse_numpy(array, layout, options, score)
    recording.fps = fps or recording.fps
    roles = {coordinate_key: "poses", score_key: "score", keys.get("fps"): "fps"}
    recording.column_roles += [(key, roles.get(key, "unused")) for key in keys.values()]
    if unused := [key for key in keys.values() if key not in roles]:
        recording.notes[f"other arrays ignored: {', '.join(unused)}"] = len(unused)
    return recording


def is_frame_array(path: Path) -> bool:
    """Whether a ``.npy`` file has the shape of one frame: flat, or ``[V, C]``."""
    try:
        shape = load_npy(path).shape
    except InputError:  # Reading the file reports the damage.
        return False
    is_pose = len(shape) == 2 and shape[1] in CHANNEL_COUNTS
    return len(shape) == 1 or is_pose or shape == _MOVENET_FRAME_SHAPE


def read_frame_arrays(
    paths: Sequence[Path], numbers: Sequence[int], layout: Layout | None, options: Reading
) -> Recording:
    """Reads one frame from each of ``paths``, whose frame numbers are ``numbers``."""
    frames: list[np.ndarray] = []
    for _, path in sorted(zip(numbers, paths, strict=True)):
        with add_error_context(path.name):
            frame = load_npy(path)
            if frames and frame.shape != frames[0].shape:
                raise InputError(f"expected shape {list(frames[0].shape)}, got {list(frame.shape)}")
            check_limit("bytes", frame.nbytes * len(paths))
            frames.append(np.array(frame))
    if layout and frames[0].ndim == 2 and len(frames[0]) != layout.num_joints:
        raise InputError(f"each file has {len(frames[0])} joints, but layout is {layout}")
    recording = parse_numpy(np.stack(frames), layout, options)
    sorted_numbers = np.sort(numbers)
    return replace(recording, **index_frames(sorted_numbers[recording.frame]))


def parse_numpy(
    array: np.ndarray, layout: Layout | None, options: Reading, score: np.ndarray | None = None
) -> Recording:
    """Parses a user's array of any supported shape. Flat rows are a table without a header."""
    if array.dtype.kind not in "fiu" or not 1 <= array.ndim <= 5:
        raise _build_shape_error(array)
    if array.ndim < 3:
        if score is not None or not array.size:
            raise _build_shape_error(array)
        table = np.atleast_2d(array)
        check_limit("joints", table.shape[1] // CHANNEL_COUNTS[-1])
        return parse_table(Table.from_array(table), layout, options)
    if array.shape[1:] == _MOVENET_FRAME_SHAPE:
        array = array[:, 0, 0]
        options = replace(options, channels=options.channels or "yxs")
    elif array.ndim == 5:
        if len(array) != 1:
            raise InputError(
                f"the file contains {len(array)} clips; open it as a dataset, with its label pickle "
                "in the same directory"
            )
        return parse_channels_first(array[0], options)
    axes = _find_axes(array, layout, options)
    array = array.transpose(axes)
    if score is not None and score.ndim == array.ndim - 1:
        score_axes = axes[:-1]
        score = score.transpose([sorted(score_axes).index(axis) for axis in score_axes])
    is_score_inferred = False
    if layout and score is None and not options.channels and array.shape[-1] in CHANNEL_COUNTS:
        options = replace(options, channels=infer_channels(array, layout, options))
        is_score_inferred = options.channels == "xys"
    recording = parse_array(array, options, score)
    recording.has_unreliable_ids = True
    recording.notes[_INFERRED_SCORE_MESSAGE] += is_score_inferred
    return recording


def parse_array(
    array: np.ndarray, options: Reading, score: np.ndarray | None = None, **metadata: Any
) -> Recording:
    """Parses ``[T, V, C]`` or ``[M, T, V, C]``. A third channel is z, except beside pixels."""
    has_valid_shape = array.ndim in (3, 4) and (
        options.channels or array.shape[-1] in CHANNEL_COUNTS
    )
    if not has_valid_shape or array.dtype.kind not in "fiu":
        raise _build_shape_error(array)
    if score is not None:
        check_numeric("score", score)
    if array.ndim == 3:
        array = array[None]
        score = None if score is None else score[None]
    is_inferred = not options.channels and array.shape[-1] == 3
    if is_inferred:
        channels = "xys" if score is None and has_pixels_and_scores(array) else "xyz"
    else:
        channels = infer_channels(array, None, options)
    x, channel_score = split_channels(array, channels)
    score = score if channel_score is None else channel_score
    recording = Recording.from_tracks(x, score, min_track=0, **metadata)
    recording.column_roles = [(f"channel {i}", CHANNEL_NAMES[c]) for i, c in enumerate(channels)]
    is_score_inferred = is_inferred and channels == "xys"
    recording.notes[_INFERRED_SCORE_MESSAGE] += is_score_inferred
    return recording


def parse_channels_first(sample: np.ndarray, options: Reading) -> Recording:
    """Parses ST-GCN's ``[C, T, V, M]``, in which the third channel of 18 joints is the score."""
    array = np.array(check_numeric("the array", sample))
    array = strip_padding(array.transpose(3, 1, 2, 0))
    if array.shape[2:] == (18, 3) and not options.channels and (array[..., 2] >= 0).all():
        return parse_array(array[..., :2], options, array[..., 2])
    return parse_array(array, options)


def parse_kinect_array(x: np.ndarray, **metadata: Any) -> Recording:
    """Parses ``[T, V, 3]``, in which the Kinect writes (0, 0, 0) for an untracked joint."""
    return Recording.from_tracks(x[None], np.asarray(x[None].any(axis=-1)), **metadata)


def strip_padding(array: np.ndarray) -> np.ndarray:
    """Removes trailing zero frames, or 2s-AGCN's repetition of the clip, from ``[M, T, V, C]``."""
    length = np.flatnonzero(array.any(axis=(0, 2, 3))).max(initial=0) + 1
    if length == _AGCN_NUM_FRAMES:
        equals_first_frame = (array == array[:, :1]).all(axis=(0, 2, 3))
        for period in np.flatnonzero(equals_first_frame)[1:]:
            if period > 1 and np.array_equal(array[:, period:], array[:, :-period]):
                return array[:, :period]
    return array[:, :length]


def _find_key(keys: Mapping[str, str], candidates: Sequence[str]) -> str | None:
    return next((keys[name] for name in candidates if name in keys), None)


def _find_axes(array: np.ndarray, layout: Layout | None, options: Reading) -> list[int]:
    """The permutation to ``[T, V, C]`` or ``[M, T, V, C]``."""
    shape = array.shape
    roles = _AXIS_ROLES[4 - array.ndim :]
    names = {f"axis{axis}": axis for axis in range(array.ndim)}
    columns = options.columns or {}
    fixed = {i: names[str(columns[r])] for i, r in enumerate(roles) if str(columns.get(r)) in names}
    channel_counts = get_channel_counts(options)
    default = list(range(array.ndim))
    orders = [
        list(order)
        for order in permutations(default)
        if all(order[i] == axis for i, axis in fixed.items())
        and shape[order[-1]] in channel_counts
        and (layout is None or shape[order[-2]] == layout.num_joints)
    ]
    cause = f"the axes of shape {list(shape)} are ambiguous, and clips need one file each"
    if orders and fixed:
        return orders[0]
    if default in orders:
        has_many_tracks = array.ndim == 4 and len(array) > _MAX_CONSTANT_PERSONS
        is_always_present = has_many_tracks and (np.abs(array) > 0).any(axis=(2, 3)).all()
        if array.ndim == 3 or (shape[0] <= max(shape[1], 2) and not is_always_present):
            return default
        orders = [[1, 0, 2, 3], default]
    elif not orders or not layout:
        return default
    elif shape[-1] in channel_counts:
        cause = f"the file has {shape[-2]} joints, but layout is {layout}"
    elif len(orders) == 1:
        return orders[0]
    readings: Readings = {}
    for order in orders:
        axes = dict(zip(roles, order, strict=False))
        description = " and ".join(f"{shape[axis]} {role}s" for role, axis in axes.items())
        readings[description] = {"columns": {role: f"axis{axis}" for role, axis in axes.items()}}
    raise build_ambiguity_error(cause, readings, options)


def _build_shape_error(array: np.ndarray) -> InputError:
    return InputError(
        "expected a numeric array of shape [frames, values], [frames, joints, 2 to 5] or [persons, "
        f"frames, joints, 2 to 5], got {array.dtype} of shape {list(array.shape)}; save several "
        "clips as one file each"
    )
