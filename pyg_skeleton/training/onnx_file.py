"""Tracing a module to ONNX, and writing the file only if ONNX Runtime reproduces PyTorch."""

import json
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from pyg_skeleton.errors import InputError
from pyg_skeleton.extras import import_extra
from pyg_skeleton.files import PathLike, write_atomically

_TOLERANCE = 1e-4


def check_onnx_extra() -> None:
    for module_name in ("onnxruntime", "onnxscript"):
        import_extra(module_name, "onnx")


def trace_to_onnx(
    module: Module, inputs: Sequence[Tensor], metadata: Mapping[str, Any], **options: Any
) -> bytes:
    """Return the serialized model. ``options`` are those of ``torch.onnx.export``."""
    with _suppress_warnings(), torch.no_grad():
        program: Any = torch.onnx.export(
            module, tuple(inputs), dynamo=True, verbose=False, **options
        )
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, which contain local paths.
    return program.model_proto.SerializeToString()


def write_onnx(model: bytes, out: PathLike, inputs: Sequence[Tensor], expected: Tensor) -> float:
    """Write ``model`` if it maps ``inputs`` to ``expected``, and return the maximum difference."""
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    pairs = zip(session.get_inputs(), inputs, strict=True)
    [actual] = session.run(None, {argument.name: tensor.numpy() for argument, tensor in pairs})
    difference = (torch.from_numpy(actual) - expected).abs().max().item()
    tolerance = _TOLERANCE * max(expected.abs().max().item(), 1)  # Values can have any unit.
    if not difference <= tolerance:
        raise InputError(
            f"ONNX Runtime differs from PyTorch by {difference:.2g}, more than {tolerance:.2g}; "
            f"{out} was not written"
        )
    with write_atomically(Path(out)) as temporary_path:
        temporary_path.write_bytes(model)
    return difference


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """Silence the exporter's warnings about optional packages and its own deprecations."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)
