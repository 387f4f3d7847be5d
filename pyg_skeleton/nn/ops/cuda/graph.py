"""The neighbor sum and AGCN's attention scores."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyg_skeleton.nn.ops import reference
from pyg_skeleton.nn.ops.adjacency import Adjacency, SparseAdjacency
from pyg_skeleton.nn.ops.cuda.convolution import convolve
from pyg_skeleton.nn.ops.cuda.runtime import (
    check_first_derivative,
    divide_up,
    get_broadcast_strides,
    get_compute_dtype,
    get_dot_precision,
    kernel_op,
    launch,
    should_use_kernels,
)
from pyg_skeleton.nn.ops.cuda.scatter import place_values
from pyg_skeleton.nn.ops.sparse_sum import sum_sparse_neighbors

_BLOCK_NODES = 32
# With more nodes, cuBLAS's larger tiles repay the copy that its result needs.
_MAX_KERNEL_NODES = 160
_PAIR_PRODUCT_PROGRAMS = 768


def graph_conv(
    x: Tensor, adjacency: Adjacency, weight: Tensor, slot_bias: Tensor | None, addend: Tensor | None
) -> Tensor:
    if isinstance(adjacency, SparseAdjacency) and reference.should_densify(adjacency):
        adjacency = to_dense(adjacency)
    sums = _sum_neighbors(x, adjacency, weight.size(0))
    addend = reference.add_slot_bias(addend, adjacency, slot_bias)
    return convolve(sums.flatten(3), weight.flatten(1)[:, None], addend, 1)


def to_dense(adjacency: SparseAdjacency) -> Tensor:
    pattern, weight = adjacency
    if torch.compiler.is_compiling() or pattern.placement is None:
        return reference.to_dense(adjacency)
    return place_values(weight, pattern.placement).view(1, *pattern.shape)


def attention_scores(x: Tensor, embed: Callable[[Tensor], Tensor], num_slots: int) -> Tensor:
    embedding = embed(x)
    if x.size(1) > _MAX_KERNEL_NODES or not should_use_kernels(embedding, x.size(-1)):
        return reference.attention_scores(embedding, lambda embedded: embedded, num_slots)
    embedding = embedding.contiguous().unflatten(3, (2, num_slots, -1))
    return _AttentionProducts.apply(embedding) / (x.size(2) * embedding.size(-1))


def _sum_neighbors(x: Tensor, adjacency: Adjacency, out_channels: int) -> Tensor:
    if isinstance(adjacency, SparseAdjacency):
        if torch.compiler.is_compiling():
            return reference.sum_neighbors(x, adjacency)
        return sum_sparse_neighbors(x, adjacency)
    _, num_targets, num_slots, num_sources = adjacency.shape
    expansion_ratio = num_slots * max(num_targets / max(num_sources, 1), 1)
    if not (
        0 < num_targets <= _MAX_KERNEL_NODES
        and num_sources <= _MAX_KERNEL_NODES
        and should_use_kernels(x, out_channels, expansion_ratio)
    ):
        return reference.sum_neighbors(x, adjacency)
    x = x.to(get_compute_dtype(x)).contiguous()
    if not torch.is_grad_enabled():
        return _expand_slots(adjacency, x)
    return _SumNeighbors.apply(adjacency, x)


class _SumNeighbors(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, x: Tensor) -> Tensor:
        ctx.save_for_backward(matrix, x)
        return _expand_slots(matrix, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        check_first_derivative()
        matrix, x = ctx.saved_tensors
        grad = grad.contiguous()
        grad_matrix = grad_x = None
        if ctx.needs_input_grad[0]:
            grad_matrix = _multiply_node_pairs(grad, x.unsqueeze(3), len(matrix) == 1)
        if ctx.needs_input_grad[1]:
            grad_x = _reduce_slots(matrix.transpose(1, 3), grad)
        return grad_matrix, grad_x


class _AttentionProducts(torch.autograd.Function):
    """Maps source and target embeddings ``[P, V, T, 2, K, C]`` to ``[P, targets, K, sources]``."""

    @staticmethod
    def forward(ctx: Any, embedding: Tensor) -> Tensor:
        ctx.save_for_backward(embedding)
        source, target = embedding.unbind(3)
        return _multiply_node_pairs(target, source, False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        check_first_derivative()
        return _compute_embedding_gradient(grad, *ctx.saved_tensors)


@kernel_op()
def _expand_slots(matrix: Tensor, x: Tensor) -> Tensor:
    person_count, _, num_frames, channels = x.shape
    out = x.new_empty(person_count, matrix.size(1), num_frames, matrix.size(2), channels)
    _launch_node_product(matrix, x.unsqueeze(3), out)
    return out


@kernel_op()
def _reduce_slots(matrix: Tensor, x: Tensor) -> Tensor:
    person_count, _, num_frames, _, channels = x.shape
    out = x.new_empty(person_count, matrix.size(1), num_frames, channels)
    _launch_node_product(matrix, x, out.unsqueeze(3))
    return out


@kernel_op()
def _compute_embedding_gradient(grad: Tensor, embedding: Tensor) -> Tensor:
    out = torch.empty_like(embedding)
    source, target = embedding.unbind(3)
    grad_source, grad_target = out.unbind(3)
    _launch_node_product(grad.transpose(1, 3), target, grad_source)
    _launch_node_product(grad, source, grad_target)
    return out


def _launch_node_product(matrix: Tensor, x: Tensor, out: Tensor) -> None:
    """A single slot of ``x`` is broadcast, and a single slot of ``out`` sums all of them."""
    person_count, num_rows, num_frames, num_slots, channels = out.shape
    column_count = num_frames * channels
    block_columns = 512 // x.element_size()
    block_count = divide_up(num_rows, _BLOCK_NODES) * divide_up(column_count, block_columns)
    launch(
        "graph.multiply_nodes",
        (person_count * num_slots * block_count,),
        *(matrix, x, out, num_rows, x.size(1), num_slots, column_count),
        *get_broadcast_strides(matrix),
        *get_broadcast_strides(x)[:4],
        *get_broadcast_strides(out)[:4],
        CHANNELS=channels,
        SUMMED_SLOTS=matrix.size(2) // num_slots,
        NODE_BLOCK_COUNT=divide_up(x.size(1), _BLOCK_NODES),
        PRECISION=get_dot_precision(x),
        BLOCK_NODES=_BLOCK_NODES,
        BLOCK_COLUMNS=block_columns,
    )


@kernel_op()
def _multiply_node_pairs(left: Tensor, right: Tensor, sums_persons: bool) -> Tensor:
    """Return the products of all pairs of nodes, as float32 ``[P or 1, left's, K, right's]``."""
    person_count, num_rows, num_frames, num_slots, channels = left.shape
    num_nodes = right.size(1)
    column_count = num_frames * channels
    block_columns = 256 // left.element_size()
    block_count = divide_up(num_rows, _BLOCK_NODES) * divide_up(num_nodes, _BLOCK_NODES)
    max_split_count = divide_up(_PAIR_PRODUCT_PROGRAMS, person_count * num_slots * block_count)
    columns_per_split = divide_up(column_count, max_split_count * block_columns) * block_columns
    split_count = divide_up(column_count, columns_per_split)
    shape = split_count, person_count, num_rows, num_slots, num_nodes
    partial_sums = left.new_empty(shape, dtype=torch.float32)
    launch(
        "graph.multiply_node_pairs",
        (person_count * num_slots, block_count, split_count),
        *(left, right, partial_sums, num_rows, num_nodes, num_slots),
        *(column_count, columns_per_split),
        *get_broadcast_strides(left)[:4],
        *get_broadcast_strides(right)[:4],
        CHANNELS=channels,
        PRECISION=get_dot_precision(left),
        BLOCK_NODES=_BLOCK_NODES,
        BLOCK_COLUMNS=block_columns,
    )
    if sums_persons:
        return partial_sums.flatten(0, 1).sum(dim=0, keepdim=True)
    return partial_sums.sum(dim=0)
