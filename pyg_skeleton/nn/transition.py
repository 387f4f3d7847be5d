"""Message passing with a transition matrix: the softmax of the scores on each node's incoming edges."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.typing import Adj
from torch_geometric.utils import softmax

from pyg_skeleton.errors import InputError
from pyg_skeleton.nn.edges import check_per_edge, read_edges
from pyg_skeleton.nn.message_passing import FusedMessagePassing
from pyg_skeleton.nn.shapes import broadcast_rows


class DenseTransitions(NamedTuple):
    """The transition matrices of equal-sized graphs."""

    matrices: Tensor  # [graphs or 1, target, source]
    has_neighbors: Tensor  # [nodes, 1]


class SparseTransitions(NamedTuple):
    """The transition probability of each edge from ``edge_index[0]`` to ``edge_index[1]``."""

    edge_index: Tensor
    edge_weight: Tensor
    has_neighbors: Tensor  # [targets, 1]


Transitions = DenseTransitions | SparseTransitions


class TransitionConv(FusedMessagePassing):
    """The base of layers that average neighbors with softmax weights. Self-loops get weight 0."""

    def read_transitions(
        self,
        x_source: Tensor,
        x_target: Tensor,
        edge_index: Adj | None,
        scores: Tensor | None,
        can_fuse: bool,
    ) -> Transitions:
        """Validate the arguments of ``forward``. The result is dense only if ``can_fuse`` is true."""
        is_bipartite = x_source is not x_target
        if edge_index is None:
            if is_bipartite:
                raise InputError("bipartite input requires edge_index")
            dense = _normalize_dense_scores(scores, x_target)
            return dense if can_fuse else _convert_to_sparse(dense)

        num_sources = x_source.size(0)
        num_targets = x_target.size(0)
        if self.flow == "source_to_target":
            edge_index, values = read_edges(edge_index, num_sources, num_targets)
        else:
            edge_index, values = read_edges(edge_index, num_targets, num_sources)
            edge_index = edge_index.flip(0)
        scores = values if scores is None else scores
        sparse = _normalize_edge_scores(edge_index, scores, x_target, is_bipartite)
        # Detecting equal-sized graphs depends on the data, which a compiled graph cannot.
        if can_fuse and not is_bipartite and not torch.compiler.is_compiling():
            return _convert_to_dense_if_block_diagonal(sparse)
        return sparse

    def apply_transitions(self, x: Tensor, transitions: Transitions) -> Tensor:
        """Multiply ``x [sources, C]`` by the transition matrix."""
        if isinstance(transitions, DenseTransitions):
            graphs = x.unflatten(0, (-1, transitions.matrices.size(-1)))
            return (transitions.matrices @ graphs).flatten(0, 1)
        edge_index, edge_weight, has_neighbors = transitions
        size = x.size(0), has_neighbors.size(0)
        if self.flow != "source_to_target":
            edge_index = edge_index.flip(0)
            size = size[1], size[0]
        # propagate_type: (x: Tensor, edge_weight: Tensor)
        return self.propagate(edge_index, x=x, edge_weight=edge_weight, size=size)

    def message(self, x_j: Tensor, edge_weight: Tensor) -> Tensor:
        return broadcast_rows(edge_weight, x_j) * x_j


def _normalize_dense_scores(scores: Tensor | None, x: Tensor) -> DenseTransitions:
    if x.dim() != 3 or scores is None or scores.shape[-2:] != (x.size(1), x.size(1)):
        scores_shape = None if scores is None else list(scores.shape)
        raise InputError(
            "without edge_index, the features must be [graphs, K, C] and edge_weight "
            f"[graphs, K, K], got {list(x.shape)} and {scores_shape}"
        )
    scores = scores.to(torch.promote_types(scores.dtype, x.dtype))
    diagonal = torch.eye(x.size(1), dtype=torch.bool, device=x.device)
    scores = scores.masked_fill(diagonal, torch.finfo(scores.dtype).min)
    matrices = (scores.softmax(dim=-1) * ~diagonal).to(x.dtype)
    has_neighbors = (matrices.sum(dim=-1) > 0).expand(x.shape[:2])
    return DenseTransitions(matrices, has_neighbors.reshape(-1, 1))


def _normalize_edge_scores(
    edge_index: Tensor, scores: Tensor | None, x_target: Tensor, is_bipartite: bool
) -> SparseTransitions:
    source, target = edge_index
    num_targets = x_target.size(0)
    scores = x_target.new_zeros(source.shape) if scores is None else scores.to(x_target.dtype)
    check_per_edge(edge_index, edge_weight=scores)
    is_loop = (source == target) & (not is_bipartite)
    scores = scores.masked_fill(is_loop, torch.finfo(scores.dtype).min)
    weight = softmax(scores, target, num_nodes=num_targets).masked_fill(is_loop, 0)
    has_neighbors = weight.new_zeros(num_targets).index_add(0, target, weight) > 0
    return SparseTransitions(edge_index, weight, has_neighbors[:, None])


def _convert_to_sparse(dense: DenseTransitions) -> SparseTransitions:
    """List the edges of complete graphs, without self-loops, ordered by target."""
    graph_size = dense.matrices.size(-1)
    device = dense.matrices.device
    target = torch.arange(dense.has_neighbors.size(0), device=device)[:, None]
    local_source = (target + torch.arange(1, graph_size, device=device)) % graph_size
    source = target - target % graph_size + local_source
    rows = dense.matrices.expand(target.size(0) // graph_size, -1, -1).flatten(0, 1)
    edge_index = torch.stack([source, target.expand_as(source)]).flatten(1)
    return SparseTransitions(
        edge_index, rows.gather(1, local_source).flatten(), dense.has_neighbors
    )


def _convert_to_dense_if_block_diagonal(sparse: SparseTransitions) -> Transitions:
    """Recognize the edges of equal-sized complete graphs, for which a batched product is faster."""
    edge_index, weight, has_neighbors = sparse
    if not edge_index.numel():
        return sparse
    source, target = edge_index
    num_nodes = len(has_neighbors)
    graph_size = int((source != target).sum()) // num_nodes + 1
    if num_nodes % graph_size or (source // graph_size != target // graph_size).any():
        return sparse
    flat_index = target * graph_size + source % graph_size
    matrices = weight.new_zeros(num_nodes * graph_size).index_add(0, flat_index, weight)
    return DenseTransitions(matrices.view(-1, graph_size, graph_size), has_neighbors)
