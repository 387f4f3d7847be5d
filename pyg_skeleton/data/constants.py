"""Small constant tensors, cached per device."""

from functools import cache
from typing import Any

import torch
from torch import Tensor


def get_constant(values: tuple[Any, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Returns ``values`` as a shared tensor, which must not be modified.

    Only the first call copies from the host, so later calls can be captured in a CUDA graph.
    """
    if torch.compiler.is_compiling():  # A traced tensor must not outlive its trace.
        return torch.tensor(values, dtype=dtype, device=device)
    return _create_constant(values, dtype, device)


@cache  # Nothing is evicted, since a CUDA graph may hold the address.
def _create_constant(values: tuple[Any, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # Autograd cannot save an inference tensor.
        return torch.tensor(values, dtype=dtype, device=device)
