"""Measurements of raw poses ``x [M, T, V, C]``: body orientation, units and the amount of motion.

They use NumPy, whose overhead per call is lower, because they run for every prediction.
"""

import math
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from torch import Tensor

from pyg_skeleton.data.tracking import compute_body_size
from pyg_skeleton.layout import Layout

# Joint names, including the abbreviations of Vicon's marker set.
_LANDMARK_PATTERNS = (
    r"shoulder|neck|^[lr]sho$",
    r"hip|pelvis|^[lr][ap]si$",
    r"ankle|foot|^[lr]ank$",
)
_MAX_SAMPLED_FRAMES = 32
# The cosines between a direction and the torso and legs of a body that extends along it.
_MIN_TORSO_COSINE = 0.8
_MIN_LEG_COSINE = 0.3
# Those of a standing person, by the number of coordinates. In an image, perspective brings a
# lying person closer to the vertical.
_MIN_STANDING_COSINES = {2: 0.94, 3: 0.8}
# Legs that are shorter than this fraction of the torso point away from the camera.
_MIN_LEG_RATIO = 0.8
# Averaging this many frames suppresses the jitter of pose estimators.
_FRAMES_PER_BIN = 4

# Persons are still if `measure_motion` is below this value.
STILL_MOTION = 0.05


class Postures(NamedTuple):
    """N poses in which the torso is visible.

    Attributes:
        hips: ``[N, C]`` positions.
        torso_length: ``[N]`` distances from the hips to the shoulders.
        leg_length: ``[N]`` distances from the feet to the hips, or NaN.
        torso: ``[N, C]`` unit vectors from the hips to the shoulders.
        legs: ``[N, C]`` unit vectors from the feet to the hips; NaN without visible feet.
    """

    hips: np.ndarray
    torso_length: np.ndarray
    leg_length: np.ndarray
    torso: np.ndarray
    legs: np.ndarray

    @property
    def is_foreshortened(self) -> np.ndarray:
        return self.leg_length < _MIN_LEG_RATIO * self.torso_length

    def find_standing(self, direction: str) -> np.ndarray:
        """Return the mask of the poses with visible feet that are straight along ``direction``."""
        cosine = np.minimum(project(self.torso, direction), project(self.legs, direction))
        min_cosine = _MIN_STANDING_COSINES[self.hips.shape[1]]
        return (cosine >= min_cosine) & ~self.is_foreshortened

    def find_aligned(self, direction: str) -> np.ndarray:
        """Return the mask of the poses that extend along ``direction``, from feet to shoulders."""
        has_other_legs = project(self.legs, direction) < _MIN_LEG_COSINE
        return (project(self.torso, direction) >= _MIN_TORSO_COSINE) & ~has_other_legs

    def count_directions(self) -> dict[str, int]:
        """Return the number of poses that are aligned with each direction."""
        axes = "xyz"[: self.hips.shape[1]]
        directions = [sign + axis for axis in axes for sign in ("", "-")]
        return {direction: int(self.find_aligned(direction).sum()) for direction in directions}


def project(vectors: np.ndarray, direction: str) -> np.ndarray:
    """Return the component of ``vectors [..., C]`` along a direction such as ``z`` or ``-y``."""
    component = vectors[..., "xyz".index(direction[-1])]
    return -component if direction.startswith("-") else component


def sample_poses(x: Tensor, score: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``[N, V, C]`` coordinates and ``[N, V]`` visibility of evenly spaced frames."""
    step = math.ceil(x.size(1) / _MAX_SAMPLED_FRAMES) or 1
    points = _to_numpy(x)[:, ::step].reshape(-1, *x.shape[2:])
    return points, _to_numpy(score)[:, ::step].reshape(points.shape[:2]) > 0


def measure_postures(points: np.ndarray, is_visible: np.ndarray, layout: Layout) -> Postures:
    """Measure the result of :func:`sample_poses`. Landmarks are found by their joint names."""
    masks = _get_landmark_masks(layout.joints)
    visibility = is_visible[:, None]
    weights = masks * visibility
    with np.errstate(invalid="ignore", divide="ignore"):
        landmarks = weights @ points / weights.sum(axis=2, keepdims=True)
        vectors = landmarks[:, :2] - landmarks[:, 1:]
        lengths = np.sqrt(np.square(vectors).sum(axis=2))
        vectors /= lengths[..., None]
    rows = lengths[:, 0] > 0
    torso_length, leg_length = lengths[rows].T
    torso, legs = vectors[rows].swapaxes(0, 1)
    return Postures(landmarks[rows, 1], torso_length, leg_length, torso, legs)


def detect_units(points: np.ndarray, is_visible: np.ndarray) -> str | None:
    """Return ``pixels`` or ``normalized`` if the sampled poses look like such image coordinates."""
    visible_points = points[is_visible]
    count = len(visible_points)
    # The sign of y depends on the up axis. Estimators also place joints outside the image.
    if not count or np.count_nonzero(visible_points[:, 0] < -0.05) > 0.2 * count:
        return None
    magnitudes = np.maximum(visible_points[:, 0], abs(visible_points[:, 1]))
    if np.count_nonzero(magnitudes > 10) > 0.9 * count:
        return "pixels"
    is_normalized = magnitudes.max() < 10 and np.count_nonzero(magnitudes <= 1.05) > 0.5 * count
    return "normalized" if is_normalized else None


def measure_body_size(x: Tensor, score: Tensor) -> float | None:
    """Return the median diagonal of the bounding boxes of the poses that are at least half visible."""
    points, is_visible = sample_poses(x, score)
    masked_points = np.where(is_visible[..., None], points, np.nan)
    is_measurable = is_visible.mean(axis=1) >= 0.5
    if not is_measurable.any():
        return None
    sizes = compute_body_size(masked_points[is_measurable])
    return float(np.median(sizes)) or None


def measure_motion(x: Tensor, score: Tensor) -> float:
    """Return the largest RMS distance of a joint from its mean position, in body sizes.

    The body size is that of :class:`~pyg_skeleton.transforms.Scale`. Without one, return infinity.
    """
    num_frames = x.size(1)
    bin_size = min(max(num_frames // 4, 1), _FRAMES_PER_BIN)
    bin_starts = np.arange(0, num_frames - bin_size + 1, bin_size)
    is_visible = (_to_numpy(score) > 0).astype(np.float32)[..., None]
    counts = np.add.reduceat(is_visible, bin_starts, axis=1)
    sums = np.add.reduceat(_to_numpy(x) * is_visible, bin_starts, axis=1)
    points = sums / np.maximum(counts, 1)

    def sum_squared_deviations(axis: int) -> np.ndarray:
        total = np.maximum(counts.sum(axis, keepdims=True), 1)
        mean = (points * counts).sum(axis, keepdims=True) / total
        squared_deviations = np.square(points - mean) * counts
        return squared_deviations.sum(axis=(1, 3))

    joint_counts = counts.sum(axis=(1, 3))
    joint_variances = sum_squared_deviations(1) / joint_counts.clip(min=1)
    squared_size = float(sum_squared_deviations(2).sum(dtype=float)) / max(float(counts.sum()), 1)
    return math.sqrt(joint_variances.max() / squared_size) if squared_size > 0 else math.inf


@lru_cache(maxsize=16)
def _get_landmark_masks(joints: tuple[str, ...]) -> np.ndarray:
    """Return the ``[3, V]`` masks of the shoulders, hips and feet."""
    masks = [
        [bool(re.search(pattern, name, re.IGNORECASE)) for name in joints]
        for pattern in _LANDMARK_PATTERNS
    ]
    return np.array(masks, np.float32)


def _to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.float().numpy(force=True)
