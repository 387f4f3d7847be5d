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
from pyg_skeleton.nn import AGCNConv, PartitionGraph, TemporalConv


class AGCN(SkeletonModel):
    """One stream of 2s-AGCN (Shi, Zhang, Cheng and Lu, CVPR 2019). Arguments as for :class:`STGCN`.

    Args:
        graph: ``learned`` gives the layers their matrix B. Other modes leave it out and apply to A.
        attention: Whether the layers make their matrix C.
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
        strategy: str = "directed",
        max_hop: int = 1,
        dilation: int = 1,
        graph: str = "learned",
        dropout: float = 0.0,
        person_slots: int | None = None,
        norm_per_slot: bool = False,
        attention: bool = True,
    ) -> None:
        super().__init__(
            layout, num_coords, num_classes, widths, streams, person_slots, norm_per_slot
        )
        adjacency = self.layout.adjacency(strategy, max_hop, dilation)
        partitions, nodes, learned = len(adjacency), self.layout.num_joints, graph == "learned"
        for shape in block_shapes(self.in_channels, widths, strides):
            conv = AGCNConv(*shape[:2], nodes, partitions, learned=learned, attention=attention)
            body = PartitionGraph(adjacency, "fixed" if learned else graph)
            spatial = GraphConvBlock(shape, conv, body, residual=True, gain=1e-6)
            temporal = TemporalConv(shape.width, shape.width, taps, shape.stride)
            self.blocks.append(Block(spatial, TemporalConvBlock(shape, temporal, dropout)))
