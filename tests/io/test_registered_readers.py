"""Readers added by ``register_reader``, in ``read`` and in datasets."""

from importlib import import_module

import numpy as np
import pytest
import torch

from pyg_skeleton import InputError, SkeletonData, read, register_reader
from pyg_skeleton.datasets import SkeletonDataset, build
from pyg_skeleton.io.formats import arrays
from tests.support import ARM

X = np.arange(1, 25, dtype=np.float32).reshape(4, 3, 2)
BUGS = [TypeError, AttributeError, ZeroDivisionError, NotImplementedError]


@pytest.fixture(autouse=True)
def restore_registry():
    readers = import_module("pyg_skeleton.io.read").registered_readers
    original = dict(readers)
    yield
    readers.clear()
    readers.update(original)


@pytest.fixture
def root(tmp_path):
    """A dataset with one NumPy file, and one file in the custom format."""
    (tmp_path / "wave").mkdir()
    np.save(tmp_path / "wave/a.npy", -X)
    (tmp_path / "wave/b.dat").write_text("MINE")
    return tmp_path


def register(parse):
    register_reader("mine", lambda path, header: header == b"MINE", parse)


def build_failing_function(error_type):
    def raise_error(*arguments):
        raise error_type("injected")

    return raise_error


def test_reading_options_apply(root):
    register(lambda path, layout: SkeletonData.from_array(X, ARM, np.full((4, 3), 0.9)))
    assert read(root / "wave/b.dat").to_array()[0].tolist() == X.tolist()
    with pytest.raises(InputError, match="min_score"):
        read(root / "wave/b.dat", min_score=0.95)


def test_target_and_extra_attributes_are_preserved(root):
    def parse(path, layout):
        clip = SkeletonData.from_array(X, ARM, y=[0.5, 2])
        clip.camera = "left"
        return clip

    register(parse)
    clip = read(root / "wave/b.dat")
    assert (clip.y.tolist(), clip.camera) == ([[0.5, 2]], "left")
    clip = SkeletonDataset(root, ARM)[1]
    assert (clip.y.tolist(), clip.camera) == ([0], "left")  # The class directory sets the label.


@pytest.mark.parametrize("suffix", [".slp", ".SLP", ".zip", ".yaml"])
def test_registered_reader_overrides_the_ignored_suffixes(root, suffix):
    (root / "wave/b.dat").rename(root / f"wave/b{suffix}")
    (root / f"wave/sidecar{suffix}").write_text("another format")
    assert len(SkeletonDataset(root, ARM)) == 1
    register(lambda path, layout: SkeletonData.from_array(X, ARM))
    dataset = SkeletonDataset(root, ARM)
    assert [clip.sample_id for clip in dataset] == ["wave/a", "wave/b"]
    assert dataset[1].to_array()[0].equal(torch.from_numpy(X))


@pytest.mark.parametrize("error_type", BUGS)
def test_bug_in_a_registered_reader_propagates(root, error_type):
    register(build_failing_function(error_type))
    with pytest.raises(error_type, match="injected"):
        read(root / "wave/b.dat")
    with pytest.raises(error_type, match="injected"):
        SkeletonDataset(root, ARM, skip_bad=True)


def test_bug_in_a_builtin_reader_propagates_from_a_worker(root, monkeypatch):
    monkeypatch.setattr(build, "_MIN_PARALLEL_JOBS", 1)
    monkeypatch.setattr(arrays, "parse_array", build_failing_function(TypeError))
    with pytest.raises(TypeError, match="injected"):
        SkeletonDataset(root, ARM, skip_bad=True)


def test_bug_in_read_clip_propagates(root):
    class BuggyDataset(SkeletonDataset):
        read_clip = build_failing_function(AttributeError)

    with pytest.raises(AttributeError, match="injected"):
        BuggyDataset(root, ARM, skip_bad=True)


@pytest.mark.parametrize("error_type", [InputError, ValueError, KeyError, EOFError])
def test_invalid_file_is_reported_and_can_be_skipped(root, error_type):
    register(build_failing_function(error_type))
    with pytest.raises(InputError, match=r"b\.dat: .*injected"):
        read(root / "wave/b.dat")
    assert [clip.sample_id for clip in SkeletonDataset(root, ARM, skip_bad=True)] == ["wave/a"]
