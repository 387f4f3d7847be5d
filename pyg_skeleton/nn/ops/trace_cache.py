"""When a model replays a trace on a CPU."""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from xxhash import xxh3_128_digest

from pyg_skeleton.nn.ops import cpu
from pyg_skeleton.nn.ops.cpu.packed_weights import is_onednn_inference
from pyg_skeleton.nn.ops.cpu.tracing import Trace, record_trace
from pyg_skeleton.nn.ops.dispatch import select_backend
from pyg_skeleton.nn.ops.hooks import has_hooks
from pyg_skeleton.nn.ops.snapshot import ModuleSnapshot, is_replayable

_EAGER_CALLS = 2  # Per shape. Recording costs what a few replays save.
_MAX_TRACES = 16
# Over persons, nodes and frames. A trace holds expanded indices, which grow with its input.
_MAX_ROWS = 2**14


class TraceCache:
    """Replays the traces of one method of a module, during float32 inference on a CPU.

    A change to a submodule, an attribute or the content of a tensor discards them.
    """

    def __init__(self) -> None:
        self._traces: _ModuleTraces | None = None

    def wrap(
        self, module: Module, method: Callable[..., Tensor], x: Tensor
    ) -> Callable[..., Tensor]:
        """Return the equivalent of ``method`` for inputs like ``x``, until ``module`` changes."""
        if (
            select_backend(x) is not cpu
            or type(x) is not Tensor
            or not is_onednn_inference(x)
            or module.training
            or has_hooks(module)  # Also the global hooks, which no snapshot covers.
        ):
            return method
        traces = self._traces
        if traces is None or not traces.is_current(module):
            traces = _ModuleTraces(module) if _can_trace(module) else None
            self._traces = traces
        return method if traces is None else partial(traces.run, method)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts without traces."""
        return TraceCache, ()


class _ModuleTraces:
    """The traces of one state of a module, by input shapes."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._snapshot = ModuleSnapshot(module)
        storages = {tensor.untyped_storage() for tensor in _get_tensors(module)}
        self._contents = [
            torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy().data
            for storage in storages
        ]
        self._digests = self._compute_digests()
        self._call_counts: Counter[Hashable] = Counter()
        self._by_shapes: dict[Hashable, Trace | None] = {}

    def is_current(self, module: Module) -> bool:
        # In this order, since `_contents` dangles once a tensor's memory has moved.
        return (
            module is self._module
            and self._snapshot.is_current()
            and self._compute_digests() == self._digests
        )

    def run(self, method: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        shapes = tuple(tensor.shape for tensor in inputs)
        if not self._should_record(shapes):
            return (self._by_shapes.get(shapes) or method)(*inputs)
        result, self._by_shapes[shapes] = record_trace(method, inputs)
        return result

    def _should_record(self, shapes: tuple[torch.Size, ...]) -> bool:
        is_full = len(self._by_shapes) >= _MAX_TRACES
        if shapes in self._by_shapes or is_full or shapes[0][:-1].numel() > _MAX_ROWS:
            return False
        self._call_counts[shapes] += 1
        return self._call_counts[shapes] > _EAGER_CALLS

    def _compute_digests(self) -> list[bytes]:
        """Fused optimizers and edits through ``.data`` change no version counter."""
        return list(map(xxh3_128_digest, self._contents))


def _can_trace(module: Module) -> bool:
    return (
        is_replayable(module)
        and not any(submodule.training for submodule in module.modules())
        and all(
            type(tensor) in (Tensor, Parameter) and tensor.is_cpu and tensor.layout == torch.strided
            for tensor in _get_tensors(module)
        )
    )


def _get_tensors(module: Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]
