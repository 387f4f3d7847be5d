"""Degenerate clips, class distributions and names."""

import copy
import csv
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch

from pyg_skeleton import InputError, SkeletonData, evaluate, explain, load, read, show, train
from pyg_skeleton.action.objective import TaskObjective
from pyg_skeleton.action.tasks import Classification
from pyg_skeleton.cli import main
from pyg_skeleton.models import MODELS, STGCN
from pyg_skeleton.recipes import Recipe
from pyg_skeleton.transforms import Normalize
from tests.support import TINY, random_clip, save_class_directories

POSE = np.random.default_rng(0).normal(size=(1, 17, 3))
ONE_JOINT = np.where(np.arange(17)[:, None] == 3, POSE.repeat(9, 0), np.nan)
DEGENERATE_CLIPS = {
    "one frame": POSE,
    "motionless": POSE.repeat(30, 0),
    "one point": np.full((30, 17, 3), 4321.123),
    "one joint": ONE_JOINT,
    "thousands": POSE * 200 + 3000 + np.arange(30)[:, None, None],
    "tiny": POSE.repeat(5, 0) * 1e-30,
    "huge": POSE.repeat(5, 0) * 1e13,
}


@pytest.mark.parametrize("name", DEGENERATE_CLIPS)
def test_degenerate_clips_can_be_predicted_plotted_and_explained(trained, tmp_path, name):
    clip = SkeletonData.from_array(DEGENERATE_CLIPS[name], "h36m")
    assert Normalize()(clip).x.abs().max() < 10
    assert sum(trained.predict(clip).scores.values()) == pytest.approx(1)
    assert all(np.isfinite(segment.confidence) for segment in trained.timeline(clip))
    assert explain(trained, clip).weights.isfinite().all()
    show(clip, tmp_path / "clip.png")


@pytest.mark.parametrize("model", MODELS)
def test_training_on_degenerate_clips(tmp_path, model):
    clips = [
        SkeletonData.from_array(x, "h36m", y=i % 2) for i, x in enumerate(DEGENERATE_CLIPS.values())
    ]
    for clip in clips:
        clip.split = "train"
    train(clips, tmp_path, model=model, **TINY | {"precision": "bfloat16"})
    assert load(tmp_path).probabilities(clips).isfinite().all()


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((9, 17, 3)), "no person detected"),
        (np.full((9, 17, 3), np.nan), "no person detected"),
        (np.zeros((0, 9, 17, 3)), "no person detected"),
        (np.zeros((0, 17, 3)), "frame"),
        (ONE_JOINT + np.inf, "must be finite"),
        (POSE * 1e30, "must be finite"),
    ],
)
def test_invalid_clips_raise_input_error_with_the_file_name(
    trained, motions, tmp_path, array, message
):
    path = save_class_directories(tmp_path / "clips", motions[::6]) / "train/bad/invalid.npy"
    path.parent.mkdir()
    np.save(path, array)
    with pytest.raises(InputError, match=message):
        trained.predict(array)
    with pytest.raises(InputError, match=rf"invalid\.npy.*{message}"):
        trained.predict(path)
    with pytest.raises(InputError, match=rf"invalid\.npy.*{message}"):
        train(tmp_path / "clips", tmp_path / "run", layout="h36m", **TINY)


def test_bfloat16_preserves_small_differences_of_large_coordinates():
    x = torch.randn(8, 12, 17, 2).cumsum(dim=1) + 3000  # Multiples of 16 in bfloat16.
    batch = Batch.from_data_list([SkeletonData.from_array(clip, "coco17") for clip in x])
    model = STGCN("coco17", 2, 4, widths=[16], streams=["joint_motion", "bone"]).eval()
    expected = model.forward_features(batch)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(model.forward_features(batch), expected, atol=0.01, rtol=0)
    assert_close(
        copy.deepcopy(model).bfloat16().forward_features(batch).float(), expected, atol=0.01, rtol=0
    )


def build_labeled_clips(train_counts, test_counts=()):
    clips = []
    for split, counts in ("train", train_counts), ("test", test_counts):
        for y, count in enumerate(counts):
            for _ in range(count):
                clips.append(random_clip(y=y, sample_id=str(len(clips))))
                clips[-1].split = split
    return clips


def test_a_class_with_one_clip_and_fewer_clips_than_a_batch(tmp_path):
    clips = build_labeled_clips([1, 1])
    recognizer = train(clips, tmp_path / "two", **TINY | {"epochs": 60, "augment": []})
    assert recognizer.probabilities(clips).argmax(dim=1).tolist() == [0, 1]
    # The validation split must not take a class's only clip.
    trained_on = train(build_labeled_clips([1, 8]), tmp_path / "held", val=0.5, **TINY).trained_on
    assert "0" in dict(trained_on) and len(trained_on) < 9


def test_class_without_training_clips_is_logged_and_evaluated(tmp_path, caplog):
    metrics = train(
        build_labeled_clips([3, 3], [0, 0, 4]), tmp_path, **TINY | {"epochs": 30}
    ).metrics
    assert "no training clips: 2" in caplog.text
    assert (metrics["top1"], sum(metrics["confusion"][2])) == (0, 4)


def test_single_class_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="add a class"):
        train(build_labeled_clips([5]), tmp_path / "run", **TINY)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("counts", [[1000, 10], [1000, 10, 10], [1000, 1000, 10]])
def test_rare_classes_are_oversampled(counts):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    batches = TaskObjective(
        torch.nn.Identity(), labels, Recipe(), Classification("abc")
    ).draw_batches(10)
    sampled_counts = labels[torch.tensor(batches).flatten()].bincount()
    assert sampled_counts.max() < 5 * sampled_counts.min()


NAMES = ["=SUM(1)", "café", "挥手", "махать", r"$\bad$"]


@pytest.mark.filterwarnings("ignore:Glyph")  # If no CJK font is installed.
def test_special_characters_in_names_are_preserved_in_tables_and_plots(tmp_path):
    for name in NAMES:
        directory = tmp_path / "clips/train" / name
        directory.mkdir(parents=True)
        np.save(directory / f"{name}.npy", np.random.default_rng(len(name)).normal(size=(9, 17, 3)))
    run = tmp_path / "run"
    files = sorted((tmp_path / "clips").rglob("*.npy"))
    assert set(train(tmp_path / "clips", run, layout="h36m", **TINY).class_names) == set(NAMES)
    assert (
        main(
            ["predict", str(run), *map(str, files), "--top", "5", "--out", str(tmp_path / "a.csv")]
        )
        == 0
    )
    with (tmp_path / "a.csv").open(encoding="utf-8") as file:
        assert {row["label"] for row in csv.DictReader(file)} == {"'=SUM(1)", *NAMES[1:]}
    evaluate(run, tmp_path / "clips", split="train", plot=tmp_path / "a.svg")
    assert set(NAMES) <= set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    for path in files:
        show(read(path, "h36m"), tmp_path / "b.svg")
        assert any(
            path.stem in text for text in ElementTree.parse(tmp_path / "b.svg").getroot().itertext()
        )
