"""A cache of what is derived from index tensors, so that a constant graph is validated once."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary
from xxhash import xxh3_128_digest

# Per leading tensor and function: the fingerprint, the other tensors and the result.
_cache = WeakTensorKeyDictionary()


def call_cached[T](function: Callable[..., T], tensors: tuple[Any, ...], *options: Hashable) -> T:
    """Return ``function(*tensors, *options)``, from the cache unless an argument has changed.

    An entry is freed with ``tensors[0]``, so the result must not be a view of that tensor.
    """
    if torch.compiler.is_compiling() or not all(map(_is_cacheable, tensors)):
        return function(*tensors, *options)
    fingerprint = (*map(_get_fingerprint, tensors), *options)
    entries = _cache.setdefault(tensors[0], {})
    if function not in entries or entries[function][0] != fingerprint:
        with torch.inference_mode(False):  # Training may reuse what inference cached.
            result = function(*tensors, *options)
        # Holding the other tensors prevents the reuse of their addresses.
        entries[function] = fingerprint, tensors[1:], result
    return entries[function][2]


def _is_cacheable(tensor: Any) -> bool:
    if tensor is None:
        return True
    if type(tensor) is not Tensor or torch._C._are_functorch_transforms_active():
        return False
    is_index = tensor.layout == torch.strided and not tensor.is_floating_point()
    return is_index and (tensor.is_cpu or not tensor.is_inference())  # Those have no version.


def _get_fingerprint(tensor: Tensor | None) -> Hashable:
    """On a CPU, hash the content. Elsewhere that would synchronize, so use autograd's version."""
    if tensor is None:
        return None
    if tensor.is_cpu:
        return tensor.shape, tensor.dtype, xxh3_128_digest(tensor.numpy().tobytes())
    return tensor.shape, tensor.stride(), tensor.data_ptr(), tensor._version
