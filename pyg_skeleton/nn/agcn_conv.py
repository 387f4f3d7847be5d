from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.typing import Adj, OptPairTensor

from pyg_skeleton.errors import InputError
from pyg_skeleton.nn import ops
from pyg_skeleton.nn.linear import ChannelLinear, PartitionLinear
from pyg_skeleton.nn.message_passing import requires_propagate
from pyg_skeleton.nn.partitioned import PartitionedConv, check_same_shape, get_person_matrices
from pyg_skeleton.nn.shapes import group_by_person


class AGCNConv(PartitionedConv):
    r"""The graph convolution from `"Two-Stream Adaptive Graph Convolutional Networks for
    Skeleton-Based Action Recognition" <https://arxiv.org/abs/1805.07694>`_.

    .. math::
        \mathbf{x}'_i = \mathbf{b} + \sum_k \mathbf{W}_k \sum_j
        (\mathbf{A}_k + \mathbf{B}_k + \mathbf{C}_k)_{ji} \, \mathbf{x}_j

    A is the given graph and B a learned dense one. C is computed per person, as the softmax over
    the sources of the mean product of two embeddings. Edge masks, hooks, ``aggr`` and overridden
    methods act on the edges of A.

    Args:
        in_channels: The size of each input sample, or ``-1`` to derive it from the first input.
        out_channels: The size of each output sample.
        num_nodes: The number of nodes per person, V.
        num_partitions: The number of edge types, K. (default: ``3``)
        fixed: Whether to use A. (default: ``True``)
        learned: Whether to use B. (default: ``True``)
        attention: Whether to use C. (default: ``True``)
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
        fixed: bool = True,
        learned: bool = True,
        attention: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, num_partitions, **kwargs)
        if not (fixed or learned or attention):
            raise InputError("at least one of fixed, learned and attention must be True")
        self.num_nodes = num_nodes
        self.fixed = fixed
        self.lin = PartitionLinear(in_channels, out_channels, num_partitions, bias=True)
        embedding_channels = 2 * num_partitions * max(out_channels // 4, 1)  # Sources, targets.
        self.lin_embed = ChannelLinear(in_channels, embedding_channels) if attention else None
        shape = (num_partitions, num_nodes, num_nodes)
        self.offset = Parameter(torch.empty(shape)) if learned else None  # [k, source, target]
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.lin.reset_parameters()
        if self.lin_embed is not None:
            self.lin_embed.reset_parameters()
        if self.offset is not None:
            torch.nn.init.constant_(self.offset, 1e-6)

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj | None = None,
        edge_type: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        x_source, x_target = self.split_features(x)
        check_same_shape(x_source, x_target)
        features = group_by_person(x_source, self.num_nodes)

        matrices = []  # Each is [P or 1, target, K, source].
        propagated = None
        if self.fixed:
            graph = self.read_graph(
                x_source, x_target, edge_index, edge_type, edge_weight, self.num_nodes
            )
            if requires_propagate(self, AGCNConv):
                propagated = self.propagate_partitions(self.lin.project(x_source), graph)
                matrices.append(
                    features.new_zeros(1, self.num_nodes, *graph.adjacency.pattern.shape[1:])
                )
            else:
                matrices.append(get_person_matrices(graph))
        if self.offset is not None:
            matrices.append(self.offset.permute(2, 0, 1)[None])
        if self.lin_embed is not None:
            targets = None if x_target is x_source else group_by_person(x_target, self.num_nodes)
            matrices.append(self._compute_attention(features, targets))

        out = self.lin(features, sum(matrices[1:], start=matrices[0]))
        out = out.reshape(*x_source.shape[:-1], self.out_channels)
        return out if propagated is None else out + propagated

    def attend(self, x: Tensor) -> Tensor:
        """Return C as ``[persons, K, source, target]``, for ``x [persons, V, T, C]``."""
        return self._compute_attention(x, None).permute(0, 2, 3, 1)

    def _compute_attention(self, x: Tensor, x_target: Tensor | None) -> Tensor:
        if self.lin_embed is None:
            raise InputError("this layer was built with attention=False")
        if x_target is None:
            scores = ops.attention_scores(x, self.lin_embed, self.num_partitions)
        else:
            source, _ = self.lin_embed(x).chunk(2, dim=-1)
            _, target = self.lin_embed(x_target).chunk(2, dim=-1)
            embedding = torch.cat([source, target], dim=-1)
            scores = ops.attention_scores(embedding, torch.clone, self.num_partitions)
        return scores.softmax(dim=-1)
