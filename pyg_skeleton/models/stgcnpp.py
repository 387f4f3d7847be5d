from collections.abc import Mapping, Sequence

from torch import Tensor
from torch.nn import Identity, Sequential

from pyg_skeleton.layout import Layout, LayoutLike
from pyg_skeleton.models.base import SkeletonModel
from pyg_skeleton.models.blocks import (
    PAPER_WIDTHS,
    Block,
    GraphConvBlock,
    TemporalConvBlock,
    get_block_shapes,
)
from pyg_skeleton.nn import (
    ChannelLinear,
    ChannelNorm,
    MultiScaleTemporalConv,
    PartitionGraph,
    STGConv,
)


class STGCNPP(SkeletonModel):
    """ST-GCN++, from `"PYSKL: Towards Good Practices for Skeleton Action Recognition"
    <https://arxiv.org/abs/2205.09443>`_.

    Args:
        layout: The skeleton.
        num_coords: The number of coordinates per joint, 2 or 3.
        num_classes: The number of logits.
        widths: The output channels of each block. (default: the paper's ten, from 64 to 256)
        strides: Each block's temporal stride. (default: 2 wherever the width grows)
        taps: The kernel size of the temporal convolutions. (default: ``3``)
        streams: The input features, as in :class:`SkeletonModel`. (default: ``"joint"``)
        strategy: The partition strategy of :meth:`Layout.adjacency
            <pyg_skeleton.Layout.adjacency>`. (default: ``"directed"``)
        max_hop: The largest distance, in bones, between neighbors. (default: ``1``)
        dilation: The step between the hop distances that are neighbors. (default: ``1``)
        graph: The mode of :class:`~pyg_skeleton.nn.PartitionGraph`. (default: ``"free"``)
        dropout: The dropout probability in each block but the first. (default: ``0.0``)
        person_slots: The number of persons to zero-pad every clip to. (default: ``None``)
        norm_per_slot: Whether each slot has its own input statistics. (default: ``False``)
        graph_parents: Joints that have another parent in the graph than in the layout, as
            ``{joint: parent}``. The ``bone`` stream is not affected. (default: ``None``)
        frame_pairs: Whether the input alternates sampled frames and their successors, as
            ``PickFrames(pairs=True)`` selects them. The successors only determine the motion,
            which is then that of the clip before sampling, as in pyskl. (default: ``False``)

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
        taps: int = 3,
        streams: str | Sequence[str] = "joint",
        strategy: str = "directed",
        max_hop: int = 1,
        dilation: int = 1,
        graph: str = "free",
        dropout: float = 0.0,
        person_slots: int | None = None,
        norm_per_slot: bool = False,
        graph_parents: Mapping[str, str] | None = None,
        frame_pairs: bool = False,
    ) -> None:
        super().__init__(
            layout, num_coords, num_classes, widths, streams, person_slots, norm_per_slot
        )
        self.frame_pairs = frame_pairs
        graph_layout = _replace_parents(self.layout, graph_parents or {})
        adjacency = graph_layout.adjacency(strategy, max_hop, dilation)
        for shape in get_block_shapes(self.in_channels, widths, strides):
            conv = STGConv(shape.in_channels, shape.width, len(adjacency))
            spatial = GraphConvBlock(shape, conv, PartitionGraph(adjacency, graph), residual=True)
            temporal = Sequential(
                MultiScaleTemporalConv(shape.width, taps, (1, 2, 3, 4), shape.stride),
                ChannelNorm(shape.width, relu=True),
                Identity(),  # Runs store the next layer under index 3.
                ChannelLinear(shape.width, shape.width),
            )
            self.blocks.append(Block(spatial, TemporalConvBlock(shape, temporal, dropout)))

    def encode_persons(self, x: Tensor, score: Tensor) -> Tensor:
        if not self.frame_pairs:
            return super().encode_persons(x, score)
        features = self.streams(x, score)[:, :, ::2]
        return self.blocks(self.input_norm(features))


def _replace_parents(layout: Layout, parents: Mapping[str, str]) -> Layout:
    indices = {layout.index(joint): layout.index(parent) for joint, parent in parents.items()}
    bones = [(indices.get(joint, parent), joint) for parent, joint in layout.bones]
    return Layout(layout.name, layout.joints, bones, layout.roots, layout.mirror)
