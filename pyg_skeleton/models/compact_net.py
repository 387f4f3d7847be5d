from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import Module

from pyg_skeleton.errors import check_positive
from pyg_skeleton.layout import LayoutLike
from pyg_skeleton.models.base import SkeletonModel
from pyg_skeleton.models.compact import CompactBackbone, build_graph_encoder, flatten_joints
from pyg_skeleton.models.ensemble import get_ensemble_members
from pyg_skeleton.models.stem import InputNorm
from pyg_skeleton.recipes.settings import COMPACT_STREAMS, check_non_negative
from pyg_skeleton.transforms.functional import compute_visible_mean

# An offset's largest standard deviation, relative to the distance to the nearest joint. Without
# it, offsets that suit the limbs would erase the shape of the hands and the face.
_MAX_RELATIVE_OFFSET = 0.5


class CompactNet(SkeletonModel):
    """Narrow graph layers, followed by a temporal network over the flattened joints.

    It is the default model of :func:`~pyg_skeleton.train`, named ``compact``, and shares its
    backbone with :class:`Segmenter`. A person's embedding is each channel's maximum over the frames.

    Args:
        layout: The skeleton.
        num_coords: The number of coordinates per joint, 2 or 3.
        num_classes: The number of logits.
        widths: The output channels of each temporal block. (default: four times 128)
        strides: Each block's temporal stride. (default: 1 and 2 in alternation)
        taps: The kernel size of the temporal convolutions. (default: ``3``)
        graph_widths: The output channels of each graph layer. (default: ``(8,)``)
        streams: The input features, as in :class:`SkeletonModel`.
            (default: ``pose``, ``bone``, ``joint_motion``, ``displacement``, ``radius`` and
            ``radius_motion``)
        strategy: The partition strategy of :meth:`Layout.adjacency
            <pyg_skeleton.Layout.adjacency>`. (default: ``"spatial"``)
        max_hop: The largest distance, in bones, between neighbors. (default: ``1``)
        dilation: The step between the hop distances that are neighbors. (default: ``1``)
        graph: The mode of :class:`~pyg_skeleton.nn.PartitionGraph`. (default: ``"learned"``)
        dropout: The dropout probability in each temporal block. (default: ``0.1``)
        offset_std: In training mode, each joint is moved by a random constant vector, which varies
            the body's proportions. This is its standard deviation, relative to the body's radius.
            (default: ``0.1``)
        person_slots: The number of persons to zero-pad every clip to. (default: ``None``)
        norm_per_slot: Whether each slot has its own input statistics. (default: ``False``)

    Shapes:
        - **input:** a :class:`~pyg_skeleton.SkeletonData` or a batch of them
        - **output:** logits ``[clips, num_classes]``. :meth:`forward_unpooled` has V = 1.
    """

    saves_defaults = True

    def __init__(
        self,
        layout: LayoutLike,
        num_coords: int,
        num_classes: int,
        *,
        widths: Sequence[int] = (128, 128, 128, 128),
        strides: Sequence[int] | None = None,
        taps: int = 3,
        graph_widths: Sequence[int] = (8,),
        streams: str | Sequence[str] = COMPACT_STREAMS,
        strategy: str = "spatial",
        max_hop: int = 1,
        dilation: int = 1,
        graph: str = "learned",
        dropout: float = 0.1,
        offset_std: float = 0.1,
        person_slots: int | None = None,
        norm_per_slot: bool = False,
    ) -> None:
        super().__init__(
            layout, num_coords, num_classes, widths, streams, person_slots, norm_per_slot
        )
        check_positive(graph_widths=min(graph_widths, default=0))
        check_non_negative(offset_std=offset_std)
        self.offset_std = offset_std
        # Without parameters here, the backward pass skips the input gradient of the graph layers.
        self.input_norm = InputNorm(
            self.layout.num_joints, self.in_channels, self.input_norm.num_slots, affine=False
        )
        self._first_width = 64  # Sizes inference chunks, whose widest tensor has no joint axis.
        adjacency = self.layout.adjacency(strategy, max_hop, dilation)
        encoder = build_graph_encoder(adjacency, self.in_channels, graph_widths, graph)
        channel_count = self.layout.num_joints * (graph_widths[-1] + self.in_channels)
        if strides is None:
            strides = [1 + index % 2 for index in range(len(widths))]
        backbone = CompactBackbone(
            encoder, channel_count, widths, strides=strides, dropout=dropout, kernel_size=taps
        )
        self.blocks.append(backbone)

    def encode_persons(self, x: Tensor, score: Tensor) -> Tensor:
        # With the frames innermost in memory, the streams' elementwise operators are vectorized.
        x = x.permute(0, 3, 1, 2).contiguous().permute(0, 2, 3, 1)
        if self.training and self.offset_std:
            x = x + self._draw_offsets(x, score)
        joints = self.input_norm(self.streams(x, score))
        return self.blocks[0](joints, flatten_joints(joints)).unsqueeze(1)

    def embed_persons(self, x: Tensor, score: Tensor) -> Tensor:
        """Return the maximum of :meth:`encode_persons` over the frames, ``[P, width]``."""
        return self.encode_persons(x, score).amax(dim=(1, 2))

    def _draw_offsets(self, x: Tensor, score: Tensor) -> Tensor:
        """Return one random vector per person and joint, as ``[P, V, 1, C]``."""
        pose = compute_visible_mean(x, score, (2,))
        pose_score = score.amax(dim=2, keepdim=True)
        center = compute_visible_mean(pose, pose_score, (1,))
        radius = compute_visible_mean((pose - center).norm(dim=-1, keepdim=True), pose_score, (1,))
        distances = torch.cdist(pose[:, :, 0], pose[:, :, 0])
        distances.diagonal(dim1=1, dim2=2).fill_(torch.inf)
        nearest = distances.amin(dim=2)[..., None, None]
        std = torch.minimum(self.offset_std * radius, _MAX_RELATIVE_OFFSET * nearest)
        return std.detach() * torch.randn_like(pose)


def is_compact_model(model: object) -> bool:
    """Return whether ``model`` is a :class:`CompactNet`, an ensemble of them, or their factory."""
    if isinstance(model, Module):
        return isinstance(get_ensemble_members(model)[0], CompactNet)
    return getattr(model, "func", model) is CompactNet
