"""A gallery survives an I/O error or a kill at every system call that changes its files."""

import _sqlite3
import ctypes
import errno
import itertools
import multiprocessing
import os
import shutil
import signal
from contextlib import ExitStack, contextmanager, suppress
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_ssize_t, c_void_p
from functools import partial

import numpy as np
import pytest

from pyg_skeleton import InputError
from pyg_skeleton.reid import Gallery

SQLITE = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
pytestmark = pytest.mark.skipif(
    not hasattr(SQLITE, "sqlite3_vfs_find"), reason="this Python does not export SQLite's C API"
)

PROTOTYPES = {
    b"open": (c_int, c_char_p, c_int, c_int),
    b"write": (c_ssize_t, c_int, c_void_p, c_size_t),
    b"pwrite": (c_ssize_t, c_int, c_void_p, c_size_t, c_int64),
    b"pwrite64": (c_ssize_t, c_int, c_void_p, c_size_t, c_int64),
    b"ftruncate": (c_int, c_int, c_int64),
    b"unlink": (c_int, c_char_p),
}
CHANGES = {
    "create": lambda gallery: gallery.add("new", np.eye(512)[:2]),
    "add": lambda gallery: gallery.add("new", np.eye(512)[:10]),
    "rename": lambda gallery: gallery.rename("first", "new"),
    "remove": lambda gallery: gallery.remove("first"),
}


class FileSystem(ctypes.Structure):
    """``sqlite3_vfs``, whose ``xSetSystemCall`` exists for fault injection."""

    _fields_ = (
        ("sizes", c_int * 3),
        ("other_members", c_void_p * 16),
        ("set_system_call", CFUNCTYPE(c_int, c_void_p, c_char_p, c_void_p)),
        ("get_system_call", CFUNCTYPE(c_void_p, c_void_p, c_char_p)),
    )


@contextmanager
def intercept_system_calls(should_fail):
    """Calls ``should_fail`` before each of SQLite's calls in ``PROTOTYPES``, in this process."""

    def call(original, *arguments):
        if should_fail():
            ctypes.set_errno(errno.EIO)
            return -1
        return original(*arguments)

    SQLITE.sqlite3_vfs_find.restype = POINTER(FileSystem)
    pointer = SQLITE.sqlite3_vfs_find(None)
    with ExitStack() as stack:
        callbacks = []
        for name, types in PROTOTYPES.items():
            if address := pointer.contents.get_system_call(pointer, name):
                prototype = CFUNCTYPE(*types, use_errno=True)
                callbacks.append(prototype(partial(call, prototype(address))))
                pointer.contents.set_system_call(pointer, name, callbacks[-1])
                stack.callback(pointer.contents.set_system_call, pointer, name, address)
        yield


def create_gallery(directory, persons=("first", "second")):
    directory.mkdir()
    gallery = Gallery.open(directory / "gallery")
    for index, person in enumerate(persons):
        gallery.add(person, np.eye(512)[:5] + index)
    return gallery


def read_state(directory):
    gallery = Gallery.open(directory / "gallery")
    counts = gallery.count_images()
    return counts, counts and gallery.read_embeddings().x.numpy().tobytes()


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_atomic_at_every_system_call(tmp_path, name):
    directory = tmp_path / "gallery"
    gallery = create_gallery(directory, () if name == "create" else ("first", "second"))
    before = read_state(directory)
    snapshots = []

    def take_snapshot():
        """The files as a kill before this call leaves them."""
        snapshots.append(shutil.copytree(directory, tmp_path / f"snapshot{len(snapshots)}"))

    with intercept_system_calls(take_snapshot):
        CHANGES[name](gallery)
    after = read_state(directory)
    assert before != after and len(snapshots) > 8

    for step in range(len(snapshots)):
        failing = Gallery.open(shutil.copytree(snapshots[0], tmp_path / f"{step}") / "gallery")
        failures = itertools.chain([False] * step, itertools.repeat(True))
        expected = [before, after]
        with intercept_system_calls(partial(next, failures)), suppress(InputError):
            CHANGES[name](failing)
            expected = [after]
        assert read_state(failing.path.parent) in expected
    assert all(read_state(snapshot) in (before, after) for snapshot in snapshots)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_sigkill_during_a_write_loses_no_earlier_enrollment(tmp_path):
    gallery = create_gallery(tmp_path / "gallery")
    before = read_state(gallery.path.parent)
    content = gallery.path.read_bytes()

    def kill_if_partly_written():
        if gallery.path.stat().st_size > len(content):
            os.kill(os.getpid(), signal.SIGKILL)

    def enroll():
        with intercept_system_calls(kill_if_partly_written):
            CHANGES["add"](gallery)

    child = multiprocessing.get_context("fork").Process(target=enroll)
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL and gallery.path.read_bytes() != content
    assert read_state(gallery.path.parent) == before
    assert CHANGES["add"](gallery) == 10
