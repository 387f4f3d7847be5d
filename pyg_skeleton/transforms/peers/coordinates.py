"""The reference implementations' coordinate transforms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pyg_skeleton.data.constants import get_constant
from pyg_skeleton.errors import InputError, check_choice
from pyg_skeleton.layout import Layout
from pyg_skeleton.transforms import functional as F
from pyg_skeleton.transforms.base import PoseTransform
from pyg_skeleton.transforms.space import Align

# NTU's joint indices.
_PELVIS = 0
_SPINE = 1
_LEFT_SHOULDER = 4
_RIGHT_SHOULDER = 8
# Positive, so that a joint counts as visible, and too small to affect a model's score channel.
_FILL_SCORE = 1e-12


@dataclass
class Affine(PoseTransform):
    """Computes ``x * scale + shift``.

    Args:
        scale: One factor per axis.
        shift: One offset per axis.
    """

    scale: Sequence[float]
    shift: Sequence[float]

    exportable = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        return x * x.new_tensor(self.scale) + x.new_tensor(self.shift), score


@dataclass
class NormalizeImage(PoseTransform):
    """Maps the pixel coordinates of a 2-D clip to ``[-1, 1]``, by the clip's ``image_size``.

    Args:
        image_size: The width and height for a clip that has none. (default: ``(1920, 1080)``)
        min_score: Joints with at most this score are moved to the origin. (default: ``0.0``)
    """

    image_size: Sequence[float] = (1920, 1080)
    min_score: float = 0.0

    deterministic = True

    def with_image_size(self, image_size: Sequence[int]) -> PoseTransform:
        return replace(self, image_size=image_size)

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        _check_planar(self, x)
        x = 2 * x / x.new_tensor(self.image_size) - 1
        return x * (score > self.min_score)[..., None], score


@dataclass
class FillMissing(PoseTransform):
    """Moves missing joints to ``position``, and marks them as visible with a score of ``1e-12``.

    MMAction2 normalizes missing joints like visible ones, so its models expect them at (-1, -1).

    Args:
        position: One coordinate per axis.
    """

    position: Sequence[float]

    deterministic = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        is_visible = score > 0
        x = x.where(is_visible[..., None], x.new_tensor(self.position))
        return x, score.where(is_visible, _FILL_SCORE)


@dataclass
class CenterOnJoint(PoseTransform):
    """Subtracts the position of one joint of the first person.

    Args:
        joint: The joint, by name or index.
        per_frame: Use its position in each frame, instead of its first visible position.
            (default: ``False``)
    """

    joint: str | int
    per_frame: bool = False

    deterministic = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        joint = layout.index(self.joint)
        is_visible = score[0, :, joint] > 0
        origin = x[0, :, joint, None] * is_visible[:, None, None]
        if not self.per_frame:
            origin = origin[is_visible.int().argmax()]
        return x - origin, score


@dataclass
class AlignTorso(PoseTransform):
    """2s-AGCN's normalization of a 3-D clip with NTU's joint order.

    It centers each frame on the first person's spine joint, and aligns that person's first spine
    with z and then their shoulders with x. The second rotation tilts the spine, so repeating both
    would change the result. A clip that is already normalized, as in 2s-AGCN's arrays, is therefore
    unchanged.
    """

    deterministic = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        align_spine = Align(_PELVIS, _SPINE, axis=2)
        align_shoulders = Align(_LEFT_SHOULDER, _RIGHT_SHOULDER, axis=0)
        centered, _ = CenterOnJoint(_SPINE, per_frame=True).apply(x, score, layout)
        if centered.equal(x) and align_shoulders.apply(x, score, layout)[0].allclose(x, atol=1e-4):
            return x, score
        return align_shoulders.apply(*align_spine.apply(centered, score, layout), layout)


@dataclass
class FitBox(PoseTransform):
    """Maps the clip's bounding box to ``[-1, 1]`` on each axis.

    Args:
        min_size: A clip is unchanged if a side of its box is at most this long. (default: ``0.0``)
    """

    min_size: float = 0.0

    deterministic = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        points = x[score > 0] if score.any() else x.flatten(0, 2)
        low, high = points.aminmax(dim=0)
        if (high - low).min() <= self.min_size:
            return x, score
        return (2 * x - low - high) / (high - low), score


@dataclass
class RandomMove(PoseTransform):
    """ST-GCN's simulated camera motion for 2-D clips.

    A rotation, a scale and a translation change linearly from the first frame to the last. Their
    endpoints are drawn from evenly spaced values: three for the scale, and five for the others.

    Args:
        degrees: The maximum angle. (default: ``10.0``)
        scale: The maximum deviation of the scale from 1. (default: ``0.1``)
        shift: The maximum translation along each axis. (default: ``0.2``)
    """

    degrees: float = 10.0
    scale: float = 0.1
    shift: float = 0.2

    per_batch = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        _check_planar(self, x)
        limits = (math.radians(self.degrees), self.scale, self.shift, self.shift)
        value_counts = get_constant((5, 3, 5, 5), x.dtype, x.device)
        draws = x.new_empty((2, *x.shape[:-4], 1, 1, 1, 4)).uniform_()
        value_index = (draws * value_counts).floor()
        fractions = 2 * value_index / (value_counts - 1) - 1
        start, end = fractions * get_constant(limits, x.dtype, x.device)
        progress = torch.linspace(0, 1, x.size(-3), dtype=x.dtype, device=x.device)
        angle, scale, shift = start.lerp(end, progress[:, None, None]).split([1, 1, 2], dim=-1)
        perpendicular = x.flip(-1) * get_constant((-1, 1), x.dtype, x.device)
        rotated = x * angle.cos() + perpendicular * angle.sin()
        return rotated * (1 + scale) + shift, score


@dataclass
class ToStream(PoseTransform):
    """Replaces the coordinates by a stream. Missing joints count as zeros, as they do upstream.

    Args:
        stream: ``bone``, ``joint_motion`` or ``bone_motion``.
        parents: The parent of each joint. (default: ``None``, those of the layout)
        scores: Append the score as a third channel, and combine two scores by their
            ``difference`` or ``mean``. (default: ``None``)
    """

    stream: str
    parents: Sequence[int] | None = None
    scores: str | None = None

    deterministic = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        check_choice("stream", self.stream, ("bone", "joint_motion", "bone_motion"))
        x = x * (score > 0)[..., None]
        if self.scores:
            x = torch.cat([x, score[..., None]], dim=-1)
        if self.stream.startswith("bone"):
            parents = self.parents or get_parents(layout)
            x = self._compute_difference(x[:, :, list(parents)], x)
        if self.stream.endswith("motion"):
            motion = self._compute_difference(x[:, :-1], x[:, 1:])
            x = torch.cat([motion, torch.zeros_like(x[:, :1])], dim=1)
        return x, score.amax(dim=(1, 2), keepdim=True).expand_as(score)

    def _compute_difference(self, start: Tensor, end: Tensor) -> Tensor:
        if self.scores != "mean":
            return end - start
        return torch.cat([(end - start)[..., :2], (end + start)[..., 2:] / 2], dim=-1)


def get_parents(layout: Layout) -> list[int]:
    """Returns each joint's parent. A root is its own parent."""
    parents = {child: parent for parent, child in layout.bones}
    return [parents.get(joint, joint) for joint in range(layout.num_joints)]


def _check_planar(transform: PoseTransform, x: Tensor) -> None:
    if x.size(-1) != 2:
        raise InputError(f"{type(transform).__name__} requires 2-D clips, got {x.size(-1)}-D")
