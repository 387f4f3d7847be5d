"""Returning freed heap memory to the operating system."""

import ctypes
import platform

# For less memory, the page faults of later allocations cost more than the release is worth.
_MIN_BYTES = 2**26


def trim_heap(byte_count: int) -> None:
    """Releases free heap pages, after a step that freed about ``byte_count`` bytes.

    glibc keeps those pages resident, even while it maps new ones for large arrays.
    """
    if byte_count >= _MIN_BYTES and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
