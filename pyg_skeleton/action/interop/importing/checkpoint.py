"""Reading an upstream checkpoint without executing code from it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pyg_skeleton.errors import InputError
from pyg_skeleton.files import PARSE_ERRORS


class _Placeholder:
    """Replaces the logs and arrays that trainers save alongside the weights."""

    def __init__(self, *args: Any) -> None: ...
    def __setstate__(self, state: Any) -> None: ...


_IGNORED_GLOBALS = [
    "builtins.getattr",
    "mmengine.logging.history_buffer.HistoryBuffer",
    "numpy.dtype",
    "numpy.ndarray",
    *(
        f"numpy.{core}.multiarray.{name}"
        for core in ("core", "_core")
        for name in ("_reconstruct", "scalar")
    ),
]


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """Return the tensors in ``path``, without any ``state_dict`` wrapper or ``module.`` prefix."""
    # PyTorch stores one name per allowed class, so each name needs its own class.
    placeholders: list[Any] = [
        (type("Placeholder", (_Placeholder,), {}), name) for name in _IGNORED_GLOBALS
    ]
    try:
        with torch.serialization.safe_globals(placeholders):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise
    except (*PARSE_ERRORS, AssertionError) as error:
        if match := re.search(r"GLOBAL (\S+)", str(error)):
            raise InputError(
                f"refusing to unpickle the global {match[1]}; save only the state_dict()"
            ) from error
        raise InputError("not a PyTorch checkpoint, or a damaged one") from error
    for wrapper in ("state_dict", "model_state_dict", "model"):
        if isinstance(content, Mapping) and isinstance(content.get(wrapper), Mapping):
            content = content[wrapper]
    if not isinstance(content, Mapping):
        raise InputError("the file contains no state dict")
    # A tensor with stride 0 can have any size. Tied weights share a storage only a few times.
    element_count = sum(value.numel() for value in content.values() if isinstance(value, Tensor))
    if element_count > 4 * path.stat().st_size:
        raise InputError("its tensors claim more values than the file contains")
    return {
        re.sub(r"^(module\.)+", "", str(name)): value.float()
        for name, value in content.items()
        if isinstance(value, Tensor) and not str(name).endswith("num_batches_tracked")
    }


class StateDictView:
    """The entries of a state dict under a prefix. It records which tensors were accessed."""

    def __init__(self, tensors: Mapping[str, Tensor], prefix: str = "") -> None:
        self._tensors = tensors
        self._prefix = prefix
        self._used_keys: set[str] = set()

    def get_child(self, name: object) -> StateDictView:
        child = StateDictView(self._tensors, f"{self._prefix}{name}.")
        child._used_keys = self._used_keys
        return child

    def list_children(self, pattern: str, start: int = 0) -> list[StateDictView]:
        """Return the consecutive modules ``pattern.format(i)``, from ``i = start``."""
        children: list[StateDictView] = []
        while (name := pattern.format(start + len(children))) in self:
            children.append(self.get_child(name))
        return children

    def get_unused_keys(self) -> list[str]:
        return [name for name in self._tensors if name not in self._used_keys]

    def __getitem__(self, name: str) -> Tensor:
        self._used_keys.add(self._prefix + name)
        return self._tensors[self._prefix + name]

    def __contains__(self, name: str) -> bool:
        name = self._prefix + name
        return any(key == name or key.startswith(f"{name}.") for key in self._tensors)
