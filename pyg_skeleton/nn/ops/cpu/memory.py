"""Limiting large intermediate tensors, whose page faults can cost more than their arithmetic."""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

_MIN_CHECKPOINT_BYTES = 2**23
# Chunks of this size fit into freed heap blocks, and glibc reuses none over 32 MiB.
_CHUNK_BYTES = 14 * 2**20
_CACHED_VALUES_PER_THREAD = 2**19


def run_chunked_with_checkpointing(
    function: Callable[..., Tensor],
    inputs: tuple[Tensor, ...],
    *weights: object,
    expansion_ratio: float,
    dim: int = 0,
) -> Tensor:
    """Return ``function(*inputs, *weights)``, which cheaply expands and then projects its input.

    The expansion, ``expansion_ratio`` times the size of ``inputs[0]``, is computed in chunks along
    ``dim``, and recomputed in the backward pass. The projection is not: a checkpoint stops at the
    last tensor that the backward pass needs, which is the projection's input.
    """
    warm_up_allocator()
    byte_count = inputs[0].nbytes * expansion_ratio
    if byte_count < _MIN_CHECKPOINT_BYTES:
        return function(*inputs, *weights)

    def run_chunk(*chunk: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return function(*chunk, *weights)
        return checkpoint(function, *chunk, *weights, use_reentrant=False, preserve_rng_state=False)

    chunk_count = min(math.ceil(byte_count / _CHUNK_BYTES), inputs[0].size(dim))
    if chunk_count == 1:
        return run_chunk(*inputs)
    chunks = (tensor.chunk(chunk_count, dim) for tensor in inputs)
    return torch.cat([run_chunk(*chunk) for chunk in zip(*chunks, strict=True)], dim)


def get_inference_chunk_size(x: Tensor, channels: int) -> int | None:
    """A few persons pass through all blocks at once, so that their activations stay in cache."""
    values_per_person = x.size(1) * x.size(2) * channels
    return max(_CACHED_VALUES_PER_THREAD * torch.get_num_threads() // values_per_person, 1)


def add_in_place(x: Tensor, addend: Tensor | None) -> Tensor:
    """Return ``x + addend`` in the memory of ``x``, unless autograd would then have to copy it."""
    if addend is None:
        return x
    addend = addend.to(x.dtype)
    return x + addend if x.requires_grad and x._is_view() else x.add_(addend)


@cache
def warm_up_allocator() -> None:
    """Allocate and free 31 MiB, as any large activation would, without touching its pages.

    That raises glibc's dynamic ``M_MMAP_THRESHOLD``, so that smaller tensors reuse heap pages.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
