"""Batch norm, fused with the residual and the ReLU that follow it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Module

from pyg_skeleton.nn.ops import reference
from pyg_skeleton.nn.ops.cuda.runtime import (
    check_first_derivative,
    divide_up,
    get_block_size,
    kernel_op,
    launch,
    should_use_kernels,
)
from pyg_skeleton.nn.ops.hooks import has_hooks

_TILE_SIZE = 4096
_MAX_SPLITS = 512
_FINISH_BLOCKS = {"BLOCK_SPLITS": _MAX_SPLITS, "BLOCK_CHANNELS": 4}


def batch_norm(x: Tensor, norm: Any, residual: Tensor | None, relu: bool) -> Tensor:
    if (
        should_use_kernels(x, x.size(-1))
        and is_standard_norm(norm)
        and x.size(-1) == norm.num_features
        and x.dim() > 1
        and x.shape[:-1].numel() > 1
        and (residual is None or residual.shape == x.shape)
    ):
        return normalize_leading_channels(x, norm, residual, relu)
    return reference.batch_norm(x, norm, residual, relu)


def is_standard_norm(norm: Module) -> bool:
    return (
        type(norm) is BatchNorm1d
        and norm.bias is not None
        and norm.track_running_stats
        and norm.momentum is not None
        and not has_hooks(norm)
    )


def normalize_leading_channels(x: Tensor, norm: Any, residual: Tensor | None, relu: bool) -> Tensor:
    """Apply ``norm`` and the ReLU to the first ``norm.num_features`` channels, and keep the rest."""
    x = x.contiguous()
    mean = norm.running_mean
    variance = norm.running_var
    if norm.training:
        count = norm.num_batches_tracked
        mean, variance = _compute_moments(x.detach(), mean, variance, count, norm.momentum).unbind()
    if residual is not None:
        residual = residual.contiguous()
    arguments = x, residual, mean, variance, norm.weight, norm.bias, norm.eps, relu
    if not torch.is_grad_enabled():
        return _normalize(*arguments)
    return _Normalize.apply(*arguments, norm.training)


class _Normalize(torch.autograd.Function):
    """In training, the backward pass includes the dependence of the moments on ``x``."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        residual: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        weight: Tensor,
        bias: Tensor,
        eps: float,
        relu: bool,
        is_training: bool,
    ) -> Tensor:
        out = _normalize(x, residual, mean, variance, weight, bias, eps, relu)
        ctx.has_residual = residual is not None
        ctx.save_for_backward(
            x, out if relu and ctx.has_residual else None, mean, variance, weight, bias
        )
        ctx.eps = eps
        ctx.recomputes_mask = relu and not ctx.has_residual
        ctx.is_training = is_training
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        check_first_derivative()
        x, out, mean, variance, weight, bias = ctx.saved_tensors
        grad = grad.contiguous()
        grad_x, sums, *masked_grad = _normalize_backward(
            grad,
            x,
            out,
            mean,
            variance,
            weight,
            bias,
            ctx.eps,
            ctx.recomputes_mask,
            ctx.is_training,
        )
        grad_residual = None
        if ctx.has_residual:
            grad_residual = masked_grad[0] if masked_grad else grad
        grad_bias, grad_weight = sums[:, : len(weight)].unbind()
        return grad_x, grad_residual, None, None, grad_weight, grad_bias, None, None, None


@kernel_op("running_mean", "running_var", "batch_count")
def _compute_moments(
    x: Tensor, running_mean: Tensor, running_var: Tensor, batch_count: Tensor, momentum: float
) -> Tensor:
    channels = x.size(-1)
    moments = x.new_empty(2, channels, dtype=torch.float32)
    row_count, _, split_grid, blocks = _plan_tiles(x)
    partial_sums = moments.new_empty(split_grid[0], 2, channels)
    launch("norm.sum_moments", split_grid, x, partial_sums, row_count, channels, **blocks)
    launch(
        "norm.finish_moments",
        (divide_up(channels, _FINISH_BLOCKS["BLOCK_CHANNELS"]),),
        *(x, partial_sums, moments, running_mean, running_var, batch_count, float(momentum)),
        *(row_count, split_grid[0], channels, len(running_mean)),
        **_FINISH_BLOCKS,
    )
    return moments


@kernel_op()
def _normalize(
    x: Tensor,
    residual: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float,
    relu: bool,
) -> Tensor:
    out = torch.empty_like(x)
    row_count, grid, _, blocks = _plan_tiles(x)
    affine = mean, variance, weight, bias, float(eps)
    sizes = row_count, x.size(-1), len(weight)
    launch("norm.normalize", grid, x, residual, out, *affine, *sizes, RELU=relu, **blocks)
    return out


@kernel_op()
def _normalize_backward(
    grad: Tensor,
    x: Tensor,
    out: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float,
    relu: bool,
    is_training: bool,
) -> list[Tensor]:
    """Return the gradient of ``x``, those of bias and weight, and ``grad`` masked by any ``out``."""
    channels = x.size(-1)
    row_count, grid, split_grid, blocks = _plan_tiles(x)
    grad_x = torch.empty_like(x)
    masked_grad = None if out is None else torch.empty_like(x)
    sums = x.new_empty(2, channels, dtype=torch.float32)
    partial_sums = sums.new_empty(split_grid[0], 2, channels)
    shared = mean, variance, weight, bias, float(eps), row_count, channels, len(weight)

    tensors = grad, x, out, masked_grad, partial_sums
    launch("norm.sum_gradients", split_grid, *tensors, *shared, RELU=relu, **blocks)
    finish_grid = (divide_up(channels, _FINISH_BLOCKS["BLOCK_CHANNELS"]),)
    arguments = partial_sums, sums, split_grid[0], channels
    launch("norm.finish_gradients", finish_grid, *arguments, **_FINISH_BLOCKS)
    launch(
        "norm.compute_input_gradient",
        grid,
        *(grad if masked_grad is None else masked_grad, x, grad_x, sums, *shared),
        RELU=relu,
        IS_TRAINING=is_training,
        **blocks,
    )
    return [grad_x, sums] if masked_grad is None else [grad_x, sums, masked_grad]


def _plan_tiles(x: Tensor) -> tuple[int, tuple[int, int], tuple[int, int], dict[str, int]]:
    """Return the row count, the elementwise grid, the reduction grid and the block sizes."""
    channels = x.size(-1)
    row_count = x.numel() // channels
    block_channels = get_block_size(channels, 32, 64)
    block_rows = _TILE_SIZE // block_channels
    grid = divide_up(row_count, block_rows), divide_up(channels, block_channels)
    split_count: Any = torch.sym_min(grid[0], divide_up(_MAX_SPLITS, grid[1]))
    blocks = {"BLOCK_ROWS": block_rows, "BLOCK_CHANNELS": block_channels}
    return row_count, grid, (split_count, grid[1]), blocks
