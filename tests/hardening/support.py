"""Guards for tests that read corrupt input."""

import sys
import traceback
from contextlib import contextmanager
from pathlib import Path

import pytest

import pyg_skeleton

PACKAGE_DIRECTORY = Path(pyg_skeleton.__file__).parent
# These only forward untrusted values to a library, whose compiled code has no stack frame.
LIBRARY_CALLERS = {"get_array", "_build_dtype", "_build_array", "_build_scalar", "_to_float_tensor"}


@contextmanager
def limit_address_space():
    """Limits the address space to 1 GiB above its current size."""
    if sys.platform != "linux":
        pytest.skip("requires RLIMIT_AS and /proc")
    import resource

    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + 2**30, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft_limit, hard_limit))


def assert_not_caused_by_a_bug(error):
    """Fails if ``error`` wraps a ``TypeError`` or ``AttributeError`` raised in this package."""
    while error := error.__cause__:
        if isinstance(error, TypeError | AttributeError):
            frame = traceback.extract_tb(error.__traceback__)[-1]
            is_in_package = Path(frame.filename).is_relative_to(PACKAGE_DIRECTORY)
            assert not is_in_package or frame.name in LIBRARY_CALLERS, repr(error)


def iterate_key_paths(content, max_items=1, prefix=()):
    """The key path of every nested value, visiting the first ``max_items`` of each list."""
    yield prefix
    if isinstance(content, dict | list):
        keys = content if isinstance(content, dict) else range(min(len(content), max_items))
        for key in keys:
            yield from iterate_key_paths(content[key], max_items, (*prefix, key))


def replace_value(content, key_path, value):
    """Sets the value at ``key_path`` in place, and returns the root."""
    if not key_path:
        return value
    content[key_path[0]] = replace_value(content[key_path[0]], key_path[1:], value)
    return content
