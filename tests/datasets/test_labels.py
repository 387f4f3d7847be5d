"""Labels from table columns and directories, and labels of other tasks."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyg_skeleton import InputError, evaluate, info, train
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.datasets.labels import check_single_label
from tests.datasets.test_dataset import save_clips
from tests.datasets.test_manifests import ARM_COLUMNS
from tests.support import ARM, TINY, random_clip


def write_table(path, poses, **columns):
    rows = zip(*columns.values(), *poses.reshape(len(poses), -1).T, strict=True)
    lines = [",".join(map(str, row)) for row in rows]
    path.write_text("\n".join([",".join([*columns, ARM_COLUMNS]), *lines]))
    return path


def generate_motion(frame_count, seed=0):
    return 50 + np.random.default_rng(seed).normal(size=(frame_count, 3, 2)).cumsum(axis=0)


def test_runs_of_one_label_are_clips(tmp_path):
    poses = generate_motion(60)
    labels = np.repeat(["sit", "hop", "", "sit", "hop"], [10, 20, 5, 15, 10])
    path = write_table(tmp_path / "poses.csv", poses, label=labels)
    dataset = SkeletonDataset(path, ARM)
    assert (dataset.class_names, dataset.labels) == (["hop", "sit"], [1, 0, 1, 0])
    assert_allclose(dataset[2].to_array()[0], poses[35:50], rtol=1e-6)
    assert Counter(sample.split for sample in dataset.samples) == {"train": 2, "test": 2}
    assert info(path)["clips"] == 4

    windows = SkeletonDataset(path, ARM, window=5)
    assert len(windows) == 11
    assert len({(sample.recording, sample.split) for sample in windows.samples}) == 4


def test_a_tables_subjects_stay_in_one_split(tmp_path):
    labels = np.tile(np.repeat(["sit", "hop"], 6), 5)
    subjects = np.repeat(list("abcde"), 12)
    path = write_table(tmp_path / "poses.csv", generate_motion(60), label=labels, subject=subjects)
    subjects = info(path)["subjects"]
    assert (len(subjects["train"]), len(subjects["test"])) == (4, 1)


def test_a_directory_of_tables_is_split_by_file_name(tmp_path):
    for seed, name in enumerate(["train.csv", "test.csv"]):
        write_table(tmp_path / name, generate_motion(20, seed), label=np.repeat(["a", "b"], 10))
    assert info(tmp_path)["splits"] == {"train": 2, "test": 2}


@pytest.mark.parametrize("is_sorted", [True, False])
def test_a_table_of_still_poses_trains(tmp_path, is_sorted):
    rng = np.random.default_rng(0)
    is_bent = np.arange(100) >= 50 if is_sorted else rng.random(100) < 0.5
    poses = np.array([(5.0, 5), (6, 5), (7, 5)]) + rng.normal(0, 0.05, (100, 3, 2))
    poses[is_bent, 2] += (-1, 1)
    path = write_table(tmp_path / "poses.csv", poses, label=np.where(is_bent, "bent", "straight"))
    assert info(path)["frames"]["max"] == 1
    if is_sorted:
        train(path, tmp_path / "run", layout=ARM, **TINY | {"epochs": 8})
        metrics = evaluate(tmp_path / "run", path)
        assert (metrics["clips"], metrics["overlap"], metrics["top1"]) == (20, 0, 1)


def test_clips_of_per_frame_arrays(tmp_path):
    frames = np.random.default_rng(0).uniform(0.1, 0.9, (2, 2, 11, 3, 2))
    for label, take, frame in np.ndindex(frames.shape[:3]):
        (tmp_path / f"class{label}/{take}").mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / f"class{label}/{take}/{frame}.npy", frames[label, take, frame].ravel())
    dataset = SkeletonDataset(tmp_path, ARM)
    assert dataset.labels == [0, 0, 1, 1]
    assert_allclose(dataset[2].to_array()[0], frames[1, 0], rtol=1e-6)


def test_directories_beside_the_training_split_are_splits(tmp_path):
    save_clips(tmp_path, "train/a/1.npy", "eval/a/22.npy")
    dataset = SkeletonDataset(tmp_path, ARM)
    assert (dataset.class_names, [s.split for s in dataset.samples]) == (["a"], ["val", "train"])
    (tmp_path / "eval").rename(tmp_path / "holdout")
    with pytest.raises(InputError, match="holdout/ is next to the training split"):
        SkeletonDataset(tmp_path, ARM)


def test_splits_inside_class_directories(tmp_path):
    dataset = SkeletonDataset(save_clips(tmp_path, "a/test/1.npy", "a/train/2.npy"), ARM)
    assert [sample.split for sample in dataset.samples] == ["test", "train"]
    assert not dataset.automatic_split


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["0.73", "0.41", "0.5"], "regression"),
        (["walk,carry", "carry,walk"], "multi-label"),
        (["walk", "walk; carry"], "multi-label"),
        (["0.5", "1.5"] * 2, None),
        (["1", "2", "3"], None),
        (["kick, left", "kick, right", "punch, left", "walk", "walk+carry"], None),
    ],
)
def test_class_names_of_other_tasks_raise(tmp_path, labels, task):
    save_clips(tmp_path, *(f"{label}/{i}.npy" for i, label in enumerate(labels)))
    if task:
        with pytest.raises(InputError, match=task):
            train(tmp_path, tmp_path / "run", layout=ARM, **TINY)
    else:
        check_single_label(SkeletonDataset(tmp_path, ARM))


@pytest.mark.parametrize(("y", "task"), [(0.7, "regression"), ([0, 1, 1], "multi-label")])
def test_targets_of_other_tasks_raise(tmp_path, y, task):
    with pytest.raises(InputError, match=task):
        train([random_clip(y=y), random_clip(y=y)], tmp_path, **TINY)
