"""Training on all of a few synthetic clips. The labels are unrelated to the random poses, so only
a model that was trained on a clip can predict it."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch

from pyg_skeleton import InputError, evaluate, info, load, train, write_report
from pyg_skeleton.action.calibration import fit_thresholds
from pyg_skeleton.cli import main
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.datasets.few_examples import has_few_examples
from pyg_skeleton.models import STGCN
from pyg_skeleton.training import Callback, RunDirectory
from tests.support import ARM

FAST = {"epochs": 2, "frames": 8, "network": {"widths": [12]}, "ensemble": [], "augment": []}


@pytest.fixture(autouse=True)
def skip_curves(monkeypatch):
    monkeypatch.setattr("pyg_skeleton.viz.draw_curves", lambda *arguments: None)


@pytest.fixture(scope="module")
def create_clips(tmp_path_factory):
    """Return a function that writes a manifest without splits, by default of four clips a subject."""

    def create_dataset(count=12, get_label=lambda index: "ab"[index % 2], start=0, subject_size=4):
        directory = tmp_path_factory.mktemp("clips")
        rows = ["file,label,subject"]
        for index in range(start, start + count):
            poses = np.random.default_rng(index).normal(size=(8, 3, 2))
            np.save(directory / f"clip{index}.npy", poses)
            rows.append(f"clip{index}.npy,{get_label(index)},s{index // subject_size}")
        (directory / "labels.csv").write_text("\n".join(rows))
        return SkeletonDataset(directory / "labels.csv", ARM)

    return create_dataset


def list_fold_paths(run):
    return sorted((run / "fold_runs").iterdir())


def predict_out_of_fold(run, clips, **arguments):
    """Predict each clip with the one fold run whose training clips do not include its id."""
    folds = [load(path) for path in list_fold_paths(run)]
    rows = []
    for clip in clips:
        (fold,) = [fold for fold in folds if clip.sample_id not in dict(fold.trained_on)]
        rows.append(fold.probabilities([clip], **arguments))
    return torch.cat(rows)


def count_confusion(probabilities, clips):
    confusion = np.zeros((2, 2), int)
    for row, clip in zip(probabilities, clips, strict=True):
        confusion[int(clip.y), int(row.argmax())] += 1
    return confusion.tolist()


def read_weights(run):
    return [path.read_bytes() for path in sorted(run.rglob("model.safetensors"))]


@pytest.fixture(scope="module")
def finished(create_clips, tmp_path_factory):
    run = tmp_path_factory.mktemp("few_examples") / "run"
    train(create_clips(), run, **FAST | {"epochs": 40})
    return run


def test_the_model_is_trained_on_all_clips_and_scored_out_of_fold(create_clips, finished):
    clips = create_clips()
    recognizer = load(finished)
    metrics = recognizer.metrics
    assert len(recognizer.trained_on) == metrics["clips"] == 12
    assert (metrics["split"], metrics["folds"], metrics["overlap"]) == ("cross-validated", 3, 0)
    assert metrics["confusion"] == count_confusion(predict_out_of_fold(finished, clips), clips)
    assert metrics["top1"] < evaluate(recognizer, clips, split="all")["top1"] == 1
    subjects = {sample.sample_id: sample.subject for sample in clips.samples}
    for path in list_fold_paths(finished):
        fold_subjects = [subjects[sample_id] for sample_id, _ in load(path).trained_on]
        assert np.unique(fold_subjects, return_counts=True)[1].tolist() == [4, 4]


@pytest.mark.parametrize("split", [None, "test"])
def test_evaluate_repeats_the_cross_validated_metrics(create_clips, finished, split):
    result = evaluate(finished, create_clips(), split=split)
    assert result == {"protocol": "default", **load(finished).metrics}


def test_views_and_fusion_use_the_fold_runs(create_clips, finished, tmp_path):
    clips = create_clips()
    train(clips, tmp_path, seed=1, **FAST)
    result = evaluate([finished, tmp_path], clips, views=3)
    probabilities = sum(predict_out_of_fold(run, clips, views=3) for run in (finished, tmp_path))
    assert result["split"] == "cross-validated"
    assert result["confusion"] == count_confusion(probabilities, clips)


def test_new_clips_are_scored_by_the_saved_model(create_clips, finished):
    new_clips = create_clips(4, start=12)
    result = evaluate(finished, create_clips(16))
    assert result["split"] == "held-out"
    assert result["confusion"] == count_confusion(
        load(finished).probabilities(new_clips), new_clips
    )


def test_without_its_fold_runs_a_run_has_no_test_metrics(create_clips, finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run", ignore=shutil.ignore_patterns("fold_runs"))
    assert evaluate(run, create_clips())["split"] == "all"
    assert evaluate(run, create_clips(), split="test")["split"] == "train"


def test_the_report_shows_the_cross_validated_metrics(
    create_clips, finished, tmp_path, monkeypatch
):
    pages = []

    def write_page(content, path):
        pages.append(content)
        path.touch()

    monkeypatch.setattr("pyg_skeleton.viz.report.page.write_page", write_page)
    write_report(finished, create_clips(), tmp_path / "report.html")
    assert pages[0]["facts"].items() >= {"Split": "cross-validated", "Folds": "3"}.items()
    assert pages[0]["scores"][0]["value"] == f"{load(finished).metrics['top1']:.1%}"


@pytest.mark.parametrize(
    ("class_sizes", "expected"),
    [([3, 3], True), ([9, 9, 40], True), ([10, 10, 2], False), ([1, 1], False)],
)
def test_the_threshold(create_clips, class_sizes, expected):
    labels = np.repeat(range(len(class_sizes)), class_sizes).tolist()
    clips = create_clips(len(labels), labels.__getitem__, subject_size=1)
    assert has_few_examples(clips) == expected


@pytest.mark.parametrize(
    ("settings", "clip_count", "split"),
    [({"split": "train"}, 8, "test"), ({"val": 0.5}, 4, "test"), ({"split": "all"}, 12, None)],
)
def test_split_and_val_disable_cross_validation(
    create_clips, tmp_path, settings, clip_count, split
):
    recognizer = train(create_clips(), tmp_path, **FAST, **settings)
    assert len(recognizer.trained_on) == clip_count
    assert recognizer.metrics.get("split") == split
    assert not (tmp_path / "fold_runs").exists()


def test_split_all_includes_the_test_split_of_the_dataset(create_clips, tmp_path):
    clips = create_clips()
    clips = clips.with_splits(["train"] * 8 + ["test"] * 4)
    assert train(clips, tmp_path / "default", **FAST).metrics["split"] == "test"
    assert len(train(clips, tmp_path / "all", split="all", **FAST).trained_on) == 12
    assert evaluate(tmp_path / "all", clips)["split"] == "train"


def test_an_interrupted_fold_resumes_to_the_same_result(create_clips, tmp_path, monkeypatch):
    class CountEpochs(Callback):
        def on_epoch_end(self, state):
            epochs.append((state.run.path.name, state.epoch))

    def save_and_interrupt(run, *arguments):
        save_checkpoint(run, *arguments)
        if run.path.name == "fold_02":
            raise KeyboardInterrupt

    epochs = []
    save_checkpoint = RunDirectory.save_checkpoint
    expected = train(create_clips(), tmp_path / "expected", **FAST)
    train_run = partial(train, create_clips(), tmp_path / "run", callbacks=[CountEpochs()], **FAST)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunDirectory, "save_checkpoint", save_and_interrupt)
        train_run()
    for settings in ({"seed": 1}, {"split": "all"}):
        with pytest.raises(InputError, match="unfinished run"):
            train_run(**settings)
    assert train_run().metrics == expected.metrics
    assert read_weights(tmp_path / "run") == read_weights(tmp_path / "expected")
    assert epochs == [("run", 1), ("run", 2)]


def test_overwrite_replaces_the_fold_runs(create_clips, finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    train(create_clips(8, start=12), run, overwrite=True, **FAST)
    assert [len(load(path).trained_on) for path in list_fold_paths(run)] == [4, 4]
    train(create_clips(), run, overwrite=True, split="all", **FAST)
    assert not (run / "fold_runs").exists()


def test_a_shared_module_does_not_leak_between_runs(create_clips, tmp_path):
    def create_model():
        torch.manual_seed(0)
        return STGCN(ARM, 2, 2, widths=[12])

    clips = create_clips()
    instance = create_model()
    recognizer = train(clips, tmp_path / "all", model=lambda *arguments: instance, **FAST)
    assert recognizer.model is instance
    for path in list_fold_paths(tmp_path / "all"):
        sample_ids = dict(load(path).trained_on)
        fold_clips = [clip for clip in clips if clip.sample_id in sample_ids]
        train(fold_clips, tmp_path / path.name, model=create_model(), split="all", **FAST)
        assert read_weights(path) == read_weights(tmp_path / path.name)


def test_init_on_the_same_clips_continues_each_fold_run(create_clips, finished, tmp_path):
    metrics = train(create_clips(), tmp_path, init=finished, epochs=1, lr=1e-9).metrics
    assert metrics["clips"] == 12
    names = [load(path).config["init"] for path in list_fold_paths(tmp_path)]
    assert names == ["fold_01", "fold_02", "fold_03"]


def test_clips_that_init_was_trained_on_are_not_scored(create_clips, tmp_path, caplog):
    clips = create_clips()
    train(clips[:4], tmp_path / "source", split="all", **FAST)
    assert train(clips, tmp_path / "a", init=tmp_path / "source", epochs=1).metrics["clips"] == 8
    train(clips, tmp_path / "source", split="all", overwrite=True, **FAST)
    assert train(clips, tmp_path / "b", init=tmp_path / "source", epochs=1).metrics == {}
    assert "No clip can be held out" in caplog.text


def test_the_only_subject_of_a_class_is_not_held_out(create_clips, tmp_path):
    clips = create_clips(get_label=lambda index: "ab"[index % 2] if index else "c")
    metrics = train(clips, tmp_path, **FAST).metrics
    assert [row["clips"] for row in metrics["per_class"]] == [4, 4, 0]


def test_regression_baselines_are_the_means_of_the_other_folds(create_clips, tmp_path):
    clips = create_clips(get_label=lambda index: index * 1.5)
    metrics = train(clips, tmp_path, task="regression", **FAST).metrics
    targets = np.arange(12) * 1.5
    means = [targets[np.arange(12) // 4 != index // 4].mean() for index in range(12)]
    errors = predict_out_of_fold(tmp_path, clips).flatten().numpy() - targets
    assert metrics["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-4)
    assert metrics["baseline_mae"] == pytest.approx(np.abs(means - targets).mean())


def test_multilabel_metrics_are_out_of_fold(create_clips, tmp_path):
    clips = create_clips(get_label=lambda index: ["a", "b", "a;b"][index % 3])
    metrics = train(clips, tmp_path, task="multilabel", **FAST).metrics
    is_predicted = predict_out_of_fold(tmp_path, clips) >= 0.5
    targets = torch.tensor([[1, 0], [0, 1], [1, 1]] * 4)
    f1 = 2 * targets[is_predicted].sum() / (targets.sum() + is_predicted.sum())
    assert (metrics["split"], metrics["micro_f1"]) == ("cross-validated", pytest.approx(f1.item()))


def test_thresholds_and_timelines_use_the_fold_runs(tmp_path):
    generator = np.random.default_rng(0)
    rows = ["file,start_frame,end_frame,label"]
    for name in "abc":
        np.save(tmp_path / f"{name}.npy", generator.normal(size=(40, 17, 3)))
        rows += [f"{name}.npy,0,10,wave", f"{name}.npy,20,30,kick"]
    manifest = tmp_path / "labels.csv"
    manifest.write_text("\n".join(rows))
    options = {"layout": "h36m", "background": "rest"}
    recognizer = train(manifest, tmp_path / "run", **options, **FAST)
    dataset = SkeletonDataset(manifest, **options)
    probabilities = predict_out_of_fold(tmp_path / "run", dataset)
    assert len(recognizer.trained_on) == len(dataset)
    assert recognizer.thresholds == fit_thresholds(
        probabilities, dataset.targets, dataset.class_names
    )
    result = evaluate(recognizer, manifest, timeline=True)
    assert (result["split"], result["recordings"], result["overlap"]) == ("cross-validated", 3, 0)

    segmentation = {"task": "segmentation", "layout": "h36m", "steps": 2, "frames": 16}
    assert train(manifest, tmp_path / "frames", split="all", **segmentation).metrics == {}
    assert evaluate(tmp_path / "frames", manifest, split="all")["overlap"] == 3


def test_the_commands_label_the_metrics(create_clips, tmp_path, capsys):
    data = str(create_clips(8).root_directory)
    layout = tmp_path / "arm.yaml"
    layout.write_text(json.dumps(ARM.to_dict()))
    run = str(tmp_path / "run")
    assert info(data, layout=ARM)["few_examples"]
    for command in (
        ["train", "--out", run, "--epochs", "1", "--layout", str(layout)],
        ["evaluate", run],
    ):
        assert main([*command, "--data", data]) == 0
        assert "Cross-validated, 8 clips: top-1" in capsys.readouterr().out


def test_many_small_classes_keep_the_automatic_split(create_clips, monkeypatch):
    monkeypatch.setattr("pyg_skeleton.datasets.few_examples._MAX_CLIPS", 11)
    assert not has_few_examples(create_clips())
