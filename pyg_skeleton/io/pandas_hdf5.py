"""Data frames in pandas' two HDF5 formats. ``read_hdf`` is not used, since it unpickles unsafely."""

import io
from itertools import count, takewhile
from typing import Any, NamedTuple

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.hdf5 import get_dataset, list_groups, read_array, read_attribute, read_names
from pyg_skeleton.io.pickles import unpickle
from pyg_skeleton.io.validation import SEQUENCE, check_items, check_numeric, check_type

Label = tuple[str, ...]
# pandas stores the columns of each dtype as one block: their labels and their values.
_Block = tuple[list[Label], np.ndarray]


class DataFrame(NamedTuple):
    """``values [num_rows, num_columns]``, with an ``index`` only if it has integers."""

    labels: list[Label]
    index: Any
    values: np.ndarray


def find_data_frames(file: Any) -> list[Any]:
    return [group for group in list_groups(file) if "pandas_type" in group.attrs]


def read_data_frame(group: Any) -> DataFrame:
    """Reads a numeric data frame whose columns have several levels."""
    read_blocks = _read_table_format if "table" in group else _read_fixed_format
    column_order, index, blocks = read_blocks(group)
    for labels, values in blocks:
        if check_numeric("the values", values).shape[1:] != (len(labels),):
            raise InputError(f"expected {len(labels)} columns, got shape {list(values.shape)}")
    labels = [label for block_labels, _ in blocks for label in block_labels]
    values = np.hstack([block_values for _, block_values in blocks])
    if column_order and sorted(column_order) != sorted(labels):
        raise InputError(f"expected {len(column_order)} columns in the blocks, got {len(labels)}")
    if index is not None and index.dtype.kind not in "iu":
        index = None
    if index is not None and index.shape != values.shape[:1]:
        raise InputError(f"expected {len(values)} frame numbers, got shape {list(index.shape)}")
    ranks = {label: rank for rank, label in enumerate(column_order)}
    order = sorted(range(len(labels)), key=lambda i: ranks.get(labels[i], i))
    return DataFrame([labels[i] for i in order], index, values[:, order])


def _read_table_format(group: Any) -> tuple[list[Label], Any, list[_Block]]:
    dataset = get_dataset(group, "table")
    table = read_array(group, "table")
    names = [name for name in table.dtype.names or () if name.startswith("values_block_")]
    blocks = [(_check_labels(_unpickle(dataset, f"{name}_kind")), table[name]) for name in names]
    [(_, column_order)] = check_items("non_index_axes", _unpickle(group, "non_index_axes"), tuple)
    return _check_labels(column_order), table["index"], blocks


def _read_fixed_format(group: Any) -> tuple[list[Label], Any, list[_Block]]:
    names = takewhile(lambda name: f"{name}_values" in group, (f"block{i}" for i in count()))
    blocks = [(_read_labels(group, f"{n}_items"), read_array(group, f"{n}_values")) for n in names]
    column_order = _read_labels(group, "axis0") if "axis0_level0" in group else []
    return column_order, read_array(group, "axis1") if "axis1" in group else None, blocks


def _read_labels(group: Any, name: str) -> list[Label]:
    num_levels = read_attribute(group, f"{name}_nlevels")
    if num_levels is None:
        raise InputError("expected a data frame whose columns have several levels, as DeepLabCut's")
    levels = []
    for i in range(check_type(f"{name}_nlevels", num_levels, np.integer)):
        names = np.array(read_names(group, f"{name}_level{i}"))
        codes = read_array(group, f"{name}_label{i}")
        levels.append(check_items("a column level", names[codes].tolist(), str))
    return list(zip(*levels, strict=True))


def _unpickle(node: Any, name: str) -> Any:
    return unpickle(io.BytesIO(check_type(name, read_attribute(node, name), bytes)))


def _check_labels(labels: Any) -> list[Label]:
    labels = check_items("the column labels", labels, SEQUENCE)
    return [tuple(check_items("a column label", label, str)) for label in labels]
