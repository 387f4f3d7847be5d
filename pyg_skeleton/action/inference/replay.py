"""CUDA graphs for inference."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from pyg_skeleton.nn.ops.cuda.runtime import IS_EXPERIMENTAL_ENABLED
from pyg_skeleton.nn.ops.snapshot import ModuleSnapshot, is_replayable
from pyg_skeleton.training.cuda_graphs import GraphCache


class InferenceGraphs:
    """Runs a function of ``model`` from CPU tensors to a CPU tensor, replayed if on a GPU."""

    def __init__(self, model: Module) -> None:
        self.model = model
        self._graphs: GraphCache | None = None
        self._snapshot: ModuleSnapshot | None = None
        self._lock = threading.Lock()  # Concurrent calls would share a graph's input and output.

    def run(
        self,
        function: Callable[..., Tensor],
        inputs: Sequence[Tensor],
        key: Hashable,
        device: torch.device,
    ) -> Tensor:
        """Return ``function(*inputs)``. ``key`` stands for the Python values that it depends on."""
        with self._lock:
            output = self._run_graph(function, inputs, key, device)
            if output is not None:
                return output.cpu()
        return function(*(tensor.to(device) for tensor in inputs)).cpu()

    def _run_graph(
        self,
        function: Callable[..., Tensor],
        inputs: Sequence[Tensor],
        key: Hashable,
        device: torch.device,
    ) -> Tensor | None:
        if device.type != "cuda" or not IS_EXPERIMENTAL_ENABLED:
            self._graphs = self._snapshot = None
            return None
        # The replay starts first, so that the host checks the model while the device works.
        output = None if self._graphs is None else self._graphs.replay(inputs, key)
        if self._snapshot is None or not self._snapshot.is_current():
            torch.cuda.synchronize(device)  # An outdated graph may still be running.
            output = None
            self._snapshot = ModuleSnapshot(self.model)
            self._graphs = GraphCache(device) if is_replayable(self.model) else None
        if output is None and self._graphs is not None:
            output = self._graphs.run(function, inputs, key)
        return output

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts without graphs, which cannot be pickled."""
        return InferenceGraphs, (self.model,)
