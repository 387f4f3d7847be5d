from collections.abc import Callable, Sequence

from torch.nn import Module

from pyg_skeleton.layout import LayoutLike
from pyg_skeleton.models.base import SkeletonModel
from pyg_skeleton.models.blocks import (
    PAPER_WIDTHS,
    Block,
    GraphConvBlock,
    TemporalConvBlock,
    get_block_shapes,
)
from pyg_skeleton.nn import PartitionGraph, STGConv, TemporalConv


class STGCN(SkeletonModel):
    """ST-GCN, from `"Spatial Temporal Graph Convolutional Networks for Skeleton-Based Action
    Recognition" <https://arxiv.org/abs/1801.07455>`_.

    Args:
        layout: The skeleton.
        num_coords: The number of coordinates per joint, 2 or 3.
        num_classes: The number of logits.
        widths: The output channels of each block. (default: the paper's ten, from 64 to 256)
        strides: Each block's temporal stride. (default: 2 wherever the width grows)
        taps: The kernel size of the temporal convolutions. (default: ``9``)
        streams: The input features, as in :class:`SkeletonModel`. (default: ``"joint"``)
        strategy: The partition strategy of :meth:`Layout.adjacency
            <pyg_skeleton.Layout.adjacency>`. (default: ``"spatial"``)
        max_hop: The largest distance, in bones, between neighbors. (default: ``1``)
        dilation: The step between the hop distances that are neighbors. (default: ``1``)
        graph: The mode of :class:`~pyg_skeleton.nn.PartitionGraph`. (default: ``"importance"``)
        dropout: The dropout probability in each block but the first. (default: ``0.0``)
        person_slots: The number of persons to zero-pad every clip to. (default: ``None``)
        norm_per_slot: Whether each slot has its own input statistics. (default: ``False``)
        conv: The graph layer. It is built as ``conv(in_channels, out_channels, num_partitions)``
            and called as ``layer(x, edge_index, edge_type, edge_weight)``, with ``x`` as
            ``[nodes, T, C]``. (default: :class:`~pyg_skeleton.nn.STGConv`)

    Shapes:
        - **input:** a :class:`~pyg_skeleton.SkeletonData` or a batch of them
        - **output:** logits ``[clips, num_classes]``
    """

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
        strategy: str = "spatial",
        max_hop: int = 1,
        dilation: int = 1,
        graph: str = "importance",
        dropout: float = 0.0,
        person_slots: int | None = None,
        norm_per_slot: bool = False,
        conv: Callable[[int, int, int], Module] = STGConv,
    ) -> None:
        super().__init__(
            layout, num_coords, num_classes, widths, streams, person_slots, norm_per_slot
        )
        adjacency = self.layout.adjacency(strategy, max_hop, dilation)
        for shape in get_block_shapes(self.in_channels, widths, strides):
            layer = conv(shape.in_channels, shape.width, len(adjacency))
            spatial = GraphConvBlock(shape, layer, PartitionGraph(adjacency, graph))
            temporal = TemporalConv(shape.width, shape.width, taps, shape.stride)
            self.blocks.append(Block(spatial, TemporalConvBlock(shape, temporal, dropout)))
