"""Projecting clips to 2-D plot coordinates."""

from collections.abc import Sequence

import numpy as np
import scipy  # Its submodules are slow to import, and load on first use.

from pyg_skeleton.data import SkeletonData
from pyg_skeleton.layout import Layout

_UPPER_JOINTS = ("head", "nose", "neck", "shoulder")
_LOWER_JOINTS = ("ankle", "foot", "knee", "hip")
DEFAULT_VIEW = (25.0, 10.0)
# The viewport follows a subject whose path is this many times as large as the subject.
_MIN_TRAVEL_RATIO = 1.5
_VIEWPORT_MARGIN = 0.08
_SMOOTHING_FRAMES = 15


def project_clip(clip: SkeletonData, view: Sequence[float] = DEFAULT_VIEW) -> np.ndarray:
    """Return ``[M, T, V, 2]`` positions with y up, NaN where missing.

    ``view`` is the camera's azimuth and elevation in degrees, for a 3-D clip.
    """
    x = clip.to_array().numpy(force=True)
    if clip.layout.name == "mediapipe33":  # Its depth is too noisy for an oblique view.
        x = x[..., :2]
    if x.shape[-1] == 2 and clip.image_size:  # Image coordinates have y down in any posture.
        return x * (1, -1)
    up_axis, sign = _estimate_up_axis(x, clip.layout)
    if x.shape[-1] == 2:
        return x * (1, sign if up_axis == 1 else -1)
    azimuth, elevation = np.radians(view)
    lateral, depth = (x[..., axis] for axis in range(3) if axis != up_axis)
    view_x = lateral * np.cos(azimuth) + depth * np.sin(azimuth)
    view_depth = depth * np.cos(azimuth) - lateral * np.sin(azimuth)
    view_y = sign * x[..., up_axis] * np.cos(elevation) + view_depth * np.sin(elevation)
    return np.stack([view_x, view_y], axis=-1)


def compute_viewports(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper corners ``[T, 2]`` of equally large views of ``[M, T, V, 2]``."""
    lower = np.fmin.reduce(points, axis=(0, 2))
    upper = np.fmax.reduce(points, axis=(0, 2))
    path_lower = np.nanmin(lower, axis=0)
    path_size = np.nanmax(upper, axis=0) - path_lower
    subject_size = np.nanmax(upper - lower, axis=0).max()
    margin = _VIEWPORT_MARGIN * subject_size or 1
    is_followed = path_size > _MIN_TRAVEL_RATIO * subject_size
    size = np.where(is_followed, subject_size, path_size)

    frames = np.arange(len(lower))
    is_visible = ~np.isnan(lower[:, 0])
    centers = (lower + upper)[is_visible] / 2
    filled = np.stack([np.interp(frames, frames[is_visible], values) for values in centers.T], 1)
    smoothed = scipy.ndimage.uniform_filter1d(filled, _SMOOTHING_FRAMES, axis=0, mode="nearest")
    corners = smoothed - size / 2
    # Smoothing must not move a joint out of view.
    corners = np.fmin(np.fmax(corners, upper - size), lower)
    corners = np.where(is_followed, corners, path_lower)
    return corners - margin, corners + size + margin


def _estimate_up_axis(x: np.ndarray, layout: Layout) -> tuple[int, int]:
    """Return the axis and sign from the legs to the head, over the first quarter of the clip.

    Without such joints, y is assumed to point up in 3-D and down in image coordinates.
    """
    default = 1, (1 if x.shape[-1] == 3 else -1)
    upper = _find_joints(layout, _UPPER_JOINTS)
    lower = _find_joints(layout, _LOWER_JOINTS)
    # An animal seen from above has any heading, and a flip would mirror it.
    is_animal_image = x.shape[-1] == 2 and _find_joints(layout, ("tail",))
    if is_animal_image or not (upper and lower and x.size):
        return default
    poses = np.ma.masked_invalid(x)
    vectors = poses[:, :, upper].mean(axis=2) - poses[:, :, lower].mean(axis=2)
    vectors_by_frame = vectors.swapaxes(0, 1).reshape(-1, x.shape[-1])
    valid_vectors = np.ma.compress_rows(vectors_by_frame)
    if not len(valid_vectors):
        return default
    up = np.mean(valid_vectors[: max(len(valid_vectors) // 4, 1)], axis=0)
    axis = int(np.abs(up).argmax())
    return axis, 1 if up[axis] > 0 else -1


def _find_joints(layout: Layout, keywords: tuple[str, ...]) -> list[int]:
    names = [name.lower() for name in layout.joints]
    return [index for index, name in enumerate(names) if any(key in name for key in keywords)]
