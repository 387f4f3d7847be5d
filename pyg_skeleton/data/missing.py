"""The missing-joint rule, shared by files, arrays, online inference and the ONNX graph."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pyg_skeleton.data.constants import get_constant
from pyg_skeleton.errors import InputError
from pyg_skeleton.limits import MAX_COORDINATE

# Besides 0, tools write one of these for both x and y of an undetected joint.
_SENTINELS = (-1, -99, -999, -1000, -9999, -10000, -99999, 9999, 99999)
# As a fraction of the pose's size: how far below 0 a centered pose reaches, and how far from the
# origin a joint that started there is next seen.
_CENTERING_TOLERANCE = 0.1


def mask_missing_joints(
    x: Tensor,
    score: Tensor,
    min_score: float = 0.0,
    roots: Sequence[int] = (),
    has_sentinels: bool = True,
) -> tuple[Tensor, Tensor]:
    """Sets the coordinates and the score of every missing joint to 0.

    A joint is missing if a coordinate is NaN, if its score is not positive or below ``min_score``,
    or if it is at a sentinel position such as (0, 0) or (-1, -1). A joint on which the data is
    centered stays visible at the origin. A NaN score counts as 1. The function can be exported to
    ONNX.

    Args:
        x: Coordinates ``[..., T, V, C]``.
        score: Confidences ``[..., T, V]``.
        min_score: The lowest score of a visible joint. (default: ``0.0``)
        roots: The layout's root joints. (default: ``()``)
        has_sentinels: If false, only a pose that is entirely 0 is missing because of its position.
            (default: ``True``)

    Returns:
        New tensors with the shapes of ``x`` and ``score``.
    """
    score = score.masked_fill(score.isnan(), 1)
    magnitude = sum(x.abs().unbind(dim=-1), torch.zeros(()))  # NaN if a coordinate is.
    is_at_origin = (magnitude == 0) & (score > 0)
    is_located = (magnitude > 0) & (score > 0)
    if has_sentinels:
        is_located = is_located & ~_find_sentinels(x)
    is_visible = is_located
    if _may_contain_true(is_at_origin):
        is_at_origin = is_at_origin & is_located.any(dim=-1, keepdim=True)
        if has_sentinels:
            is_at_origin = is_at_origin & _find_centered_joints(x, is_located, is_at_origin, roots)
        is_visible = is_located | is_at_origin
    if min_score > 0:
        is_visible = is_visible & (score >= min_score)
    return torch.where(is_visible[..., None], x, 0), torch.where(is_visible, score, 0)


def are_clearly_visible(x: np.ndarray, score: np.ndarray) -> bool:
    """A quick sufficient test that no joint is missing, and that every magnitude is valid."""
    # NaN fails each comparison, and every sentinel has two equal coordinates.
    has_scores = score.min() > 0 and score.max() <= MAX_COORDINATE
    return bool(has_scores and np.abs(x).max() <= MAX_COORDINATE and (x[..., 0] != x[..., 1]).all())


def _may_contain_true(mask: Tensor) -> bool:
    """Whether to compute a branch that only affects ``mask``. An exported graph always does."""
    return torch.compiler.is_compiling() or bool(mask.any())


def _find_sentinels(x: Tensor) -> Tensor:
    first = x[..., 0]
    is_candidate = first == x[..., 1]
    if not _may_contain_true(is_candidate):
        return is_candidate
    is_listed = (first[..., None] == get_constant(_SENTINELS, x.dtype, x.device)).any(dim=-1)
    return is_candidate & is_listed & ((x[..., -1] == first) | (x[..., -1] == 0))


def _find_centered_joints(
    x: Tensor, is_located: Tensor, is_at_origin: Tensor, roots: Sequence[int]
) -> Tensor:
    """A ``[..., T, V]`` mask of the joints for which the origin is a true position."""
    lower = torch.where(is_located[..., None], x, MAX_COORDINATE).amin(dim=-2)
    upper = torch.where(is_located[..., None], x, -MAX_COORDINATE).amax(dim=-2)
    size = (upper - lower).amax(dim=-1, keepdim=True)  # [..., T, 1]; negative without a pose.
    tolerance = _CENTERING_TOLERANCE * size
    # Image coordinates are not negative, and a depth camera is outside the body.
    is_negative = lower[..., :2].amin(dim=-1, keepdim=True) < -tolerance
    is_near_origin = torch.maximum(lower, -upper).amax(dim=-1, keepdim=True) <= size
    # Smoothing can make a few poses in image coordinates negative, so the majority decides.
    centered_count = (is_negative & is_near_origin).long().sum(dim=-2, keepdim=True)
    pose_count = (size > 0).long().sum(dim=-2, keepdim=True)
    is_centered = 2 * centered_count > pose_count

    # Centering on every frame fixes a joint at the origin.
    is_fixed = is_at_origin.any(dim=-2, keepdim=True) & ~is_located.any(dim=-2, keepdim=True)
    is_root = get_constant(tuple(i in roots for i in range(x.size(-2))), torch.bool, x.device)
    is_unique = is_fixed.sum(dim=-1, keepdim=True) == 1
    # Of several fixed joints, only a root can be the center: the others were never detected.
    is_center = is_fixed & ((is_unique & (is_centered | is_root)) | (is_centered & is_root))

    # Centering on the first frame lets a joint move away from the origin gradually.
    num_locations = is_located.long().cumsum(dim=-2)
    is_departure = is_located & (num_locations == 1) & (x.abs().amax(dim=-1) <= tolerance)
    is_before_departure = (num_locations == 0) & is_departure.any(dim=-2, keepdim=True)
    return is_center | is_before_departure


def check_magnitude(name: str, values: Tensor) -> None:
    """Raises :class:`InputError` for infinite or huge values, which do not mark missing joints."""
    is_too_large = values.abs() > MAX_COORDINATE
    if is_too_large.any():
        raise InputError(
            f"{name} must be finite with abs(value) <= {MAX_COORDINATE:g}, got "
            f"{values[is_too_large][0]:g}; use NaN for missing joints"
        )
