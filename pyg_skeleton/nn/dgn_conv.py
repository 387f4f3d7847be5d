from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn.inits import reset
from torch_geometric.typing import Adj, OptPairTensor

from pyg_skeleton.errors import InputError, check_choice
from pyg_skeleton.nn import ops
from pyg_skeleton.nn.edges import read_edges
from pyg_skeleton.nn.incidence import compute_degrees, compute_incidence
from pyg_skeleton.nn.linear import ChannelLinear, PartitionLinear
from pyg_skeleton.nn.message_passing import FusedMessagePassing, requires_propagate
from pyg_skeleton.nn.ops.index_cache import call_cached
from pyg_skeleton.nn.shapes import (
    expand_to_4d,
    get_node_count,
    restore_input_rank,
    swap_persons_and_nodes,
)

_LINEAR_AGGRS = ("mean", "sum")


class _DirectedGraph(NamedTuple):
    edge_index: Tensor
    degree_scale: Tensor  # [2, nodes], for the outgoing and the incoming edges.
    edges_to_nodes: ops.SparseAdjacency  # Slots: incoming, outgoing.
    nodes_to_edges: ops.SparseAdjacency  # Slots: source, target.


class DGNConv(FusedMessagePassing):
    r"""The directed graph layer from `"Skeleton-Based Action Recognition with Directed Graph Neural
    Networks" <https://doi.org/10.1109/CVPR.2019.00810>`_.

    .. math::
        \mathbf{v}'_i &= H_v([\mathbf{v}_i,\;
        \operatorname{mean}_{j \to i} \mathbf{e}_{ji},\; \operatorname{mean}_{i \to j} \mathbf{e}_{ij}])

        \mathbf{e}'_{ij} &= H_e([\mathbf{e}_{ij},\; \mathbf{v}'_i,\; \mathbf{v}'_j])

    Each H is one linear layer, and the mean of no edges is 0. Edge masks scale what an edge sends
    to its two nodes.

    Args:
        in_channels: The size of each input node, or ``-1`` to derive all sizes from the first input.
        out_channels: The size of each output node.
        edge_dim: The size of each input edge. (default: ``in_channels``)
        edge_out_channels: The size of each output edge. (default: ``out_channels``)
        aggr: ``"mean"``, ``"sum"``, or another of PyG's aggregations. (default: ``"mean"``)
        order: ``"sequential"`` as above, or ``"matrix"``, where the edges read the input nodes.
            (default: ``"sequential"``)
        node_act: The activation that ends :math:`H_v`; in DGNN, batch norm and ReLU.
            (default: ``None``)
        edge_act: The activation that ends :math:`H_e`. (default: ``None``)
        **kwargs: Further arguments of ``MessagePassing``.

    Shapes:
        - **input:** ``x`` as ``[nodes, C]``, ``[nodes, T, C]`` or ``[persons, V, T, C]``, or a
          pair ``(x_source, x_target)`` with equal channels if bipartite; ``edge_index [2, E]`` or a
          transposed sparse adjacency; ``edge_attr`` like ``x`` with E in place of the nodes;
          optionally ``incidence [2, nodes, E]``, dense weights in place of the 0/1 source and
          target matrices
        - **output:** the new ``x``, of the targets if bipartite, and the new ``edge_attr``
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        edge_dim: int | None = None,
        edge_out_channels: int | None = None,
        aggr: str = "mean",
        order: str = "sequential",
        node_act: Callable[[Tensor], Tensor] | None = None,
        edge_act: Callable[[Tensor], Tensor] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr="sum" if aggr == "add" else aggr, **kwargs)
        check_choice("order", order, ("sequential", "matrix"))
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.order = order
        edge_dim = edge_dim or in_channels
        edge_out_channels = edge_out_channels or out_channels
        endpoint_channels = out_channels if order == "sequential" else in_channels
        self.lin_node = ChannelLinear(in_channels, out_channels)
        self.lin_incident = PartitionLinear(edge_dim, out_channels, 2, bias=False)
        self.lin_edge = ChannelLinear(edge_dim, edge_out_channels)
        self.lin_ends = PartitionLinear(endpoint_channels, edge_out_channels, 2, bias=False)
        self.node_act = node_act or torch.nn.Identity()
        self.edge_act = edge_act or torch.nn.Identity()

    def reset_parameters(self) -> None:
        for module in self.children():
            reset(module)

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_attr: Tensor,
        incidence: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        if isinstance(x, Tensor):
            return self._update_graph(x, edge_index, edge_attr, incidence)
        if x[1] is None:
            raise InputError(
                "a bipartite x must have features for both the sources and the targets"
            )

        # A bipartite graph is the disjoint union of its two node sets.
        node_counts = [get_node_count(features) for features in x]
        edge_index, _ = read_edges(edge_index, *node_counts)
        edge_index = torch.stack([edge_index[0], edge_index[1] + node_counts[0]])
        node_dim = int(edge_attr.dim() == 4)
        out, edge_attr = self._update_graph(
            torch.cat(x, node_dim), edge_index, edge_attr, incidence
        )
        first, second = out.split(node_counts, node_dim)
        return second if self.flow == "source_to_target" else first, edge_attr

    def message(self, edge_attr: Tensor) -> Tensor:
        return edge_attr

    def _update_graph(
        self, x: Tensor, edge_index: Adj, edge_attr: Tensor, incidence: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        nodes = expand_to_4d(x)
        edges = expand_to_4d(edge_attr)
        dtype = torch.promote_types(edges.dtype, torch.float32)
        options = nodes.size(1), self.aggr == "mean", self.flow, dtype
        graph = call_cached(_read_graph, (edge_index,), *options)
        edge_count = graph.edge_index.size(1)
        if x.dim() != edge_attr.dim() or edges.shape[:3] != (len(nodes), edge_count, nodes.size(2)):
            raise InputError(
                f"edge_attr must be shaped like x, with {edge_count} edges in place of the nodes; "
                f"got {list(edge_attr.shape)} and x of shape {list(x.shape)}"
            )
        if incidence is not None:
            if self.aggr not in _LINEAR_AGGRS:
                raise InputError(f"incidence requires aggr 'mean' or 'sum', got {self.aggr!r}")
            if self.flow != "source_to_target":
                incidence = incidence.flip(0)

        new_nodes = self.lin_node(nodes)
        if requires_propagate(self, DGNConv, _LINEAR_AGGRS):
            new_nodes = new_nodes + self._propagate_edges(edge_attr, graph, nodes.size(1))
            if incidence is not None:  # What it adds to the graph has no edges to send messages.
                given = compute_incidence(graph.edge_index, nodes.size(1)).to(incidence.dtype)
                adjacency = _get_edges_to_nodes(graph, incidence - given)
                new_nodes = self.lin_incident(edges, adjacency, addend=new_nodes)
        else:
            adjacency = _get_edges_to_nodes(graph, incidence)
            new_nodes = self.lin_incident(edges, adjacency, addend=new_nodes)
        new_nodes = self.node_act(new_nodes)

        endpoints = new_nodes if self.order == "sequential" else nodes
        adjacency = graph.nodes_to_edges if incidence is None else incidence.permute(2, 0, 1)[None]
        new_edges = self.edge_act(self.lin_ends(endpoints, adjacency, addend=self.lin_edge(edges)))
        return restore_input_rank(new_nodes, x), restore_input_rank(new_edges, x)

    def _propagate_edges(self, edge_attr: Tensor, graph: _DirectedGraph, num_nodes: int) -> Tensor:
        """Aggregate each node's incoming and outgoing edges, and apply ``lin_incident``."""
        directions = [graph.edge_index, graph.edge_index.flip(0)]
        if self.flow != "source_to_target":
            directions.reverse()
        rows = swap_persons_and_nodes(edge_attr)
        aggregates = []
        for edge_index in directions:
            # propagate_type: (edge_attr: Tensor)
            out = self.propagate(edge_index, edge_attr=rows, size=(num_nodes, num_nodes))
            aggregates.append(expand_to_4d(swap_persons_and_nodes(out)))
        weight = self.lin_incident.get_weight(edge_attr).flatten(1)[:, None]
        return ops.pointwise_conv(torch.cat(aggregates, dim=-1), weight)


def _get_edges_to_nodes(graph: _DirectedGraph, incidence: Tensor | None) -> ops.Adjacency:
    if incidence is None:
        return graph.edges_to_nodes
    return (incidence * graph.degree_scale[..., None]).flip(0).transpose(0, 1)[None]


def _read_graph(
    adjacency: Adj, num_nodes: int, is_mean: bool, flow: str, dtype: torch.dtype
) -> _DirectedGraph:
    edge_index, _ = read_edges(adjacency, num_nodes)
    # Both copy, since the cache must not hold its own key.
    edge_index = edge_index.clone() if flow == "source_to_target" else edge_index.flip(0)
    source, target = edge_index
    edge_count = edge_index.size(1)
    degree = compute_degrees(edge_index, num_nodes).to(dtype)
    scale = 1 / degree if is_mean else torch.ones_like(degree)

    edge_id = torch.arange(edge_count, device=edge_index.device)
    row = torch.cat([target * 2, source * 2 + 1])
    pattern = ops.SparsityPattern(edge_id.repeat(2), row, (num_nodes, 2, edge_count))
    edges_to_nodes = ops.SparseAdjacency(pattern, torch.cat([scale[1, target], scale[0, source]]))

    row = torch.arange(2 * edge_count, device=edge_index.device)
    pattern = ops.SparsityPattern(edge_index.t().flatten(), row, (edge_count, 2, num_nodes))
    nodes_to_edges = ops.SparseAdjacency(pattern, scale.new_ones(2 * edge_count))
    return _DirectedGraph(edge_index, scale, edges_to_nodes, nodes_to_edges)
