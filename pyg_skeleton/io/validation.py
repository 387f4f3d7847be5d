"""Type checks for decoded JSON and pickle content, so that a ``TypeError`` always means a bug."""

import reprlib
from typing import Any

import numpy as np

from pyg_skeleton.errors import InputError

Types = type | tuple[type, ...]

SEQUENCE = (list, tuple)
NUMBER = (int, float)
_REQUIRED: Any = object()


def check_type(name: str, value: Any, types: Types) -> Any:
    """Returns ``value``, or raises :class:`InputError` if it is not an instance of ``types``."""
    if not isinstance(value, types):
        type_names = [cls.__name__ for cls in (types if isinstance(types, tuple) else [types])]
        raise InputError(f"{name} must be {' or '.join(type_names)}, got {reprlib.repr(value)}")
    return value


def check_items(name: str, values: Any, types: Types) -> Any:
    """Returns ``values``, which must be a sequence of instances of ``types``."""
    for value in check_type(name, values, SEQUENCE):
        check_type(f"each item of {name}", value, types)
    return values


def check_joint_pairs(name: str, pairs: Any) -> Any:
    """Returns ``pairs``, which must be a sequence of pairs of joint names or indices."""
    for pair in check_items(name, pairs, SEQUENCE):
        if len(check_items(f"each pair of {name}", pair, (str, int))) != 2:
            raise InputError(f"{name} must contain pairs of joints, got {reprlib.repr(pair)}")
    return pairs


def get_field(record: Any, key: str, types: Types = object, default: Any = _REQUIRED) -> Any:
    """Returns ``record[key]`` after checking its type, or ``default`` if it is absent or None."""
    value = check_type(f"the record that contains {key!r}", record, dict).get(key)
    if value is not None:
        return check_type(repr(key), value, types)
    if default is _REQUIRED:
        raise InputError(f"required field {key!r} is missing")
    return default


def get_array(record: Any, key: str, ndim: int | None = None, default: Any = _REQUIRED) -> Any:
    """Returns ``record[key]`` as a float32 array, or ``default`` if it is absent or None."""
    value = get_field(record, key, (*SEQUENCE, np.ndarray), default)
    if value is default:
        return default
    try:
        array = np.asarray(value, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"{key!r} must be a rectangular array of numbers: {error}") from error
    if ndim is not None and array.ndim != ndim:
        raise InputError(f"{key!r} must have {ndim} dimensions, got shape {list(array.shape)}")
    return array


def get_track_id(record: Any, key: str = "track_id") -> object:
    return get_field(record, key, (*NUMBER, str), None)


def check_numeric(name: str, array: np.ndarray) -> np.ndarray:
    """Returns ``array``, which must have a boolean, integer or floating-point dtype."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be numeric, got dtype {array.dtype}")
    return array


def parse_image_size(name: str, height_and_width: Any) -> tuple[int, ...]:
    """Converts ``(height, width)`` to ``(width, height)``."""
    if isinstance(height_and_width, np.ndarray):
        height_and_width = height_and_width.tolist()
    return tuple(map(int, reversed(check_items(name, height_and_width, NUMBER))))
