"""Targets and extra attributes in the dataset store."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.loader import DataLoader

from pyg_skeleton import evaluate, train
from pyg_skeleton.datasets import Sample, SkeletonDataset
from tests.support import ARM, TINY, random_clip

TARGETS = {
    "float": lambda frames: torch.rand(1),
    "whole float": lambda frames: torch.tensor([float(frames)]),
    "vector": lambda frames: torch.rand(1, 3, dtype=torch.float64),
    "multi-hot": lambda frames: torch.rand(1, 4) > 0.5,
    "per-frame class": lambda frames: torch.randint(-1, 5, (1, frames)),
    "per-frame vector": lambda frames: torch.rand(frames, 2),
}


@pytest.mark.parametrize("name", TARGETS)
def test_targets_round_trip(name):
    clips = [random_clip(ARM, frames=frames) for frames in (5, 1, 7)]
    for clip in clips:
        clip.y = TARGETS[name](clip.num_frames)
    dataset = SkeletonDataset(clips)
    assert (dataset.labels, dataset.class_names) == ([-1] * 3, [])
    for actual, expected in zip(dataset, clips, strict=True):
        assert_close((actual.x, actual.y), (expected.x, expected.y), rtol=0, atol=0)


def test_targets_and_attributes_batch():
    clips = [random_clip(ARM, y=[i, 0.5]) for i in range(3)]
    for clip, age in zip(clips, (30, 40, 50), strict=True):
        clip.age = age
    [batch] = DataLoader(SkeletonDataset(clips), batch_size=3)
    assert batch.y.tolist() == [[0, 0.5], [1, 0.5], [2, 0.5]]
    assert batch.age.tolist() == [30, 40, 50]


def test_attributes_round_trip_through_the_cache(tmp_path):
    features = torch.randn(4, 3)
    tensors = {
        "features": features,
        "view": features.T,
        "flag": torch.tensor(True),
        "half": features.bfloat16(),
        "empty": torch.empty(0, 2),
        "array": np.arange(6, dtype=np.uint8).reshape(2, 3)[:, ::-1],
    }
    values = {"site": "Zürich", "trial": np.int64(3), "tags": {"a:b": [1, 2.5, None]}}

    class AnnotatedDataset(SkeletonDataset):
        def describe(self, path):
            return Sample(path.stem)

        def read_clip(self, path):
            read_paths.append(path)
            return random_clip(ARM, y=0.25).update(tensors | values)

    read_paths = []
    (tmp_path / "a.dat").touch()
    for _ in range(2):
        dataset = AnnotatedDataset(tmp_path)
        dataset[0].features += 1  # Must not modify the store.
        clip = dataset[0]
        assert_close(
            {name: clip[name] for name in tensors},
            tensors | {"array": tensors["array"].copy()},
            rtol=0,
            atol=0,
        )
        assert {name: clip[name] for name in values} == values
        assert isinstance(clip.array, np.ndarray) and clip.y.tolist() == [0.25]
    assert len(read_paths) == 1


def test_attributes_that_would_need_pickle_are_reported():
    clip = random_clip(ARM).update({"path": Path("a"), "objects": np.array([print]), "age": 30})
    dataset = SkeletonDataset([clip])
    assert "path" not in dataset[0] and "objects" not in dataset[0] and dataset[0].age == 30
    assert {note.split("'")[1] for note in dataset.notes} == {"path", "objects"}


def test_split_and_subject_move_to_the_sample():
    clip = random_clip(ARM).update({"split": "test", "subject": "ann"})
    dataset = SkeletonDataset([clip])
    assert dataset.samples == [Sample("0", -1, "test", "ann")]
    assert "split" not in dataset[0] and clip.split == "test"


def test_digest_depends_only_on_the_coordinates():
    clip = random_clip(ARM, persons=2, y=0.5).update({"age": 30})
    expected = hashlib.sha256(clip.to_array().numpy().tobytes()).hexdigest()[:16]
    assert SkeletonDataset([clip]).digests == [expected]


def test_attributes_that_cannot_be_batched_do_not_affect_training(tmp_path):
    clips = [random_clip(ARM, frames=4 + i, y=i % 2) for i in range(4)]
    for clip in clips[1:]:
        clip.force = torch.rand(1, clip.num_frames)
    recognizer = train(clips, tmp_path, **TINY)
    assert evaluate(recognizer, clips)["clips"] == 4
