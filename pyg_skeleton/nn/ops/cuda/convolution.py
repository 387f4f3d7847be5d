"""Pointwise and temporal convolutions.

In half precision, a Triton kernel adds the bias and sums its gradient without further passes over
the activations. In float32, cuDNN runs, and so obeys ``torch.backends.cudnn.allow_tf32``.
"""

from typing import Any

import torch
from torch import Tensor

from pyg_skeleton.nn.ops import reference
from pyg_skeleton.nn.ops.cuda.runtime import (
    check_first_derivative,
    divide_up,
    get_block_size,
    get_compute_dtype,
    kernel_op,
    launch,
    should_use_kernels,
)

_HALF_DTYPES = (torch.bfloat16, torch.float16)
# The weight gradient is split over about this many programs, to fill the device.
_WEIGHT_GRADIENT_PROGRAMS = 264


def pointwise_conv(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return convolve(x, weight.flatten(1)[:, None], bias, 1)


def temporal_conv(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, dilation: int
) -> Tensor:
    if dilation > 1:
        return reference.temporal_conv(x, weight, bias, stride, dilation)
    return convolve(x, weight, bias, stride)


def convolve(x: Tensor, weight: Tensor, addend: Tensor | None, stride: int) -> Tensor:
    """Return the temporal convolution of ``x``, plus an ``addend`` that broadcasts to it."""
    dtype = get_compute_dtype(x)
    if dtype in _HALF_DTYPES and should_use_kernels(x, weight.size(0)):
        x = x.to(dtype).contiguous()
        addend = None if addend is None else addend.contiguous()
        if not torch.is_grad_enabled():
            return _convolve(x, weight.to(dtype).contiguous(), addend, stride)
        return _Convolve.apply(x, weight, addend, stride)

    bias = None
    if addend is not None and addend.dim() == 1:
        bias, addend = addend, None
    if dtype == torch.float32 and weight.size(1) == 1:  # `linear` would not use TF32.
        out = reference.conv2d(x, weight[:, None], bias, stride=(1, stride))
    else:
        out = reference.temporal_conv(x, weight, bias, stride, 1)
    return reference.add(out, addend)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, addend: Tensor | None, stride: int) -> Tensor:
        weight = weight.to(x.dtype).contiguous()
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        ctx.addend_shape = None if addend is None else addend.shape
        return _convolve(x, weight, addend, stride)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        check_first_derivative()
        x, weight = ctx.saved_tensors
        grad = grad.contiguous()
        shape = ctx.addend_shape
        has_bias = shape is not None and len(shape) == 1
        grad_x = grad_weight = grad_addend = None
        if ctx.needs_input_grad[1] or (has_bias and ctx.needs_input_grad[2]):
            sums = _sum_weight_gradient(grad, x, weight.size(1), ctx.stride, has_bias)
            grad_weight = sums[: weight.numel()].view(weight.shape)
            grad_addend = sums[weight.numel() :] if has_bias else None
        if ctx.needs_input_grad[0]:
            grad_x = _convolve_transposed(grad, weight, x.size(2), ctx.stride)
        if shape is not None and not has_bias:
            grad_addend = _sum_to_shape(grad, shape)
        return grad_x, grad_weight, grad_addend, None


def _sum_to_shape(grad: Tensor, shape: torch.Size) -> Tensor:
    if shape == grad.shape:
        return grad
    # Summing the persons first reads contiguous rows.
    sums = grad.sum(dim=0, keepdim=True, dtype=torch.float32) if shape[:-3].numel() == 1 else grad
    return sums.sum_to_size(shape)


@kernel_op()
def _convolve(x: Tensor, weight: Tensor, addend: Tensor | None, stride: int) -> Tensor:
    out_channels, kernel_size, _ = weight.shape
    out = x.new_empty(*x.shape[:2], divide_up(x.size(2), stride), out_channels)
    taps = range(kernel_size)
    _launch_correlation(x, weight, addend, out, taps, stride, -(kernel_size // 2), 1, 1, 0)
    return out


@kernel_op()
def _convolve_transposed(grad: Tensor, weight: Tensor, num_frames: int, stride: int) -> Tensor:
    """Input frames that are equal modulo ``stride`` receive gradients through the same taps."""
    _, kernel_size, in_channels = weight.shape
    grad_x = grad.new_empty(*grad.shape[:2], num_frames, in_channels)
    for phase in range(min(stride, num_frames)):
        first_shift, first_tap = divmod(phase + kernel_size // 2, stride)
        taps = range(first_tap, kernel_size, stride)
        transposed = weight.transpose(0, 2)
        _launch_correlation(grad, transposed, None, grad_x, taps, 1, first_shift, -1, stride, phase)
    return grad_x


def _launch_correlation(
    x: Tensor,
    weight: Tensor,
    addend: Tensor | None,
    out: Tensor,
    taps: range,
    in_stride: int,
    first_shift: int,
    shift_step: int,
    out_stride: int,
    phase: int,
) -> None:
    person_count, num_nodes, out_frames, out_channels = out.shape
    step_count = divide_up(out_frames - phase, out_stride)
    row_count = person_count * num_nodes * step_count
    is_bias = addend is None or addend.dim() == 1
    addend_strides = (0, 0, 0) if addend is None or is_bias else addend.expand_as(out).stride()[:3]
    config = _configure_correlation(x.size(3), out_channels, len(taps))
    block_count = divide_up(row_count, config["BLOCK_ROWS"])
    block_count *= divide_up(out_channels, config["BLOCK_OUT"])
    weight_out_stride, weight_tap_stride, weight_in_stride = weight.stride()
    launch(
        "convolution.correlate",
        (block_count,),
        *(x, weight, addend, out),
        *(row_count, step_count, num_nodes, x.size(2), out_frames, x.size(3), out_channels),
        *(in_stride, first_shift, shift_step, len(taps), out_stride, phase),
        taps.start * weight_tap_stride,
        *(weight_out_stride, taps.step * weight_tap_stride, weight_in_stride, *addend_strides),
        IS_BIAS=is_bias,
        **config,
    )


@kernel_op()
def _sum_weight_gradient(
    grad: Tensor, x: Tensor, kernel_size: int, stride: int, has_bias: bool
) -> Tensor:
    """Return the flattened float32 gradient of the weight, followed by the bias's if ``has_bias``."""
    out_frames, out_channels = grad.shape[2:]
    in_frames, in_channels = x.shape[2:]
    row_count = grad.numel() // out_channels
    window_size = kernel_size * in_channels
    config = _configure_weight_gradient(window_size, out_channels)
    window_blocks = divide_up(window_size, config["BLOCK_WINDOW"]) + has_bias
    out_blocks = divide_up(out_channels, config["BLOCK_OUT"])
    max_split_count = max(_WEIGHT_GRADIENT_PROGRAMS // (window_blocks * out_blocks), 1)
    rows_per_split = divide_up(row_count, max_split_count * config["BLOCK_ROWS"])
    rows_per_split *= config["BLOCK_ROWS"]
    split_count = divide_up(row_count, rows_per_split)
    partial_sums = x.new_empty(split_count, out_channels * (window_size + 1), dtype=torch.float32)
    launch(
        "convolution.sum_weight_gradient",
        (window_blocks, out_blocks, split_count),
        *(grad, x, partial_sums, row_count, rows_per_split, in_frames, out_frames),
        *(in_channels, out_channels, window_size, stride, kernel_size // 2),
        **config,
    )
    return partial_sums[:, : out_channels * (window_size + has_bias)].sum(dim=0)


def _configure_correlation(in_channels: int, out_channels: int, tap_count: int) -> dict[str, int]:
    return {
        "BLOCK_ROWS": 128,
        "BLOCK_OUT": 128 if out_channels % 128 == 0 else 64,
        "BLOCK_IN": 64 if in_channels > 32 else 32,
        "num_warps": 4,
        "num_stages": 3,
    }


def _configure_weight_gradient(window_size: int, out_channels: int) -> dict[str, int]:
    return {
        "BLOCK_ROWS": 64,
        "BLOCK_OUT": 128 if out_channels % 128 == 0 else 64,
        "BLOCK_WINDOW": get_block_size(window_size, 64, 128),
        "num_warps": 4,
        "num_stages": 3,
    }
