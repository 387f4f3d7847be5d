"""Convolution weights that are prepacked for oneDNN, and cached, during float32 inference."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.utils.weak import WeakTensorKeyDictionary
from xxhash import xxh3_128_digest

from pyg_skeleton.nn.ops import reference


class ConvParams(NamedTuple):
    """``conv2d``'s options, in the order of oneDNN's operators."""

    padding: tuple[int, int] = (0, 0)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1


# A tensor ``[out, H, W, C]``, or a function that returns it prepacked for an input shape.
type ConvWeight = Tensor | Callable[[torch.Size], Tensor]

_MAX_CACHED_SHAPES = 64
_cache = WeakTensorKeyDictionary()  # One entry per parameter, freed with it.


def conv2d(x: Tensor, weight: ConvWeight, bias: Tensor | None, params: ConvParams) -> Tensor:
    """Convolve ``x [N, H, W, C]`` with the result of :func:`get_packed_weight`."""
    if isinstance(weight, Tensor):
        return reference.conv2d(x, weight, bias, *params)
    image = x.permute(0, 3, 1, 2)
    packed = weight(image.shape)
    out = torch.ops.mkldnn._convolution_pointwise(image, packed, bias, *params, "none", [], "")
    return out.permute(0, 2, 3, 1)


def get_packed_weight(
    x: Tensor,
    weight: Tensor,
    transform_weight: Callable[[], Tensor],
    params: ConvParams,
    variant: Hashable = (),
) -> ConvWeight:
    """Return ``transform_weight()``, prepacked for oneDNN during float32 inference.

    The cache key is ``variant``, ``params``, and the shape and hash of ``weight``. The hash is
    computed on each call, since an edit through ``weight.data`` changes no version counter.
    """
    if not can_cache_packed_weight(x, weight):
        return transform_weight()
    key = variant, params, weight.shape, xxh3_128_digest(weight.detach().numpy().data)
    cached_key, packed_by_shape = _cache.get(weight, (None, {}))
    if key != cached_key:
        packed_by_shape = {}
        _cache[weight] = key, packed_by_shape
    return partial(_pack_for_shape, packed_by_shape, transform_weight, params)


def can_cache_packed_weight(x: Tensor, weight: Tensor) -> bool:
    return (
        is_onednn_inference(x)
        and type(weight) is Parameter
        and weight.is_cpu
        and weight.is_contiguous()
        and weight.dtype == torch.float32
    )


def is_onednn_inference(x: Tensor) -> bool:
    return (
        not (torch.is_grad_enabled() or torch.jit.is_tracing())
        and x.dtype == torch.float32
        and x.numel() > 0
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
    )


def _pack_for_shape(
    packed_by_shape: dict[torch.Size, Tensor],
    transform_weight: Callable[[], Tensor],
    params: ConvParams,
    shape: torch.Size,
) -> Tensor:
    """oneDNN chooses a layout by the input's shape, and converts any other slowly on every call."""
    if (packed := packed_by_shape.get(shape)) is not None:
        return packed
    weight = transform_weight().permute(0, 3, 1, 2)
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *params, shape)
    get_layout = torch.ops.mkldnn._get_mkldnn_serialized_md
    for cached in list(packed_by_shape.values()):
        if get_layout(cached).equal(get_layout(packed)):
            packed = cached
            break
    if len(packed_by_shape) >= _MAX_CACHED_SHAPES:
        packed_by_shape.clear()
    packed_by_shape[shape] = packed
    return packed
