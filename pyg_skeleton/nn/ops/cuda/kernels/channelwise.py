"""CTR-GCN's adjacency matrices per channel, stored as ``[P, targets, sources, K, C]``."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["adjacency_person_stride"])
def build_matrices(
    embedding,
    adjacency,
    edge_weight,
    matrices,
    adjacency_person_stride,
    channels,
    NODES: tl.constexpr,
    SLOTS: tl.constexpr,
    HIDDEN: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_NODES: tl.constexpr,
    BLOCK_FEATURES: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
):
    """One program writes a block of channels of one person's slot."""
    person = tl.program_id(0) // SLOTS
    slot = tl.program_id(0) % SLOTS
    source = tl.arange(0, BLOCK_NODES)[:, None]
    feature = tl.arange(0, BLOCK_FEATURES)[None, :]
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    embedding += (person * NODES * 2 * SLOTS + slot) * HIDDEN
    adjacency += person * adjacency_person_stride + slot * NODES
    key = _load_keys(embedding, source, feature, NODES, SLOTS, HIDDEN)
    weight = _load_edge_weight(edge_weight, slot, channel, feature, channels, HIDDEN)
    weight = tl.trans(weight.to(matrices.dtype.element_ty))

    matrices += ((person * NODES * NODES + source) * SLOTS + slot) * channels + channel[None, :]
    mask = (source < NODES) & (channel[None, :] < channels)
    for target in range(NODES):
        features = _compute_features(
            embedding, adjacency, key, target, source, feature, NODES, SLOTS, HIDDEN
        )
        entries = tl.dot(features.to(weight.dtype), weight, input_precision=PRECISION)
        tl.store(matrices + target * NODES * SLOTS * channels, entries, mask)


@triton.jit(do_not_specialize=["adjacency_person_stride"])
def build_matrices_backward(
    embedding,
    adjacency,
    edge_weight,
    grad,
    grad_embedding,
    grad_adjacency,
    grad_edge_weight,
    adjacency_person_stride,
    channels,
    NODES: tl.constexpr,
    SLOTS: tl.constexpr,
    HIDDEN: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_NODES: tl.constexpr,
    BLOCK_FEATURES: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
):
    """The gradients of the embedding and the adjacency are partial sums per block of channels."""
    person = tl.program_id(0) // SLOTS
    slot = tl.program_id(0) % SLOTS
    source = tl.arange(0, BLOCK_NODES)[:, None]
    feature = tl.arange(0, BLOCK_FEATURES)[None, :]
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    embedding += (person * NODES * 2 * SLOTS + slot) * HIDDEN
    adjacency += person * adjacency_person_stride + slot * NODES
    key = _load_keys(embedding, source, feature, NODES, SLOTS, HIDDEN)
    weight = _load_edge_weight(edge_weight, slot, channel, feature, channels, HIDDEN)
    weight = weight.to(grad.dtype.element_ty)

    partial_index = tl.program_id(1) * (tl.num_programs(0) // SLOTS) + person
    grad_embedding += (partial_index * NODES * 2 * SLOTS + slot) * HIDDEN
    grad_adjacency += (partial_index * NODES * SLOTS + slot) * NODES
    grad += ((person * NODES * NODES + source) * SLOTS + slot) * channels + channel[None, :]
    mask = (source < NODES) & (channel[None, :] < channels)
    grad_key = tl.zeros((BLOCK_NODES, BLOCK_FEATURES), tl.float32)
    grad_weight = tl.zeros((BLOCK_CHANNELS, BLOCK_FEATURES), tl.float32)
    for target in range(NODES):
        grad_tile = tl.load(grad + target * NODES * SLOTS * channels, mask, 0.0)
        features = _compute_features(
            embedding, adjacency, key, target, source, feature, NODES, SLOTS, HIDDEN
        )
        grad_weight = tl.dot(
            tl.trans(grad_tile), features.to(weight.dtype), grad_weight, input_precision=PRECISION
        )
        grad_features = tl.dot(grad_tile, weight, input_precision=PRECISION)
        grad_difference = grad_features * (1 - features * features)
        grad_key -= grad_difference
        grad_query = tl.sum(grad_difference, 0, keep_dims=True)
        tl.store(
            grad_embedding + target * 2 * SLOTS * HIDDEN + feature, grad_query, feature < HIDDEN
        )
        grad_entry = tl.sum(tl.where(feature == HIDDEN + 1, grad_features, 0.0), 1, keep_dims=True)
        tl.store(grad_adjacency + target * SLOTS * NODES + source, grad_entry, source < NODES)

    key_pointer = grad_embedding + (source * 2 + 1) * SLOTS * HIDDEN + feature
    tl.store(key_pointer, grad_key, (source < NODES) & (feature < HIDDEN))
    grad_edge_weight += (tl.program_id(0) * channels + channel[:, None]) * (HIDDEN + 2) + feature
    tl.store(grad_edge_weight, grad_weight, (channel[:, None] < channels) & (feature < HIDDEN + 2))


@triton.jit(do_not_specialize=["row_count", "column_count", "inner_count", "num_slots"])
def multiply_per_channel(
    left,
    right,
    out,
    row_count,
    column_count,
    inner_count,
    num_slots,
    channels,
    left_person_stride,
    left_row_stride,
    left_inner_stride,
    left_slot_stride,
    right_person_stride,
    right_inner_stride,
    right_column_stride,
    right_slot_stride,
    out_person_stride,
    out_row_stride,
    out_column_stride,
    out_slot_stride,
    SUMMED_SLOTS: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    BLOCK_INNER: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
):
    """``out[p, i, n, k, c] = sum_j left[p, i, j, k, c] right[p, j, n, k, c]``.

    The result is also summed over ``SUMMED_SLOTS`` slots k.
    """
    index = tl.program_id(0)
    block_count = tl.cdiv(channels, BLOCK_CHANNELS)
    channel = (index % block_count * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS))[:, None, None]
    index //= block_count
    slot = index % num_slots
    index //= num_slots
    block_count = tl.cdiv(column_count, BLOCK_COLUMNS)
    column = (index % block_count * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS))[None, None, :]
    index //= block_count
    block_count = tl.cdiv(row_count, BLOCK_ROWS)
    row = (index % block_count * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS))[None, :, None]
    person = index // block_count
    is_row = (channel < channels) & (row < row_count)
    is_column = (channel < channels) & (column < column_count)

    left += person * left_person_stride + row * left_row_stride + channel
    right += person * right_person_stride + column * right_column_stride + channel
    total = tl.zeros((BLOCK_CHANNELS, BLOCK_ROWS, BLOCK_COLUMNS), tl.float32)
    for step in range(SUMMED_SLOTS * tl.cdiv(inner_count, BLOCK_INNER)):
        k = slot + step % SUMMED_SLOTS
        inner = step // SUMMED_SLOTS * BLOCK_INNER + tl.arange(0, BLOCK_INNER)
        left_pointer = left + k * left_slot_stride + inner[None, None, :] * left_inner_stride
        left_tile = tl.load(left_pointer, is_row & (inner[None, None, :] < inner_count), 0.0)
        right_pointer = right + k * right_slot_stride + inner[None, :, None] * right_inner_stride
        right_tile = tl.load(right_pointer, is_column & (inner[None, :, None] < inner_count), 0.0)
        if BLOCK_INNER == 1:
            total += left_tile.to(tl.float32) * right_tile.to(tl.float32)
        else:
            total = tl.dot(left_tile, right_tile, total, input_precision=PRECISION)
    out += person * out_person_stride + slot * out_slot_stride + channel
    tl.store(out + row * out_row_stride + column * out_column_stride, total, is_row & is_column)


@triton.jit
def _load_keys(
    embedding, source, feature, NODES: tl.constexpr, SLOTS: tl.constexpr, HIDDEN: tl.constexpr
):
    pointer = embedding + (source * 2 + 1) * SLOTS * HIDDEN + feature
    return tl.load(pointer, (source < NODES) & (feature < HIDDEN), 0.0).to(tl.float32)


@triton.jit
def _load_edge_weight(edge_weight, slot, channel, feature, channels, HIDDEN: tl.constexpr):
    pointer = edge_weight + (slot * channels + channel[:, None]) * (HIDDEN + 2) + feature
    return tl.load(pointer, (channel[:, None] < channels) & (feature < HIDDEN + 2), 0.0)


@triton.jit
def _compute_features(
    embedding,
    adjacency,
    key,
    target,
    source,
    feature,
    NODES: tl.constexpr,
    SLOTS: tl.constexpr,
    HIDDEN: tl.constexpr,
):
    """Return ``[tanh(query - key), 1, adjacency]`` for one target and all sources."""
    query = tl.load(embedding + target * 2 * SLOTS * HIDDEN + feature, feature < HIDDEN, 0.0)
    entry = tl.load(adjacency + target * SLOTS * NODES + source, source < NODES, 0.0)
    tanh = 2 * tl.sigmoid(2 * (query.to(tl.float32) - key)) - 1
    features = tl.where(feature == HIDDEN, 1.0, tanh)
    return tl.where(feature == HIDDEN + 1, entry.to(tl.float32), features)
