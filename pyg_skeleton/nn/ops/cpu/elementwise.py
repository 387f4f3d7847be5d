"""Batch norm and dropout."""

import math

import torch
from torch import Tensor
from torch.nn import Module

from pyg_skeleton.nn.ops.cpu.memory import add_in_place, warm_up_allocator
from pyg_skeleton.nn.ops.reference import normalize_rows

_INT16_MIN = torch.iinfo(torch.int16).min
_INT64_MIN = torch.iinfo(torch.int64).min


def batch_norm(x: Tensor, norm: Module, residual: Tensor | None, relu: bool) -> Tensor:
    warm_up_allocator()
    # If autograd tracked the result as a view, each in-place edit would cost a copy.
    out = torch.ops.aten._unsafe_view(normalize_rows(x, norm), x.shape)
    out = add_in_place(out, residual)
    return out.relu_() if relu else out


def dropout(x: Tensor, p: float) -> Tensor:
    """Take four mask values from each random number, with ``p`` rounded down to 1/65536.

    PyTorch draws one number per value on one thread, which is a tenth of a small network's step.
    """
    bits = x.new_empty(math.ceil(x.numel() / 4), dtype=torch.int64).random_(_INT64_MIN, None)
    samples = bits.view(torch.int16)[: x.numel()].view(x.shape)
    mask = samples.ge_(_INT16_MIN + int(p * 2**16))
    return x * mask.to(x.dtype).div_(1 - p)
