"""Loading ``.npy`` and ``.npz`` files, whose headers can declare arbitrarily large arrays."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from zipfile import ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile

from pyg_skeleton.errors import InputError
from pyg_skeleton.files import convert_parse_errors
from pyg_skeleton.limits import LIMITS

NPY_MAGIC = b"\x93NUMPY"
ZIP_MAGIC = b"PK"

# Poses compress by a small factor, and zero padding by about 100.
_MAX_COMPRESSION_RATIO = 200
_MAX_HEADER_BYTES = 2**16


def load_npy(path: Path) -> np.ndarray:
    """Memory-maps the array, which never unpickles and checks the shape against the file size."""
    with convert_parse_errors("NumPy array"):
        with path.open("rb") as file:
            num_bytes = _read_declared_size(file)
            num_stored = path.stat().st_size - file.tell()
        if num_stored < num_bytes:
            raise InputError(
                f"the file is truncated: its header declares {num_bytes} bytes, but {num_stored} follow"
            )
        return npy.open_memmap(path, mode="r")


@contextmanager
def open_npz(path: Path, is_dataset: bool = False) -> Iterator[NpzFile]:
    """Opens an archive after checking its headers. A dataset may exceed the limit on bytes."""
    max_bytes = LIMITS["bytes"]
    if is_dataset:
        max_bytes = max(max_bytes, _MAX_COMPRESSION_RATIO * path.stat().st_size)
    with convert_parse_errors("NumPy archive"):
        archive = np.load(path)
    with archive:
        num_bytes = sum(_read_array_size(archive.zip, member) for member in archive.zip.infolist())
        if num_bytes > max_bytes:
            raise InputError(
                f"the uncompressed size of {num_bytes} bytes is over the limit of {max_bytes}"
            )
        yield archive


def read_npz_array(archive: NpzFile, key: str) -> np.ndarray:
    with convert_parse_errors("NumPy archive"):
        return archive[key]


def _read_array_size(archive: ZipFile, member: ZipInfo) -> int:
    with convert_parse_errors("NumPy archive"), archive.open(member) as file:
        num_bytes = _read_declared_size(file)
    if num_bytes > member.file_size:
        raise InputError(f"{member.filename} is truncated")
    return abs(num_bytes)


def _read_declared_size(file: IO[bytes]) -> int:
    major_version, _ = npy.read_magic(file)
    length = int.from_bytes(file.read(2 if major_version == 1 else 4), "little")
    if length > _MAX_HEADER_BYTES:
        raise InputError(f"damaged NumPy array: its header declares {length} bytes")
    file.seek(npy.MAGIC_LEN)
    read_header = npy.read_array_header_1_0 if major_version == 1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    return 0 if dtype.hasobject else math.prod(shape) * dtype.itemsize
