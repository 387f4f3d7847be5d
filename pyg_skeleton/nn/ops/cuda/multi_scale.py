"""The multi-scale branches as one zero-padded convolution, since each alone is narrow and unaligned."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyg_skeleton.nn.ops import reference
from pyg_skeleton.nn.ops.adjacency import Placement
from pyg_skeleton.nn.ops.cuda.convolution import convolve
from pyg_skeleton.nn.ops.cuda.norm import is_standard_norm, normalize_leading_channels
from pyg_skeleton.nn.ops.cuda.runtime import (
    check_first_derivative,
    divide_up,
    kernel_op,
    launch,
    should_use_kernels,
)
from pyg_skeleton.nn.ops.cuda.scatter import place_values
from pyg_skeleton.nn.ops.hooks import has_hooks

_POOLING_BLOCKS = {"BLOCK_ROWS": 32, "BLOCK_CHANNELS": 64}

# Each branch's channels, kernel size and dilation.
type _Branches = tuple[tuple[int, int, int], ...]


def multi_scale_conv(
    x: Tensor, lin: Any, norm: Any, convs: Sequence[Any], projection: Any
) -> Tensor:
    channels = x.size(-1)
    if not (
        should_use_kernels(x, channels)
        and is_standard_norm(norm.module)
        and all(_is_builtin(module) for module in (lin, norm, *convs, projection))
    ):
        return reference.multi_scale_conv(x, lin, norm, convs, projection)

    # The projection's channels come last, and pass through the norm and the convolution unchanged.
    weight = torch.cat([lin.weight, projection.weight])
    h = convolve(x, weight, torch.cat([lin.bias, projection.bias]), 1)
    h = normalize_leading_channels(h, norm.module, None, relu=True)
    width = projection.out_channels
    h = _PoolChannelRange.apply(h, channels - 2 * width, channels - width)

    branches = tuple((conv.out_channels, conv.kernel_size, conv.dilation) for conv in convs)
    branches += ((2 * width, 1, 1),)
    identity = torch.eye(2 * width, dtype=weight.dtype, device=x.device)
    values = torch.cat([*(conv.weight.flatten() for conv in convs), identity.flatten()])
    placement = Placement(*_get_placement(branches, x.device))
    weight = place_values(values, placement).view(channels, -1, channels)
    bias = pad(torch.cat([conv.bias for conv in convs]), (0, 2 * width))
    return convolve(h, weight, bias, projection.stride)


def _is_builtin(module: torch.nn.Module) -> bool:
    """Only then may the module's weights be read in place of calling it."""
    return type(module).__module__.startswith("pyg_skeleton.") and not has_hooks(module)


@torch.compiler.assume_constant_result
def _get_placement(branches: _Branches, device: torch.device) -> tuple[Tensor, ...]:
    return _build_placement(branches, device)


@cache
@torch.inference_mode(False)  # Training may reuse what inference cached.
def _build_placement(branches: _Branches, device: torch.device) -> tuple[Tensor, ...]:
    """Locate each branch's weight in the block-diagonal weight ``[C, kernel_size, C]``."""
    channels = sum(width for width, _, _ in branches)
    padding = max(kernel_size // 2 * dilation for _, kernel_size, dilation in branches)
    cells = torch.arange(channels * (2 * padding + 1) * channels, device="cpu")
    cells = cells.view(channels, -1, channels)
    indices = []
    start = 0
    for width, kernel_size, dilation in branches:
        block = slice(start, start + width)
        radius = kernel_size // 2 * dilation
        indices.append(cells[block, padding - radius : padding + radius + 1 : dilation, block])
        start += width
    cell_index = torch.cat([index.flatten() for index in indices])
    placement = Placement.from_index(cell_index, cells.numel())
    assert placement is not None
    return tuple(tensor.to(device) for tensor in placement)


class _PoolChannelRange(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, first: int, end: int) -> Tensor:
        ctx.save_for_backward(x)
        ctx.first = first
        ctx.end = end
        return _pool_channel_range(x, None, first, end)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        check_first_derivative()
        (x,) = ctx.saved_tensors
        return _pool_channel_range(x, grad.contiguous(), ctx.first, ctx.end), None, None


@kernel_op()
def _pool_channel_range(x: Tensor, grad: Tensor | None, first: int, end: int) -> Tensor:
    out = torch.empty_like(x)
    num_frames, channels = x.shape[2:]
    row_count = x.numel() // channels
    row_blocks = divide_up(row_count, _POOLING_BLOCKS["BLOCK_ROWS"])
    grid = row_blocks, divide_up(channels, _POOLING_BLOCKS["BLOCK_CHANNELS"])
    sizes = row_count, num_frames, channels, first, end
    launch("pooling.pool_channel_range", grid, x, grad, out, *sizes, **_POOLING_BLOCKS)
    return out
