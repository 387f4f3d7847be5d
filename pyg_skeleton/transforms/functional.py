"""The transforms as functions of ``x [..., M, T, V, C]`` and ``score [..., M, T, V]``.

Leading dimensions index clips. Coordinates with a score of 0 may have any finite value.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pyg_skeleton.data.constants import get_constant

Poses = tuple[Tensor, Tensor]

_CLIP_DIMS = (-4, -3, -2)  # Persons, frames and joints.
_POSE_DIMS = (-2,)

# The cross-product matrices of the x, y and z axes, for row vectors.
_CROSS_MATRICES = (
    ((0, 0, 0), (0, 0, 1), (0, -1, 0)),
    ((0, 0, -1), (0, 0, 0), (1, 0, 0)),
    ((0, 1, 0), (-1, 0, 0), (0, 0, 0)),
)


def select_frames(x: Tensor, score: Tensor, frames: Tensor) -> Poses:
    frames = frames.to(x.device)
    return x.index_select(-3, frames), score.index_select(-2, frames)


def interpolate(x: Tensor, score: Tensor, times: Tensor, blend_missing: bool = False) -> Poses:
    """Returns the poses at the fractional frame indices ``times``, by :func:`blend_poses`."""
    before = select_frames(x, score, times.floor().long())
    after = select_frames(x, score, times.ceil().long())
    return blend_poses(before, after, (times - times.floor()).to(x), blend_missing)


def blend_poses(before: Poses, after: Poses, weight: Tensor, blend_missing: bool = False) -> Poses:
    """Interpolates linearly by ``weight [..., T]``.

    A joint that is missing on either side takes the nearer side instead. With ``blend_missing``,
    it is interpolated as if it were at the origin.
    """
    x0, score0 = before
    x1, score1 = after
    weight = weight[..., None]
    if blend_missing:
        x0 = x0 * (score0 > 0)[..., None]
        x1 = x1 * (score1 > 0)[..., None]
    else:
        weight = torch.where(score0.minimum(score1) > 0, weight, (weight > 0.5).to(weight.dtype))
    return x0.lerp(x1, weight[..., None]), score0.lerp(score1, weight.to(score0.dtype))


def compute_loop_indices(length: int | Tensor, num_frames: int, start: int | Tensor = 0) -> Tensor:
    """Returns ``num_frames`` indices that cycle through ``length`` frames, from ``start``."""
    return (torch.arange(num_frames) + start) % length


def loop(x: Tensor, score: Tensor, num_frames: int) -> Poses:
    return select_frames(x, score, compute_loop_indices(x.size(-3), num_frames))


def pad(x: Tensor, score: Tensor, num_frames: int) -> Poses:
    padding = num_frames - x.size(-3)
    x = torch.nn.functional.pad(x, (0, 0, 0, 0, 0, padding))
    score = torch.nn.functional.pad(score, (0, 0, 0, padding))
    return x, score


def fill_gaps(x: Tensor, score: Tensor, max_gap: int | None = None) -> Poses:
    """Interpolates each joint over interior gaps of up to ``max_gap`` frames."""
    length = x.size(-3)
    frames = torch.arange(length, device=x.device)[:, None]
    # The nearest frames in which the joint is visible.
    before = torch.where(score > 0, frames, -1).cummax(dim=-2).values
    after = torch.where(score > 0, frames, length).flip(-2).cummin(dim=-2).values.flip(-2)
    is_fillable = (before >= 0) & (after < length)
    if max_gap is not None:
        is_fillable &= after - before - 1 <= max_gap
    before = before.where(is_fillable, frames)
    after = after.where(is_fillable, frames)
    weight = ((frames - before) / (after - before).clamp(min=1)).to(x.dtype)
    x0 = x.take_along_dim(before[..., None], dim=-3)
    x1 = x.take_along_dim(after[..., None], dim=-3)
    return x0.lerp(x1, weight[..., None]), score.gather(-2, before).minimum(score.gather(-2, after))


def center(x: Tensor, score: Tensor) -> Tensor:
    """Translates the mean of all visible joints, over all frames and persons, to the origin."""
    return x - compute_visible_mean(x, score, _CLIP_DIMS)


def scale(x: Tensor, score: Tensor, centered: bool = False) -> Tensor:
    """Divides by body size: the root mean square distance of joints from their pose's centroid.

    If the poses are single points, the distance from the clip's centroid is used instead. With
    ``centered``, :func:`center` is applied first.
    """
    # On one clip, the time is proportional to the number of ops, so all means share these.
    mask = _build_mask(score, x.dtype)
    pose_count = _count_visible(mask, _POSE_DIMS)
    clip_count = _count_visible(mask, _CLIP_DIMS)

    def compute_clip_mean(values: Tensor) -> Tensor:
        return (values * mask).sum(_CLIP_DIMS, keepdim=True) / clip_count

    def compute_rms_distance(origin: Tensor) -> Tensor:
        return compute_clip_mean((x - origin).square().sum(dim=-1, keepdim=True)).sqrt()

    if centered:
        x = x - compute_clip_mean(x)
    visible_x = x * mask
    body_size = compute_rms_distance(visible_x.sum(_POSE_DIMS, keepdim=True) / pose_count)
    clip_size = compute_rms_distance(visible_x.sum(_CLIP_DIMS, keepdim=True) / clip_count)
    size = torch.where(body_size > 1e-4 * clip_size, body_size, clip_size)
    return x / torch.where(size > 0, size, 1)


def mirror(x: Tensor, score: Tensor, order: Sequence[int], axis: int = 0) -> Poses:
    """Negates coordinate ``axis``, and permutes the joints by ``order`` to swap left and right."""
    joints = get_constant(tuple(order), torch.long, x.device)
    signs = tuple(-1 if index == axis else 1 for index in range(x.size(-1)))
    x = x.index_select(-2, joints) * get_constant(signs, x.dtype, x.device)
    return x, score.index_select(-1, joints)


def align(
    x: Tensor, score: Tensor, start: int, end: int, axis: int, about: int | None = None
) -> Tensor:
    """Rotates each clip so that the vector from joint ``start`` to ``end`` points along ``axis``.

    The vector is that of the first person and frame in which both joints are visible. The rotation
    is the minimal one, or one about the axis ``about``.
    """
    is_visible = ((score[..., start] > 0) & (score[..., end] > 0)).flatten(-2)
    is_first = is_visible & (is_visible.cumsum(dim=-1) == 1)
    vectors = (x[..., end, :] - x[..., start, :]).flatten(-3, -2)
    vector = (vectors * is_first[..., None]).sum(dim=-2)
    identity = torch.eye(x.size(-1), dtype=x.dtype, device=x.device)
    if about is not None:
        vector = vector * (1 - identity[about])
    target = identity[axis]
    parallel = vector[..., axis, None]
    perpendicular = vector - parallel * target
    norm = perpendicular.norm(dim=-1, keepdim=True)
    # An antiparallel vector does not determine the plane of rotation.
    fallback = next(row for index, row in enumerate(identity) if index not in (axis, about))
    normal = torch.where(norm > 0, perpendicular / norm.clamp(min=1e-30), fallback)
    angle = torch.atan2(norm, parallel + 0.0)[..., None]  # Adding 0 converts -0 to 0.
    outer = normal[..., :, None] * target
    projection = normal[..., :, None] * normal[..., None, :] + target.outer(target)
    rotation = identity + angle.sin() * (outer - outer.mT) + (angle.cos() - 1) * projection
    return x @ rotation[..., None, None, :, :]


def rotate(x: Tensor, degrees: Tensor) -> Tensor:
    """Rotates by ``degrees [..., 3]`` about x, y and z, in that order. 2-D uses only the last."""
    angles = degrees.to(x).deg2rad()[..., None, None]
    cross = get_constant(_CROSS_MATRICES, x.dtype, x.device)
    # Rodrigues' formula for the three axes at once, which needs few kernels.
    identity = torch.eye(3, dtype=x.dtype, device=x.device)
    matrices = identity + angles.sin() * cross + (1 - angles.cos()) * (cross @ cross)
    about_x, about_y, about_z = matrices.unbind(-3)
    rotation = about_z[..., :2, :2] if x.size(-1) == 2 else about_x @ about_y @ about_z
    return (x.flatten(-4, -2) @ rotation).view(x.shape)


def compute_visible_mean(values: Tensor, score: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Averages ``values`` over ``dims``, counting only joints whose ``score`` is positive."""
    mask = _build_mask(score, values.dtype)
    return (values * mask).sum(dims, keepdim=True) / _count_visible(mask, dims)


def _build_mask(score: Tensor, dtype: torch.dtype) -> Tensor:
    return (score > 0)[..., None].to(dtype)


def _count_visible(mask: Tensor, dims: tuple[int, ...]) -> Tensor:
    return mask.sum(dims, keepdim=True).clamp(min=1)
