from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.nn import ReLU, Sequential
from torch_geometric.nn.inits import reset
from torch_geometric.typing import Adj, OptPairTensor

from pyg_skeleton.errors import InputError, check_positive, check_probability
from pyg_skeleton.nn.linear import ChannelLinear
from pyg_skeleton.nn.message_passing import requires_propagate
from pyg_skeleton.nn.norm import ChannelNorm
from pyg_skeleton.nn.transition import TransitionConv


class SGGNNConv(TransitionConv):
    r"""The layer from `"Person Re-identification with Deep Similarity-Guided Graph Neural Network"
    <https://arxiv.org/abs/1807.09975>`_.

    .. math::
        \mathbf{d}_i \leftarrow (1 - \alpha) \, \mathbf{d}_i +
        \alpha \sum_{j \ne i} W_{ij} \, F(\mathbf{d}_j)

    :math:`F` is two repetitions of a linear layer, batch norm and ReLU. :math:`W` is the softmax of
    the scores on the edges into :math:`i`. A node without neighbors keeps its features, and so do
    the sources of a bipartite graph.

    Args:
        channels: The number of features of a probe-gallery pair.
        alpha: The weight of the messages. (default: ``0.9``)
        num_rounds: The number of updates, which share :math:`F`. (default: ``1``)
        **kwargs: Further arguments of ``MessagePassing``, such as ``aggr``.

    Shapes:
        - **input:** ``d [pairs, C]``, or ``(d_source, d_target)`` if bipartite;
          ``edge_index [2, E]``; and scores ``edge_weight [E]``, by default equal. For complete
          graphs: ``d [graphs, K, C]``, ``None``, and scores ``[graphs, target, source]``
        - **output:** like ``d``, or like ``d_target``
    """

    def __init__(
        self, channels: int, alpha: float = 0.9, num_rounds: int = 1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        check_positive(channels=channels, num_rounds=num_rounds)
        check_probability(alpha=alpha)
        self.channels = channels
        self.alpha = alpha
        self.num_rounds = num_rounds
        self.mlp = Sequential()
        for _ in range(2):
            self.mlp.extend([ChannelLinear(channels, channels), ChannelNorm(channels), ReLU()])

    def reset_parameters(self) -> None:
        super().reset_parameters()
        reset(self.mlp)

    def forward(
        self, d: Tensor | OptPairTensor, edge_index: Adj | None, edge_weight: Tensor | None = None
    ) -> Tensor:
        d_source, d_target = self.split_features(d)
        if edge_index is not None and d_target.dim() != 2:
            raise InputError(f"with edge_index, d must be [pairs, C], got {list(d_target.shape)}")
        can_fuse = not requires_propagate(self, SGGNNConv)
        transitions = self.read_transitions(d_source, d_target, edge_index, edge_weight, can_fuse)

        out = d_target.flatten(0, -2)
        alpha = self.alpha * transitions.has_neighbors.to(out.dtype)
        for _ in range(self.num_rounds):
            # The linear layers' gradient is faster on the unflattened shape.
            sources = out.view(d_target.shape) if d_source is d_target else d_source
            messages = self.mlp(sources).flatten(0, -2).to(out.dtype)
            out = out.lerp(self.apply_transitions(messages, transitions).to(out.dtype), alpha)
        return out.view(d_target.shape)
