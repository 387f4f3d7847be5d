"""Graph convolutions, in chunks of persons or frames."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyg_skeleton.nn.ops import reference
from pyg_skeleton.nn.ops.adjacency import Adjacency, SparseAdjacency
from pyg_skeleton.nn.ops.cpu.convolution import slot_conv
from pyg_skeleton.nn.ops.cpu.memory import add_in_place, run_chunked_with_checkpointing
from pyg_skeleton.nn.ops.sparse_sum import sum_sparse_neighbors


def graph_conv(
    x: Tensor, adjacency: Adjacency, weight: Tensor, slot_bias: Tensor | None, addend: Tensor | None
) -> Tensor:
    addend = reference.add_slot_bias(addend, adjacency, slot_bias)
    bias = None
    if addend is not None and addend.dim() == 1:  # The convolution adds this at no cost.
        bias, addend = addend, None
    if isinstance(adjacency, SparseAdjacency) and reference.should_densify(adjacency, 0):
        adjacency = reference.to_dense(adjacency)

    def convolve_chunk(chunk: Tensor, adjacency: Adjacency) -> Tensor:
        if isinstance(adjacency, SparseAdjacency):
            return slot_conv(sum_sparse_neighbors(chunk, adjacency), weight, bias)
        return slot_conv(reference.sum_neighbors(chunk, adjacency), weight, bias)

    run = partial(run_chunked_with_checkpointing, convolve_chunk, expansion_ratio=weight.size(1))
    if isinstance(adjacency, Tensor) and len(adjacency) > 1:
        out = run((x, adjacency))
    else:
        out = run((x,), adjacency, dim=0 if len(x) > 1 else 2)
    return add_in_place(out, addend)


def attention_scores(x: Tensor, embed: Callable[[Tensor], Tensor], num_slots: int) -> Tensor:
    return run_chunked_with_checkpointing(
        reference.attention_scores, (x,), embed, num_slots, expansion_ratio=num_slots
    )


def channelwise_graph_conv(
    x: Tensor,
    embedding: Tensor,
    adjacency: Tensor,
    edge_weight: Tensor,
    weight: Tensor,
    slot_bias: Tensor,
) -> Tensor:
    _, num_nodes, num_frames, in_channels = x.shape
    out_channels, num_slots, _ = weight.shape
    affine_weight = torch.cat([weight.transpose(0, 1), slot_bias[..., None]], dim=2)

    def convolve_chunk(x: Tensor, embedding: Tensor, adjacency: Tensor) -> Tensor:
        features = reference.compute_edge_features(embedding, adjacency)
        rows = torch.cat([x, torch.ones_like(x[..., :1])], dim=3).flatten(0, 2)
        # With the weight as the image and the rows as kernels, the result is [K, out, P, V, T].
        h = reference.conv2d(affine_weight[:, None], rows[:, None, None])
        h = h.reshape(num_slots, -1, num_nodes, num_frames)
        out: Any = None
        # One slot at a time, so that its matrices stay in cache and the products sum in place.
        for slot_weight, slot_features, slot_h in zip(edge_weight, features, h, strict=True):
            matrices = (slot_weight @ slot_features.flatten(1)).view(-1, num_nodes, num_nodes)
            out = torch.bmm(matrices, slot_h) if out is None else out.baddbmm_(matrices, slot_h)
        return out.view(out_channels, -1).t().contiguous().view(*x.shape[:3], out_channels)

    inputs = x, embedding, adjacency.expand(len(x), -1, -1, -1)
    ratio = num_slots * out_channels / in_channels * max(num_nodes / num_frames, 1)
    return run_chunked_with_checkpointing(convolve_chunk, inputs, expansion_ratio=ratio)
