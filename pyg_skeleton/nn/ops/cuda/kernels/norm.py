"""Batch norm over ``[rows, channels]``, fused with a residual and a ReLU.

Channels from ``norm_channels`` on pass through unchanged.
"""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["row_count"])
def sum_moments(
    x, partial_sums, row_count, channels, BLOCK_ROWS: tl.constexpr, BLOCK_CHANNELS: tl.constexpr
):
    """Sum ``x - x[0]`` and its square. The shift avoids cancellation in the variance."""
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    is_channel = channel < channels
    shift = tl.load(x + channel, is_channel, 0.0).to(tl.float32)[None, :]
    first = tl.zeros((BLOCK_ROWS, BLOCK_CHANNELS), tl.float32)
    second = tl.zeros((BLOCK_ROWS, BLOCK_CHANNELS), tl.float32)
    for start in range(tl.program_id(0) * BLOCK_ROWS, row_count, tl.num_programs(0) * BLOCK_ROWS):
        offset, mask = _locate_tile(start, row_count, channel, channels, BLOCK_ROWS)
        value = tl.where(mask, tl.load(x + offset, mask).to(tl.float32) - shift, 0.0)
        first += value
        second += value * value
    _store_partial_sums(partial_sums, first, second, channel, channels)


@triton.jit(do_not_specialize=["row_count", "split_count", "norm_channels"])
def finish_moments(
    x,
    partial_sums,
    moments,
    running_mean,
    running_var,
    batch_count,
    momentum,
    row_count,
    split_count,
    channels,
    norm_channels,
    BLOCK_SPLITS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
):
    """Write the mean and the variance into ``moments``, and update the running statistics."""
    channel = tl.program_id(0) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    first, second = _add_partial_sums(partial_sums, split_count, channel, channels, BLOCK_SPLITS)
    is_norm = channel < norm_channels
    shifted_mean = first / row_count
    mean = shifted_mean + tl.load(x + channel, is_norm).to(tl.float32)
    variance = second / row_count - shifted_mean * shifted_mean
    variance = tl.maximum(variance, 0.0, propagate_nan=tl.PropagateNan.ALL)
    tl.store(moments + channel, mean, is_norm)
    tl.store(moments + channels + channel, variance, is_norm)

    unbiased = variance * row_count / (row_count - 1)
    old_mean = tl.load(running_mean + channel, is_norm).to(tl.float32)
    old_variance = tl.load(running_var + channel, is_norm).to(tl.float32)
    tl.store(running_mean + channel, old_mean + momentum * (mean - old_mean), is_norm)
    tl.store(running_var + channel, old_variance + momentum * (unbiased - old_variance), is_norm)
    if tl.program_id(0) == 0:
        tl.store(batch_count, tl.load(batch_count) + 1)


@triton.jit(do_not_specialize=["row_count"])
def normalize(
    x,
    residual,
    out,
    mean,
    variance,
    weight,
    bias,
    eps,
    row_count,
    channels,
    norm_channels,
    RELU: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
):
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    start = tl.program_id(0) * BLOCK_ROWS
    offset, mask = _locate_tile(start, row_count, channel, channels, BLOCK_ROWS)
    value = tl.load(x + offset, mask).to(tl.float32)
    is_norm, center, _, scale, shift = _load_affine(
        mean, variance, weight, bias, eps, channel, norm_channels
    )
    value = (value - center) * scale + shift
    if residual is not None:
        value += tl.load(residual + offset, mask).to(tl.float32)
    if RELU:
        value = tl.where(is_norm & (value < 0), 0.0, value)
    tl.store(out + offset, value, mask)


@triton.jit(do_not_specialize=["row_count"])
def sum_gradients(
    grad,
    x,
    out,
    masked_grad,
    partial_sums,
    mean,
    variance,
    weight,
    bias,
    eps,
    row_count,
    channels,
    norm_channels,
    RELU: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
):
    """Sum the gradients of the bias and the weight.

    After a residual, the ReLU's mask comes from ``out``, and ``masked_grad`` is written. With
    ``RELU``, the mask is recomputed from ``x``.
    """
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    _, center, inverse_std, scale, shift = _load_affine(
        mean, variance, weight, bias, eps, channel, norm_channels
    )
    first = tl.zeros((BLOCK_ROWS, BLOCK_CHANNELS), tl.float32)
    second = tl.zeros((BLOCK_ROWS, BLOCK_CHANNELS), tl.float32)
    for start in range(tl.program_id(0) * BLOCK_ROWS, row_count, tl.num_programs(0) * BLOCK_ROWS):
        offset, mask = _locate_tile(start, row_count, channel, channels, BLOCK_ROWS)
        value = tl.load(grad + offset, mask, 0.0).to(tl.float32)
        centered = tl.load(x + offset, mask, 0.0).to(tl.float32) - center
        if out is not None:
            value = tl.where(tl.load(out + offset, mask, 0.0) <= 0, 0.0, value)
            tl.store(masked_grad + offset, value, mask)
        if RELU:
            value = tl.where(centered * scale + shift <= 0, 0.0, value)
        first += value
        second += value * centered
    _store_partial_sums(partial_sums, first, second * inverse_std, channel, channels)


@triton.jit(do_not_specialize=["split_count"])
def finish_gradients(
    partial_sums,
    sums,
    split_count,
    channels,
    BLOCK_SPLITS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
):
    channel = tl.program_id(0) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    first, second = _add_partial_sums(partial_sums, split_count, channel, channels, BLOCK_SPLITS)
    tl.store(sums + channel, first, channel < channels)
    tl.store(sums + channels + channel, second, channel < channels)


@triton.jit(do_not_specialize=["row_count"])
def compute_input_gradient(
    grad,
    x,
    grad_x,
    sums,
    mean,
    variance,
    weight,
    bias,
    eps,
    row_count,
    channels,
    norm_channels,
    RELU: tl.constexpr,
    IS_TRAINING: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
):
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    start = tl.program_id(0) * BLOCK_ROWS
    offset, mask = _locate_tile(start, row_count, channel, channels, BLOCK_ROWS)
    value = tl.load(grad + offset, mask).to(tl.float32)
    centered = tl.load(x + offset, mask).to(tl.float32)
    is_norm, center, inverse_std, scale, shift = _load_affine(
        mean, variance, weight, bias, eps, channel, norm_channels
    )
    centered -= center
    if RELU:
        value = tl.where(is_norm & (centered * scale + shift <= 0), 0.0, value)
    if IS_TRAINING:
        first = tl.load(sums + channel[None, :], is_norm, 0.0) / row_count
        second = tl.load(sums + channels + channel[None, :], is_norm, 0.0) / row_count
        value -= first + centered * (inverse_std * second)
    tl.store(grad_x + offset, value * scale, mask)


@triton.jit
def _locate_tile(start, row_count, channel, channels, BLOCK_ROWS: tl.constexpr):
    row = start + tl.arange(0, BLOCK_ROWS)[:, None]
    return row * channels + channel[None, :], (row < row_count) & (channel[None, :] < channels)


@triton.jit
def _load_affine(mean, variance, weight, bias, eps, channel, norm_channels):
    channel = channel[None, :]
    is_norm = channel < norm_channels
    center = tl.load(mean + channel, is_norm, 0.0).to(tl.float32)
    inverse_std = tl.rsqrt(tl.load(variance + channel, is_norm, 1.0).to(tl.float32) + eps)
    scale = tl.where(is_norm, tl.load(weight + channel, is_norm).to(tl.float32) * inverse_std, 1.0)
    shift = tl.load(bias + channel, is_norm, 0.0).to(tl.float32)
    return is_norm, center, inverse_std, scale, shift


@triton.jit
def _store_partial_sums(partial_sums, first, second, channel, channels):
    pointer = partial_sums + tl.program_id(0) * 2 * channels + channel
    tl.store(pointer, tl.sum(first, 0), channel < channels)
    tl.store(pointer + channels, tl.sum(second, 0), channel < channels)


@triton.jit
def _add_partial_sums(partial_sums, split_count, channel, channels, BLOCK_SPLITS: tl.constexpr):
    split = tl.arange(0, BLOCK_SPLITS)[:, None]
    pointer = partial_sums + split * 2 * channels + channel[None, :]
    mask = (split < split_count) & (channel[None, :] < channels)
    return tl.sum(tl.load(pointer, mask, 0.0), 0), tl.sum(tl.load(pointer + channels, mask, 0.0), 0)
