"""Deterministic spatial transforms. Each applies one map to all frames and persons of a clip."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from pyg_skeleton.errors import InputError
from pyg_skeleton.layout import Layout
from pyg_skeleton.transforms import functional as F
from pyg_skeleton.transforms.base import PoseTransform


@dataclass
class Center(PoseTransform):
    """Translates the mean of the clip's visible joints to the origin."""

    exportable = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        return F.center(x, score), score


@dataclass
class Scale(PoseTransform):
    """Divides by body size: the root mean square distance of joints from their pose's centroid."""

    exportable = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        return F.scale(x, score), score


@dataclass
class Normalize(PoseTransform):
    """The default preprocessing: :class:`Center`, then :class:`Scale`.

    It preserves the vertical direction, trajectories and the relative positions of persons.
    """

    exportable = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        return F.scale(x, score, centered=True), score


@dataclass
class Align(PoseTransform):
    """Rotates a clip so that the vector between two joints points along an axis.

    The vector is taken from the first frame in which both joints are visible.

    Args:
        start: The joint at the vector's tail, by name or index.
        end: The joint at its head.
        axis: The target axis: 0, 1 or 2 for x, y or z. (default: ``0``)
        about: In 3-D, rotate only about this axis. The vertical axis preserves the direction of
            gravity, and so actions such as falls. (default: ``None``)
    """

    start: str | int
    end: str | int
    axis: int = 0
    about: int | None = None

    deterministic = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        _check_axis(self.axis, x)
        about = self.about if x.size(-1) == 3 else None
        if about is not None and about not in {0, 1, 2} - {self.axis}:
            raise InputError(f"about must be 0, 1 or 2 and not axis={self.axis}, got {about}")
        start = layout.index(self.start)
        end = layout.index(self.end)
        return F.align(x, score, start, end, self.axis, about), score


@dataclass
class Rotate(PoseTransform):
    """Rotates a clip about the origin.

    Args:
        degrees: Angles about x, y and z, applied in that order; 2-D clips use only the last.
            A single angle rotates 3-D clips about y, and 2-D clips in their plane.
    """

    degrees: float | Sequence[float]

    exportable = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        return F.rotate(x, x.new_tensor(expand_degrees(self.degrees, x.size(-1)))), score


@dataclass
class Mirror(PoseTransform):
    """Reflects a clip, and swaps the layout's left and right joints.

    Args:
        axis: The negated coordinate: 0, 1 or 2 for x, y or z. (default: ``0``)
    """

    axis: int = 0

    exportable = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        _check_axis(self.axis, x)
        return F.mirror(x, score, layout.mirror_order, self.axis)


def expand_degrees(degrees: float | Sequence[float], num_coords: int) -> tuple[float, ...]:
    """Returns the angles about x, y and z that ``degrees`` denotes in :class:`Rotate`."""
    if not isinstance(degrees, Sequence):
        return (0, degrees, 0) if num_coords == 3 else (0, 0, degrees)
    if len(degrees) != 3:
        raise InputError(f"degrees must be one angle or three (x, y, z), got {degrees}")
    return tuple(degrees)


def _check_axis(axis: int, x: Tensor) -> None:
    num_coords = x.size(-1)
    if not 0 <= axis < num_coords:
        raise InputError(f"axis must be in [0, {num_coords}) for a {num_coords}-D clip, got {axis}")
