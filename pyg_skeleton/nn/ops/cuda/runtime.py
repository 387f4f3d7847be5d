"""When the Triton kernels run, and how they are launched."""

import functools
import importlib
import importlib.util
import logging
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

log = logging.getLogger(__name__)

# Triton kernels, CUDA graphs and `compile="auto"` are opt-in until their tests pass on a GPU.
IS_EXPERIMENTAL_ENABLED = os.environ.get("PYG_SKELETON_EXPERIMENTAL_CUDA") == "1"
# Below this size, launch overhead and compilation cost more than a kernel's memory traffic.
MIN_ELEMENT_COUNT = 2**21
# The kernels compute 32-bit offsets, also into tiles that overhang their tensor.
_MAX_ELEMENT_COUNT = 2**30
_DTYPES = (torch.bfloat16, torch.float16, torch.float32)


def should_use_kernels(x: Tensor, channels: int, expansion_ratio: float = 1) -> bool:
    """Return whether the kernels take ``x``, in an op whose activations have ``channels``.

    The op's largest tensor is ``expansion_ratio`` times the size of an activation.
    """
    element_count = x.shape[:-1].numel() * max(x.size(-1), channels)
    return (
        element_count >= MIN_ELEMENT_COUNT
        and element_count * expansion_ratio <= _MAX_ELEMENT_COUNT
        and x.dtype in _DTYPES
        and IS_EXPERIMENTAL_ENABLED
        and is_triton_usable(x.device)
    )


@torch.compiler.assume_constant_result
def is_triton_usable(device: torch.device) -> bool:
    return _probe_triton(device)


def get_compute_dtype(x: Tensor) -> torch.dtype:
    """Return the dtype in which a matrix product of ``x`` runs, given autocast."""
    device_type = x.device.type
    if x.dtype != torch.float64 and torch.is_autocast_enabled(device_type):
        return torch.get_autocast_dtype(device_type)
    return x.dtype


def get_dot_precision(x: Tensor) -> str:
    """Three TF32 products give float32's accuracy, on tensor cores."""
    return "tf32x3" if x.dtype == torch.float32 else "tf32"


def kernel_op[F: Callable[..., Any]](*mutated_names: str) -> Callable[[F], F]:
    """Make a function that allocates outputs and calls :func:`launch` opaque to ``torch.compile``.

    Eager code calls the function directly, which saves the dispatcher's overhead.
    """

    def decorate(function: Any) -> Any:
        name = f"pyg_skeleton::{function.__name__.lstrip('_')}"
        op = torch.library.custom_op(name, function, mutates_args=mutated_names)
        op.register_fake(function)

        @functools.wraps(function)
        def call(*args: Any) -> Any:
            return op(*args) if torch.compiler.is_compiling() else function(*args)

        return call

    return decorate


def launch(name: str, grid: tuple[int, ...], *args: Any, **constants: Any) -> None:
    """Run the kernel ``"module.function"`` on the device of ``args[0]``, unless that is fake."""
    if not isinstance(args[0], FakeTensor):
        with torch.cuda.device_of(args[0]):
            _import_kernel(name)[grid](*args, **constants)


def check_first_derivative() -> None:
    """Call in a backward pass, whose kernels autograd cannot differentiate."""
    if torch.is_grad_enabled():
        raise RuntimeError(
            "create_graph=True on CUDA requires a forward pass under "
            "pyg_skeleton.nn.ops.use_reference_ops()"
        )


def get_broadcast_strides(x: Tensor) -> list[int]:
    return [0 if size == 1 else stride for size, stride in zip(x.shape, x.stride(), strict=True)]


def divide_up(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


def get_block_size(size: int, minimum: int, maximum: int) -> int:
    """Return the smallest power of two that covers ``size``, clamped to the two bounds."""
    block_size = minimum
    while block_size < size and block_size < maximum:
        block_size *= 2
    return block_size


@functools.cache
def _import_kernel(name: str) -> Any:
    """Triton is imported on first use, since only torch's CUDA builds for Linux include it."""
    module, function = name.split(".")
    return getattr(importlib.import_module(f"{__package__}.kernels.{module}"), function)


@functools.cache
def _probe_triton(device: torch.device) -> bool:
    if torch.version.hip or not importlib.util.find_spec("triton"):
        return False
    if torch.cuda.get_device_capability(device) < (8, 0):  # No bfloat16 or TF32 tensor cores.
        return False
    try:
        # This builds Triton's driver module, which needs a C compiler and Python's headers.
        importlib.import_module("triton").runtime.driver.active.get_current_target()
    except Exception as error:
        log.warning("Triton cannot compile here, so slower kernels are used: %s", error)
        return False
    return True
