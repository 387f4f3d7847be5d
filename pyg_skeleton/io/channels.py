"""The meaning of the values of each joint, where a file does not name them."""

from collections.abc import Sequence

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.column_roles import build_ambiguity_error
from pyg_skeleton.layout import Layout
from pyg_skeleton.recipes import Reading

CHANNEL_COUNTS = range(2, 6)
CHANNEL_NAMES = {"x": "x", "y": "y", "z": "z", "s": "score", "_": "skipped"}

# The layouts of estimators that write two coordinates and a score, and those of depth cameras.
_2D_LAYOUTS = ("body25", "coco17", "coco_wholebody", "halpe26", "halpe136", "mpi15", "openpose18")
_3D_LAYOUTS = ("ntu", "ntu_edge", "nw_ucla", "sbu", "utd_mhad")
_MAX_SCORE = 1.5
_MIN_PIXEL_EXTENT = 20
_MAX_NORMALIZED_COORDINATE = 1.2
_NUM_SAMPLED_POSES = 2000
_MAX_SCATTER_RATIO = 0.5
_NUM_HAND_JOINTS = 21


def infer_channels(array: np.ndarray, layout: Layout | None, options: Reading) -> str:
    """The ``channels`` of ``array [..., V, C]``. Raises an error if several are plausible."""
    num_channels = array.shape[-1]
    if options.channels:
        if len(options.channels) != num_channels:
            raise InputError(
                f"channels={options.channels!r} does not match the {num_channels} values per joint"
            )
        return options.channels

    candidates = find_plausible_channels(array, layout)
    if len(candidates) == 1:
        return candidates[0]
    readings = {describe_channels(channels): {"channels": channels} for channels in candidates}
    cause = f"the {num_channels} values per joint are ambiguous"
    raise build_ambiguity_error(cause, readings, options)


def find_plausible_channels(array: np.ndarray, layout: Layout | None) -> list[str]:
    if array.shape[-1] > 2 and _is_joint_number(array[..., 0]):
        return [f"_{channels}" for channels in _find_candidates(array[..., 1:], layout)]
    return _find_candidates(array, layout)


def get_channel_counts(options: Reading) -> Sequence[int]:
    """The possible numbers of values per joint."""
    return [len(options.channels)] if options.channels else CHANNEL_COUNTS


def describe_channels(channels: str) -> str:
    return f"({', '.join(CHANNEL_NAMES[letter] for letter in channels)})"


def split_channels(array: np.ndarray, channels: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The coordinates ``[..., V, 2 or 3]`` and the scores, if any, of ``array [..., V, C]``."""
    axis_indices = [channels.index(axis) for axis in "xyz" if axis in channels]
    x = array[..., axis_indices]
    if "s" not in channels:
        return x, None
    score = array[..., channels.index("s")]
    return x, fill_absent_scores(x, np.array(score, np.float32))


def fill_absent_scores(x: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Replaces the constant score 0 of MediaPipe's hand and face landmarks by 1, in place."""
    if np.count_nonzero(score == 0) < _NUM_HAND_JOINTS:
        return score
    pose_axes = tuple(range(score.ndim - 1))
    has_position = (np.abs(x) > 0).any(axis=-1)
    has_score = has_position & (score != 0)
    is_ever_located = has_position.any(axis=pose_axes)
    is_ever_scored = has_score.any(axis=pose_axes)
    is_unscored = is_ever_located & ~is_ever_scored
    if is_unscored.sum() >= _NUM_HAND_JOINTS:
        score[..., is_unscored] = has_position[..., is_unscored]
    return score


def has_pixels_and_scores(array: np.ndarray) -> bool:
    """Whether the third channel of ``array [..., 3]`` is a score beside pixel coordinates."""
    third = array[..., 2]
    return bool((third > 0).any() and is_score_range(third) and _is_pixels(array))


def is_score_range(values: np.ndarray, max_score: float = _MAX_SCORE) -> bool:
    return not ((values < 0).any() or (values > max_score).any())


def is_more_coherent(array: np.ndarray, other: np.ndarray, layout: Layout | None) -> bool:
    """Whether ``array [D, V, C]`` is evidently a better order of the values than ``other``."""
    scatter = _measure_scatter(array, layout)
    max_scatter = _MAX_SCATTER_RATIO * _measure_scatter(other, layout)
    return bool((scatter < max_scatter).any())


def _measure_scatter(array: np.ndarray, layout: Layout | None) -> np.ndarray:
    """The variance across joints and the squared bone length. A wrong order raises both."""
    sample = array[:_NUM_SAMPLED_POSES].astype(float)
    is_missing = ~np.isfinite(sample) | (sample == 0)
    sample = np.ma.masked_array(sample, is_missing)
    measures = [sample.var(axis=1)]
    if layout and layout.num_joints == array.shape[1]:
        source, target = layout.edge_index.numpy()
        bones = sample[:, source] - sample[:, target]
        measures.append(bones**2)
    return np.array([values.mean() if values.count() else 0 for values in measures])


def _find_candidates(array: np.ndarray, layout: Layout | None) -> list[str]:
    if array.shape[-1] == 2:
        return ["xy"]
    if array.shape[-1] == 3:
        return _find_candidates_of_three(array, layout)
    if array.shape[-1] == 4:
        # COCO's visibility flags and the Kinect's tracking states go up to 2.
        return ["xyzs"] if is_score_range(array[..., 3], 2) else ["xyz_", "_xyz", "xyzs"]
    # MediaPipe's landmarks end in visibility and presence.
    return ["xyzs_"] if is_score_range(array[..., 3:], 1) else ["xyz__", "xyzs_", "xy___"]


def _find_candidates_of_three(array: np.ndarray, layout: Layout | None) -> list[str]:
    third = array[..., 2]
    name = layout.name if layout else None
    is_positive = third > 0
    if not is_positive.any():
        return ["xyz"]
    if has_pixels_and_scores(array):
        return ["xys"]
    values = third[is_positive]
    if is_score_range(third, 2) and values.max() == 2 and not (values % 1).any():
        return ["xys"] if _is_pixels(array) else ["xys", "xyz"]  # COCO's visibility flags.
    if name in _3D_LAYOUTS or not is_score_range(third):
        return ["xyz"]
    # Scores, unlike depths, are concentrated near the top of [0, 1].
    median, upper_quartile = np.quantile(values, [0.5, 0.75])
    is_normalized = not _exceeds_extent(array, _MAX_NORMALIZED_COORDINATE)
    is_high = upper_quartile > 0.98 or (is_normalized and (median > 0.6 or upper_quartile > 0.85))
    is_score_like = is_high and values.max() <= 1
    if not is_score_like and name not in _2D_LAYOUTS:
        return ["xyz"]
    return ["xys", "yxs", "xyz"] if array.shape[-2] == 17 else ["xys", "xyz"]  # MoveNet's is yxs.


def _is_pixels(array: np.ndarray) -> bool:
    return _exceeds_extent(array, _MIN_PIXEL_EXTENT)


def _exceeds_extent(array: np.ndarray, extent: float) -> bool:
    magnitudes = np.abs(array[..., :2])
    return bool((magnitudes > extent).any())


def _is_joint_number(values: np.ndarray) -> bool:
    offsets = values - np.arange(values.shape[-1])
    return values.shape[-1] > 2 and values.size > 0 and any((offsets == i).all() for i in (0, 1))
