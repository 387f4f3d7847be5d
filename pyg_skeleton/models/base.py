import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module, Sequential

from pyg_skeleton.data import SkeletonData
from pyg_skeleton.errors import InputError, check_choice, check_positive
from pyg_skeleton.layout import Layout, LayoutLike, get_layout
from pyg_skeleton.limits import check_limit
from pyg_skeleton.models.registry import capture_arguments
from pyg_skeleton.models.stem import InputFeatures, InputNorm
from pyg_skeleton.nn import ops
from pyg_skeleton.nn.ops.hooks import has_hooks
from pyg_skeleton.nn.ops.trace_cache import TraceCache


class SkeletonModel(Module):
    """The stem, pooling and head that all skeleton networks share. A subclass fills ``blocks``.

    Args:
        layout: The skeleton. A clip with another raises :class:`~pyg_skeleton.InputError`.
        num_coords: The number of coordinates per joint, 2 or 3.
        num_classes: The number of logits.
        widths: The output channels of each block, and so the depth.
        streams: Any of ``joint``, ``pose``, ``bone``, ``joint_motion``, ``bone_motion``,
            ``displacement``, ``radius``, ``radius_motion`` and ``score``, concatenated as channels.
        person_slots: With ``None``, features are averaged over the persons who are present. With a
            number, every clip is zero-padded to that many persons, and the padding counts too.
        norm_per_slot: Whether each slot has its own input statistics, so that the order of the
            persons matters. (default: ``False``)

    Attributes:
        arguments: The keyword arguments that the model was built with, which a run saves.

    Shapes:
        - **input:** a :class:`~pyg_skeleton.SkeletonData` or a batch of them
        - **output:** logits ``[clips, num_classes]``
    """

    arguments: dict[str, Any]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        capture_arguments(cls)

    def __init__(
        self,
        layout: LayoutLike,
        num_coords: int,
        num_classes: int,
        widths: Sequence[int],
        streams: str | Sequence[str],
        person_slots: int | None,
        norm_per_slot: bool = False,
    ) -> None:
        super().__init__()
        check_choice("number of coordinates", num_coords, (2, 3))
        check_positive(num_classes=num_classes, depth=len(widths), width=min(widths, default=0))
        if person_slots is not None or norm_per_slot:
            check_positive(person_slots=person_slots or 0)
            check_limit("persons", person_slots or 0)
        self.layout = get_layout(layout)
        self.num_coords = num_coords
        self.person_slots = person_slots
        self.streams = InputFeatures(self.layout, num_coords, streams)
        self.in_channels = self.streams.out_channels
        num_slots = person_slots if person_slots and norm_per_slot else 1
        self.input_norm = InputNorm(self.layout.num_joints, self.in_channels, num_slots)
        self.blocks = Sequential()
        self.head = Linear(widths[-1], num_classes)
        self._first_width = widths[0]
        self._traces = TraceCache()

    @property
    def num_classes(self) -> int:
        return self.head.out_features

    def reset_classifier(self, num_classes: int) -> None:
        """Replace the head by a newly initialized one, for fine-tuning."""
        self.head = Linear(self.head.in_features, num_classes).to(self.head.weight)

    def forward(self, data: SkeletonData) -> Tensor:
        return self.forward_head(self.forward_features(data))

    def forward_features(self, data: SkeletonData) -> Tensor:
        """Return ``[clips, width]`` embeddings: the mean over frames, joints and persons."""
        return self.embed_poses(*self._unpack_clips(data))

    def forward_unpooled(self, data: SkeletonData) -> Tensor:
        """Return the last block's features ``[persons, V, T, width]``, with T reduced by the strides.

        The persons are those of all clips in order, each clip padded to ``person_slots`` if set.
        """
        x, score, _, _ = self._unpack_clips(data)
        return self.encode_persons(x, score)

    def forward_head(self, features: Tensor) -> Tensor:
        return self.head(features)

    def forward_poses(self, x: Tensor, score: Tensor, clip_index: Tensor, num_clips: int) -> Tensor:
        """Return logits from tensors alone, as ``torch.export`` needs. See :meth:`prepare_poses`."""
        return self.forward_head(self.embed_poses(x, score, clip_index, num_clips))

    def prepare_poses(
        self, x: Tensor, score: Tensor, person_counts: Sequence[int]
    ) -> tuple[Tensor, Tensor, Tensor, int]:
        """Return the arguments of :meth:`forward_poses`, for clips with these ``person_counts``.

        ``x [P, V, T, C]`` and ``score [P, V, T]`` hold the persons of all clips in order.
        """
        self.check_person_count(max(person_counts, default=0))
        indices = [index for index, count in enumerate(person_counts) for _ in range(count)]
        clip_index = torch.tensor(indices, dtype=torch.long, device=x.device)
        return self._pad_to_slots(x, score, clip_index, len(person_counts))

    def embed_poses(self, x: Tensor, score: Tensor, clip_index: Tensor, num_clips: int) -> Tensor:
        """Return the result of :meth:`forward_features` for the arguments of :meth:`forward_poses`."""
        x, score = self._cast_poses(x, score)
        chunk_size = self._get_chunk_size(x)
        embed = self._traces.wrap(self, self.embed_persons, x)
        if chunk_size is None:
            features = embed(x, score)
        else:
            chunks = zip(x.split(chunk_size), score.split(chunk_size), strict=True)
            features = torch.cat([embed(*chunk) for chunk in chunks])
        return self.pool_persons(features, score, clip_index, num_clips)

    def encode_persons(self, x: Tensor, score: Tensor) -> Tensor:
        """Map ``x [P, V, T, C]`` and ``score [P, V, T]`` to unpooled features ``[P, V, T, width]``."""
        return self.blocks(self.input_norm(self.streams(x, score)))

    def embed_persons(self, x: Tensor, score: Tensor) -> Tensor:
        """Return the mean of :meth:`encode_persons` over joints and frames, ``[P, width]``."""
        return self.encode_persons(x, score).mean(dim=(1, 2))

    def pool_persons(
        self, features: Tensor, score: Tensor, clip_index: Tensor, num_clips: int
    ) -> Tensor:
        """Average ``features [P, width]`` over each clip's present persons, or over all its slots."""
        features = features.to(self.head.weight.dtype)
        if self.person_slots:
            return features.unflatten(0, (num_clips, -1)).mean(dim=1)
        is_present = (score.sum(dim=(1, 2)) > 0).to(features.dtype)[:, None]
        rows = torch.cat([features * is_present, is_present], dim=1)
        sums = rows.new_zeros(num_clips, rows.size(1))
        sums = sums.scatter_add(0, clip_index[:, None].expand_as(rows), rows)
        return sums[:, :-1] / sums[:, -1:].clamp(min=1)

    def check_person_count(self, person_count: int) -> None:
        """Raise :class:`~pyg_skeleton.InputError` if a clip of ``person_count`` exceeds the slots."""
        if self.person_slots is not None and person_count > self.person_slots:
            raise InputError(
                f"a clip has {person_count} persons, but the model has person_slots="
                f"{self.person_slots}; set max_persons to that"
            )

    def _cast_poses(self, x: Tensor, score: Tensor) -> tuple[Tensor, Tensor]:
        # Half precision would round away the motion of pixel coordinates.
        dtype = torch.promote_types(self.head.weight.dtype, torch.float32)
        return x.to(dtype), score.to(dtype)

    def _get_chunk_size(self, x: Tensor) -> int | None:
        """Return how many persons pass through the blocks at once, or None for all."""
        if torch.is_grad_enabled():
            return None
        max_size = ops.get_inference_chunk_size(x, self._first_width)
        if max_size is None:
            return None
        num_slots = self.input_norm.num_slots
        max_size = num_slots * max(max_size // num_slots, 1)
        # Batch statistics and hooks must see the whole batch.
        if max_size >= len(x) or any(m.training or has_hooks(m) for m in self.modules()):
            return None
        chunk_count = math.ceil(
            len(x) / max_size
        )  # Each reads all weights, so balance their sizes.
        return num_slots * math.ceil(len(x) / (chunk_count * num_slots))

    def _unpack_clips(self, data: SkeletonData) -> tuple[Tensor, Tensor, Tensor, int]:
        """Return the arguments of :meth:`forward_poses`, without reading from the device."""
        is_batch = not isinstance(data.layout, Layout)
        layouts: Any = data.layout if is_batch else [data.layout]
        for layout in layouts:
            check_clip(self.layout, self.num_coords, layout, data.x.size(-1))
        num_joints = self.layout.num_joints
        x = data.x.unflatten(0, (-1, num_joints))
        score = data.score.unflatten(0, (-1, num_joints))
        x, score = self._cast_poses(x, score)
        clip_index = data.batch[::num_joints] if is_batch else x.new_zeros(len(x), dtype=torch.long)
        if self.person_slots is not None:
            self.check_person_count(_get_max_person_count(data, len(layouts), num_joints))
        return self._pad_to_slots(x, score, clip_index, len(layouts))

    def _pad_to_slots(
        self, x: Tensor, score: Tensor, clip_index: Tensor, num_clips: int
    ) -> tuple[Tensor, Tensor, Tensor, int]:
        if self.person_slots is None:
            return x, score, clip_index, num_clips
        slot = torch.arange(num_clips * self.person_slots, device=x.device)
        slot_clip = slot // self.person_slots
        clip_index = clip_index.contiguous()
        person = torch.searchsorted(clip_index, slot_clip) + slot % self.person_slots
        is_filled = person < torch.searchsorted(clip_index, slot_clip, right=True)
        if not x.is_cpu or torch.compiler.is_compiling():  # The host may not have known the counts.
            torch._assert_async(
                is_filled.sum() == len(x), "a clip has more persons than person_slots"
            )
        person = person.where(is_filled, len(x))  # Empty slots read an appended person of zeros.
        x = torch.nn.functional.pad(x, (0, 0, 0, 0, 0, 0, 0, 1)).index_select(0, person)
        score = torch.nn.functional.pad(score, (0, 0, 0, 0, 0, 1)).index_select(0, person)
        return x, score, slot_clip, num_clips


def check_clip(layout: Layout, num_coords: int, clip_layout: Layout, clip_coords: int) -> None:
    """Raise unless a model of ``layout`` and ``num_coords`` can read the clip."""
    if not layout.matches(clip_layout):
        raise InputError(f"the model is for {layout}, but the clip has {clip_layout}")
    if clip_coords != num_coords:
        raise InputError(f"the model is for {num_coords}-D clips, but the clip is {clip_coords}-D")


def _get_max_person_count(data: SkeletonData, num_clips: int, num_joints: int) -> int:
    """Return the most persons in one clip, or a lower bound if only the device knows that."""
    offsets = getattr(data, "_slice_dict", {}).get("x")  # `Batch.to` leaves these on the CPU.
    if torch.compiler.is_compiling() or offsets is None or not offsets.is_cpu:
        return -(-data.x.size(0) // (num_joints * num_clips))
    node_counts = offsets.numpy()[1:] - offsets.numpy()[:-1]
    return int(node_counts.max()) // num_joints
