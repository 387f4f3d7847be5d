"""Incidence matrices, fixed or learned."""

import torch
from torch import Tensor
from torch.nn import Module, Parameter


def compute_incidence(edge_index: Tensor, num_nodes: int) -> Tensor:
    """Return the boolean source and target matrices, as ``[2, nodes, E]``."""
    return edge_index[:, None] == torch.arange(num_nodes, device=edge_index.device)[:, None]


def compute_degrees(edge_index: Tensor, num_nodes: int) -> Tensor:
    """Return the out-degrees and in-degrees as ``[2, nodes]``, clamped to at least 1."""
    counts = edge_index.new_zeros(2, num_nodes)
    return counts.scatter_add(1, edge_index, torch.ones_like(edge_index)).clamp(min=1)


class AdaptiveIncidence(Module):
    """DGNN's adaptive graph. Calling it returns the ``incidence`` argument of :class:`DGNConv`.

    The parameter holds the source and target matrices, each row divided by its node's degree. It
    is initialized to the given graph, and frozen: until ``frozen`` is set to False it gets no
    gradient, so optimizers skip it, weight decay included. ``frozen`` is part of the state dict.

    Args:
        edge_index: The initial graph, ``[2, E]``.
        num_nodes: The number of nodes.

    Shapes:
        - **output:** ``[2, num_nodes, E]``
    """

    initial_weight: Tensor
    degree: Tensor

    def __init__(self, edge_index: Tensor, num_nodes: int) -> None:
        super().__init__()
        degree = compute_degrees(edge_index, num_nodes)[..., None].to(torch.get_default_dtype())
        initial_weight = compute_incidence(edge_index, num_nodes) / degree
        self.register_buffer("degree", degree, persistent=False)
        self.register_buffer("initial_weight", initial_weight, persistent=False)
        self.weight = Parameter(initial_weight.clone())
        self.frozen = True

    def reset_parameters(self) -> None:
        with torch.no_grad():
            self.weight.copy_(self.initial_weight)

    def forward(self) -> Tensor:
        if not self.frozen:
            return self.weight * self.degree
        if not torch.compiler.is_compiling():
            self.weight.grad = None  # Even a zero gradient would let momentum and decay act.
        return self.weight.detach() * self.degree

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.frozen)

    def set_extra_state(self, state: Tensor) -> None:
        self.frozen = bool(state)
