from collections.abc import Sequence

from pyg_skeleton.layout import LayoutLike
from pyg_skeleton.models.base import SkeletonModel
from pyg_skeleton.models.blocks import (
    PAPER_WIDTHS,
    Block,
    GraphConvBlock,
    TemporalConvBlock,
    block_shapes,
)
from pyg_skeleton.nn import CTRConv, MultiScaleTemporalConv, PartitionGraph


class CTRGCN(SkeletonModel):
    """CTR-GCN (Chen et al., ICCV 2021): a graph per channel, and four temporal branches.

    Arguments as for :class:`STGCN`.
    """

    def __init__(
        self,
        layout: LayoutLike,
        num_coords: int,
        num_classes: int,
        *,
        widths: Sequence[int] = PAPER_WIDTHS,
        strides: Sequence[int] | None = None,
        taps: int = 5,
        streams: str | Sequence[str] = "joint",
        strategy: str = "directed",
        max_hop: int = 1,
        dilation: int = 1,
        graph: str = "free",
        dropout: float = 0.0,
        person_slots: int | None = None,
        norm_per_slot: bool = False,
    ) -> None:
        super().__init__(
            layout, num_coords, num_classes, widths, streams, person_slots, norm_per_slot
        )
        adjacency = self.layout.adjacency(strategy, max_hop, dilation)
        for shape in block_shapes(self.in_channels, widths, strides):
            hidden = 8 if shape.first else max(shape.in_channels // 8, 1)
            conv = CTRConv(*shape[:2], self.layout.num_joints, len(adjacency), hidden)
            body = PartitionGraph(adjacency, graph)
            spatial = GraphConvBlock(shape, conv, body, residual=True, gain=1e-6)
            temporal = MultiScaleTemporalConv(shape.width, taps, (1, 2), shape.stride)
            self.blocks.append(Block(spatial, TemporalConvBlock(shape, temporal, dropout)))
