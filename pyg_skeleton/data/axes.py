"""Converting coordinates between up axes."""

import torch
from torch import Tensor

from pyg_skeleton.errors import InputError

# By the number of coordinates: image coordinates point down, and the 3-D augmentations assume y up.
STANDARD_UP = {2: "-y", 3: "y"}


def convert_up_axis(x: Tensor, source: str | None, target: str | None = None) -> Tensor:
    """Converts ``x [..., C]`` whose up direction is ``source`` so that it is ``target``.

    An axis is converted to or from the standard one by exchanging it with y, and negating it if
    the signs differ. The remaining axis is unchanged.

    Args:
        x: Coordinates. They are not modified.
        source: One of ``x``, ``y``, ``z``, ``-x``, ``-y`` and ``-z``. ``None`` is the standard
            axis, which is ``y`` in 3-D and ``-y`` in 2-D.
        target: Likewise. (default: ``None``)
    """
    num_coords = x.size(-1)
    standard = STANDARD_UP[num_coords]
    source = source or standard
    target = target or standard
    if source == target:
        return x
    coordinates = list(x.unbind(dim=-1))
    _exchange_with_y(coordinates, source)
    if source.startswith("-") != target.startswith("-"):
        coordinates[1] = -coordinates[1]
    _exchange_with_y(coordinates, target)
    return torch.stack(coordinates, dim=-1)


def convert_axes(x: Tensor, up: str | None, flip_z: bool) -> Tensor:
    """Applies the reading options ``up`` and ``flip_z`` to ``x [..., C]``."""
    x = convert_up_axis(x, up)
    if not flip_z:
        return x
    if x.size(-1) == 2:
        raise InputError("flip_z=True requires 3-D coordinates, but the poses are 2-D")
    return torch.cat([x[..., :2], -x[..., 2:]], dim=-1)


def _exchange_with_y(coordinates: list[Tensor], up: str) -> None:
    axis = "xyz".index(up[-1])
    if axis >= len(coordinates):
        raise InputError(f"up={up!r} requires 3-D coordinates, but the poses are 2-D")
    coordinates[1], coordinates[axis] = coordinates[axis], coordinates[1]
