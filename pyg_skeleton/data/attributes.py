"""A clip's target, and the attributes that users add to a clip."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch_geometric.data import Data

from pyg_skeleton.errors import InputError

type TargetLike = ArrayLike | Tensor | None

NO_LABEL = -1
PARTITION_KEYS = ("partition_index", "partition_type", "partition_weight")
BUILTIN_KEYS = {
    *("x", "score", "edge_index", "edge_attr", "y", "fps"),
    *("sample_id", "layout", "track_names", "image_size", "time_axis"),
    *PARTITION_KEYS,
}


def build_target(y: TargetLike) -> Tensor:
    """Converts ``y`` to int64 or float32, with a leading dimension of 1 for batching."""
    if y is None or isinstance(y, int):
        return torch.tensor([NO_LABEL if y is None else int(y)])
    if not isinstance(y, Tensor):
        array = np.array(y)
        if array.dtype.kind not in "biuf":
            raise InputError(f"y must be a number or an array of numbers, got {y!r}")
        y = torch.from_numpy(array)
    target = y.detach().to("cpu", torch.float32 if y.is_floating_point() else torch.long, copy=True)
    return target if target.shape[:1] == (1,) else target[None]


def get_target(clip: Data) -> Tensor:
    """``clip.y`` as a tensor of at least one dimension, even if a number was assigned to it."""
    return clip.y if isinstance(clip.y, Tensor) and clip.y.dim() else build_target(clip.y)


def is_class_index(y: Tensor) -> bool:
    return y.shape == (1,) and not y.is_floating_point()


def get_extra_attributes(clip: Data) -> dict[str, Any]:
    return {key: value for key, value in clip.to_dict().items() if key not in BUILTIN_KEYS}
