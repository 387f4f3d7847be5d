from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.typing import Adj, OptPairTensor

from pyg_skeleton.nn import ops
from pyg_skeleton.nn.linear import ChannelLinear, PartitionLinear
from pyg_skeleton.nn.message_passing import requires_propagate
from pyg_skeleton.nn.partitioned import PartitionedConv, check_same_shape, get_person_matrices
from pyg_skeleton.nn.shapes import group_by_person


class CTRConv(PartitionedConv):
    r"""The graph convolution from `"Channel-wise Topology Refinement Graph Convolution for
    Skeleton-Based Action Recognition" <https://arxiv.org/abs/2107.12213>`_.

    .. math::
        \mathbf{x}'_i = \sum_{k, j} \left( \mathbf{A}_{kji} + \alpha \,
        \mathrm{lin}_k(\tanh(\mathbf{q}_{ki} - \mathbf{k}_{kj})) \right) \odot
        (\mathbf{W}_k \mathbf{x}_j + \mathbf{b}_k)

    A is the given graph; q and k are linear in each node's temporal mean. Edge masks, hooks,
    ``aggr`` and overridden methods act on the edges of A.

    Args:
        in_channels: The size of each input sample, or ``-1`` to derive it from the first input.
        out_channels: The size of each output sample.
        num_nodes: The number of nodes per person, V.
        num_partitions: The number of edge types, K. (default: ``3``)
        hidden_channels: The size of q and k. (default: ``8``)
        **kwargs: Further arguments of ``MessagePassing``, such as ``aggr``.

    Shapes:
        - **input:** ``x`` as ``[persons * V, C]``, ``[persons * V, T, C]`` or
          ``[persons, V, T, C]``, or a pair ``(x_source, x_target)`` of one shape;
          ``edge_index [2, E]`` within persons; ``edge_type [E]``; ``edge_weight [E]``, by default 1
        - **output:** like ``x``, with ``out_channels``
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_nodes: int,
        num_partitions: int = 3,
        hidden_channels: int = 8,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, num_partitions, **kwargs)
        self.num_nodes = num_nodes
        self.lin = PartitionLinear(in_channels, out_channels, num_partitions, bias=False)
        self.bias = Parameter(torch.empty(num_partitions, out_channels))
        self.lin_embed = ChannelLinear(in_channels, 2 * num_partitions * hidden_channels)  # q, k
        self.refine_weight = Parameter(torch.empty(num_partitions, out_channels, hidden_channels))
        self.refine_bias = Parameter(torch.empty(num_partitions, out_channels))
        self.alpha = Parameter(torch.empty(1))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.lin.reset_parameters()
        self.lin_embed.reset_parameters()
        torch.nn.init.normal_(self.refine_weight, std=(2 / self.out_channels) ** 0.5)
        for parameter in (self.bias, self.refine_bias, self.alpha):
            torch.nn.init.zeros_(parameter)

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_type: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        x_source, x_target = self.split_features(x)
        check_same_shape(x_source, x_target)
        features = group_by_person(x_source, self.num_nodes)
        graph = self.read_graph(
            x_source, x_target, edge_index, edge_type, edge_weight, self.num_nodes
        )

        propagated = None
        if requires_propagate(self, CTRConv):
            propagated = self.propagate_partitions(self.lin.project(x_source, self.bias), graph)
            adjacency = features.new_zeros(1, self.num_nodes, self.num_partitions, self.num_nodes)
        else:
            adjacency = get_person_matrices(graph)

        embedding = self._embed_nodes(x_source)
        if x_target is not x_source:
            queries = self._embed_nodes(x_target)[:, :, 0]
            embedding = torch.stack([queries, embedding[:, :, 1]], dim=2)

        # The weights of the edge features [tanh(q - k), 1, A].
        refinement = torch.cat([self.refine_weight, self.refine_bias[..., None]], dim=2)
        feature_weight = torch.nn.functional.pad(self.alpha * refinement, (0, 1), value=1.0)
        weight = self.lin.get_weight(features)
        out = ops.channelwise_graph_conv(
            features, embedding, adjacency, feature_weight, weight, self.bias
        )
        out = out.view(*x_source.shape[:-1], self.out_channels)
        return out if propagated is None else out + propagated

    def _embed_nodes(self, x: Tensor) -> Tensor:
        """Return q and k as ``[persons, V, 2, K, hidden_channels]``."""
        temporal_mean = group_by_person(x, self.num_nodes).mean(dim=2)
        return self.lin_embed(temporal_mean).unflatten(2, (2, self.num_partitions, -1))
