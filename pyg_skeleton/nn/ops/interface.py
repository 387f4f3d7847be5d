"""One signature per op, with the device's implementation behind it."""

from collections.abc import Callable, Iterable

from torch import Tensor
from torch.nn import Module

from pyg_skeleton.nn.ops.adjacency import Adjacency, SparseAdjacency
from pyg_skeleton.nn.ops.dispatch import select_backend


def pointwise_conv(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply a linear layer with ``weight [out, 1, C]`` to every node and frame of ``x``."""
    return select_backend(x).pointwise_conv(x, weight, bias)


def temporal_conv(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1, dilation: int = 1
) -> Tensor:
    """Correlate the zero-padded frames of ``x`` with ``weight [out, odd kernel size, C]``."""
    return select_backend(x).temporal_conv(x, weight, bias, stride, dilation)


def graph_conv(
    x: Tensor,
    adjacency: Adjacency,
    weight: Tensor,
    slot_bias: Tensor | None = None,
    addend: Tensor | None = None,
) -> Tensor:
    """Sum each node's neighbors into K slots, and apply one linear layer to all slots.

    Args:
        x: Source features ``[P, sources, T, C]``.
        adjacency: Sparse, or dense as ``[P or 1, targets, K, sources]``.
        weight: ``[out, K, C]``.
        slot_bias: ``[K, out]``, added to each message before it is weighted. (default: ``None``)
        addend: Broadcast and added to the result ``[P, targets, T, out]``. (default: ``None``)
    """
    return select_backend(x).graph_conv(x, adjacency, weight, slot_bias, addend)


def to_dense(adjacency: SparseAdjacency) -> Tensor:
    """Return ``adjacency`` as ``[1, targets, K, sources]``. Duplicate edges add up."""
    return select_backend(adjacency.weight).to_dense(adjacency)


def attention_scores(x: Tensor, embed: Callable[[Tensor], Tensor], num_slots: int) -> Tensor:
    """Return the mean product of target and source embeddings, as ``[P, targets, K, sources]``.

    ``embed(x)`` has ``2 * num_slots`` equal groups of channels: the sources', then the targets'.
    """
    return select_backend(x).attention_scores(x, embed, num_slots)


def channelwise_graph_conv(
    x: Tensor,
    embedding: Tensor,
    adjacency: Tensor,
    edge_weight: Tensor,
    weight: Tensor,
    slot_bias: Tensor,
) -> Tensor:
    """Apply a graph convolution with one adjacency matrix per person, slot and output channel.

    The entry for target i and source j is the product of ``edge_weight`` with the features
    ``[tanh(query_i - key_j), 1, adjacency_ij]``.

    Args:
        x: Source features ``[P, V, T, C]``.
        embedding: Queries and keys, as ``[P, V, 2, K, R]``.
        adjacency: ``[P or 1, targets, K, sources]``.
        edge_weight: ``[K, out, R + 2]``.
        weight: ``[out, K, C]``.
        slot_bias: ``[K, out]``, added to each message before it is weighted.
    """
    backend = select_backend(x)
    return backend.channelwise_graph_conv(x, embedding, adjacency, edge_weight, weight, slot_bias)


def batch_norm(
    x: Tensor, norm: Module, residual: Tensor | None = None, relu: bool = False
) -> Tensor:
    """Apply the ``BatchNorm1d`` ``norm`` to the last dimension, add ``residual``, then the ReLU."""
    return select_backend(x).batch_norm(x, norm, residual, relu)


def multi_scale_conv(
    x: Tensor, lin: Module, norm: Module, convs: Iterable[Module], projection: Module
) -> Tensor:
    """Run and concatenate the branches of :class:`~pyg_skeleton.nn.MultiScaleTemporalConv`."""
    return select_backend(x).multi_scale_conv(x, lin, norm, list(convs), projection)


def dropout(x: Tensor, p: float) -> Tensor:
    """Apply dropout in training mode, for ``0 < p < 1``."""
    return select_backend(x).dropout(x, p)


def get_inference_chunk_size(x: Tensor, channels: int) -> int | None:
    """Return how many persons of ``x`` a network of ``channels`` should run at once, or None for all."""
    return select_backend(x).get_inference_chunk_size(x, channels)
