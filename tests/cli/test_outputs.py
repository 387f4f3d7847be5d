"""No output replaces an input or a run's file."""

import json
import shutil

import numpy as np
import pytest

from pyg_skeleton.cli import main
from tests.hardening.test_interruptions import snapshot_directory


@pytest.fixture
def working_directory(trained, motions, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained.run.path, "run")
    (tmp_path / "clips/wave").mkdir(parents=True)
    poses = motions[0].to_array()[0].numpy()
    np.savetxt("clips/wave/day.csv", poses.reshape(len(poses), -1), delimiter=",")
    (tmp_path / "link").symlink_to("clips")
    (tmp_path / "other").mkdir()
    (tmp_path / "other/config.json").write_text('{"format_version": 1, "task": "detection"}')
    return tmp_path


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict run clips/wave/day.csv --out clips/wave/day.csv", "also an input"),
        ("predict run clips --out link/wave/day.csv", "also an input"),
        ("predict run clips --out run/log.csv", "a file of the run"),
        ("predict run clips --timeline --plot run/curves.png", "a file of the run"),
        ("evaluate run --data clips --plot run/confusion.png", "a file of the run"),
        ("export run --out run/model.safetensors", "a file of the run"),
        ("explain run clips/wave/day.csv --out run/curves.png", "a file of the run"),
        ("reid embed run clips --out run/model.safetensors", "a file of the run"),
        ("reid rank --query q.npz --gallery g.npz --out run/metrics.json", "a file of the run"),
        ("train --data clips --out other --overwrite", "something other than a run"),
    ],
)
def test_a_protected_file_is_not_replaced(working_directory, capsys, line, message):
    files = snapshot_directory(working_directory)
    assert main(line.split()) == 2
    assert message in capsys.readouterr().err
    assert snapshot_directory(working_directory) == files


@pytest.mark.parametrize("flags", [[], ["--timeline"], ["--timeline", "--threshold", "1"]])
def test_results_inside_the_input_directory_are_not_inputs(working_directory, capsys, flags):
    outputs = set()
    for name in ["results.csv", "results.json"] * 2:
        assert main(["predict", "run", "clips", "--out", f"clips/{name}", *flags]) == 0
        outputs.add(capsys.readouterr().out)
    assert len(outputs) == 1


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("calibration.json", {"thresholds": ...}, "thresholds is missing"),
        ("calibration.json", {"thresholds": {"wave": "high"}}, "thresholds.wave has the invalid"),
        ("config.json", {"data": ...}, "data is missing"),
        ("trained_on.json", {"recordings": [{"name": "a"}]}, "recordings[0].keys is missing"),
    ],
)
def test_a_damaged_run_file_is_reported(working_directory, capsys, name, overrides, message):
    path = working_directory / "run" / name
    content = json.loads(path.read_text()) | overrides
    path.write_text(json.dumps({key: value for key, value in content.items() if value is not ...}))
    command = "predict run clips --timeline" if "cal" in name else "evaluate run --data clips"
    assert main(command.split()) == 2
    assert f"{name}: {message}" in capsys.readouterr().err
