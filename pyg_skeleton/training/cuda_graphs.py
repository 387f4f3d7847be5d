"""Replaying a training step or a forward pass as a CUDA graph, which removes its launch overhead."""

import gc
import logging
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_skeleton.nn.ops.dispatch import is_reference_forced

log = logging.getLogger(__name__)

_MAX_GRAPHS = 128


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Any

    def replay(self, inputs: Sequence[Tensor]) -> Any:
        for static_input, x in zip(self.inputs, inputs, strict=True):
            static_input.copy_(x.pin_memory() if x.is_cpu else x, non_blocking=True)
        self.graph.replay()
        return self.output


class GraphCache:
    """Runs a function of tensors on ``device``, with one CUDA graph per combination of input shapes.

    A batch therefore needs no padding, however many persons it has. A new combination runs eagerly
    once, which compiles kernels and fills caches, and is captured when it recurs. All graphs share
    one memory pool, so an output is valid only until the next call.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._graphs: dict[Hashable, _Graph] = {}
        self._seen_signatures: set[Hashable] = set()
        self._is_capturable: bool | None = None  # None until a warm call has been checked.

    def __len__(self) -> int:
        return len(self._graphs)

    def run[T](self, function: Callable[..., T], inputs: Sequence[Tensor], key: Hashable = ()) -> T:
        """Return ``function(*inputs)``. ``key`` stands for all Python values that it depends on."""
        signature = _get_signature(inputs, key)
        if signature in self._graphs:
            return self._graphs[signature].replay(inputs)
        inputs = [send_to_device(x, self.device) for x in inputs]
        is_warm = signature in self._seen_signatures and not is_reference_forced()
        self._seen_signatures.add(signature)
        if is_warm and self._is_capturable is None:
            return self._run_and_detect_synchronization(function, inputs)
        if is_warm and self._can_capture():
            self._graphs[signature] = self._capture(function, inputs)
            return self._graphs[signature].replay(inputs)
        with self._use_capture_stream():
            return function(*inputs)

    def replay(self, inputs: Sequence[Tensor], key: Hashable = ()) -> Any:
        """Return the output of the graph that :meth:`run` has captured, or None without one."""
        graph = self._graphs.get(_get_signature(inputs, key))
        return None if graph is None else graph.replay(inputs)

    def _can_capture(self) -> bool:
        if not self._is_capturable or len(self._graphs) >= _MAX_GRAPHS:
            return False
        # The pool needs as much memory again as an eager call, which the reserved memory bounds.
        free_bytes, _ = torch.cuda.mem_get_info(self.device)
        return free_bytes > torch.cuda.memory_reserved(self.device)

    def _run_and_detect_synchronization(self, function: Callable[..., Any], inputs: Any) -> Any:
        """A host read during a capture would fail, and leave the random generator unusable."""
        previous_mode = torch.cuda.get_sync_debug_mode()
        with self._use_capture_stream(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode(max(previous_mode, 1))
            try:
                output = function(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode(previous_mode)
        reads = [warning for warning in caught if "called a synchronizing" in str(warning.message)]
        self._is_capturable = not reads
        if reads:
            log.info(
                "No CUDA graph is used: %s:%d synchronizes", reads[0].filename, reads[0].lineno
            )
        return output

    def _capture(self, function: Callable[..., Any], inputs: Sequence[Tensor]) -> _Graph:
        graph = torch.cuda.CUDAGraph()
        with torch.inference_mode(False):  # Later calls write into these in any mode.
            static_inputs = [x.clone() for x in inputs]
        # `torch.cuda.graph` would also synchronize and empty the allocator's cache.
        with self._use_capture_stream(), _pause_garbage_collection():
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                output = function(*static_inputs)
            finally:
                graph.capture_end()
        return _Graph(graph, static_inputs, output)

    @contextmanager
    def _use_capture_stream(self) -> Iterator[None]:
        """Libraries allocate their workspaces per stream, which must happen before the capture."""
        current_stream = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(current_stream)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            current_stream.wait_stream(self._stream)


def send_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy without waiting for the device's queue."""
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type == "cuda")


def _get_signature(inputs: Sequence[Tensor], key: Hashable) -> Hashable:
    return (
        key,
        *((x.shape, x.dtype) for x in inputs),
        torch.backends.cudnn.conv.fp32_precision,  # type: ignore[attr-defined]
        torch.backends.cuda.matmul.fp32_precision,
        torch.are_deterministic_algorithms_enabled(),
        is_reference_forced(),
    )


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Collecting an unreachable CUDA graph during a capture would invalidate the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
