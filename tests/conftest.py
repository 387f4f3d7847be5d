import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from pyg_skeleton import train
from pyg_skeleton.datasets import SyntheticMotions
from tests.support import TINY

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.backends.cudnn.allow_tf32 = False  # The tolerances assume float32, also on a GPU.

# The files that take longest start first, so that the xdist workers finish together.
SLOW_FILES = {
    "action/test_export.py",
    "models/test_integration.py",
    "nn/test_cuda_ops.py",
    "nn/test_gallery_layers.py",
    "training/test_distributed.py",
}


def pytest_collection_modifyitems(items):
    slow_paths = {Path(__file__).parent / name for name in SLOW_FILES}
    items.sort(key=lambda item: item.path not in slow_paths)


@pytest.fixture(autouse=True, scope="session")
def isolate_cache(tmp_path_factory):
    os.environ["PYG_SKELETON_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seed_rng():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    """The directory of real data and reference outputs."""
    if not os.environ.get("PYG_SKELETON_TEST_DATA"):
        pytest.skip("PYG_SKELETON_TEST_DATA is not set")
    return Path(os.environ["PYG_SKELETON_TEST_DATA"])


@pytest.fixture(scope="session")
def motions():
    return SyntheticMotions(performers=8, takes=2)


@pytest.fixture(scope="session")
def trained(motions, tmp_path_factory):
    """A small finished run. Tests must not modify it."""
    return train(motions, tmp_path_factory.mktemp("trained") / "run", **TINY | {"epochs": 40})
