"""Temporal convolution as an implicit matrix product, over sequences ``[P * V, T, channels]``."""

import triton
import triton.language as tl


@triton.jit(
    do_not_specialize=[
        *("row_count", "step_count", "num_nodes", "in_frames", "out_frames", "in_stride"),
        *("first_shift", "shift_step", "tap_count", "out_stride", "phase"),
    ]
)
def correlate(
    x,
    weight,
    addend,
    out,
    row_count,
    step_count,
    num_nodes,
    in_frames,
    out_frames,
    in_channels,
    out_channels,
    in_stride,
    first_shift,
    shift_step,
    tap_count,
    out_stride,
    phase,
    weight_offset,
    weight_out_stride,
    weight_tap_stride,
    weight_in_stride,
    addend_person_stride,
    addend_node_stride,
    addend_frame_stride,
    IS_BIAS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    BLOCK_IN: tl.constexpr,
):
    """For each sequence and each of its ``step_count`` steps s, compute

    ``out[s * out_stride + phase] = sum_k weight[k] x[s * in_stride + first_shift + k * shift_step]``.
    """
    out_block_count = tl.cdiv(out_channels, BLOCK_OUT)
    row = tl.program_id(0) // out_block_count * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    column = tl.program_id(0) % out_block_count * BLOCK_OUT + tl.arange(0, BLOCK_OUT)
    sequence = row // step_count
    step = row - sequence * step_count
    is_row = row < row_count
    is_column = column[None, :] < out_channels

    channel = tl.arange(0, BLOCK_IN)
    first_frame = step * in_stride + first_shift
    x += ((sequence * in_frames + first_frame) * in_channels)[:, None] + channel[None, :]
    weight += weight_offset + channel[:, None] * weight_in_stride
    weight += column[None, :] * weight_out_stride
    in_block_count = tl.cdiv(in_channels, BLOCK_IN)
    total = tl.zeros((BLOCK_ROWS, BLOCK_OUT), tl.float32)
    for index in range(tap_count * in_block_count):
        tap = index // in_block_count
        start = (index - tap * in_block_count) * BLOCK_IN
        frame = first_frame + tap * shift_step
        is_frame = is_row & (frame >= 0) & (frame < in_frames)
        is_channel = channel < in_channels - start
        x_offset = tap * shift_step * in_channels + start
        x_tile = tl.load(x + x_offset, is_frame[:, None] & is_channel[None, :], 0.0)
        weight_pointer = weight + (tap * weight_tap_stride + start * weight_in_stride)
        weight_tile = tl.load(weight_pointer, is_channel[:, None] & is_column, 0.0)
        total = tl.dot(x_tile, weight_tile, total)

    out_frame = step * out_stride + phase
    mask = is_row[:, None] & is_column
    if addend is not None:
        if IS_BIAS:
            total += tl.load(addend + column[None, :], is_column).to(tl.float32)
        else:
            offset = sequence // num_nodes * addend_person_stride + out_frame * addend_frame_stride
            offset += sequence % num_nodes * addend_node_stride
            total += tl.load(addend + offset[:, None] + column[None, :], mask).to(tl.float32)
    out_offset = (sequence * out_frames + out_frame) * out_channels
    tl.store(out + out_offset[:, None] + column[None, :], total, mask)


@triton.jit(
    do_not_specialize=[
        "row_count",
        "rows_per_split",
        "in_frames",
        "out_frames",
        "stride",
        "padding",
    ]
)
def sum_weight_gradient(
    grad,
    x,
    partial_sums,
    row_count,
    rows_per_split,
    in_frames,
    out_frames,
    in_channels,
    out_channels,
    window_size,
    stride,
    padding,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    BLOCK_WINDOW: tl.constexpr,
):
    """Write one split's gradients of the weight ``[out, window_size]`` and then of the bias.

    A window is the ``kernel_size * in_channels`` contiguous values that an output frame reads.
    """
    out_channel = tl.program_id(1) * BLOCK_OUT + tl.arange(0, BLOCK_OUT)
    is_out_channel = out_channel < out_channels
    first_row = tl.program_id(2) * rows_per_split
    end_row = tl.minimum(first_row + rows_per_split, row_count)
    partial_sums += tl.program_id(2) * (out_channels * window_size + out_channels)
    window_start = tl.program_id(0) * BLOCK_WINDOW
    local_row = tl.arange(0, BLOCK_ROWS)

    if window_start < window_size:
        column = window_start + tl.arange(0, BLOCK_WINDOW)
        is_column = column[None, :] < window_size
        sequence_size = in_frames * in_channels
        total = tl.zeros((BLOCK_OUT, BLOCK_WINDOW), tl.float32)
        for start in range(first_row, end_row, BLOCK_ROWS):
            row = start + local_row
            is_row = row[:, None] < end_row
            sequence = row.to(tl.uint32) // out_frames.to(tl.uint32)
            sequence = sequence.to(tl.int32)
            frame = (row - sequence * out_frames) * stride - padding
            position = (frame * in_channels)[:, None] + column[None, :]
            is_inside = (position >= 0) & (position < sequence_size)
            x_pointer = x + (sequence * sequence_size)[:, None] + position
            x_tile = tl.load(x_pointer, is_row & is_column & is_inside, 0.0)
            grad_pointer = grad + row[:, None] * out_channels + out_channel[None, :]
            grad_tile = tl.load(grad_pointer, is_row & is_out_channel[None, :], 0.0)
            total = tl.dot(tl.trans(grad_tile), x_tile, total)
        pointer = partial_sums + out_channel[:, None] * window_size + column[None, :]
        tl.store(pointer, total, is_out_channel[:, None] & is_column)
    else:  # One more program per split sums the bias gradient.
        bias_total = tl.zeros((BLOCK_ROWS, BLOCK_OUT), tl.float32)
        for start in tl.range(first_row, end_row, BLOCK_ROWS, num_stages=3):
            row = (start + local_row)[:, None]
            grad_pointer = grad + row * out_channels + out_channel[None, :]
            bias_total += tl.load(grad_pointer, (row < end_row) & is_out_channel[None, :], 0.0)
        bias_pointer = partial_sums + out_channels * window_size + out_channel
        tl.store(bias_pointer, tl.sum(bias_total, 0), is_out_channel)
