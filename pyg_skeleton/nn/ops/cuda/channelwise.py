"""CTR-GCN's graph convolution, with channels last throughout."""

from typing import Any

import torch
from torch import Tensor

from pyg_skeleton.nn.ops import reference
from pyg_skeleton.nn.ops.cuda.convolution import convolve
from pyg_skeleton.nn.ops.cuda.runtime import (
    check_first_derivative,
    divide_up,
    get_block_size,
    get_broadcast_strides,
    get_dot_precision,
    kernel_op,
    launch,
    should_use_kernels,
)

# One tile holds all sources and all edge features.
_MAX_NODES = 64
_MAX_FEATURES = 64
_BLOCK_CHANNELS = 64


def channelwise_graph_conv(
    x: Tensor,
    embedding: Tensor,
    adjacency: Tensor,
    edge_weight: Tensor,
    weight: Tensor,
    slot_bias: Tensor,
) -> Tensor:
    _, num_nodes, num_frames, _ = x.shape
    out_channels, num_slots, _ = weight.shape
    expansion_ratio = num_slots * max(num_nodes / max(num_frames, 1), 1)
    if not (
        num_nodes <= _MAX_NODES
        and edge_weight.size(2) <= _MAX_FEATURES
        and should_use_kernels(x, out_channels, expansion_ratio)
    ):
        return reference.channelwise_graph_conv(
            x, embedding, adjacency, edge_weight, weight, slot_bias
        )
    h = convolve(x, weight.transpose(0, 1).flatten(0, 1)[:, None], slot_bias.flatten(), 1)
    h = h.contiguous().unflatten(3, (num_slots, out_channels))
    graph = embedding.contiguous(), adjacency.contiguous(), edge_weight.contiguous()
    return _SumPerChannel.apply(h, *graph)


class _SumPerChannel(torch.autograd.Function):
    """Maps ``h [P, sources, T, K, C]`` to ``[P, targets, T, C]``."""

    @staticmethod
    def forward(
        ctx: Any, h: Tensor, embedding: Tensor, adjacency: Tensor, edge_weight: Tensor
    ) -> Tensor:
        matrices = _build_matrices(embedding, adjacency, edge_weight, h.dtype)
        ctx.save_for_backward(h, matrices, embedding, adjacency, edge_weight)
        return _multiply_per_channel(matrices, h, True)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        check_first_derivative()
        h, matrices, embedding, adjacency, edge_weight = ctx.saved_tensors
        grad = grad.contiguous().unsqueeze(3)
        grad_matrices = _multiply_per_channel(grad, h.transpose(1, 2), False)
        grad_graph = _build_matrices_backward(embedding, adjacency, edge_weight, grad_matrices)
        grad_h = _multiply_per_channel(matrices.transpose(1, 2), grad, False)
        return grad_h, *grad_graph


@kernel_op()
def _build_matrices(
    embedding: Tensor, adjacency: Tensor, edge_weight: Tensor, dtype: torch.dtype
) -> Tensor:
    person_count, num_nodes = embedding.shape[:2]
    shape = person_count, num_nodes, num_nodes, *edge_weight.shape[:2]
    matrices = embedding.new_empty(shape, dtype=dtype)
    _launch_matrix_kernel("build_matrices", embedding, adjacency, edge_weight, matrices)
    return matrices


@kernel_op()
def _build_matrices_backward(
    embedding: Tensor, adjacency: Tensor, edge_weight: Tensor, grad: Tensor
) -> list[Tensor]:
    person_count = embedding.size(0)
    block_count = divide_up(edge_weight.size(1), _BLOCK_CHANNELS)
    shapes = [
        (block_count, *embedding.shape),
        (block_count, person_count, *adjacency.shape[1:]),
        (person_count, *edge_weight.shape),
    ]
    partial_sums = [grad.new_empty(shape, dtype=torch.float32) for shape in shapes]
    inputs = embedding, adjacency, edge_weight
    _launch_matrix_kernel("build_matrices_backward", *inputs, grad, *partial_sums)
    return [sums.sum_to_size(x.shape) for sums, x in zip(partial_sums, inputs, strict=True)]


def _launch_matrix_kernel(
    name: str, embedding: Tensor, adjacency: Tensor, edge_weight: Tensor, *tensors: Tensor
) -> None:
    person_count, num_nodes, _, num_slots, hidden_channels = embedding.shape
    channels = edge_weight.size(1)
    launch(
        f"channelwise.{name}",
        (person_count * num_slots, divide_up(channels, _BLOCK_CHANNELS)),
        *(embedding, adjacency, edge_weight, *tensors),
        *(get_broadcast_strides(adjacency)[0], channels),
        NODES=num_nodes,
        SLOTS=num_slots,
        HIDDEN=hidden_channels,
        PRECISION=get_dot_precision(tensors[0]),
        BLOCK_NODES=get_block_size(num_nodes, 32, _MAX_NODES),
        BLOCK_FEATURES=get_block_size(hidden_channels + 2, 16, _MAX_FEATURES),
        BLOCK_CHANNELS=_BLOCK_CHANNELS,
    )


@kernel_op()
def _multiply_per_channel(left: Tensor, right: Tensor, sums_slots: bool) -> Tensor:
    """Multiply ``left [P, I, J, K or 1, C]`` with ``right [P, J, N, K or 1, C]`` over J."""
    person_count, row_count, inner_count, _, channels = left.shape
    column_count = right.size(2)
    slot_count = max(left.size(3), right.size(3))
    out_slot_count = 1 if sums_slots else slot_count
    out = left.new_empty(person_count, row_count, column_count, out_slot_count, channels)
    config = _configure_product(left, column_count)
    block_count = divide_up(channels, config["BLOCK_CHANNELS"])
    block_count *= divide_up(row_count, config["BLOCK_ROWS"])
    block_count *= divide_up(column_count, config["BLOCK_COLUMNS"])
    launch(
        "channelwise.multiply_per_channel",
        (person_count * out_slot_count * block_count,),
        *(left, right, out, row_count, column_count, inner_count, out_slot_count, channels),
        *(stride for x in (left, right, out) for stride in get_broadcast_strides(x)[:4]),
        SUMMED_SLOTS=slot_count // out_slot_count,
        PRECISION=get_dot_precision(left),
        **config,
    )
    return out.squeeze(3) if sums_slots else out


def _configure_product(left: Tensor, column_count: int) -> dict[str, int]:
    return {
        "BLOCK_ROWS": 32,
        "BLOCK_COLUMNS": get_block_size(column_count, 16, 32),
        "BLOCK_INNER": 16,
        "BLOCK_CHANNELS": 32 // left.element_size(),
        "num_warps": 8,
        "num_stages": 1,
    }
