"""Training under torchrun, with two CPU processes on the loopback interface."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close

from pyg_skeleton import evaluate, load
from tests.support import save_class_directories
from tests.training import two_processes
from tests.training.support import read_weights

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


@pytest.fixture(scope="module")
def root(motions, tmp_path_factory):
    root = tmp_path_factory.mktemp("distributed")
    save_class_directories(root / "clips", motions)
    colors = np.random.default_rng(0).integers(256, size=(45, 3)).tolist()
    for index, color in enumerate(colors):
        person_directory = root / "persons" / f"p{index // 5}"
        person_directory.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 8), tuple(color)).save(person_directory / f"{index}.png")
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    with (root / "stdout.txt").open("w") as stdout:
        subprocess.run(
            [sys.executable, "-m", *launcher, "-m", two_processes.__name__, root],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
            stdout=stdout,
            check=True,
            timeout=200,
        )
    return root


@pytest.fixture(scope="module")
def observations(root):
    return [json.loads((root / f"{rank}.json").read_text()) for rank in (0, 1)]


def test_each_sample_is_trained_on_and_evaluated_once(root, observations, motions):
    first, second = observations
    assert len(first["trained"]) == len(second["trained"])
    assert len(set(first["trained"][:8] + second["trained"][:8])) == 16
    evaluated = first["evaluated"] + second["evaluated"]
    counts = Counter(name for name in evaluated if name.startswith("test"))
    assert list(counts.values()) == [1] * len(motions.subset("test"))
    expected = evaluate(root / "runs/uninterrupted", root / "clips")
    assert load(root / "runs/uninterrupted").metrics["confusion"] == expected["confusion"]
    # Each of three held-out persons has five images, one of which is also a query.
    assert sorted(Counter(first["embedded"] + second["embedded"]).values()) == [1] * 12 + [2] * 3
    assert first["embedded"] and second["embedded"]


def test_one_process_builds_the_cache_writes_and_prints(root, observations):
    first, second = observations
    assert len(first["cache_builds"] + second["cache_builds"]) == 1
    assert first["written"] and not second["written"]
    assert len(list(root.glob("runs/uninterrupted/tracking/*/events.*"))) == 1
    assert (root / "stdout.txt").read_text().count('"confusion"') == 1
    assert "finished run" in first["error_message"]
    assert first["error_message"] == second["error_message"]


def test_processes_stay_synchronized_after_unfreezing_and_resuming(root, observations):
    first, second = observations
    assert first["state"] == second["state"]
    initial, frozen, _, final = second["graph_weights"]
    assert initial == frozen != final
    assert second["epochs"] == [1, 2, 3, 4]
    assert read_weights(root / "runs/resumed") == read_weights(root / "runs/uninterrupted")


@pytest.mark.parametrize("name", ["train_linear", "train_head", "train_backbone"])
def test_two_processes_match_one_process(root, tmp_path, name):
    getattr(two_processes, name)(root, tmp_path)
    actual = load_file(root / "runs" / name / "model.safetensors")
    assert_close(actual, load_file(tmp_path / "model.safetensors"), atol=1e-5, rtol=1e-4)
