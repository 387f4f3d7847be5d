import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pyg_skeleton import load
from pyg_skeleton.cli import main
from tests.support import save_class_directories


@pytest.fixture
def run_cli(capsys):
    def run_cli(*tokens, status=0):
        assert main(list(map(str, tokens))) == status
        captured = capsys.readouterr()
        if status:
            return captured.err
        return json.loads(captured.out) if "--json" in tokens else captured.out

    return run_cli


def test_the_process_prints_and_exits_with_the_status_of_the_command():
    def run_process(token):
        command = [sys.executable, "-E", "-m", "pyg_skeleton", token]  # -E keeps stdout buffered.
        return subprocess.run(
            command, capture_output=True, text=True, cwd=Path(__file__).parents[2]
        )

    help_process = run_process("--help")
    assert help_process.returncode == 0 and "cross-validate" in help_process.stdout
    assert run_process("unknown").returncode == 2


def test_help_imports_no_torch():
    code = "from pyg_skeleton.cli import main; main(['train', '--help'])"
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", code], capture_output=True, text=True
    )
    assert "--recipe" in process.stdout
    assert "jsonargparse" in process.stderr and "torch" not in process.stderr


def test_demo(run_cli):
    text = run_cli("demo")
    assert "Synthetic" in text and "is a wave, and is predicted as wave" in text


def test_train_evaluate_predict(run_cli, motions, tmp_path):
    directory = save_class_directories(tmp_path / "clips", motions)
    out = tmp_path / "run"
    settings = ["--epochs", 2, "--network.widths", "[8, 16]", "--layout", "h36m", "--val", 0.2]
    trained = run_cli("train", "--data", directory, "--out", out, *settings, "--json")
    assert load(out).model.arguments["widths"] == [8, 16]
    assert run_cli("evaluate", out, "--data", directory, "--json")["top1"] == trained["top1"]
    val_metrics = run_cli("evaluate", out, "--data", directory, "--split", "val", "--json")
    assert (val_metrics["confusion"], val_metrics["overlap"]) == (trained["val"]["confusion"], 0)
    assert f"top-1 {trained['top1']:.2%}" in run_cli("evaluate", out, "--data", directory)

    path = next(directory.rglob("*.npy"))
    expected = load(out).predict(path)
    assert run_cli("predict", out, path, "--json")["predictions"][0]["scores"] == expected.scores
    assert run_cli("predict", out, path).startswith(f"{path}: {expected.label}")


def test_train_flags_reach_the_model_and_the_loop(run_cli, motions, tmp_path):
    directory = save_class_directories(tmp_path / "clips", motions[::4])
    out = tmp_path / "run"
    flags = "--layout h36m --epochs 1 --compile false --deterministic false --logger tensorboard"
    model_flags = "--model dgnn --network.aggr=sum --network.widths [8] --network.order matrix"
    run_cli("train", "--data", directory, "--out", out, *flags.split(), *model_flags.split())
    recognizer = load(out)
    assert recognizer.model.blocks[0].conv.aggr == "sum"
    assert recognizer.model.arguments.items() >= {"order": "matrix", "widths": [8]}.items()
    assert recognizer.config["recipe"].items() >= {"compile": False, "deterministic": False}.items()
    assert list(out.rglob("events.out.tfevents.*"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "unknown command 'trian'"),
        ("train --data nw-ucla", "out"),
        ("train --data nowhere --out {tmp}/a", "'nowhere'"),
        ("train --data nw-ucla --out {tmp}/a --epochs many", "epochs"),
        ("train --data nw-ucla --out {tmp}/a --epochs 0", "epochs must be positive"),
        ("train --data nw-ucla --out {tmp}/a --recipe best", "unknown recipe"),
        ("train --data nw-ucla --out {tmp}/a --logger paper", "unknown logger 'paper'"),
        ("train --data nw-ucla --out {tmp}/a --compile maybe", "compile"),
        ("predict {tmp} a.npy", "not a run"),
        ("predict {run} a.npy", "a.npy: no such file"),
        ("predict {run} {run}/config.json", "not a known format"),
    ],
)
def test_invalid_input_prints_one_line(run_cli, trained, tmp_path, line, message):
    error = run_cli(*line.format(tmp=tmp_path, run=trained.run.path).split(), status=2)
    assert message in error and error.count("\n") == 1
    assert not (tmp_path / "a").exists()


def test_reading_flags_override_the_runs_options(run_cli, trained, motions, tmp_path):
    poses = motions.subset("test")[0].to_array()[0].numpy()
    (tmp_path / "wave").mkdir()
    path = tmp_path / "wave/a.npy"
    np.save(path, poses[..., [2, 1, 0]] * (1, -1, 1))
    flags = ["--channels", "zyx", "--up", "-y"]
    [record] = run_cli("predict", trained.run.path, path, *flags, "--json")["predictions"]
    assert record["scores"] == pytest.approx(trained.predict(poses).scores, abs=1e-5)
    explanation = run_cli("explain", trained.run.path, path, *flags, "--out", tmp_path / "a.png")
    assert explanation.startswith(record["label"])
    assert record["label"] == "wave"
    assert run_cli("evaluate", trained.run.path, "--data", tmp_path, *flags, "--json")["top1"] == 1


def test_unknown_input_is_flagged(run_cli, trained, motions, tmp_path):
    np.save(tmp_path / "a.npy", motions[0].to_array()[:, [0] * 40])
    text = run_cli("predict", trained.run.path, tmp_path / "a.npy", "--out", tmp_path / "a.csv")
    assert text.endswith("(unknown input: still)\n")
    assert (tmp_path / "a.csv").read_text().splitlines()[1].endswith("True,still")
