"""The coordinate convention of a run's data, and checking other data against it."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from pyg_skeleton.action.inference.posture import (
    Postures,
    detect_units,
    measure_body_size,
    measure_motion,
    measure_postures,
    project,
    sample_poses,
)
from pyg_skeleton.data.axes import STANDARD_UP
from pyg_skeleton.errors import InputError, check_choice
from pyg_skeleton.layout import Layout
from pyg_skeleton.recipes.reading import UP_AXES
from pyg_skeleton.transforms.functional import Poses

log = logging.getLogger(__name__)

# The up direction has this many times more training poses than any other, and this fraction of all.
_MIN_MAJORITY_RATIO = 3
_MIN_UPRIGHT_FRACTION = 0.4
# A direction that this fraction of the training clips have throughout is no error.
_MIN_LYING_FRACTION = 0.02
_MIN_UNITS_FRACTION = 0.8
# A clip is consistent with the run if this fraction of its poses are upright or leaning.
_MIN_CONSISTENT_FRACTION = 0.05
_MIN_LEANING_COSINE = 0.5
# A fall in flipped coordinates is inverted only at its start.
_MIN_INVERTED_FRACTION = 0.25
_MIN_STANDING_FRACTION = 0.05
_MIN_ACTIVE_MOTION = 0.2
# The hips' height relative to that in the training data, in torso lengths.
_LYING_HEIGHTS = (-4.0, 1.5)
_STANDING_HEIGHT_TOLERANCE = 0.75
# In 3-D, these layouts can have image coordinates, with z in the unit of x.
_IMAGE_LAYOUTS = ("mediapipe", "hand21")
# Bodies whose sizes differ by more than this factor are in different units.
_MAX_SIZE_RATIO = 5
_SIZE_REMEDY = "convert all poses to one unit, or train with preprocess=[Normalize, EncodeDuration]"


@dataclass(frozen=True)
class Convention:
    """The coordinates of a run's training clips. ``None`` means that the data did not show it.

    Attributes:
        up: The direction that points up, such as ``z`` or ``-y``.
        units: ``pixels`` or ``normalized``, for image coordinates.
        lying_directions: Other directions along which persons extend for whole training clips.
        hip_height: The median position of the hips along ``up``.
        torso_length: The median distance from the hips to the shoulders.
        body_size_range: The least and the greatest body size, if the model depends on the unit.
    """

    up: str | None = None
    units: str | None = None
    lying_directions: Sequence[str] = ()
    hip_height: float = 0.0
    torso_length: float = 1.0
    body_size_range: Sequence[float] = ()

    def __post_init__(self) -> None:
        check_choice("up", self.up, (None, *UP_AXES))
        check_choice("units", self.units, (None, "pixels", "normalized"))

    @classmethod
    def from_clips(
        cls, clips: Sequence[Poses], layout: Layout, has_standard_up: bool
    ) -> Convention:
        """Measure ``clips``. ``has_standard_up`` is set if they were read with the option ``up``."""
        samples = [sample_poses(*clip) for clip in clips]
        num_coords = clips[0][0].size(-1)
        convention = cls()
        if num_coords == 2 or layout.name.startswith(_IMAGE_LAYOUTS):
            [(units, count)] = Counter(detect_units(*sample) for sample in samples).most_common(1)
            convention = cls(units=units if count >= _MIN_UNITS_FRACTION * len(clips) else None)
        clip_postures = [convention._measure_postures(*sample, layout) for sample in samples]
        postures = Postures(*map(np.concatenate, zip(*clip_postures, strict=True)))
        up = STANDARD_UP[num_coords] if has_standard_up else _detect_up(postures)
        if up is None or not len(postures.hips):
            return replace(convention, up=up)
        lying_counts = Counter(_find_other_direction(clip, up) for clip in clip_postures)
        min_count = _MIN_LYING_FRACTION * len(clips)
        return replace(
            convention,
            up=up,
            lying_directions=[name for name in UP_AXES if lying_counts[name] >= min_count],
            hip_height=float(np.median(project(postures.hips, up))),
            torso_length=float(np.median(postures.torso_length)),
        )

    def convert_units(self, x: Tensor, score: Tensor, image_size: Sequence[int]) -> Tensor:
        """Convert ``x [M, T, V, C]`` between pixels and normalized coordinates, if the run's differ."""
        units = self.units and detect_units(*sample_poses(x, score))
        if units in (None, self.units):
            return x
        if not image_size:
            names = {"pixels": "pixels", "normalized": "normalized image coordinates"}
            raise InputError(
                f"the run was trained on {names[str(self.units)]}, but the poses are in "
                f"{names[str(units)]}; set image_size=[width, height] to convert them"
            )
        width, height = image_size
        scale = x.new_tensor([width, height, width][: x.size(-1)])
        return x * scale if self.units == "pixels" else x / scale

    def check_body_size(self, x: Tensor, score: Tensor) -> None:
        """Raise ``InputError`` if ``x [M, T, V, C]`` is in a unit that the model was not trained on."""
        if not self.body_size_range:
            return
        size = measure_body_size(x, score)
        low, high = self.body_size_range
        if size and not low / _MAX_SIZE_RATIO <= size <= high * _MAX_SIZE_RATIO:
            raise InputError(
                f"the body size is {size:.3g}, but the run depends on it and was trained on sizes "
                f"from {low:.3g} to {high:.3g}; {_SIZE_REMEDY}"
            )

    def find_conflicting_up(self, x: Tensor, score: Tensor, layout: Layout) -> str | None:
        """Return the up direction of ``x [M, T, V, C]`` if it is clearly not the run's.

        If the persons may also be lying down, only log a warning.
        """
        if self.up is None:
            return None
        postures = self._measure_postures(*sample_poses(x, score), layout)
        direction = _find_other_direction(postures, self.up)
        if direction is None or direction in self.lying_directions:
            return None
        if direction[-1] == self.up[-1]:
            # A person who lies with the head towards a raised camera appears inverted too.
            is_clear = postures.find_standing(direction).mean() >= _MIN_STANDING_FRACTION
        elif postures.hips.shape[1] == 2:  # Sideways in an image.
            return None
        else:  # No common convention has x up.
            is_clear = direction[-1] != "x" and not self._may_be_lying(
                postures, direction, x, score
            )
        if is_clear:
            return direction
        log.warning(
            "The persons extend along %s throughout, and %s is up in the run, so they are taken "
            "to be lying down; if they are not, set up",
            direction,
            self.up,
        )
        return None

    def _may_be_lying(self, postures: Postures, direction: str, x: Tensor, score: Tensor) -> bool:
        """Decide by position and motion, since a lying pose is only a rotated standing pose."""
        hips = np.median(postures.hips, axis=0)
        lying_height = project(hips, str(self.up)) - self.hip_height
        standing_height = project(hips, direction) - self.hip_height
        low, high = (height * self.torso_length for height in _LYING_HEIGHTS)
        if not low <= lying_height <= high:
            return False
        # The hips must have the standing height along `direction` alone. Centered poses have it
        # along every axis, which is no evidence.
        tolerance = _STANDING_HEIGHT_TOLERANCE * self.torso_length
        may_be_standing = abs(standing_height) <= tolerance < abs(lying_height)
        return not (may_be_standing and measure_motion(x, score) > _MIN_ACTIVE_MOTION)

    def _measure_postures(
        self, points: np.ndarray, is_visible: np.ndarray, layout: Layout
    ) -> Postures:
        # The depth of image coordinates is too noisy to use.
        return measure_postures(points[..., :2] if self.units else points, is_visible, layout)


def measure_body_size_range(clips: Sequence[Poses], names: Sequence[str]) -> list[float]:
    """Return the least and the greatest body size. Raise ``InputError`` if the units are mixed."""
    sizes = [measure_body_size(*clip) for clip in clips]
    named_sizes = sorted((size, name) for size, name in zip(sizes, names, strict=True) if size)
    for (small_size, small_name), (large_size, large_name) in pairwise(named_sizes):
        if large_size > _MAX_SIZE_RATIO * small_size:
            raise InputError(
                f"the body size is {small_size:.3g} in {small_name} but {large_size:.3g} in "
                f"{large_name}, and preprocess preserves it; {_SIZE_REMEDY}"
            )
    return [named_sizes[0][0], named_sizes[-1][0]] if named_sizes else []


def find_nearest_direction(vector: Tensor) -> str:
    """Return the name of the signed axis that is closest to ``vector [C]``."""
    axis = int(vector.abs().argmax())
    return ("-" if vector[axis] < 0 else "") + "xyz"[axis]


def create_unit_vector(direction: str, num_coords: int) -> Tensor:
    """The inverse of :func:`find_nearest_direction`."""
    return torch.from_numpy(project(np.eye(num_coords), direction))


def _detect_up(postures: Postures) -> str | None:
    (up, count), (_, next_count) = Counter(postures.count_directions()).most_common(2)
    min_count = max(_MIN_MAJORITY_RATIO * next_count, _MIN_UPRIGHT_FRACTION * len(postures.hips), 1)
    is_sideways = postures.hips.shape[1] == 2 and up[-1] == "x"
    return up if count >= min_count and not is_sideways else None


def _find_other_direction(postures: Postures, up: str) -> str | None:
    """Return the direction along which the poses extend, if almost none is upright."""
    pose_count = len(postures.hips)
    max_count = _MIN_CONSISTENT_FRACTION * pose_count
    if np.count_nonzero(postures.find_aligned(up)) >= max_count:
        return None
    down = up.removeprefix("-") if up.startswith("-") else f"-{up}"
    inverted_count = np.count_nonzero(postures.find_aligned(down) & ~postures.is_foreshortened)
    if inverted_count >= _MIN_INVERTED_FRACTION * pose_count:
        return down
    if np.count_nonzero(project(postures.torso, up) > _MIN_LEANING_COSINE) >= max_count:
        return None
    [(direction, count)] = Counter(postures.count_directions()).most_common(1)
    return direction if 2 * count > pose_count and direction != down else None
