"""A restricted unpickler for built-in containers and NumPy arrays."""

import mmap
import pickle
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.files import convert_parse_errors
from pyg_skeleton.limits import LIMITS, count_values

_MAX_VALUES_PER_BYTE = 100


def _build_dtype(*arguments: Any) -> np.dtype:
    dtype = np.dtype(*arguments)
    # The bytes of an object array would be interpreted as pointers.
    if dtype.kind not in "biufSU":
        raise InputError(f"pickled arrays must contain numbers or strings, got dtype {dtype}")
    return dtype


def _build_array(buffer: bytes, dtype: np.dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(buffer, dtype.str).reshape(shape, order=order)


def _build_scalar(dtype: np.dtype, data: bytes | str) -> Any:
    buffer = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(buffer, dtype.str)[0].item() if buffer else ""


# Restricted replacements: NumPy's own constructors can read or allocate arbitrary memory.
_NUMPY_GLOBALS = {
    "multiarray._reconstruct": lambda *_: np.empty(0),
    "multiarray.scalar": _build_scalar,
    "numeric._frombuffer": _build_array,
}
_ALLOWED_GLOBALS: dict[str, Any] = {
    "numpy.ndarray": None,
    "numpy.dtype": _build_dtype,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "builtins.bytes": lambda: b"",
    "__builtin__.bytes": lambda: b"",
    "collections.OrderedDict": OrderedDict,
    **{f"numpy.core.{name}": value for name, value in _NUMPY_GLOBALS.items()},
    **{f"numpy._core.{name}": value for name, value in _NUMPY_GLOBALS.items()},
}


class _RestrictedUnpickler(pickle._Unpickler):
    """The C unpickler, and this one's ``BYTEARRAY8``, preallocate any length that a file declares."""

    def find_class(self, module: str, name: str) -> Any:
        qualified_name = f"{module}.{name}"
        if qualified_name not in _ALLOWED_GLOBALS:
            raise InputError(
                f"the pickle references {qualified_name}, which is not allowed; save only "
                "built-in containers and NumPy arrays"
            )
        return _ALLOWED_GLOBALS[qualified_name]

    def _load_bytearray(self: Any) -> None:
        length = int.from_bytes(self.read(8), "little")
        self.append(bytearray(self.read(length)))

    def _load_build(self: Any) -> None:
        # Any other target would be one of the allowed globals, which are shared between files.
        if not isinstance(self.stack[-2], np.ndarray | np.dtype | OrderedDict):
            raise InputError("the pickle sets the state of an object that is not an array")
        self.load_build()

    dispatch = pickle._Unpickler.dispatch | {
        pickle.BYTEARRAY8[0]: _load_bytearray,
        pickle.BUILD[0]: _load_build,
    }


def is_pickle(path: Path, header: bytes) -> bool:
    # Protocols 0 and 1 have no magic number.
    has_suffix = path.suffix.lower() in (".pkl", ".pickle") and header[:1] in b"(]}c"
    return has_suffix or bool(re.match(rb"\x80[\x02-\x05]|\(+[dl]p?\d", header))


def unpickle(stream: Any) -> Any:
    """Unpickles from a ``BytesIO`` or ``mmap``, whose reads never allocate past the end of the data."""
    with convert_parse_errors("pickle"):
        content = _RestrictedUnpickler(stream, encoding="latin1").load()
    max_values = max(LIMITS["values"], _MAX_VALUES_PER_BYTE * stream.tell())
    if count_values(content) > max_values:
        raise InputError(f"the pickle's references expand over the limit of {max_values} values")
    return content


def load_pickle(path: Path) -> Any:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as stream:
        return unpickle(stream)
