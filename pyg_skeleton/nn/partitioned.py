from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.typing import Adj

from pyg_skeleton.errors import InputError, check_positive
from pyg_skeleton.nn import ops
from pyg_skeleton.nn.edges import check_all, check_per_edge, check_range, read_edges
from pyg_skeleton.nn.message_passing import FusedMessagePassing
from pyg_skeleton.nn.ops.index_cache import call_cached
from pyg_skeleton.nn.shapes import broadcast_rows, get_node_count, swap_persons_and_nodes


class PartitionedGraph(NamedTuple):
    """Validated edges, from ``edge_index[0]`` to ``edge_index[1]`` for either ``flow``."""

    edge_index: Tensor
    edge_type: Tensor
    size: tuple[int, int]  # The numbers of sources and targets.
    adjacency: ops.SparseAdjacency


class PartitionedConv(FusedMessagePassing):
    """The base of layers whose edges each belong to one of ``num_partitions`` partitions.

    A message is the source's features for the edge's partition, times the edge's weight.
    """

    def __init__(
        self, in_channels: int, out_channels: int, num_partitions: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        check_positive(num_partitions=num_partitions)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.num_partitions = num_partitions

    def read_graph(
        self,
        x_source: Tensor,
        x_target: Tensor,
        edge_index: Adj | None,
        edge_type: Tensor | None,
        edge_weight: Tensor | None,
        nodes_per_person: int | None = None,
    ) -> PartitionedGraph:
        """Validate the arguments of ``forward``, and fill in their defaults.

        With ``nodes_per_person``, the adjacency numbers the sources within their person.
        """
        if edge_index is None:
            raise InputError(f"{self} requires edge_index")
        size = get_node_count(x_source), get_node_count(x_target)
        options = size, self.num_partitions, nodes_per_person, self.flow
        edge_index, edge_type, pattern = call_cached(_read_graph, (edge_index, edge_type), *options)
        if edge_weight is None:
            edge_weight = x_source.new_ones(edge_index.size(1))
        check_per_edge(edge_index, edge_weight=edge_weight)
        return PartitionedGraph(
            edge_index, edge_type, size, ops.SparseAdjacency(pattern, edge_weight)
        )

    def propagate_partitions(self, h: Tensor, graph: PartitionedGraph) -> Tensor:
        """Call ``propagate`` on ``h``, which is shaped like ``x`` but ends in ``[K, out]``."""
        h = h.transpose(0, 1) if h.dim() == 5 else h
        edge_index, edge_type, size, adjacency = graph
        if self.flow != "source_to_target":
            edge_index = edge_index.flip(0)
            size = size[1], size[0]
        # propagate_type: (h: Tensor, edge_type: Tensor, edge_weight: Tensor)
        out = self.propagate(
            edge_index, h=h, edge_type=edge_type, edge_weight=adjacency.weight, size=size
        )
        return swap_persons_and_nodes(out)

    def message(
        self, h: Tensor, edge_index_j: Tensor, edge_type: Tensor, edge_weight: Tensor
    ) -> Tensor:
        h_j = h.movedim(-2, 1)[edge_index_j, edge_type]
        return broadcast_rows(edge_weight, h_j) * h_j

    def __repr__(self) -> str:
        channels = f"{self.in_channels}, {self.out_channels}"
        return f"{type(self).__name__}({channels}, num_partitions={self.num_partitions})"


def get_person_matrices(graph: PartitionedGraph) -> Tensor:
    """Return a graph that was read with ``nodes_per_person`` as ``[P or 1, targets, K, sources]``."""
    _, num_partitions, num_nodes = graph.adjacency.pattern.shape
    return ops.to_dense(graph.adjacency).view(-1, num_nodes, num_partitions, num_nodes)


def check_same_shape(x_source: Tensor, x_target: Tensor) -> None:
    if x_source.shape != x_target.shape:
        raise InputError(
            "x_source and x_target must have the same shape in a layer with per-person graphs, got "
            f"{list(x_source.shape)} and {list(x_target.shape)}"
        )


def _read_graph(
    adjacency: Adj,
    edge_type: Tensor | None,
    size: tuple[int, int],
    num_partitions: int,
    nodes_per_person: int | None,
    flow: str,
) -> tuple[Tensor, Tensor, ops.SparsityPattern]:
    num_sources, num_targets = size
    if flow == "source_to_target":
        edge_index, values = read_edges(adjacency, num_sources, num_targets)
        edge_index = edge_index.clone()  # The cache must not hold its own key.
    else:
        edge_index, values = read_edges(adjacency, num_targets, num_sources)
        edge_index = edge_index.flip(0)
    source, target = edge_index

    if edge_type is None:
        edge_type = values
    if edge_type is None:
        if num_partitions > 1:
            raise InputError(f"edge_type is required for num_partitions={num_partitions}")
        edge_type = torch.zeros_like(source)
    elif edge_type.is_floating_point():
        check_all(edge_type.frac() == 0, "edge_type or the adjacency's values must be integers")
    check_per_edge(edge_index, edge_type=edge_type)
    check_range("edge_type", edge_type, num_partitions)
    edge_type = edge_type.long()

    if nodes_per_person is not None:
        is_same_person = source // nodes_per_person == target // nodes_per_person
        check_all(is_same_person, "edge_index must have no edges between persons")
        source = source % nodes_per_person
        num_sources = nodes_per_person
    row = target * num_partitions + edge_type
    pattern = ops.SparsityPattern(source, row, (num_targets, num_partitions, num_sources))
    return edge_index, edge_type, pattern
