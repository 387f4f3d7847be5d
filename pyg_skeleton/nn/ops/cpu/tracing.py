"""Recording the operators of an inference call, and replaying them without the layers' Python code.

Only the operators that compute from the inputs become steps. What derives from the weights alone
is stored as a constant, and a chain of views becomes one ``as_strided``. The steps run the same
kernels as the recorded call, so the results are bitwise equal.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode

_DATA_DEPENDENT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class View(NamedTuple):
    """A tensor in the memory of an input or of an earlier step's result, which ``buffer`` numbers."""

    buffer: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int


class Step(NamedTuple):
    """One call. ``results`` has a view per returned tensor, or None where no memory is new."""

    operator: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]
    results: list[View | None]

    def iterate_views(self) -> Iterator[View]:
        for value in *self.args, *self.kwargs.values():
            items = value if type(value) is list else [value]
            yield from (item for item in items if type(item) is View)


class Trace:
    """Replays ``steps`` on contiguous inputs of the recorded shapes."""

    def __init__(self, steps: Sequence[Step], output: View) -> None:
        self._steps = steps
        self._output = output
        last_uses = {}
        for index, step in enumerate(steps):
            for view in *step.iterate_views(), *filter(None, step.results):
                last_uses[view.buffer] = index
        last_uses.pop(output.buffer, None)
        self._expired_buffers: list[list[int]] = [[] for _ in steps]
        for buffer, index in last_uses.items():
            self._expired_buffers[index].append(buffer)

    def __call__(self, *inputs: Tensor) -> Tensor:
        with torch.inference_mode():
            buffers = dict(enumerate(_copy_inputs(inputs)))
            for step, expired_buffers in zip(self._steps, self._expired_buffers, strict=True):
                _run_step(step, buffers)
                for buffer in expired_buffers:
                    del buffers[buffer]
        return _resolve(self._output, buffers).clone()  # The caller may use it with autograd.


def record_trace(
    function: Callable[..., Tensor], inputs: Sequence[Tensor]
) -> tuple[Tensor, Trace | None]:
    """Return ``function(*inputs)``, and its trace unless a replay could give another result.

    ``function`` must read the values of its inputs through PyTorch operators only.
    """
    # In inference mode, composite operators such as `item` would arrive without their tags.
    with torch.inference_mode(False), torch.no_grad():
        inputs = _copy_inputs(inputs)
        with _Recorder(inputs) as recorder:
            result = function(*inputs)
    output = recorder.describe(result)
    is_valid = recorder.is_valid and type(output) is View
    return result, Trace(recorder.steps, output) if is_valid else None


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.is_valid = True
        self._buffers: WeakKeyDictionary[UntypedStorage, int] = WeakKeyDictionary()
        self._counter = count()
        for tensor in inputs:
            self._register(tensor)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        described_kwargs = {name: self.describe(value) for name, value in kwargs.items()}
        step = Step(func, self.describe(list(args)), described_kwargs, [])
        result = func(*args, **kwargs)
        self.is_valid &= torch.Tag.nondeterministic_seeded not in func.tags
        if not any(step.iterate_views()):
            return result
        tensors = result if isinstance(result, tuple | list) else [result]
        if not _is_traceable(func, step.args):
            self.is_valid = False
        elif func._schema.is_mutable:
            self.is_valid &= type(self.describe(result)) is View  # Constants must not change.
            self.steps.append(step._replace(results=[None] * len(tensors)))
        elif any(results := [self._register(tensor) for tensor in tensors]):
            self.steps.append(step._replace(results=results))
        return result

    def describe(self, value: Any) -> Any:
        """Replace the tensors that derive from the inputs by their views."""
        if isinstance(value, list):
            return [self.describe(item) for item in value]
        if not isinstance(value, Tensor) or value.layout != torch.strided:
            return value
        buffer = self._buffers.get(value.untyped_storage())
        if buffer is None:
            return value
        return View(buffer, tuple(value.shape), value.stride(), int(value.storage_offset()))

    def _register(self, tensor: Any) -> View | None:
        if not isinstance(tensor, Tensor) or tensor.untyped_storage() in self._buffers:
            return None
        self._buffers[tensor.untyped_storage()] = next(self._counter)
        return self.describe(tensor)


def _is_traceable(operator: Any, args: list[Any]) -> bool:
    if operator is torch.ops.aten.index.Tensor:  # Tagged since an index could be a mask.
        return View not in map(type, args[1])
    changes_dtype = operator is torch.ops.aten.view.dtype  # A `View` has its buffer's dtype.
    return not changes_dtype and _DATA_DEPENDENT_TAGS.isdisjoint(operator.tags)


def _copy_inputs(inputs: Sequence[Tensor]) -> list[Tensor]:
    """Views assume the strides and the storage offset that the inputs had during the recording."""
    return [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]


def _run_step(step: Step, buffers: dict[int, Tensor]) -> None:
    kwargs = {name: _resolve(value, buffers) for name, value in step.kwargs.items()}
    result = step.operator(*_resolve(step.args, buffers), **kwargs)
    tensors = [result] if isinstance(result, Tensor) else result
    for view, tensor in zip(step.results, tensors, strict=True):
        if view is not None:
            buffers[view.buffer] = tensor


def _resolve(value: Any, buffers: dict[int, Tensor]) -> Any:
    if type(value) is View:
        return buffers[value.buffer].as_strided(value.shape, value.stride, value.offset)
    if type(value) is list:
        return [_resolve(item, buffers) for item in value]
    return value
