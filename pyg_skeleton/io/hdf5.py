"""Checked access to HDF5 files."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.files import PARSE_ERRORS, convert_parse_errors
from pyg_skeleton.io.validation import NUMBER, Types, check_type
from pyg_skeleton.limits import check_limit

HDF5_MAGIC = b"\x89HDF"


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """Opens a file that has no external references and no dataset over the limit on bytes."""
    import h5py

    # h5py raises RuntimeError for a corrupt group, also from `in`.
    with convert_parse_errors("HDF5", (RuntimeError,)), h5py.File(path, "r") as file:
        _check_contents(file)
        yield file


def is_dataset(node: Any) -> bool:
    import h5py

    return isinstance(node, h5py.Dataset)


def get_dataset(group: Any, name: str) -> Any:
    dataset = group.get(name)
    if not is_dataset(dataset) or not dataset.shape:
        raise InputError(f"the HDF5 file has no array named {name!r}")
    return dataset


def read_array(group: Any, name: str) -> np.ndarray:
    dataset = get_dataset(group, name)
    with convert_parse_errors("HDF5"):
        return dataset[()]


def read_names(group: Any, name: str) -> list[Any]:
    """A dataset of joint or track names as (nested) lists of strings."""
    check_limit("joints", len(get_dataset(group, name)))
    return _decode(read_array(group, name).tolist())


def read_attribute(node: Any, name: str) -> Any:
    """The value of an attribute, or None."""
    with convert_parse_errors("HDF5"):
        return node.attrs.get(name)


def list_groups(group: Any, recursive: bool = False) -> list[Any]:
    """The groups in ``group``. Soft links are followed, unless ``recursive`` is set."""
    with convert_parse_errors("HDF5"):
        names = [] if recursive else list(group)
        if recursive:
            group.visit(names.append)
        nodes = [group.get(name) for name in names]
    return [node for node in nodes if hasattr(node, "keys")]


def read_number(container: Any, name: str, default: float) -> float:
    """A scalar in a group or in a node's ``attrs``."""
    return float(check_type(name, _read_scalar(container, name, default), NUMBER))


def read_text(container: Any, name: str) -> str:
    """A string in a group or in a node's ``attrs``. Empty if there is none."""
    return str(_decode(_read_scalar(container, name, "")))


def read_json_attribute(node: Any, name: str, types: Types, default: Any) -> Any:
    text = read_attribute(node, name)
    content = None if text is None else json.loads(check_type(name, text, (str, bytes)))
    return default if content is None else check_type(name, content, types)


def _read_scalar(container: Any, name: str, default: object) -> object:
    with convert_parse_errors("HDF5"):
        return np.asarray(container.get(name, default)).item()


def _decode(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_decode, value))
    return value.decode() if isinstance(value, bytes) else str(value)


def _check_contents(file: Any) -> None:
    links: list[tuple[str, Any]] = []
    with convert_parse_errors("HDF5", (*PARSE_ERRORS, SystemError)):
        file.visititems_links(lambda name, link: links.append((name, link)))
    external_error = InputError("HDF5 files that reference other files are not supported")
    if any(hasattr(link, "filename") for _, link in links):
        raise external_error
    for name, _ in links:
        with convert_parse_errors("HDF5"):
            node = file.get(name)
            if not is_dataset(node):
                continue
            if node.external or node.is_virtual:
                raise external_error
            check_limit("bytes", math.prod(node.shape or ()) * node.dtype.itemsize)
