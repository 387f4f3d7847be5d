from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor

from pyg_skeleton.errors import check_fraction_below_one, check_positive
from pyg_skeleton.nn.edges import check_all
from pyg_skeleton.nn.message_passing import requires_propagate
from pyg_skeleton.nn.transition import (
    DenseTransitions,
    SparseTransitions,
    TransitionConv,
    Transitions,
)


class RandomWalk(TransitionConv):
    r"""The random walk from `"Deep Group-shuffling Random Walk for Person Re-identification"
    <https://arxiv.org/abs/1807.11178>`_, differentiable through :math:`W`.

    .. math::
        \mathbf{y} \leftarrow \alpha W \mathbf{y} + (1 - \alpha) \, \mathbf{y}_0
        \quad \longrightarrow \quad (1 - \alpha) (I - \alpha W)^{-1} \mathbf{y}_0

    :math:`W` is the softmax of the scores on the edges into each node, excluding self-loops. A node
    without neighbors keeps its value. So do the sources of a bipartite graph, whose walk therefore
    ends after one step.

    Args:
        alpha: The weight of the neighbors, below 1. (default: ``0.95``)
        steps: The number of steps. ``None`` gives the limit, by one linear solve per graph. A hook,
            an edge mask, another ``aggr`` or an overridden method can make a step nonlinear, so
            the layer then iterates until ``alpha ** steps`` is below the rounding error.
            (default: ``None``)
        **kwargs: Further arguments of ``MessagePassing``, such as ``aggr``.

    Shapes:
        - **input:** ``y [pairs]`` or ``[pairs, C]``, or ``(y_source, y_target)`` if bipartite;
          ``edge_index [2, E]``; scores ``edge_weight [E]``, by default equal; and PyG's
          ``batch [pairs]``. For complete graphs: ``y [graphs, K, C]``, ``None``, and scores
          ``[graphs, target, source]``
        - **output:** like ``y``, or like ``y_target``
    """

    def __init__(self, alpha: float = 0.95, steps: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_fraction_below_one("alpha", alpha)
        if steps is not None:
            check_positive(steps=steps)
        self.alpha = alpha
        self.steps = steps

    def forward(
        self,
        y: Tensor | OptPairTensor,
        edge_index: Adj | None,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        y_source, y_target = self.split_features(y)
        is_bipartite = y_source is not y_target
        # The walk amplifies rounding errors by up to 1 / (1 - alpha), too much for bfloat16.
        target = y_target.to(torch.promote_types(y_target.dtype, torch.float32))
        source = y_source.to(target.dtype) if is_bipartite else target
        can_fuse = not requires_propagate(self, RandomWalk)
        with torch.autocast(target.device.type, enabled=False):
            transitions = self.read_transitions(source, target, edge_index, edge_weight, can_fuse)
            y0 = target.flatten(0, 1) if edge_index is None else _flatten_channels(target)
            if is_bipartite:
                out = self._compute_step(_flatten_channels(source), y0, transitions)
            elif self.steps is None and can_fuse:
                out = self._solve_limit(y0, transitions, batch)
            else:
                out = y0
                for _ in range(self.steps or self._count_steps_to_converge(y0.dtype)):
                    out = self._compute_step(out, y0, transitions)
        return out.reshape(y_target.shape).to(y_target.dtype)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(alpha={self.alpha}, steps={self.steps})"

    def _compute_step(self, y: Tensor, y0: Tensor, transitions: Transitions) -> Tensor:
        out = y0.lerp(self.apply_transitions(y, transitions), self.alpha)
        return torch.where(transitions.has_neighbors, out, y0)

    def _count_steps_to_converge(self, dtype: torch.dtype) -> int:
        return math.ceil(math.log(torch.finfo(dtype).eps, self.alpha)) if self.alpha else 1

    def _solve_limit(self, y0: Tensor, transitions: Transitions, batch: Tensor | None) -> Tensor:
        # A node without neighbors has a zero row in W, so its solution is its right-hand side.
        rhs = torch.where(transitions.has_neighbors, (1 - self.alpha) * y0, y0)
        if isinstance(transitions, DenseTransitions):
            graphs = rhs.unflatten(0, (-1, transitions.matrices.size(-1)))
            return self._solve_graphs(transitions.matrices, graphs).flatten(0, 1)
        if batch is None:
            batch = transitions.edge_index.new_zeros(y0.size(0))
        matrices, local_index = _build_padded_matrices(transitions, batch)
        graphs = rhs.new_zeros(*matrices.shape[:2], rhs.size(1))
        graphs = graphs.index_put((batch, local_index), rhs)
        return self._solve_graphs(matrices, graphs)[batch, local_index]

    def _solve_graphs(self, matrices: Tensor, rhs: Tensor) -> Tensor:
        identity = torch.eye(rhs.size(1), dtype=rhs.dtype, device=rhs.device)
        system = (identity - self.alpha * matrices).expand(rhs.size(0), -1, -1)
        # The system is diagonally dominant, so `solve`'s check would only synchronize the device.
        return torch.linalg.solve_ex(system, rhs)[0]


def _flatten_channels(y: Tensor) -> Tensor:
    return y[:, None] if y.dim() == 1 else y.flatten(1)


def _build_padded_matrices(transitions: SparseTransitions, batch: Tensor) -> tuple[Tensor, Tensor]:
    """Return zero-padded ``[graphs, K, K]`` matrices, and each node's index within its graph."""
    source, target = transitions.edge_index
    check_all(batch.diff(prepend=batch.new_zeros(1)) >= 0, "batch must be sorted and non-negative")
    check_all(batch[source] == batch[target], "edge_index must have no edges between graphs")
    batch = batch.contiguous()
    local_index = torch.arange(batch.size(0), device=batch.device) - torch.searchsorted(
        batch, batch
    )
    min_size = 2 if torch.compiler.is_compiling() else 1  # Tracing must rule out broadcasting.
    sizes = torch.stack([batch.max(), local_index.max()]).add(1).clamp(min=min_size)
    num_graphs, graph_size = sizes.tolist()
    torch._check(num_graphs >= min_size)
    torch._check(graph_size >= min_size)
    matrices = transitions.edge_weight.new_zeros(num_graphs, graph_size, graph_size)
    index = batch[target], local_index[target], local_index[source]
    return matrices.index_put(index, transitions.edge_weight, accumulate=True), local_index
