"""Max pooling over three frames at stride 1, for the channels from ``first`` to ``end`` only."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["row_count", "num_frames", "first", "end"])
def pool_channel_range(
    x,
    grad,
    out,
    row_count,
    num_frames,
    channels,
    first,
    end,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
):
    """Write the pooled ``x`` or, given ``grad``, its gradient. The first of equal values wins."""
    row = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    channel = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    offset = row * channels + channel
    mask = (row < row_count) & (channel < channels)
    frame = row % num_frames
    is_pooled = (channel >= first) & (channel < end)
    # Loading whole groups of 8 channels keeps the loads vectorized.
    is_needed = mask & (channel < (end + 7) // 8 * 8) & (channel >= first // 8 * 8)
    x += offset
    previous = _load_frame(x, -1, frame, num_frames, channels, is_needed, float("-inf"))
    following = _load_frame(x, 1, frame, num_frames, channels, is_needed, float("-inf"))

    if grad is None:
        current = tl.load(x, mask)
        maximum = tl.maximum(previous, following, propagate_nan=tl.PropagateNan.ALL)
        maximum = tl.maximum(maximum, current, propagate_nan=tl.PropagateNan.ALL)
        result = tl.where(is_pooled, maximum, current)
    else:
        grad += offset
        current = tl.load(x, is_needed)
        earlier = _load_frame(x, -2, frame, num_frames, channels, is_needed, float("-inf"))
        later = _load_frame(x, 2, frame, num_frames, channels, is_needed, float("-inf"))
        previous_grad = _load_frame(grad, -1, frame, num_frames, channels, is_needed, 0.0)
        following_grad = _load_frame(grad, 1, frame, num_frames, channels, is_needed, 0.0)
        current_grad = tl.load(grad, mask).to(tl.float32)
        total = tl.where((current > previous) & (current >= following), current_grad, 0.0)
        total += tl.where((current > earlier) & (current > previous), previous_grad, 0.0)
        total += tl.where((current >= following) & (current >= later), following_grad, 0.0)
        result = tl.where(is_pooled, total, current_grad)
    tl.store(out + offset, result, mask)


@triton.jit
def _load_frame(pointer, SHIFT: tl.constexpr, frame, num_frames, channels, mask, other):
    is_inside = (frame + SHIFT >= 0) & (frame + SHIFT < num_frames)
    return tl.load(pointer + SHIFT * channels, mask & is_inside, other)
