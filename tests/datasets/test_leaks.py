"""Frames that a run was trained on never count as held out."""

import json
import logging
import shutil

import numpy as np
import pytest

from pyg_skeleton import InputError, SkeletonData, evaluate, train
from pyg_skeleton.action.training_record import TrainingRecord
from pyg_skeleton.datasets import SkeletonDataset
from tests.datasets.test_dataset import save_clips
from tests.support import ARM, TINY

HEADER = "path,label,start_frame,end_frame"


def write_manifest(path, names, shift=0):
    rows = [
        f"{name},{label},{start + shift},{start + shift + 20}"
        for name in names
        for label, start in [("a", 0), ("b", 30)]
    ]
    path.write_text("\n".join([HEADER, *rows]))
    return path


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    """Recordings 0.npy to 2.npy, and a run that was trained on the first two."""
    directory = tmp_path_factory.mktemp("leaks")
    for i in range(3):
        np.save(directory / f"{i}.npy", np.random.default_rng(i).normal(size=(100, 3, 2)))
    rows = ["0.npy,a,0,20", "0.npy,b,30,50", "1.npy,a,0,20", "1.npy,b,30,50"]
    lines = [f"{HEADER},split", *(f"{row},train" for row in rows)]
    (directory / "train.csv").write_text("\n".join(lines))
    train(directory / "train.csv", directory / "run", layout=ARM, **TINY)
    return directory


@pytest.fixture
def directory(original_directory, tmp_path):
    return shutil.copytree(original_directory, tmp_path / "copy")


def get_counts(directory, manifest, **options):
    metrics = evaluate(directory / "run", manifest, **options)
    return metrics["split"], metrics["clips"], metrics["overlap"]


@pytest.mark.parametrize("has_recordings", [True, False], ids=["current", "0.4.0"])
def test_moved_rows_and_other_windows_are_not_held_out(directory, has_recordings):
    if not has_recordings:
        path = directory / "run/trained_on.json"
        path.write_text(json.dumps({"clips": json.loads(path.read_text())["clips"]}))
    manifest = write_manifest(directory / "list.csv", ["0.npy", "1.npy", "2.npy"], shift=1)
    assert get_counts(directory, manifest) == ("held-out", 2, 0)
    assert get_counts(directory, manifest, window=10) == ("held-out", 4, 0)
    assert get_counts(directory, manifest, split="all") == ("all", 6, 4)
    # Intervals are half-open, so frames 50 to 70 are unseen.
    assert get_counts(directory, write_manifest(manifest, ["0.npy"], shift=50)) == ("all", 2, 0)


def test_renamed_and_converted_recordings_are_not_held_out(directory):
    (directory / "0.npy").rename(directory / "renamed.npy")
    np.savez(directory / "converted.npz", x=np.load(directory / "1.npy"))
    names = ["renamed.npy", "converted.npz", "2.npy"]
    manifest = write_manifest(directory / "list.csv", names, shift=1)
    assert get_counts(directory, manifest) == ("held-out", 2, 0)
    assert evaluate(directory / "run", manifest, timeline=True)["recordings"] == 1

    (directory / "clips/a").mkdir(parents=True)
    shutil.copy(directory / "renamed.npy", directory / "clips/a")
    assert get_counts(directory, directory / "clips") == ("all", 1, 1)


def test_a_trimmed_and_renamed_copy_is_not_held_out(directory):
    x = np.load(directory / "0.npy")
    np.save(directory / "trimmed.npy", x[13:90])  # Rows: frames 13 to 33, and 43 to 63.
    np.save(directory / "unseen.npy", x[50:])
    manifest = write_manifest(directory / "list.csv", ["trimmed.npy", "unseen.npy"])
    assert get_counts(directory, manifest) == ("held-out", 2, 0)
    assert get_counts(directory, manifest, split="all") == ("all", 4, 2)
    assert evaluate(directory / "run", manifest, timeline=True)["recordings"] == 1


def build_dataset(arrays):
    return SkeletonDataset([SkeletonData.from_array(x, "coco17") for x in arrays])


def test_every_window_that_shares_two_poses_with_a_training_clip_is_seen():
    x = np.random.default_rng(0).normal(size=(2, 100, 17, 2))
    record = TrainingRecord.from_dataset(build_dataset([x[:, 30:70]]))
    windows = build_dataset(x[1, start : start + 9] for start in range(90))
    shared_counts = [min(start + 9, 70) - max(start, 30) for start in range(90)]
    assert record.find_seen(windows) == [count >= 2 for count in shared_counts]
    assert len(record.motion_hashes) == 2 * 6


def test_still_and_missing_poses_do_not_identify_a_recording():
    arrays = np.random.default_rng(0).normal(size=(2, 80, 17, 2))
    arrays[:, :40] = arrays[0, 0]  # A common rest pose, with joints that drop out.
    arrays[:, 20:40:2, :9] = np.nan
    arrays[:, 40:60] = np.nan
    record = TrainingRecord.from_dataset(build_dataset(arrays[:1]))
    assert record.find_seen(build_dataset([arrays[0, 1:], arrays[1]])) == [True, False]


def test_fine_tuning_inherits_the_record(directory, caplog):
    rows = ["2.npy,a,0,20,ann,train", "2.npy,b,30,50,ann,train", "2.npy,a,60,80,bob,test"]
    (directory / "tune.csv").write_text("\n".join([f"{HEADER},subject,split", *rows]))
    with caplog.at_level(logging.INFO):
        train(
            directory / "tune.csv",
            directory / "run",
            init=directory / "run",
            overwrite=True,
            **TINY,
        )
    assert {"Subjects in train: ann", "Subjects in test: bob"} <= set(caplog.messages)
    manifest = write_manifest(directory / "list.csv", ["0.npy", "2.npy"], shift=1)
    assert get_counts(directory, manifest) == ("all", 4, 4)


@pytest.mark.parametrize("has_manifest", [False, True])
def test_files_of_one_recording_stay_in_one_split(tmp_path, has_manifest):
    scorer = "DLC_resnet50_micesJan1shuffle1_500"
    suffixes = ["", "_filtered", scorer, f"{scorer}_el_filtered"]
    names = [f"walk/video{i}{suffix}.npy" for i in range(10) for suffix in suffixes]
    root = save_clips(tmp_path, *names)
    if has_manifest:
        root = tmp_path / "list.csv"
        root.write_text("\n".join(["path,label", *(f"{name},walk" for name in names)]))
    test_ids = [sample.sample_id for sample in SkeletonDataset(root, ARM, "test").samples]
    assert (len(test_ids), len({name[: len("walk/video0")] for name in test_ids})) == (8, 2)


def test_files_of_one_recording_in_two_splits_raise(tmp_path):
    save_clips(tmp_path, "train/a/1.npy", "train/a/1_filtered.npy", "test/a/1.npy")
    assert len(SkeletonDataset(tmp_path, ARM)) == 3
    save_clips(tmp_path, "train/a/2.npy", "test/a/2_filtered.npy")
    with pytest.raises(InputError, match="test/a/2_filtered and train/a/2 are files of one"):
        SkeletonDataset(tmp_path, ARM)


def test_a_recording_in_two_formats_is_one_clip_or_in_one_split(tmp_path):
    # The format is detected by content, so only the names matter here.
    names = [f"walk/video{i}{suffix}" for i in range(10) for suffix in (".csv", ".h5")]
    save_clips(tmp_path, *names)
    assert [path.suffix for path in SkeletonDataset(tmp_path, ARM).recording_files] == [".csv"] * 10

    manifest = tmp_path / "list.csv"
    manifest.write_text("\n".join(["path,label", *(f"{name},walk" for name in names)]))
    splits = [sample.split for sample in SkeletonDataset(manifest, ARM).samples]
    assert splits[::2] == splits[1::2] and splits.count("test") == 4
