"""Selection of the implementation that an op runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import torch
from torch import Tensor

from pyg_skeleton.nn.ops import cpu, cuda, reference

_is_reference_forced = False


@contextmanager
def use_reference_ops() -> Iterator[None]:
    """Run all ops, in all threads, as plain PyTorch within the block.

    The reference ops use no custom kernel, no prepacked weights and no CUDA graph. They support
    second derivatives on every device.
    """
    global _is_reference_forced
    previous = _is_reference_forced
    _is_reference_forced = True
    try:
        yield
    finally:
        _is_reference_forced = previous


def is_reference_forced() -> bool:
    return _is_reference_forced


def select_backend(x: Tensor) -> ModuleType:
    """Return the module that implements the ops for ``x``."""
    # An exported program and a torch.func transform can hold only standard operators.
    if (
        _is_reference_forced
        or torch.compiler.is_exporting()
        or torch._C._are_functorch_transforms_active()
    ):
        return reference
    if x.is_cuda:
        return cuda
    # Inductor does its own weight packing and memory planning.
    if x.is_cpu and not torch.compiler.is_compiling():
        return cpu
    return reference
