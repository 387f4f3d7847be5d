"""Whether recorded operators, such as a CUDA graph, may run in place of a module's Python code."""

from itertools import chain
from operator import is_
from typing import Any

from torch.nn import Module

from pyg_skeleton.nn.ops.hooks import has_hooks

_LIBRARY_PREFIXES = ("pyg_skeleton.", "torch.nn.", "torch_geometric.nn.aggr.")


class ModuleSnapshot:
    """Detects changes to a module that a replay would not follow.

    It keeps the module's tensors alive, so an outdated replay reads no freed memory.
    """

    def __init__(self, module: Module) -> None:
        self._dictionaries = [
            dictionary
            for submodule in module.modules()
            for dictionary in (vars(submodule), *vars(submodule).values())
            if isinstance(dictionary, dict)
        ]
        self._values = self._get_values()
        self._tensors = [*module.parameters(), *module.buffers()]
        self._storages = [tensor.untyped_storage() for tensor in self._tensors]
        self._tensor_states = self._get_tensor_states()

    def is_current(self) -> bool:
        values = self._get_values()
        return (
            len(values) == len(self._values)
            and all(map(is_, values, self._values))  # noqa: B912
            and self._get_tensor_states() == self._tensor_states
        )

    def _get_values(self) -> list[Any]:
        return list(chain.from_iterable(map(dict.values, filter(None, self._dictionaries))))

    def _get_tensor_states(self) -> list[tuple[Any, ...]]:
        return [(t.data_ptr(), t.shape, t.stride(), t.requires_grad) for t in self._tensors]


def is_replayable(module: Module) -> bool:
    """Return whether ``module`` runs only library code. A replay would skip a user's Python code."""
    return all(map(_is_library_module, module.modules()))


def _is_library_module(module: Module) -> bool:
    attributes = vars(module)
    return (
        type(module).__module__.startswith(_LIBRARY_PREFIXES)
        and not has_hooks(module)
        and not attributes.get("_explain")
        # PyG's message hooks, and methods that were replaced on the instance.
        and not any(value for name, value in attributes.items() if name.endswith("forward_hooks"))
        and not any(
            value for name, value in attributes.items() if name.endswith("forward_pre_hooks")
        )
        and not any(
            hasattr(type(module), name) and callable(attributes[name]) for name in attributes
        )
    )
