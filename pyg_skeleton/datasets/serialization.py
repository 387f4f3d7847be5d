"""Serializing a clip's target and extra attributes with safetensors and JSON, never pickle."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

# The serialized form is a safetensors file. Keys are "<kind>:<attribute name>".
_TORCH = "torch"
_NUMPY = "numpy"
_JSON = "json"


def serialize_attributes(attributes: Mapping[str, Any], diagnostics: Counter[str]) -> bytes:
    """Encodes tensors, numeric arrays and JSON values. Other values are counted in ``diagnostics``."""
    tensors = {}
    for name, value in attributes.items():
        if encoded := _encode_value(value):
            kind, tensor = encoded
            tensors[f"{kind}:{name}"] = tensor
        else:
            diagnostics[f"values of {name!r} not stored (type {type(value).__name__})"] += 1
    return safetensors.torch.save(tensors) if tensors else b""


def deserialize_attributes(content: bytes) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    for key, tensor in safetensors.torch.load(content).items():
        kind, _, name = key.partition(":")
        if kind == _JSON:
            attributes[name] = json.loads(tensor.numpy().tobytes())
        else:
            attributes[name] = tensor.numpy() if kind == _NUMPY else tensor
    return attributes


def _encode_value(value: Any) -> tuple[str, Tensor] | None:
    if isinstance(value, Tensor) and value.layout == torch.strided and not value.is_complex():
        # safetensors requires contiguous tensors that share no memory.
        return _TORCH, value.detach().cpu().clone(memory_format=torch.contiguous_format)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return _NUMPY, torch.from_numpy(value.astype(value.dtype.newbyteorder("="), order="C"))
    try:
        text = json.dumps(value, default=_convert_numpy)
    except TypeError, ValueError:
        return None
    return _JSON, torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)


def _convert_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is not JSON serializable")
