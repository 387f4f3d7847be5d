from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.typing import Adj, OptPairTensor

from pyg_skeleton.errors import InputError, check_positive
from pyg_skeleton.nn.edges import check_per_edge, read_edges
from pyg_skeleton.nn.message_passing import FusedMessagePassing, requires_propagate
from pyg_skeleton.nn.shapes import broadcast_rows


class GNNRerankConv(FusedMessagePassing):
    r"""One round of `"Understanding Image Retrieval Re-Ranking: A Graph Neural Network Perspective"
    <https://arxiv.org/abs/2012.07620>`_. It has no parameters.

    .. math::
        \mathbf{h}_i \leftarrow \mathbf{m}_i / \lVert \mathbf{m}_i \rVert_2, \qquad
        \mathbf{m}_i = \sum_{j \in \mathcal{N}(i)} e_{ji}^{p} \, \mathbf{h}_j

    In the paper, :math:`\mathcal{N}(i)` is an image's nearest neighbors, itself included, :math:`e`
    their cosine similarity, and the features are the rows of a symmetrized adjacency matrix.

    Args:
        exponent: The power :math:`p` of the edge weights. (default: ``2``)
        **kwargs: Further arguments of ``MessagePassing``, such as ``aggr``.

    Shapes:
        - **input:** ``x [nodes, ..., C]``, a sparse COO ``x [nodes, C]``, or
          ``(x_source, x_target)`` if bipartite; ``edge_index [2, E]``; and ``edge_weight [E]``, by
          default 1
        - **output:** like ``x``, with a row per target
    """

    def __init__(self, exponent: float = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_positive(exponent=exponent)
        self.exponent = exponent

    def forward(
        self, x: Tensor | OptPairTensor, edge_index: Adj, edge_weight: Tensor | None = None
    ) -> Tensor:
        x_source, x_target = self.split_features(x)
        size = x_source.size(0), x_target.size(0)
        if self.flow != "source_to_target":
            size = size[1], size[0]
        edge_index, values = read_edges(edge_index, *size)
        if edge_weight is None:
            edge_weight = torch.ones_like(edge_index[0]) if values is None else values
        check_per_edge(edge_index, edge_weight=edge_weight)
        weight = edge_weight.to(x_source.dtype).pow(self.exponent)
        if not x_source.is_sparse:
            # propagate_type: (x: Tensor, edge_weight: Tensor)
            out = self.propagate(edge_index, x=x_source, edge_weight=weight, size=size)
            return normalize(out, dim=-1)

        if requires_propagate(self, GNNRerankConv):
            raise InputError("a hook, an edge mask, or another aggr or flow requires a dense x")
        adjacency = torch.sparse_coo_tensor(
            edge_index.flip(0), weight, size[::-1], check_invariants=False
        )
        out = multiply_sparse(adjacency, x_source)
        return out * compute_row_norms(out).reciprocal()[:, None]

    def message(self, x_j: Tensor, edge_weight: Tensor) -> Tensor:
        return broadcast_rows(edge_weight, x_j) * x_j

    def __repr__(self) -> str:
        return f"{type(self).__name__}(exponent={self.exponent})"


def multiply_sparse(left: Tensor, right: Tensor) -> Tensor:
    """Return the product of two sparse COO matrices."""
    with warnings.catch_warnings():  # PyTorch warns about its own internal use of CSR.
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse.mm(left, right)


def compute_row_norms(matrix: Tensor) -> Tensor:
    """Return the L2 norm of each row of a sparse COO ``matrix``, at least 1e-12."""
    matrix = matrix.coalesce()
    squares = matrix.values().square()
    sums = squares.new_zeros(matrix.size(0)).index_add(0, matrix.indices()[0], squares)
    return sums.clamp(min=1e-24).sqrt()
