"""The ops in plain PyTorch: the oracle of the other backends, and what is exported."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn import functional as F

from pyg_skeleton.nn.ops.adjacency import Adjacency, SparseAdjacency

# From this fraction of non-zero entries on, a dense product is faster than a sparse one.
_MIN_DENSITY = 0.15


def pointwise_conv(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return F.linear(x, weight.flatten(1), bias)


def temporal_conv(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, dilation: int
) -> Tensor:
    if weight.size(1) == 1:
        return pointwise_conv(x[:, :, ::stride], weight, bias)
    padding = dilation * (weight.size(1) // 2)
    stride = get_safe_stride(stride, x.size(2))
    return conv2d(x, weight[:, None], bias, (0, padding), (1, stride), (1, dilation))


def graph_conv(
    x: Tensor, adjacency: Adjacency, weight: Tensor, slot_bias: Tensor | None, addend: Tensor | None
) -> Tensor:
    if isinstance(adjacency, SparseAdjacency) and should_densify(adjacency):
        adjacency = to_dense(adjacency)
    out = pointwise_conv(sum_neighbors(x, adjacency).flatten(3), weight, None)
    return add(out, add_slot_bias(addend, adjacency, slot_bias))


def to_dense(adjacency: SparseAdjacency) -> Tensor:
    pattern, weight = adjacency
    cells = weight.new_zeros(pattern.get_cell_count())
    return cells.index_add(0, pattern.get_cell_index(), weight).view(1, *pattern.shape)


def attention_scores(x: Tensor, embed: Callable[[Tensor], Tensor], num_slots: int) -> Tensor:
    embedding = embed(x).unflatten(3, (2, num_slots, -1))
    source, target = embedding.permute(3, 0, 4, 1, 2, 5).flatten(4)  # [P, K, V, T * C]
    return (target @ source.mT / source.size(-1)).transpose(1, 2)


def channelwise_graph_conv(
    x: Tensor,
    embedding: Tensor,
    adjacency: Tensor,
    edge_weight: Tensor,
    weight: Tensor,
    slot_bias: Tensor,
) -> Tensor:
    features = compute_edge_features(embedding, adjacency)
    matrices = torch.einsum("kor,krpij->pokij", edge_weight, features)
    h = torch.einsum("pjtc,okc->pokjt", x, weight)
    h = add(h, slot_bias.T[..., None, None])
    return torch.einsum("pokij,pokjt->pito", matrices, h).contiguous()


def batch_norm(x: Tensor, norm: Any, residual: Tensor | None, relu: bool) -> Tensor:
    out = add(normalize_rows(x, norm).view(x.shape), residual)
    return out.relu() if relu else out


def multi_scale_conv(
    x: Tensor, lin: Module, norm: Module, convs: Sequence[Any], projection: Any
) -> Tensor:
    widths = [conv.out_channels for conv in (*convs, projection)]
    *conv_inputs, pool_input = norm(lin(x)).split(widths, dim=-1)
    outputs = [conv(h) for conv, h in zip(convs, conv_inputs, strict=True)]
    image = pool_input.permute(0, 3, 1, 2)
    pooled = torch.max_pool2d(image, (1, 3), (1, projection.stride), (0, 1))
    return torch.cat([*outputs, pooled.permute(0, 2, 3, 1), projection(x)], dim=-1)


def dropout(x: Tensor, p: float) -> Tensor:
    return F.dropout(x, p)


def get_inference_chunk_size(x: Tensor, channels: int) -> int | None:
    return None


# The steps below are shared with the other backends.


def should_densify(adjacency: SparseAdjacency, max_cell_count: int = 2**18) -> bool:
    """Return whether the matrix is dense enough, or has at most ``max_cell_count`` entries."""
    cell_count = adjacency.pattern.get_cell_count()
    return cell_count <= max_cell_count or adjacency.weight.size(0) >= _MIN_DENSITY * cell_count


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    padding: tuple[int, int] = (0, 0),
    stride: tuple[int, int] = (1, 1),
    dilation: tuple[int, int] = (1, 1),
    groups: int = 1,
) -> Tensor:
    """Convolve ``x [N, H, W, C]`` with ``weight [out, H, W, C]``, as channels-last views."""
    if x.size(1) == 0:  # conv2d rejects the empty image of a graph without nodes or edges.
        row = x.new_zeros(len(x), 1, *x.shape[2:])
        return conv2d(row, weight, bias, padding, stride, dilation, groups)[:, :0]
    image = x.permute(0, 3, 1, 2)
    out = torch.conv2d(image, weight.permute(0, 3, 1, 2), bias, stride, padding, dilation, groups)
    return out.permute(0, 2, 3, 1)


def get_safe_stride(stride: int, width: int) -> int:
    """A stride has no effect at ``width`` 1, but corrupts oneDNN's bfloat16 gradient there."""
    return stride if width > 1 else 1


def sum_neighbors(x: Tensor, adjacency: Adjacency) -> Tensor:
    """Map ``x [P, sources, T, C]`` to the weighted sums ``[P, targets, T, K, C]``."""
    if isinstance(adjacency, Tensor):
        shape = adjacency.shape[1:3]
        matrix = adjacency.to(x.dtype).flatten(1, 2).expand(x.size(0), -1, -1)
        out = torch.bmm(matrix, x.flatten(2))
    else:
        pattern, weight = adjacency
        shape = torch.Size(pattern.shape[:2])
        messages = x.flatten(2).index_select(1, pattern.source) * weight.to(x.dtype)[:, None]
        out = messages.new_zeros(x.size(0), shape[0] * shape[1], messages.size(2))
        out = out.scatter_add(1, pattern.row[:, None].expand_as(messages), messages)
    return out.view(x.size(0), *shape, *x.shape[2:]).transpose(2, 3)


def add_slot_bias(
    addend: Tensor | None, adjacency: Adjacency, slot_bias: Tensor | None
) -> Tensor | None:
    """Add what each target node receives of ``slot_bias [K, out]`` to ``addend``."""
    if slot_bias is None:
        return addend
    if isinstance(adjacency, Tensor):
        totals = adjacency.sum(dim=-1).to(slot_bias.dtype)
    else:
        pattern, weight = adjacency
        totals = slot_bias.new_zeros(pattern.shape[0] * pattern.shape[1])
        totals = totals.scatter_add(0, pattern.row, weight.to(totals.dtype))
        totals = totals.view(1, *pattern.shape[:2])
    return add((totals[..., None] * slot_bias).sum(dim=2, keepdim=True), addend)


def compute_edge_features(embedding: Tensor, adjacency: Tensor) -> Tensor:
    """Return ``[tanh(query_i - key_j), 1, adjacency_ij]`` as ``[K, R + 2, P, targets, sources]``."""
    query, key = embedding.permute(2, 3, 4, 0, 1).contiguous()
    relations = (query[..., None] - key[..., None, :]).tanh()
    shared = adjacency.permute(2, 0, 1, 3)[:, None].to(relations.dtype)
    shared = shared.expand(-1, -1, embedding.size(0), -1, -1)
    return torch.cat([relations, torch.ones_like(shared), shared], dim=1)


def normalize_rows(x: Tensor, norm: Any) -> Tensor:
    """Apply ``norm`` to ``x`` as ``[rows, C]``."""
    rows = x.reshape(-1, x.size(-1))
    # A single row has no variance, unless other processes contribute theirs.
    if norm.training and type(norm) is torch.nn.BatchNorm1d and rows.size(0) < 2:
        mean, variance = norm.running_mean, norm.running_var
        return F.batch_norm(rows, mean, variance, norm.weight, norm.bias, eps=norm.eps)
    return norm(rows)


def add(x: Tensor, addend: Tensor | None) -> Tensor:
    """Return ``x + addend`` in the dtype of ``x``, which autocast may have lowered."""
    return x if addend is None else x + addend.to(x.dtype)
