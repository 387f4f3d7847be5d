"""Attaching a partitioned graph to a clip."""

from dataclasses import dataclass
from functools import lru_cache

from torch_geometric.transforms import BaseTransform

from pyg_skeleton.data import SkeletonData
from pyg_skeleton.layout import Layout, repeat_edges

_get_partition = lru_cache(maxsize=16)(Layout.partition)


@dataclass
class Partition(BaseTransform):
    """Adds :meth:`Layout.partition <pyg_skeleton.Layout.partition>` for every person of a clip.

    The graph is stored in ``partition_index``, ``partition_type`` and ``partition_weight``,
    the inputs of :class:`~pyg_skeleton.nn.STGConv`. ``edge_index`` is unchanged.

    Args:
        strategy: The partitioning strategy. (default: ``"spatial"``)
        max_hop: The maximum graph distance between connected joints. (default: ``1``)
        dilation: Only distances that are multiples of this are connected. (default: ``1``)
    """

    strategy: str = "spatial"
    max_hop: int = 1
    dilation: int = 1

    def forward(self, data: SkeletonData) -> SkeletonData:
        graph = _get_partition(data.layout, self.strategy, self.max_hop, self.dilation)
        edge_index, edge_type, edge_weight = (tensor.to(data.x.device) for tensor in graph)
        data.partition_index = repeat_edges(edge_index, data.layout.num_joints, data.num_persons)
        data.partition_type = edge_type.repeat(data.num_persons)
        data.partition_weight = edge_weight.repeat(data.num_persons)
        return data
