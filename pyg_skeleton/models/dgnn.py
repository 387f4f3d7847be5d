from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import Module, Sequential

from pyg_skeleton.data import bone_vectors
from pyg_skeleton.errors import check_choice
from pyg_skeleton.layout import LayoutLike
from pyg_skeleton.models.base import SkeletonModel
from pyg_skeleton.models.blocks import PAPER_WIDTHS, BlockShape, TemporalConvBlock, get_block_shapes
from pyg_skeleton.models.stem import InputNorm
from pyg_skeleton.nn import AdaptiveIncidence, ChannelNorm, DGNConv, TemporalConv

_FROZEN_EPOCHS = 10


class DGNN(SkeletonModel):
    """One stream of DGNN, from `"Skeleton-Based Action Recognition with Directed Graph Neural
    Networks" <https://doi.org/10.1109/CVPR.2019.00810>`_.

    Joints carry the ``streams``, and bones the difference of those between their endpoints. So
    ``joint`` is the paper's spatial stream, and ``joint_motion`` its motion stream.

    Args:
        layout: The skeleton.
        num_coords: The number of coordinates per joint, 2 or 3.
        num_classes: The number of logits.
        widths: The output channels of each block. (default: the paper's ten, from 64 to 256)
        strides: Each block's temporal stride. (default: 2 wherever the width grows)
        taps: The kernel size of the temporal convolutions. (default: ``9``)
        streams: The input features, as in :class:`SkeletonModel`. (default: ``"joint"``)
        graph: ``"fixed"``, or ``"learned"`` (also called ``"free"``) for the adaptive graph, which
            starts frozen; see :meth:`freeze_graph`. (default: ``"learned"``)
        dropout: The dropout probability in each block but the first. (default: ``0.0``)
        person_slots: The number of persons to zero-pad every clip to. (default: ``None``)
        aggr: The aggregation of :class:`~pyg_skeleton.nn.DGNConv`. (default: ``"mean"``)
        order: The update order of :class:`~pyg_skeleton.nn.DGNConv`. (default: ``"sequential"``)

    Shapes:
        - **input:** a :class:`~pyg_skeleton.SkeletonData` or a batch of them
        - **output:** logits ``[clips, num_classes]``
    """

    bones: Tensor

    def __init__(
        self,
        layout: LayoutLike,
        num_coords: int,
        num_classes: int,
        *,
        widths: Sequence[int] = PAPER_WIDTHS,
        strides: Sequence[int] | None = None,
        taps: int = 9,
        streams: str | Sequence[str] = "joint",
        graph: str = "learned",
        dropout: float = 0.0,
        person_slots: int | None = None,
        aggr: str = "mean",
        order: str = "sequential",
    ) -> None:
        super().__init__(layout, num_coords, num_classes, widths, streams, person_slots)
        check_choice("graph mode for DGNN", graph, ("fixed", "learned", "free"))
        # A layout without bones gets one self-loop, whose vector is always zero.
        bones = self.layout.edge_index if self.layout.bones else torch.zeros(2, 1, dtype=torch.long)
        self.register_buffer("bones", bones, persistent=False)
        self.bone_norm = InputNorm(bones.size(1), self.in_channels)
        for shape in get_block_shapes(self.in_channels, widths, strides):
            conv = DGNConv(
                shape.in_channels,
                shape.width,
                aggr=aggr,
                order=order,
                node_act=Sequential(ChannelNorm(shape.width, relu=True)),
                edge_act=Sequential(ChannelNorm(shape.width, relu=True)),
            )
            incidence = None
            if graph != "fixed":
                incidence = AdaptiveIncidence(bones, self.layout.num_joints)
            self.blocks.append(DirectedBlock(shape, conv, incidence, taps, dropout))
        self.head = torch.nn.Linear(2 * widths[-1], num_classes)

    def freeze_graph(self, frozen: bool = True) -> None:
        """Freeze or unfreeze the adaptive graph. The paper unfreezes it after 10 epochs."""
        for module in self.modules():
            if isinstance(module, AdaptiveIncidence):
                module.frozen = frozen

    def start_epoch(self, epoch: int, epochs: int, freeze_fraction: float | None) -> None:
        """Freeze the graph for the first ``freeze_fraction`` of the ``epochs``, or else for 10."""
        frozen_epochs = _FROZEN_EPOCHS if freeze_fraction is None else freeze_fraction * epochs
        self.freeze_graph(epoch < frozen_epochs)

    def encode_persons(self, x: Tensor, score: Tensor) -> Tensor:
        """Return each joint's features, concatenated with the mean of its frame's bones."""
        joints, bones = self._encode_graph(x, score)
        return torch.cat([joints, bones.mean(dim=1, keepdim=True).expand_as(joints)], dim=-1)

    def embed_persons(self, x: Tensor, score: Tensor) -> Tensor:
        joints, bones = self._encode_graph(x, score)
        return torch.cat([joints.mean(dim=(1, 2)), bones.mean(dim=(1, 2))], dim=-1)

    def _encode_graph(self, x: Tensor, score: Tensor) -> tuple[Tensor, Tensor]:
        streams = self.streams.compute_streams(x, score)
        joints = torch.cat([values for values, _ in streams], dim=-1)
        bones = torch.cat([bone_vectors(*stream, self.bones) for stream in streams], dim=-1)
        joints = self.input_norm(joints)
        bones = self.bone_norm(bones)
        for block in self.blocks:
            joints, bones = block(joints, self.bones, bones)
        return joints, bones


class DirectedBlock(Module):
    """A :class:`~pyg_skeleton.nn.DGNConv`, then one temporal convolution each for joints and bones."""

    def __init__(
        self,
        shape: BlockShape,
        conv: DGNConv,
        graph: AdaptiveIncidence | None,
        kernel_size: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.conv = conv
        self.graph = graph
        joint_conv = TemporalConv(shape.width, shape.width, kernel_size, shape.stride)
        self.joint_step = TemporalConvBlock(shape, joint_conv, dropout)
        bone_conv = TemporalConv(shape.width, shape.width, kernel_size, shape.stride)
        self.bone_step = TemporalConvBlock(shape, bone_conv, dropout)

    def forward(self, joints: Tensor, edge_index: Tensor, bones: Tensor) -> tuple[Tensor, Tensor]:
        incidence = None if self.graph is None else self.graph()
        new_joints, new_bones = self.conv(joints, edge_index, bones, incidence)
        return self.joint_step(new_joints, joints), self.bone_step(new_bones, bones)
