"""Evaluation and bouts of a segmentation run on synthetic recordings."""

import csv
import json
from unittest.mock import patch

import numpy as np
import pytest

from pyg_skeleton import InputError, evaluate, load, train
from pyg_skeleton.action import list_bouts, predict_files, summarize_bouts
from pyg_skeleton.cli import main
from tests.support import ARM

LIFT = "=lift"


def create_poses(intervals, seed):
    """Return 300 frames of an arm that lifts its tip every 10 frames during ``intervals``."""
    x = np.random.default_rng(seed).normal([(1, 0), (2, 0), (3, 0)], 0.02, (300, 3, 2))
    for start, end in intervals:
        x[start:end, 2, 1] += 1 + np.sin(np.arange(end - start) * np.pi / 10) ** 2
    return x


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Each recording has two persons, of whom only the first is annotated."""
    path = tmp_path_factory.mktemp("scoring")
    rows = ["path,label,start_frame,end_frame,track,split"]
    for index, split in enumerate(["train", "train", "test"]):
        intervals = [(40 + 10 * index, 100 + 10 * index), (200, 240)]
        offset = 5 * (-1) ** index  # The model must see a neighbor on either side.
        persons = [create_poses(intervals, index), create_poses([(120, 170)], 10 + index) + offset]
        np.save(path / f"{index}.npy", persons)
        rows += [f"{index}.npy,{LIFT},{start},{end},0,{split}" for start, end in intervals]
    (path / "labels.csv").write_text("\n".join(rows))
    train(path / "labels.csv", path / "run", task="segmentation", layout=ARM, steps=40, frames=60)
    return path


def test_evaluation_scores_and_plots_the_annotated_person(directory, tmp_path):
    manifest = directory / "labels.csv"
    result = evaluate(directory / "run", manifest, plot=tmp_path / "a.svg")
    assert (result["recordings"], result["overlap"], result["events"]) == (1, 0, 2)
    assert result["frame_f1"] > 0.9 and result["mean_average_precision"] > 0.9
    assert result["false_alarms"] == 0
    assert result["frame_f1"] == load(directory / "run").metrics["frame_f1"]
    assert "2.npy, 0" in (tmp_path / "a.svg").read_text()
    assert evaluate(directory / "run", manifest, split="all")["overlap"] == 2


def test_trained_recordings_are_never_held_out(directory):
    manifest = directory / "relabeled.csv"
    manifest.write_text(f"path,label,start_frame,end_frame,split\n0.npy,{LIFT},40,100,test")
    with pytest.raises(InputError, match="held out"):
        evaluate(directory / "run", manifest)


def test_bouts_are_summarized_per_person(directory, tmp_path):
    persons = [create_poses([(50, 110), (200, 240)], 5), create_poses([], 6) + 5]
    np.save(tmp_path / "a.npy", persons)
    recognizer = load(directory / "run")
    active, idle = summarize_bouts(recognizer, tmp_path, fps=10)
    assert (active["person"], active["label"], active["bouts"]) == ("0", LIFT, 2)
    durations = [active[f"{key}_seconds"] for key in ("total", "mean", "latency")]
    assert durations == pytest.approx([10, 5, 5], rel=0.15)
    assert (idle["bouts"], idle["total_seconds"], idle["latency_seconds"]) == (0, 0, None)
    counts = [row["repetitions"] for row in list_bouts(recognizer, tmp_path)]
    assert counts == pytest.approx([6, 4], abs=1)


def test_a_table_and_a_plot_share_one_pass_of_the_model(directory, tmp_path):
    recognizer = load(directory / "run")
    with patch.object(recognizer, "detect", wraps=recognizer.detect) as detect:
        result = predict_files(recognizer, directory / "2.npy", bouts=True, plot=tmp_path / "a.png")
    assert detect.call_count == 1
    assert result["bouts"] == summarize_bouts(recognizer, directory / "2.npy")


def test_commands_write_bouts_and_repetitions(directory, tmp_path, capsys):
    command = ["predict", str(directory / "run"), str(directory / "2.npy")]
    assert main([*command, "--bouts", "--out", str(tmp_path / "bouts.csv")]) == 0
    assert "latency_seconds" in capsys.readouterr().out
    rows = csv.DictReader((tmp_path / "bouts.csv").read_text().splitlines())
    cells = [(row["label"], row["bouts"], row["total_seconds"]) for row in rows]
    assert cells == [(f"'{LIFT}", "2", ""), (f"'{LIFT}", "1", "")]
    assert main([*command, "--timeline", "--repetitions", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["segments"][0]["repetitions"] > 1
    assert main([*command, "--bouts", "--repetitions"]) == 2
