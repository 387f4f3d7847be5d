"""Cross-validation on synthetic data. Scores are checked against the tables of predictions."""

import csv
import json
import statistics
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pyg_skeleton import InputError, SkeletonData, cross_validate, load, train
from pyg_skeleton.action.cross_validation.folds import Item, assign_folds
from pyg_skeleton.cli import main
from pyg_skeleton.cli.cross_validation_report import format_cross_validation
from pyg_skeleton.datasets.segmentation import AnnotatedRecordings
from pyg_skeleton.files import list_data_files
from pyg_skeleton.models import STGCN
from pyg_skeleton.training import Callback, RunDirectory
from tests.support import ARM

FAST = {"epochs": 2, "batch_size": 8, "frames": 8, "network": {"widths": [12]}, "ensemble": []}
SUBJECTS = ["=1+1", "../b", "c"]


@pytest.fixture(autouse=True)
def skip_run_plots(monkeypatch):
    """A run's own plots take most of a tiny fold's time."""
    monkeypatch.setattr("pyg_skeleton.viz.draw_curves", lambda *arguments: None)


class Interrupt(Callback):
    """Records each epoch's run and number, and raises at ``position``."""

    def __init__(self, position=None):
        self.position = position
        self.epochs = []

    def on_epoch_end(self, state):
        self.epochs.append((state.run.path.name, state.epoch))
        if self.epochs[-1] == self.position:
            raise KeyboardInterrupt


def create_clips(get_target=lambda index: index % 2, subjects=SUBJECTS):
    """Four clips per subject."""
    generator = torch.Generator().manual_seed(0)
    return [
        SkeletonData.from_array(
            torch.randn(1, 8, 3, 2, generator=generator),
            ARM,
            y=get_target(index),
            sample_id=f"clip{index}",
        ).update({"subject": subjects[index // 4]})
        for index in range(4 * len(subjects))
    ]


def read_table(path):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def create_items(subjects, recordings):
    return [
        Item(str(index), f"r{recording}", [] if subject is None else [f"s{subject}"], [str(index)])
        for index, (subject, recording) in enumerate(zip(subjects, recordings, strict=True))
    ]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.none() | st.integers(0, 9), st.integers(0, 30), st.integers(0, 2))),
    st.integers(2, 4),
)
def test_folds_partition_the_items_and_divide_no_subject_or_recording(rows, fold_count):
    rows += [(10 + index, 40 + index, 0) for index in range(fold_count)]
    subjects, recordings, labels = zip(*rows, strict=True)
    items = create_items(subjects, recordings)
    folds = assign_folds(items, np.eye(3)[list(labels)], fold_count)
    assert len(folds) == fold_count and all(folds)
    assert sorted(np.concatenate(folds)) == list(range(len(rows)))
    for values in subjects, recordings:
        distinct = [{values[index] for index in fold} - {None} for fold in folds]
        assert sum(map(len, distinct)) == len(set(values) - {None})


def test_folds_are_stratified():
    labels = np.repeat([0, 1, 2], [15, 10, 5])
    folds = assign_folds(create_items(range(30), range(30)), np.eye(3)[labels], 5)
    assert [np.bincount(labels[fold]).tolist() for fold in folds] == [[3, 2, 1]] * 5


def test_recording_folds_warn_that_they_divide_a_subject(caplog):
    items = create_items([0, 0, 1], [10, 2, 1])
    assert assign_folds(items, np.ones((3, 1)), "recording") == [[2], [1], [0]]
    assert "not those of new subjects" in caplog.text


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("cross_validation") / "out"
    return out, cross_validate(create_clips(), out, **FAST)


def test_each_clip_is_predicted_by_the_run_that_did_not_see_its_subject(finished):
    out, result = finished
    assert json.loads((out / "metrics.json").read_text()) == result
    assert [row["held_out"] for row in result["per_fold"]] == [["../b"], ["=1+1"], ["c"]]
    assert [path.name for path in out.parent.iterdir()] == ["out"]
    rows = read_table(out / "predictions.csv")
    assert [row["subject"] for row in rows[::4]] == ["'=1+1", "../b", "c"]
    clips = create_clips()
    for start in range(0, 12, 4):
        run = load(out / f"fold_0{rows[start]['fold']}")
        other_ids = {clip.sample_id for clip in clips[:start] + clips[start + 4 :]}
        assert {sample_id for sample_id, _ in run.trained_on} == other_ids
        saved = [float(row["probability_1"]) for row in rows[start : start + 4]]
        assert saved == pytest.approx(run.probabilities(clips[start : start + 4])[:, 1], abs=1e-5)


def test_the_scores_are_those_of_the_predictions(finished):
    out, result = finished
    rows = read_table(out / "predictions.csv")

    def compute_accuracy(**filters):
        selected = [row for row in rows if filters.items() <= row.items()]
        return statistics.mean(row["label"] == row["prediction"] for row in selected)

    accuracies = [compute_accuracy(fold=fold) for fold in "123"]
    assert [float(row["top1"]) for row in read_table(out / "scores.csv")] == accuracies
    assert result["mean"]["top1"] == pytest.approx(np.mean(accuracies))
    assert result["std"]["top1"] == pytest.approx(np.std(accuracies, ddof=1))
    assert result["pooled"]["top1"] == pytest.approx(compute_accuracy())
    positive = result["pooled"]["per_class"][1]
    assert positive["sensitivity"] == pytest.approx(compute_accuracy(label="1"))
    assert positive["specificity"] == pytest.approx(compute_accuracy(label="0"))
    assert "Detecting 1: sensitivity" in format_cross_validation(result | {"out": out})


def test_an_interrupted_cross_validation_resumes_to_the_same_result(finished, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        cross_validate(create_clips(), tmp_path, callbacks=[Interrupt(("fold_02", 1))], **FAST)
    files = read_files(tmp_path)
    relabeled = create_clips(lambda index: index % 2 if index != 5 else 0)  # In the first fold.
    for data, changes, name in [
        (create_clips(), {"lr": 0.5}, "lr"),
        (create_clips(), {"folds": 3}, "folds"),
        (relabeled, {}, "data"),
    ]:
        with pytest.raises(InputError, match=f"another .*{name}"):
            cross_validate(data, tmp_path, **FAST | changes)
    assert read_files(tmp_path) == files
    assert list_data_files(tmp_path) == []  # So `out` may be inside the data's directory.

    recorder = Interrupt()
    cross_validate(create_clips(), tmp_path, callbacks=[recorder], **FAST)
    assert recorder.epochs == [("fold_02", 2), ("fold_03", 1), ("fold_03", 2)]
    assert read_table(tmp_path / "predictions.csv") == read_table(finished[0] / "predictions.csv")


def test_results_survive_until_their_replacement_is_complete(finished, tmp_path):
    out = finished[0].copy(tmp_path / "out")
    files = read_files(out)
    settings = FAST | {"folds": 2, "overwrite": True}
    with pytest.raises(KeyboardInterrupt):
        cross_validate(create_clips(), out, callbacks=[Interrupt(("fold_02", 1))], **settings)
    assert files.items() <= read_files(out).items()
    with pytest.raises(InputError, match="pass one of its runs"):
        load(out)

    recorder = Interrupt()
    result = cross_validate(create_clips(), out, callbacks=[recorder], **settings)
    assert recorder.epochs == [("fold_02", 2)]
    assert json.loads((out / "metrics.json").read_text())["per_fold"] == result["per_fold"]
    assert len(result["per_fold"]) == 2 and not (out / ".replacement").exists()
    assert load(out / "fold_02").class_names == ["0", "1"]


def test_only_overwrite_replaces_results_and_it_keeps_other_files(finished, tmp_path):
    out = finished[0].copy(tmp_path / "out")
    (out / "fold_01/notes.txt").write_text("mine")
    files = read_files(out)
    with pytest.raises(InputError, match="finished cross-validation"):
        cross_validate(create_clips(), out, **FAST)
    with pytest.raises(InputError, match="lr"):
        cross_validate(create_clips(), out, overwrite=True, **FAST | {"lr": -1})
    with pytest.raises(InputError, match="other than a cross-validation"):
        cross_validate(create_clips(), out / "fold_01", overwrite=True, **FAST)
    with pytest.raises(InputError, match="other than a run"):
        train(create_clips(), out, overwrite=True, **FAST)
    assert read_files(out) == files

    # Every fold starts from the instance's weights, which stay unchanged.
    model = STGCN(ARM, 2, 2, widths=[12])
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    cross_validate(create_clips(), out, 2, overwrite=True, model=model, **FAST)
    torch.testing.assert_close(model.state_dict(), weights)
    assert sorted(path.name for path in out.glob("fold_*")) == ["fold_01", "fold_02"]
    assert (out / "fold_01/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("clips", "folds", "message"),
    [
        (create_clips(subjects=[None] * 2), "subject", "the data has none"),
        (create_clips(subjects=["a", "b", None]), "subject", "clip8 has none"),
        (create_clips(subjects=["a", "A"]), "subject", "the data has only one"),
        (create_clips(), 4, "at most 3, the number of independent subjects, got 4"),
        (create_clips(), 1, "integer of at least 2, got 1"),
        (create_clips(), "video", "got 'video'"),
        (create_clips(lambda index: int(index > 7)), "subject", "fold 3.*all training clips"),
    ],
)
def test_impossible_folds_raise_before_anything_is_written(clips, folds, message, tmp_path):
    with pytest.raises(InputError, match=message):
        cross_validate(clips, tmp_path / "out", folds, **FAST)
    assert not (tmp_path / "out").exists()


def test_a_directory_has_one_writer(tmp_path):
    with RunDirectory(tmp_path).acquire_lock(), pytest.raises(InputError, match="another process"):
        cross_validate(create_clips(), tmp_path, **FAST)


def test_init_must_not_have_seen_the_data(finished, tmp_path):
    with pytest.raises(InputError, match="init was trained on clip0"):
        cross_validate(create_clips(), tmp_path, init=finished[0] / "fold_01", **FAST)


def test_a_trimmed_copy_stays_in_the_fold_of_its_original(tmp_path):
    clips = create_clips(subjects=["a", "b"])
    trimmed = clips[0].to_array()[:, 1:]
    clips.append(SkeletonData.from_array(trimmed, ARM, y=0).update({"subject": "b"}))
    with pytest.raises(InputError, match="a, b share data"):
        cross_validate(clips, tmp_path, **FAST)


def test_multilabel_scores_are_those_of_the_predictions(tmp_path):
    clips = create_clips(lambda index: torch.tensor([[index % 2, index % 3 > 0]]).float())
    result = cross_validate(clips, tmp_path, 2, task="multilabel", **FAST)
    rows = read_table(tmp_path / "predictions.csv")
    assert [row["label"] for row in rows[:4]] == ["", "0;1", "1", "0"]
    labels, predictions = (
        {(row["clip"], name) for row in rows for name in row[column].split(";") if name}
        for column in ("label", "prediction")
    )
    expected = 2 * len(labels & predictions) / (len(labels) + len(predictions))
    assert result["pooled"]["micro_f1"] == pytest.approx(expected)
    assert "over 2 folds: mAP" in format_cross_validation(result | {"out": tmp_path})


def test_the_regression_baseline_of_a_clip_is_its_folds_training_mean(tmp_path):
    clips = create_clips(lambda index: torch.tensor([index**2 + 0.5]), ["a", "b"])
    result = cross_validate(clips, tmp_path, task="regression", **FAST)
    rows = read_table(tmp_path / "predictions.csv")
    targets, predictions = np.array([list(row.values())[-2:] for row in rows], float).T
    assert targets.tolist() == [index**2 + 0.5 for index in range(8)]
    baselines = np.repeat([targets[4:].mean(), targets[:4].mean()], 4)
    assert result["pooled"]["mae"] == pytest.approx(np.abs(predictions - targets).mean(), 1e-4)
    assert result["pooled"]["baseline_mae"] == pytest.approx(np.abs(baselines - targets).mean())
    assert "over 2 folds: MAE" in format_cross_validation(result | {"out": tmp_path})


def test_segmentation_aligns_a_class_that_one_fold_lacks(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("layout.json").write_text(json.dumps(ARM.to_dict()))
    rng = np.random.default_rng(0)
    for name in "abc":
        poses = rng.normal([[0, 0], [0, 10], [0, 20]], 0.1, (60, 3, 2))
        poses[10:30, 2] = rng.normal([10, 10], 0.1, (20, 2))
        np.save(f"{name}.npy", poses)
    Path("labels.csv").write_text(
        "path,label,start_frame,end_frame,split\n"
        "a.npy,lift,10,30,train\na.npy,blink,40,45,train\n"
        "b.npy,lift,10,30,train\nc.npy,lift,10,30,test\n"
    )
    read_names = []
    read = AnnotatedRecordings.read
    monkeypatch.setattr(
        AnnotatedRecordings, "read", lambda self, name: read_names.append(name) or read(self, name)
    )
    command = "cross-validate --data labels.csv --task segmentation --folds recording --out out"
    assert main(f"{command} --split train --fps 10 --steps 20 --frames 30".split()) == 0
    assert "Fold 1 had no training data for blink" in capsys.readouterr().out
    assert read_names == ["a.npy", "b.npy", "c.npy"]

    rows = read_table("out/predictions.csv")
    assert [row["recording"] for row in rows] == ["a.npy"] * 60 + ["b.npy"] * 60
    assert {row["probability_blink"] for row in rows[:60]} == {"0.0"}
    lift = load("out/fold_02").predict_frames("b.npy").probabilities[0, :, 2]
    assert [float(row["probability_lift"]) for row in rows[60:]] == pytest.approx(lift, abs=1e-5)
    is_lift, is_predicted = (
        np.array([(row["label"], row["prediction"]) for row in rows]).T == "lift"
    )
    pooled = json.loads(Path("out/metrics.json").read_text())["pooled"]
    scores = {row["class"]: row for row in pooled["per_class"]}
    assert scores["blink"]["sensitivity"] == 0
    assert scores["lift"]["sensitivity"] == is_predicted[is_lift].mean() > 0.5
    assert scores["lift"]["specificity"] == pytest.approx(1 - is_predicted[~is_lift].mean())
    bouts = [row for row in read_table("out/bouts.csv") if row["label"] == "lift"]
    assert sum(int(row["end"]) - int(row["start"]) for row in bouts) == is_predicted.sum()
    assert {row["person"] for row in rows} == {row["person"] for row in bouts} == {"0"}
    summary = [row for row in read_table("out/summary.csv") if row["label"] == "lift"]
    assert sum(int(row["total_frames"]) for row in summary) == is_predicted.sum()
