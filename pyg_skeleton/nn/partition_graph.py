import torch
from torch import Tensor
from torch.nn import Module, Parameter

from pyg_skeleton.errors import check_choice

GRAPH_MODES = ("fixed", "importance", "learned", "free")


class PartitionGraph(Module):
    """Supplies a layer with ``(edge_index, edge_type, edge_weight)``, and may learn the weights.

    Args:
        adjacency: ``A[partition, source, target]``, as from :meth:`Layout.adjacency
            <pyg_skeleton.Layout.adjacency>`.
        mode: ``"fixed"`` returns A. ``"importance"`` multiplies each edge by a weight initialized
            to 1. ``"learned"`` adds a dense matrix initialized to 0, and so can form new edges.
            ``"free"`` makes A itself a dense parameter. (default: ``"importance"``)

    Shapes:
        - **output:** ``edge_index [2, E]``, ``edge_type [E]`` and ``edge_weight [E]``
    """

    edge_index: Tensor
    edge_type: Tensor
    prior: Tensor

    def __init__(self, adjacency: Tensor, mode: str = "importance") -> None:
        super().__init__()
        check_choice("graph mode", mode, GRAPH_MODES)
        self.mode = mode
        self.shape = adjacency.shape
        edges = torch.ones_like(adjacency) if mode in ("learned", "free") else adjacency
        edge_type, source, target = edges.nonzero().t().contiguous()
        self.register_buffer("edge_index", torch.stack([source, target]), persistent=False)
        self.register_buffer("edge_type", edge_type.clone(), persistent=False)
        self.register_buffer("prior", self.at_edges(adjacency), persistent=False)
        self.weight = None if mode == "fixed" else Parameter(torch.empty_like(self.prior))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None:
            initial_value = self.prior if self.mode == "free" else float(self.mode == "importance")
            with torch.no_grad():
                self.weight[:] = initial_value

    def forward(self) -> tuple[Tensor, Tensor, Tensor]:
        if self.weight is None:
            weight = self.prior
        elif self.mode == "importance":
            weight = self.prior * self.weight
        elif self.mode == "learned":
            weight = self.prior + self.weight
        else:
            weight = self.weight
        return self.edge_index, self.edge_type, weight

    def at_edges(self, matrix: Tensor) -> Tensor:
        """Return the entries of ``matrix[partition, source, target]`` in the order of ``weight``."""
        return matrix[self.edge_type, self.edge_index[0], self.edge_index[1]]

    def to_dense(self) -> Tensor:
        """Return the current graph as ``A[partition, source, target]``."""
        (source, target), edge_type, weight = self()
        return weight.new_zeros(self.shape).index_put((edge_type, source, target), weight)

    def extra_repr(self) -> str:
        return f"{len(self.prior)} edges, mode={self.mode!r}"
