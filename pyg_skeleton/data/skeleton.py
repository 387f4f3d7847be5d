"""The PyG data object for a skeleton clip."""

import copy
import math
from itertools import compress
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch_geometric.data import Data

from pyg_skeleton.data.attributes import BUILTIN_KEYS, PARTITION_KEYS, TargetLike, build_target
from pyg_skeleton.data.missing import check_magnitude, mask_missing_joints
from pyg_skeleton.data.time_axis import TimeAxis
from pyg_skeleton.errors import InputError
from pyg_skeleton.layout import Layout, LayoutLike, get_layout, repeat_edges

_CHUNK_FRAMES = 2**13


class SkeletonData(Data):
    """A clip of M persons, T frames, V joints, E bones and C coordinates, as a PyG graph.

    Build one with :meth:`from_array`. Only persons with a visible joint are stored.

    Attributes:
        x: ``[M*V, T, C]`` coordinates, grouped by person; 0 where missing.
        score: ``[M*V, T]`` confidences; 0 means missing.
        edge_index: ``[2, M*E]`` bones, directed away from the root.
        edge_attr: ``[M*E, T, C]`` bone vectors; 0 where either endpoint is missing.
        y: ``[1]`` class index, or -1. Or a ``[1]`` float, ``[1, K]`` vector or ``[1, T, ...]``
            per-frame target.
        fps: ``[1]`` frame rate, or NaN.
        sample_id: The clip's name within its dataset.
        layout: The :class:`~pyg_skeleton.Layout`.
        track_names: Each person's name in the file, or empty.
        image_size: The video's width and height, or empty.
        time_axis: The file's frame numbers and timestamps, as a
            :class:`~pyg_skeleton.data.TimeAxis`.
    """

    x: Tensor
    score: Tensor
    edge_index: Tensor
    edge_attr: Tensor
    y: Tensor
    fps: Tensor
    sample_id: str
    layout: Layout
    track_names: tuple[str, ...]
    image_size: tuple[int, ...]
    time_axis: TimeAxis

    @classmethod
    def from_array(
        cls,
        array: ArrayLike | Tensor,
        layout: LayoutLike,
        score: ArrayLike | Tensor | None = None,
        y: TargetLike = None,
        fps: float | None = None,
        sample_id: str = "",
    ) -> SkeletonData:
        """Builds a clip from dense coordinates.

        A joint is missing if it is NaN, if its score is not positive, or if it is at a sentinel
        position such as (0, 0) or (-1, -1). A joint on which the data is centered stays visible at
        the origin. A person who is missing in every frame is dropped.

        Args:
            array: Coordinates ``[T, V, C]`` or ``[M, T, V, C]``, where C is 2 or 3.
            layout: A :class:`~pyg_skeleton.Layout`, its name, or the path of a layout file.
            score: Confidences ``[T, V]`` or ``[M, T, V]``. (default: all 1)
            y: A class index, a float, or an array. An array gets a leading dimension of 1 unless it
                has one. (default: ``None``)
            fps: The frame rate. (default: ``None``)
            sample_id: The clip's name. (default: ``""``)
        """
        layout = get_layout(layout)
        x = _to_float_tensor("array", array)
        if x.dim() not in (3, 4) or x.size(-1) not in (2, 3) or x.size(-3) == 0:
            raise InputError(
                "array must have shape [frames, joints, 2 or 3] or [persons, frames, joints, 2 or 3] "
                f"with at least one frame, got {list(x.shape)}"
            )
        if x.size(-2) != layout.num_joints:
            raise InputError(
                f"array of shape {list(x.shape)} has {x.size(-2)} joints, but layout "
                f"{layout.name!r} has {layout.num_joints}; set layout to that of the data"
            )
        confidence = torch.ones(x.shape[:-1]) if score is None else _to_scores(score, x.shape[:-1])
        if x.dim() == 3:
            x = x[None]
            confidence = confidence[None]
        poses = mask_missing_joints(x, confidence, roots=layout.roots)
        return cls.from_poses(*poses, layout, y, fps, sample_id)

    @classmethod
    def from_poses(
        cls,
        x: Tensor,
        score: Tensor,
        layout: Layout,
        y: TargetLike = None,
        fps: float | None = None,
        sample_id: str = "",
    ) -> SkeletonData:
        """The inverse of :meth:`poses`, without validation. Only ``score`` marks missing joints."""
        return cls._create_empty(layout, y, fps, sample_id)._set_poses(x, score)

    @classmethod
    def _create_empty(
        cls, layout: Layout, y: TargetLike, fps: float | None, sample_id: str
    ) -> SkeletonData:
        return cls(
            y=build_target(y),
            fps=torch.tensor([math.nan if fps is None else float(fps)]),
            sample_id=sample_id,
            layout=layout,
            track_names=(),
            image_size=(),
            time_axis=TimeAxis(),
        )

    @property
    def num_persons(self) -> int:
        return self.x.size(0) // self.layout.num_joints

    @property
    def num_frames(self) -> int:
        return self.x.size(1)

    @property
    def num_coords(self) -> int:
        return self.x.size(2)

    @property
    def person_names(self) -> tuple[str, ...]:
        """``track_names``, or the person indices as strings if it is empty."""
        return self.track_names or tuple(map(str, range(self.num_persons)))

    def poses(self) -> tuple[Tensor, Tensor]:
        """Views of the coordinates as ``[M, T, V, C]`` and the scores as ``[M, T, V]``."""
        if not isinstance(self.layout, Layout):
            raise InputError("expected a single clip, got a batch; split it with to_data_list()")
        shape = (self.num_persons, self.layout.num_joints)
        x = self.x.unflatten(0, shape)
        score = self.score.unflatten(0, shape)
        return x.transpose(1, 2), score.transpose(1, 2)

    def with_poses(self, x: Tensor, score: Tensor) -> SkeletonData:
        """A shallow copy with new :meth:`poses` and recomputed bones."""
        return copy.copy(self)._set_poses(x, score)

    def slice_frames(self, start: int, end: int) -> SkeletonData:
        """The frames with the indices ``[start, end)``, which keep their numbers and timestamps."""
        x, score = self.poses()
        clip = self.with_poses(x[:, start:end], score[:, start:end])
        clip.time_axis = self.time_axis.slice_frames(start, end, float(self.fps))
        return clip

    def _set_poses(self, x: Tensor, score: Tensor) -> SkeletonData:
        is_visible = score > 0
        x = torch.where(is_visible[..., None], x, 0)
        if len(self.track_names) != len(x):
            self.track_names = ()
        is_present = is_visible.flatten(1).any(dim=1)
        if not is_present.all():
            x = x[is_present]
            score = score[is_present]
            self.track_names = tuple(compress(self.track_names, is_present.tolist()))
        return self._set_nodes(x.transpose(1, 2), score.transpose(1, 2))

    def _set_nodes(self, x: Tensor, score: Tensor) -> SkeletonData:
        """Sets masked ``x [M, V, T, C]`` and ``score [M, V, T]``; contiguous ones are not copied."""
        self.x = x.flatten(0, 1).contiguous()
        self.score = score.flatten(0, 1).contiguous()
        bones = self.layout.edge_index.to(x.device)
        self.edge_index = repeat_edges(bones, self.layout.num_joints, len(x))
        self.edge_attr = _compute_chunked_bone_vectors(self.x, self.score, self.edge_index)
        if "partition_index" in self:  # Removes the edges of dropped persons.
            edge_mask = self.partition_index[0] < len(self.x)
            for key in PARTITION_KEYS:
                self[key] = self[key][..., edge_mask]
        return self

    def to_layout(self, layout: LayoutLike) -> SkeletonData:
        """This clip with only the joints of ``layout``, which are matched by name."""
        layout = get_layout(layout)
        if layout.matches(self.layout):
            return self
        joint_indices = layout.places_in(self.layout.joints, self.layout)
        x, score = self.poses()
        clip = copy.copy(self)
        clip.layout = layout
        for key in PARTITION_KEYS:
            del clip[key]
        return clip._set_poses(x[:, :, joint_indices], score[:, :, joint_indices])

    def to_array(self) -> Tensor:
        """The coordinates as ``[M, T, V, C]``, NaN where missing."""
        x, score = self.poses()
        return torch.where(score[..., None] > 0, x, math.nan).contiguous()

    # PyG infers an attribute's level from its length, which fails when two lengths coincide.
    def is_node_attr(self, key: str) -> bool:
        return key in ("x", "score") if key in BUILTIN_KEYS else super().is_node_attr(key)

    def is_edge_attr(self, key: str) -> bool:
        return key.startswith("edge") if key in BUILTIN_KEYS else super().is_edge_attr(key)

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        if key == "x":
            return _ShapeCheckingIncrement.from_features(value)
        return self.x.size(0) if key.endswith("_index") else super().__inc__(key, value)


class _ShapeCheckingIncrement(Tensor):
    """The zero increment of ``x`` in a batch, which carries the clip's shape.

    PyG stacks the increments of all clips before it concatenates them. That is the only hook at
    which a data class can compare clips, and so report a shape mismatch clearly.
    """

    clip_shape: tuple[int, ...]

    @classmethod
    def from_features(cls, x: Tensor) -> _ShapeCheckingIncrement:
        increment = torch.zeros((), dtype=torch.long).as_subclass(cls)
        increment.clip_shape = tuple(x.shape[1:])
        return increment

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.stack:
            return super().__torch_function__(func, types, args, kwargs)
        shapes = {increment.clip_shape for increment in args[0]}
        if len({num_coords for _, num_coords in shapes}) > 1:
            raise InputError("cannot batch 2-D and 3-D clips together")
        if len(shapes) > 1:
            raise InputError(
                f"cannot batch clips of {min(shapes)[0]} to {max(shapes)[0]} frames; resample them "
                "with transform=pyg_skeleton.transforms.Resample(64)"
            )
        return torch.zeros(len(args[0]), dtype=torch.long)


def bone_vectors(x: Tensor, visible: Tensor, edge_index: Tensor) -> Tensor:
    """Computes ``x[target] - x[source]`` for each edge, or 0 where an endpoint is not visible.

    Args:
        x: Coordinates ``[..., num_nodes, T, C]``.
        visible: A boolean mask ``[..., num_nodes, T]``.
        edge_index: Bones ``[2, num_edges]``.

    Returns:
        Bone vectors ``[..., num_edges, T, C]``.
    """
    source, target = edge_index
    is_visible = visible.index_select(-2, source) & visible.index_select(-2, target)
    return (x.index_select(-3, target) - x.index_select(-3, source)) * is_visible[..., None]


def _compute_chunked_bone_vectors(x: Tensor, score: Tensor, edge_index: Tensor) -> Tensor:
    """:func:`bone_vectors`, without full-size temporaries for a recording of hours."""
    if x.size(1) <= _CHUNK_FRAMES:
        return bone_vectors(x, score > 0, edge_index)
    vectors = x.new_empty(edge_index.size(1), *x.shape[1:])
    for start in range(0, x.size(1), _CHUNK_FRAMES):
        frames = slice(start, start + _CHUNK_FRAMES)
        vectors[:, frames] = bone_vectors(x[:, frames], score[:, frames] > 0, edge_index)
    return vectors


def _to_float_tensor(name: str, values: ArrayLike | Tensor) -> Tensor:
    if isinstance(values, Tensor):
        tensor = values.detach().to("cpu", torch.float32)
    else:
        try:
            tensor = torch.from_numpy(np.array(values, dtype=np.float32, order="C"))
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be a rectangular array of numbers") from error
    check_magnitude(name, tensor)
    return tensor


def _to_scores(values: ArrayLike | Tensor, shape: torch.Size) -> Tensor:
    score = _to_float_tensor("score", values)
    if score.shape != shape:
        raise InputError(f"score must have shape {list(shape)}, got {list(score.shape)}")
    return score
