from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.typing import Adj, OptPairTensor

from pyg_skeleton.nn.linear import PartitionLinear
from pyg_skeleton.nn.message_passing import requires_propagate
from pyg_skeleton.nn.partitioned import PartitionedConv
from pyg_skeleton.nn.shapes import expand_to_4d, restore_input_rank


class STGConv(PartitionedConv):
    r"""The graph convolution from `"Spatial Temporal Graph Convolutional Networks for
    Skeleton-Based Action Recognition" <https://arxiv.org/abs/1801.07455>`_, applied to every frame.

    .. math::
        \mathbf{x}'_i = \sum_{j \to i} w_{ji} \,
        (\mathbf{W}_{k(j,i)} \mathbf{x}_j + \mathbf{b}_{k(j,i)})

    where :math:`k(j,i)` is the edge's partition. The layer adds no self-loops and normalizes
    nothing; :meth:`Layout.partition <pyg_skeleton.Layout.partition>` returns edges that have both.

    Args:
        in_channels: The size of each input sample, or ``-1`` to derive it from the first input.
            A tuple gives the source and target sizes; only the sources' features are read.
        out_channels: The size of each output sample.
        num_partitions: The number of edge types, K. (default: ``1``)
        bias: Whether each partition learns an additive bias. (default: ``True``)
        **kwargs: Further arguments of ``MessagePassing``, such as ``aggr``.

    Shapes:
        - **input:** ``x`` as ``[nodes, C]``, ``[nodes, T, C]`` or ``[persons, V, T, C]``, or a
          pair ``(x_source, x_target)`` if bipartite; ``edge_index [2, E]``, or a transposed sparse
          adjacency whose values are the edge types; ``edge_type [E]``; ``edge_weight [E]``, by
          default 1
        - **output:** like ``x``, with the target nodes and ``out_channels``
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        num_partitions: int = 1,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        if isinstance(in_channels, tuple | list):
            in_channels = in_channels[kwargs.get("flow") == "target_to_source"]
        super().__init__(in_channels, out_channels, num_partitions, **kwargs)
        self.lin = PartitionLinear(in_channels, out_channels, num_partitions, bias=False)
        self.bias = Parameter(torch.zeros(num_partitions, out_channels)) if bias else None

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.lin.reset_parameters()
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_type: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        x_source, x_target = self.split_features(x)
        features = expand_to_4d(x_source)
        graph = self.read_graph(x_source, x_target, edge_index, edge_type, edge_weight)
        if requires_propagate(self, STGConv):
            return self.propagate_partitions(self.lin.project(x_source, self.bias), graph)
        out = self.lin(features, graph.adjacency, slot_bias=self.bias)
        return restore_input_rank(out, x_source)
