"""Training with RandomTurn, on synthetic clips."""

import logging

import pytest
import torch
from torch.testing import assert_close

import pyg_skeleton.transforms as T
from pyg_skeleton import SkeletonData, train
from pyg_skeleton.action.batches import TrainingBatches
from pyg_skeleton.action.tasks.label_adaptation import LabelAdaptation
from pyg_skeleton.action.yaw import compute_yaw_spread
from pyg_skeleton.datasets import SkeletonDataset, SyntheticMotions
from tests.support import ARM, TINY, draw_batch, random_clip

FACE_CAMERA = {"start": "right_hip", "end": "left_hip", "about": 1}


def create_rotated_dataset(*degrees, coords=3):
    x = torch.zeros(1, 2, 17, coords)
    x[..., 1] = torch.arange(17.0)
    clip = SkeletonData.from_array(x, "h36m", y=0)
    for left, right in clip.layout.mirror:
        x[..., left, 1] = x[..., right, 1]
        x[..., left, 0] = 1
        x[..., right, 0] = -1
    clip = clip.with_poses(x, torch.ones(x.shape[:-1]))
    return SkeletonDataset([T.Rotate(angle)(clip) for angle in degrees])


@pytest.mark.parametrize(
    ("degrees", "spread"),
    [((70, 70), 0), ((0, 180), 0), ((-25, 25), 25), ((90, 110), 10), ((0, 60, 120), 45)],
)
def test_yaw_spread_matches_known_values(degrees, spread):
    assert compute_yaw_spread(create_rotated_dataset(*degrees), up=1) == pytest.approx(
        spread, abs=0.1
    )


def test_yaw_spread_is_zero_about_another_axis_in_2d_or_without_mirror_pairs():
    assert compute_yaw_spread(create_rotated_dataset(0, 60, 120), up=2) == pytest.approx(0, abs=0.1)
    assert compute_yaw_spread(create_rotated_dataset(0, 60, 120, coords=2), up=1) == 0
    assert compute_yaw_spread(SkeletonDataset([random_clip(ARM, y=0) for _ in range(9)]), up=1) == 0


@pytest.mark.parametrize("after", [[], [T.Window(1.0)]], ids=["by batch", "by clip"])
def test_only_marked_clips_are_rotated(after):
    torch.manual_seed(0)
    clip = random_clip("sbu", persons=2, y=0)
    source = TrainingBatches(SkeletonDataset([clip]), [T.RandomTurn(0.3), *after, T.Resample(8)])
    batches = [draw_batch(source, [0] * size) for size in (300, *[1] * 10)]
    for batch in batches:
        changed = (batch.x.view(-1, clip.x.numel()) - clip.x.flatten()).abs().amax(dim=1) > 1e-4
        assert changed.equal(batch.is_rotated)
    assert 60 < batches[0].is_rotated.sum() < 120


def test_label_adaptation_marginalizes_over_the_predicted_class():
    logits = torch.tensor([[[0.7, 0.2, 0.1]] * 2]).log()
    # The initial matrix has 0.6 on its diagonal, and 0.2 elsewhere.
    out = LabelAdaptation(3)(logits, torch.tensor([True, False])).exp()[0]
    assert_close(out, torch.tensor([[0.48, 0.28, 0.24], [0.7, 0.2, 0.1]]))


def test_rotation_is_enabled_only_when_yaw_angles_vary(motions, tmp_path, caplog):
    align = {"Align": FACE_CAMERA}
    for preprocess, is_rotated in ((["Normalize"], True), (["Normalize", align], False)):
        caplog.clear()
        with caplog.at_level(logging.INFO, "pyg_skeleton"):
            train(motions, tmp_path, overwrite=True, preprocess=preprocess, **TINY)
        assert ("rotated and mirrored" in caplog.text) == is_rotated


def test_classes_that_a_rotation_swaps_stay_separable(tmp_path, monkeypatch):
    """Left and right waves, and walks towards and away from the camera; the second of each is rare."""
    motions = SyntheticMotions(performers=12)
    clips = {"train": [], "test": []}
    for i, sample in enumerate(motions.samples):
        name = motions.class_names[sample.label]
        clip = T.Align(**FACE_CAMERA)(motions[i])
        if name in ("wave", "walk"):
            counterpart = (T.Mirror() if name == "wave" else T.Rotate(180))(clip)
            clip.y = torch.tensor([2 * (name == "walk")])
            counterpart.y = clip.y + 1
            counterpart.sample_id = f"counterpart of {clip.sample_id}"
            clips[sample.split] += (
                [clip, counterpart] if i % 2 or sample.split == "test" else [clip]
            )

    def compute_min_class_probability():
        unconditional_rotation = {"RandomTurn": {"min_spread": 0}}
        settings = TINY | {"epochs": None, "steps": 250, "augment": [unconditional_rotation]}
        recognizer = train(clips["train"], tmp_path, overwrite=True, **settings)
        labels = torch.cat([clip.y for clip in clips["test"]])
        probabilities = recognizer.probabilities(clips["test"])
        return min(probabilities[labels == label, label].mean() for label in range(4))

    assert compute_min_class_probability() > 0.7
    # Without label adaptation, one class is predicted at chance level.
    monkeypatch.setattr(LabelAdaptation, "forward", lambda self, logits, is_rotated: logits)
    assert compute_min_class_probability() < 0.6


def test_the_mirrored_default_model_separates_left_from_right(tmp_path, monkeypatch):
    """In 2-D, the mirror image of each wave is the other class."""
    motions = SyntheticMotions(performers=12)
    clips = {"train": [], "test": []}
    for i, sample in enumerate(motions.samples):
        if motions.class_names[sample.label] == "wave":
            x, _ = T.Align(**FACE_CAMERA)(motions[i]).poses()
            clip = SkeletonData.from_array(x[..., :2], motions.skeleton, y=i % 2)
            clips[sample.split].append(T.Mirror()(clip) if i % 2 else clip)

    def compute_mean_probability():
        recognizer = train(clips["train"], tmp_path, overwrite=True, split="all", steps=100)
        labels = torch.cat([clip.y for clip in clips["test"]])
        return recognizer.probabilities(clips["test"])[range(len(labels)), labels].mean()

    assert compute_mean_probability() > 0.8
    monkeypatch.setattr(LabelAdaptation, "forward", lambda self, logits, is_rotated: logits)
    assert compute_mean_probability() < 0.65
