"""Seeding, resuming and overwriting, through `train`."""

import csv
import json
import shutil
import subprocess
import sys
import time

import pytest
import torch

from pyg_skeleton import InputError, load, train
from pyg_skeleton.models import STGCN
from tests.support import TINY, save_class_directories
from tests.training.support import read_weights


def test_weights_depend_only_on_the_seed(motions, tmp_path):
    rng_state = torch.get_rng_state()
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        train(motions, tmp_path / name, seed=seed, **TINY)
        assert torch.get_rng_state().equal(rng_state)
    assert read_weights(tmp_path / "a") == read_weights(tmp_path / "b")
    assert read_weights(tmp_path / "a") != read_weights(tmp_path / "c")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")
def test_workers_need_no_main_guard_and_are_reproducible(tmp_path):
    # A spatial transform before a temporal one cannot be batched, so the workers are used.
    settings = TINY | {"augment": ["RandomRotate", "RandomCrop"]}
    (tmp_path / "script.py").write_text(
        "from pyg_skeleton import train\n"
        "from pyg_skeleton.datasets import SyntheticMotions\n"
        "for workers in 1, 2:\n"
        "    dataset = SyntheticMotions(performers=4, takes=2)\n"
        f"    train(dataset, str(workers), workers=workers, **{settings})\n"
    )
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)
    assert read_weights(tmp_path / "1") == read_weights(tmp_path / "2")


def test_killed_run_resumes_to_the_same_weights(motions, tmp_path):
    data = save_class_directories(tmp_path / "clips", motions)
    recipe = tmp_path / "recipe.json"
    recipe.write_text(json.dumps(TINY | {"epochs": 12}))
    killed = tmp_path / "killed"
    options = ["--data", data, "--layout", "h36m", "--recipe", recipe, "--out", killed]
    with subprocess.Popen([sys.executable, "-m", "pyg_skeleton", "train", *options]) as process:
        while not (killed / "resume.pt").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    with pytest.raises(InputError, match="repeat its training"):
        load(killed)
    with pytest.raises(InputError, match="unfinished run with another seed"):
        train(data, killed, layout="h36m", recipe=recipe, seed=5)
    for run_directory in killed, tmp_path / "uninterrupted":
        train(data, run_directory, layout="h36m", recipe=recipe)
    assert read_weights(killed) == read_weights(tmp_path / "uninterrupted")
    with (killed / "log.csv").open() as file:
        assert [int(row["epoch"]) for row in csv.DictReader(file)] == list(range(1, 13))


def test_train_plots_the_curves(trained):
    assert (trained.run.path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_diverging_run_stops_and_saves_no_model(motions, tmp_path):
    with pytest.raises(InputError, match=r"loss became (nan|inf).*--lr"):
        train(motions, tmp_path, **TINY | {"lr": 1e30})
    assert not (tmp_path / "model.safetensors").exists()


def test_non_finite_last_update_saves_no_model(motions, tmp_path):
    model = STGCN(motions.skeleton, 3, motions.num_classes, widths=[8])
    model.head.bias.register_hook(lambda gradient: gradient * torch.nan)
    with pytest.raises(InputError, match="weights are not finite after step 1;"):
        train(motions, tmp_path, model=model, epochs=1, batch_size=len(motions))
    assert not (tmp_path / "model.safetensors").exists()


def test_overwriting_requires_the_flag_and_valid_arguments(motions, trained, tmp_path):
    run_directory = shutil.copytree(trained.run.path, tmp_path / "run")
    with pytest.raises(InputError, match="finished run"):
        train(motions, run_directory, **TINY)
    with pytest.raises(InputError, match="unknown transform"):
        train(motions, run_directory, overwrite=True, augment=["Spin"], **TINY)
    with pytest.raises(InputError, match="something other than a run"):
        train(motions, tmp_path, overwrite=True, **TINY)
    assert read_weights(run_directory) == read_weights(trained.run.path)
    train(motions, run_directory, overwrite=True, **TINY)
    assert read_weights(run_directory) != read_weights(trained.run.path)
