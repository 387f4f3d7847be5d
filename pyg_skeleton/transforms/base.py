"""The base class of pose transforms, their registry, and pipelines of them."""

import inspect
import math
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor
from torch_geometric.transforms import BaseTransform

from pyg_skeleton.data import SkeletonData
from pyg_skeleton.errors import InputError, add_error_context, check_choice
from pyg_skeleton.layout import Layout
from pyg_skeleton.transforms.functional import Poses

_REGISTRY: dict[str, type[PoseTransform]] = {}


class PoseTransform(BaseTransform):
    """A transform that is written as a function of coordinates and scores.

    A subclass implements :meth:`apply`, and can then be named in a recipe by its class name. The
    name of a built-in transform always refers to the built-in one.
    """

    # These three describe `apply`, so they are reset in a subclass that overrides it.
    # It is a pure function of its inputs.
    deterministic: ClassVar[bool] = False
    # It accepts a leading batch dimension, and can be exported to ONNX.
    exportable: ClassVar[bool] = False
    # It preserves the time axis, draws independently for each clip of a leading batch dimension,
    # and neither reads from the device nor copies to it.
    per_batch: ClassVar[bool] = False

    # It may change a clip's class, so training applies it only to the fraction `share` of clips.
    changes_label: ClassVar[bool] = False
    share: float

    def __init_subclass__(cls) -> None:
        if "apply" in vars(cls):
            for flag in "deterministic", "exportable", "per_batch":
                setattr(cls, flag, vars(cls).get(flag, False))
        if not inspect.isabstract(cls):
            _register_transform(cls)

    @abstractmethod
    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> Poses:
        """Returns new coordinates and scores, without modifying the inputs.

        Coordinates with a score of 0 are undefined, in both the input and the output.

        Args:
            x: Coordinates ``[M, T, V, C]`` of M persons, T frames and V joints.
            score: Confidences ``[M, T, V]``.
            layout: The skeleton.
        """

    def changes_rate(self) -> bool:
        """Whether the output spans the same duration as the input, so ``fps`` scales with T."""
        return False

    def is_fixed(self) -> bool:
        """Whether the transform is known to be deterministic, so its result can be cached."""
        return (self.deterministic or self.exportable) and not getattr(self, "random", False)

    def with_image_size(self, image_size: Sequence[int]) -> PoseTransform:
        """Returns the transform to apply to a clip whose video has this width and height."""
        return self

    def with_fps(self, fps: float) -> PoseTransform:
        """Returns the transform to apply to a clip with this frame rate, which may be NaN."""
        return self

    def forward(self, data: SkeletonData) -> SkeletonData:
        return Pipeline([self]).forward(data)


def _register_transform(cls: type[PoseTransform]) -> None:
    # Saved runs refer to their preprocessing by name, so a built-in name must keep its meaning.
    registered = _REGISTRY.get(cls.__name__)
    if registered and registered.__module__.startswith(f"{__package__}."):
        warnings.warn(
            f"{cls.__name__!r} in a recipe refers to the built-in transform; rename "
            f"{cls.__module__}.{cls.__qualname__} to use it in a recipe",
            stacklevel=4,
        )
    else:
        _REGISTRY[cls.__name__] = cls


@dataclass
class Pipeline(BaseTransform):
    """Like PyG's ``Compose`` for pose transforms, but rebuilds the clip's graph only once.

    Args:
        steps: The transforms, in the order of application.
    """

    steps: list[PoseTransform]

    @classmethod
    def from_config(cls, steps: Iterable[str | Mapping[str, Any]]) -> Pipeline:
        """Builds a pipeline from ``steps`` such as ``["Center", {"Resample": {"num_frames": 64}}]``."""
        return cls([_build_transform(config) for config in steps])

    def apply(
        self,
        x: Tensor,
        score: Tensor,
        layout: Layout,
        image_size: Sequence[int] = (),
        fps: float = math.nan,
    ) -> tuple[Tensor, Tensor, float]:
        """Returns the new coordinates and scores, and the ratio of the new to the old frame rate.

        ``image_size`` is the clip's width and height, or empty if they are unknown.
        """
        steps = [step.with_image_size(image_size) if image_size else step for step in self.steps]
        fps_ratio = 1.0
        for step in steps:
            num_frames = x.size(-3)
            x, score = step.with_fps(fps * fps_ratio).apply(x, score, layout)
            if step.changes_rate():
                fps_ratio *= x.size(-3) / num_frames
        return x, score, fps_ratio

    def forward(self, data: SkeletonData) -> SkeletonData:
        fps = float(data.fps)
        x, score, fps_ratio = self.apply(*data.poses(), data.layout, data.image_size, fps)
        data = data.with_poses(x, score)
        data.fps = data.fps * fps_ratio
        return data


def _build_transform(config: str | Mapping[str, Any]) -> PoseTransform:
    if isinstance(config, str):
        config = {config: None}
    if len(config) != 1:
        raise InputError(f"a transform must be 'Name' or 'Name: {{arguments}}', got {config}")
    [(name, arguments)] = config.items()
    check_choice("transform", name, sorted(_REGISTRY))
    with add_error_context(name, TypeError):
        return _REGISTRY[name](**(arguments or {}))
