"""Random transforms for training. They draw from PyTorch's global generator."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_skeleton.data.constants import get_constant
from pyg_skeleton.errors import (
    InputError,
    check_choice,
    check_fraction_below_one,
    check_positive,
    check_probability,
)
from pyg_skeleton.layout import Layout
from pyg_skeleton.transforms import functional as F
from pyg_skeleton.transforms.base import PoseTransform
from pyg_skeleton.transforms.space import Mirror, expand_degrees
from pyg_skeleton.transforms.time import FrameRange, Ranges, compute_window


@dataclass
class RandomCrop(FrameRange):
    """Crops a clip in time, to a uniformly drawn length and position.

    Args:
        min_share: The minimum fraction of the frames to select. (default: ``0.75``)
        max_share: The maximum fraction. (default: ``1.0``)
        min_frames: The minimum length of a crop. A shorter clip is unchanged. (default: ``1``)
    """

    min_share: float = 0.75
    max_share: float = 1.0
    min_frames: int = 1

    num_draws = 2

    def __post_init__(self) -> None:
        if not 0 < self.min_share <= self.max_share <= 1:
            raise InputError(f"expected 0 < min_share <= max_share <= 1, got {self}")
        check_positive(min_frames=self.min_frames)

    def compute_range(self, lengths: np.ndarray, draws: np.ndarray) -> Ranges:
        size, position = draws
        fraction = self.min_share + size * (self.max_share - self.min_share)
        return compute_window(lengths, fraction, position, self.min_frames)


@dataclass
class RandomHold(FrameRange):
    """Pads both ends of a clip with copies of its first and last frame, to random lengths.

    This simulates loose temporal boundaries around an action. Short paddings are more probable.

    Args:
        max_share: The maximum padding at each end, as a fraction of the clip's length.
            (default: ``0.8``)
    """

    max_share: float = 0.8

    num_draws = 2

    def __post_init__(self) -> None:
        check_probability(max_share=self.max_share)

    def compute_range(self, lengths: np.ndarray, draws: np.ndarray) -> Ranges:
        before, after = np.rint(draws * draws * self.max_share * lengths).astype(np.int64)
        return -before, before + lengths + after


@dataclass
class RandomRotate(PoseTransform):
    """Applies :class:`Rotate` with angles drawn uniformly between ``-degrees`` and ``degrees``.

    Args:
        degrees: The maximum angle, or one for each of x, y and z. (default: ``15.0``)
    """

    degrees: float | Sequence[float] = 15.0

    per_batch = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        max_degrees = get_constant(expand_degrees(self.degrees, x.size(-1)), x.dtype, x.device)
        fractions = x.new_empty(*x.shape[:-4], 3).uniform_(-1, 1)
        return F.rotate(x, fractions * max_degrees), score


@dataclass
class RandomScale(PoseTransform):
    """Scales each axis by its own factor, drawn uniformly from ``[1 - amount, 1 + amount]``.

    Args:
        amount: The maximum deviation of a factor from 1. (default: ``0.1``)
    """

    amount: float = 0.1

    per_batch = True

    def __post_init__(self) -> None:
        # A factor of 0 or less would collapse or reflect the clip.
        check_fraction_below_one("amount", self.amount)

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        return x * _allocate_per_axis(x).uniform_(1 - self.amount, 1 + self.amount), score


@dataclass
class RandomDrift(PoseTransform):
    """Translates all persons by an offset that changes linearly in time, like a moving camera.

    Args:
        std: The standard deviation of the first and last offset, per axis. (default: ``0.5``)
    """

    std: float = 0.5

    per_batch = True

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        start = _allocate_per_axis(x).normal_(std=self.std)
        end = _allocate_per_axis(x).normal_(std=self.std)
        progress = torch.linspace(0, 1, x.size(-3), dtype=x.dtype, device=x.device)
        return x + start.lerp(end, progress[:, None, None]), score


@dataclass
class RandomJitter(PoseTransform):
    """Adds Gaussian noise to the coordinates.

    Args:
        std: The standard deviation of the noise. (default: ``0.01``)
        p: The probability that a joint is perturbed in a frame. (default: ``1.0``)
    """

    std: float = 0.01
    p: float = 1.0

    per_batch = True

    def __post_init__(self) -> None:
        check_probability(p=self.p)

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        mask = torch.rand_like(score) < self.p
        return x.addcmul(torch.randn_like(x), mask[..., None], value=self.std), score


@dataclass
class RandomDropJoints(PoseTransform):
    """Marks random joints of each person as missing.

    Args:
        p: The probability that a joint is dropped. (default: ``0.1``)
        per_frame: Draw for every frame, instead of once for the clip. (default: ``False``)
    """

    p: float = 0.1
    per_frame: bool = False

    per_batch = True

    def __post_init__(self) -> None:
        check_probability(p=self.p)

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        draws = torch.rand_like(score if self.per_frame else score[..., :1, :])
        return x, score * (draws >= self.p)


@dataclass
class RandomMirror(PoseTransform):
    """Applies :class:`Mirror` at random.

    Args:
        p: The probability that a clip is mirrored. (default: ``0.5``)
        axis: The negated coordinate: 0, 1 or 2 for x, y or z. (default: ``0``)
    """

    p: float = 0.5
    axis: int = 0

    per_batch = True

    def __post_init__(self) -> None:
        check_probability(p=self.p)

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        mask = x.new_empty(*x.shape[:-4], 1, 1, 1).uniform_() < self.p
        mirrored_x, mirrored_score = Mirror(self.axis).apply(x, score, layout)
        return mirrored_x.where(mask[..., None], x), mirrored_score.where(mask, score)


@dataclass
class RandomTurn(PoseTransform):
    """Mirrors a clip with probability 0.5, and rotates a 3-D clip by a uniformly drawn yaw angle.

    This can change the class: a left kick becomes a right kick. :func:`~pyg_skeleton.train`
    therefore applies it to only some clips, and learns a label transition matrix for those. Called
    directly, the transform applies to every clip and leaves its label unchanged.

    Args:
        share: The fraction of the clips to which training applies it. (default: ``0.67``)
        min_spread: Training skips it unless the persons' yaw angles have at least this spread, in
            degrees from 0 to 45. If all face one direction, it lowers accuracy. The compact
            model is then trained with ``mirror_only``. (default: ``20.0``)
        up: The vertical axis: 0, 1 or 2 for x, y or z. (default: ``1``)
        mirror_only: Always mirror, and never rotate. (default: ``False``)
    """

    share: float = 0.67
    min_spread: float = 20.0
    up: int = 1
    mirror_only: bool = False

    per_batch = True
    changes_label = True

    def __post_init__(self) -> None:
        # Only untransformed clips identify the classes.
        check_fraction_below_one("share", self.share)
        check_choice("up axis", self.up, (0, 1, 2))

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> F.Poses:
        axis = int(self.up == 0)
        if self.mirror_only:
            return Mirror(axis).apply(x, score, layout)
        x, score = RandomMirror(axis=axis).apply(x, score, layout)
        if x.size(-1) == 2:
            return x, score
        return RandomRotate([180 * (axis == self.up) for axis in range(3)]).apply(x, score, layout)


def _allocate_per_axis(x: Tensor) -> Tensor:
    """Returns an uninitialized tensor with one value per clip and axis, broadcastable to ``x``."""
    return x.new_empty(*x.shape[:-4], 1, 1, 1, x.size(-1))
