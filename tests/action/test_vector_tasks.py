"""Multi-label and regression runs on synthetic clips, and their metrics."""

import json
import math

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import spearmanr
from torch.testing import assert_close

from pyg_skeleton import InputError, Recipe, SkeletonData, evaluate, explain, export, load, train
from pyg_skeleton.action.batches import TrainingBatches
from pyg_skeleton.action.tasks import Multilabel, Regression
from pyg_skeleton.cli import main
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.recipes.parse import get_task_recipe
from pyg_skeleton.transforms import Center, EncodeDuration, Pipeline, Resample
from tests.support import ARM, draw_batch

SETTINGS = {"steps": 100, "batch_size": 16, "frames": 6, "network": {"widths": [16]}}


def create_swing(size=1.0, frames=20, axes=(1, 0), **attributes):
    """An arm whose wrist moves along x and y, for the entries of ``axes`` that are 1."""
    x = torch.zeros(frames, 3, 3) + torch.tensor([[0, 2.0, 1], [0, 1, 1], [0, 0, 1]])
    x[:, 2, :2] += torch.linspace(0, 2, frames)[:, None] * torch.tensor(axes)
    x += 0.01 * torch.randn(x.shape, generator=torch.Generator().manual_seed(int(size * 1e6)))
    return SkeletonData.from_array(size * x, ARM, **attributes)


def build_dataset(clips, class_names):
    for index, clip in enumerate(clips):
        clip.split = "train" if index < 48 else "test"
    return SkeletonDataset(clips, class_names=class_names)


@pytest.fixture(scope="module")
def scored_clips():
    """Only size and duration vary. Every fifth duration is missing, and two frame rates alternate."""
    clips = []
    for index, (size, seconds) in enumerate(np.random.default_rng(0).uniform(1, 3, (64, 2))):
        fps = 20 if index % 2 else 40
        y = [1000 * size, seconds if index % 5 else math.nan]
        clips.append(create_swing(size, round(seconds * fps), y=y, fps=fps))
    return build_dataset(clips, ["size", "seconds"])


@pytest.fixture(scope="module")
def tagged_clips():
    ys = [[index % 2, index // 2 % 2] for index in range(64)]
    clips = [create_swing(1 + index / 100, axes=y, y=y) for index, y in enumerate(ys)]
    return build_dataset(clips, ["reach", "raise"])


@pytest.fixture(scope="module")
def regressor(scored_clips, tmp_path_factory):
    path = tmp_path_factory.mktemp("regression")
    train(scored_clips, path, task="regression", ensemble=["pose", "bone"], **SETTINGS)
    return load(path, device="cpu")


@pytest.fixture(scope="module")
def tagger(tagged_clips, tmp_path_factory):
    path = tmp_path_factory.mktemp("multilabel")
    train(tagged_clips, path, task="multilabel", augment=[], **SETTINGS)
    return load(path, device="cpu")


def test_regression_learns_size_and_duration_in_the_users_units(regressor, scored_clips):
    metrics = evaluate(regressor, scored_clips)
    assert metrics["mae"] == pytest.approx(regressor.metrics["mae"])
    assert (regressor.run.path / "metrics.png").exists()
    targets = torch.cat([clip.y for clip in scored_clips]).double().numpy()
    baseline_errors = np.abs(targets[48:] - np.nanmean(targets[:48], axis=0))
    for row, errors in zip(metrics["per_target"], baseline_errors.T, strict=True):
        assert row["baseline_mae"] == pytest.approx(np.nanmean(errors))
        assert row["mae"] < row["baseline_mae"] / 2
    prediction = regressor.predict(create_swing(2.5, 90, fps=60))
    assert prediction.values == pytest.approx({"size": 2500, "seconds": 1.5}, rel=0.2)


@pytest.mark.parametrize("scale", [0.01, 1000])
def test_regression_rejects_poses_in_another_unit(regressor, scored_clips, tmp_path, scale):
    clip = create_swing(2 * scale, y=[2000.0, 1.0], fps=20, sample_id="rescaled")
    with pytest.raises(InputError, match=r"rescaled: the body size .* one unit"):
        regressor.predict(clip)
    mixed = build_dataset([clip, *scored_clips], ["size", "seconds"])
    with pytest.raises(InputError, match=r"the body size .* in rescaled"):
        train(mixed, tmp_path, task="regression", **SETTINGS)
    settings = SETTINGS | {"steps": 1, "preprocess": ["Normalize", "EncodeDuration"]}
    normalized = train(mixed, tmp_path, task="regression", **settings)
    expected = normalized.predict(create_swing(2, fps=20)).values
    assert normalized.predict(clip).values == pytest.approx(expected, rel=0.05)


def test_multilabel_predicts_every_combination(tagger, tagged_clips):
    predictions = tagger.predict(tagged_clips[48:52])
    assert [set(p.labels) for p in predictions] == [set(), {"reach"}, {"raise"}, {"reach", "raise"}]
    assert tagger.metrics["mAP"] == tagger.metrics["micro_f1"] == 1
    reordered = [create_swing(axes=(1, 0), y=[0, 0, 1]), create_swing(axes=(0, 1), y=[1, 1, 0])]
    dataset = SkeletonDataset(reordered, class_names=["Raise", "other", "reach"])
    assert evaluate(tagger, dataset)["macro_f1"] == 1


def test_fine_tuning_and_fusing_runs(regressor, tagger, scored_clips, tmp_path, caplog):
    options = {"task": "regression", "steps": 3}
    tuned = train(scored_clips, tmp_path / "a", init=regressor.run.path, lr=1e-9, **options)
    assert_close(tuned.model.members[0].head.weight, regressor.model.members[0].head.weight)
    assert "no duration" not in caplog.text
    other = train(scored_clips, tmp_path / "b", init=tagger.run.path, **options)
    assert "no duration" in caplog.text

    clips = scored_clips.subset("test")
    expected = 0.75 * regressor.probabilities(clips) + 0.25 * other.probabilities(clips)
    fused = evaluate([regressor, other], scored_clips, weights=[3, 1])
    assert fused["per_target"][0]["predicted"] == pytest.approx(expected[:, 0].tolist())
    with pytest.raises(InputError, match="different tasks"):
        evaluate([regressor, tagger], scored_clips)


def test_multilabel_fusion_keeps_the_classes_independent():
    task = Multilabel("abc")
    logits = 3 * torch.randn(2, 5, 3)
    expected = 0.25 * logits[0].sigmoid() + 0.75 * logits[1].sigmoid()
    assert_close(task.fuse(logits, [1, 3]).sigmoid(), expected)
    assert_close(task.fuse_predictions(logits.sigmoid(), [1, 3], "probabilities"), expected)
    fused = task.fuse_predictions(logits.double().sigmoid(), None, "logits")
    assert_close(fused.float(), logits.mean(dim=0).sigmoid())


def test_onnx_returns_values_for_any_duration(regressor, tmp_path):
    export(regressor, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for clip in create_swing(2, 25), create_swing(2, 55):
        x, score = clip.poses()
        inputs = {"keypoints": x[None].numpy(), "score": score[None].numpy()}
        [actual] = session.run(["values"], inputs)
        assert_close(torch.from_numpy(actual), regressor.probabilities([clip]), atol=0, rtol=1e-4)


def test_explanation_and_unsupported_timelines(regressor, tagger):
    clip = create_swing(axes=(1, 1))
    explanation = explain(tagger, clip, label="raise")
    assert explanation.probability == pytest.approx(tagger.predict(clip).scores["raise"])
    assert explanation.weights.sum(dim=(0, 1)).argmax() == ARM.index("wrist")
    assert explain(regressor, clip).value == pytest.approx(regressor.predict(clip).values["size"])
    for call in regressor.stream, lambda: tagger.timeline(clip):
        with pytest.raises(InputError, match="task='segmentation'"):
            call()


def test_commands_print_each_task(regressor, tagger, tmp_path, capsys):
    clip = tmp_path / "clip.npy"
    np.save(clip, create_swing(axes=(0, 1)).poses()[0][0])
    assert main(["predict", str(tagger.run.path), str(clip), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["predictions"][0]["labels"] == ["raise"]

    out = tmp_path / "out.csv"
    assert main(["predict", str(regressor.run.path), str(clip), "--out", str(out)]) == 0
    assert ": size = " in capsys.readouterr().out
    assert out.read_text("utf-8-sig").startswith("file,person,target,value")

    manifest = tmp_path / "labels.csv"
    manifest.write_text("path,size\nclip.npy,1000\n")
    assert main(["evaluate", str(regressor.run.path), "--data", str(manifest)]) == 0
    assert capsys.readouterr().out.splitlines()[2].split() == ["seconds", "0", *"----"]
    manifest.write_text("path,label\nclip.npy,raise\n")
    assert main(["evaluate", str(tagger.run.path), "--data", str(manifest)]) == 0
    assert "1 clips: mAP 100.00%" in capsys.readouterr().out


@pytest.mark.parametrize("is_resident", [False, True])
def test_batches_equal_the_preprocessed_clips(scored_clips, is_resident):
    dataset = scored_clips.with_target_type("regression")
    pipeline = Pipeline([Center(), EncodeDuration(fps=30), Resample(4)])
    batches = TrainingBatches(dataset, pipeline.steps)
    if is_resident:
        batches.prepare(torch.device("cpu"))
    batch = draw_batch(batches, [5, 2, 9])
    clips = [pipeline(dataset[index]) for index in (5, 2, 9)]
    for key in "y", "score":
        assert_close(batch[key], torch.cat([clip[key] for clip in clips]), equal_nan=True)


def test_task_defaults_yield_only_to_explicit_settings():
    defaults = Regression.recipe_defaults
    assert get_task_recipe(defaults, Recipe(epochs=3), {}).preprocess == defaults["preprocess"]
    assert get_task_recipe(defaults, {"preprocess": ["Normalize"]}, {}).preprocess == ["Normalize"]


@settings(max_examples=30, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), min_size=2, max_size=20))
def test_regression_metrics_match_scipy_with_ties(pairs):
    predictions, targets = torch.tensor([*pairs, (0, 0), (4, 3), (9, math.nan)]).T[..., None]
    metrics = Regression("a", [1], [2]).compute_metrics(predictions, targets)
    predicted, expected = predictions[:-1, 0].numpy(), targets[:-1, 0].numpy()
    assert metrics["spearman"] == pytest.approx(spearmanr(predicted, expected)[0], abs=1e-6)
    assert metrics["rmse"] == pytest.approx(np.sqrt(np.mean((predicted - expected) ** 2)))
    assert metrics["baseline_mae"] == pytest.approx(np.mean(np.abs(expected - 1)))


def test_multilabel_metrics_of_a_worked_example():
    predictions = torch.tensor([[0.9, 0.1, 0.1], [0.6, 0.7, 0.1], [0.4, 0.8, 0.1], [0.2, 0.3, 0.1]])
    targets = torch.tensor([[1, 0, 0], [0, 1, 0], [1, math.nan, 0], [0, 0, 0]])
    expected = {"clips": 4, "mAP": (5 / 6 + 1) / 2, "macro_f1": 0.75, "micro_f1": 2 / 3}
    assert Multilabel("abc").compute_metrics(predictions, targets) == pytest.approx(expected)
