"""Pointwise and temporal convolutions by oneDNN, which is up to twice as fast as ``linear``."""

import math

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from pyg_skeleton.nn.ops.cpu.memory import warm_up_allocator
from pyg_skeleton.nn.ops.cpu.packed_weights import (
    ConvParams,
    can_cache_packed_weight,
    conv2d,
    get_packed_weight,
)
from pyg_skeleton.nn.ops.cpu.spectral import spectral_conv
from pyg_skeleton.nn.ops.reference import get_safe_stride

# Measured with AVX2. With AVX-512, oneDNN can be twice as fast as the BLAS behind `linear`.
_MAX_LINEAR_ROWS = 1024 if torch.backends.cpu.get_cpu_capability() == "AVX2" else 0


def pointwise_conv(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if _should_use_linear(x, 1):
        return linear(x, weight.flatten(1), bias)
    return _convolve(x, weight, bias, (1, 1), ConvParams())


def temporal_conv(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, dilation: int
) -> Tensor:
    kernel_size = weight.size(1)
    if kernel_size == 1:
        # With a stride, oneDNN's gradient of a narrow 1x1 kernel writes out of bounds.
        return pointwise_conv(x[:, :, ::stride].contiguous(), weight, bias)
    if dilation == 1 and _should_use_spectral_conv(x, weight, stride):
        return spectral_conv(x, weight, bias, stride)
    if kernel_size == 3 and _should_use_linear(x, stride):
        return linear(_unfold_frames(x, stride, dilation), weight.flatten(1), bias)
    padding = dilation * (kernel_size // 2)
    params = ConvParams((0, padding), (1, get_safe_stride(stride, x.size(2))), (1, dilation))
    return _convolve(x, weight, bias, (1, kernel_size), params)


def slot_conv(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Map ``x [P, V, T, K, C]`` to ``[P, V, T, out]`` with ``weight [out, K, C]``."""
    if x.is_contiguous() or not can_cache_packed_weight(x, weight):
        return pointwise_conv(x.flatten(3), weight, bias)
    # A dense product leaves the slots as image rows, which a Kx1 kernel spans without a copy.
    kernel_shape = (weight.size(1), 1)
    image = x.transpose(2, 3).flatten(1, 2)
    return _convolve(image, weight, bias, kernel_shape, ConvParams(stride=kernel_shape))


def _convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    kernel_shape: tuple[int, int],
    params: ConvParams,
) -> Tensor:
    def reshape_weight() -> Tensor:
        return weight.reshape(weight.size(0), *kernel_shape, -1)

    warm_up_allocator()
    return conv2d(x, get_packed_weight(x, weight, reshape_weight, params), bias, params)


def _unfold_frames(x: Tensor, stride: int, dilation: int) -> Tensor:
    """Return the three input frames of each output frame, as ``[P, V, outputs, 3 * C]``."""
    padded = pad(x, (0, 0, dilation, dilation))
    starts = torch.arange(0, x.size(2), stride, device=x.device)
    index = starts[:, None] + torch.arange(3, device=x.device) * dilation
    frames = padded.flatten(0, 1).index_select(1, index.flatten())
    return frames.view(*x.shape[:2], len(index), 3 * x.size(3))


def _should_use_linear(x: Tensor, stride: int) -> bool:
    """In training, oneDNN reorders the weight and its gradient, which few rows do not repay."""
    return (
        torch.is_grad_enabled()
        and x.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and x.size(0) * x.size(1) * math.ceil(x.size(2) / stride) <= _MAX_LINEAR_ROWS
    )


def _should_use_spectral_conv(x: Tensor, weight: Tensor, stride: int) -> bool:
    """Return True where it was measured to be faster: wide, long kernels on many nodes."""
    out_channels, kernel_size, in_channels = weight.shape
    if (
        x.dtype not in (torch.float32, torch.float64)  # bfloat16 would lose too many digits.
        or torch.is_autocast_enabled("cpu")
        or kernel_size <= 4 * stride
        or x.size(2) < 8
    ):
        return False
    work = kernel_size * min(in_channels, out_channels)
    output_count = x.shape[:3].numel() / stride
    if can_cache_packed_weight(x, weight):
        return work >= 500 and output_count >= 360 * stride
    # The weight must be transformed too, and its gradient is slower than a direct one.
    return kernel_size >= 7 and work >= 1000 * stride and output_count >= 1600 * stride
