import json
import os
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.io import loadmat
from torch_geometric.loader import DataLoader

import pyg_skeleton.transforms as T
from pyg_skeleton import InputError, read
from pyg_skeleton.datasets import (
    NWUCLA,
    SBU,
    UTDMHAD,
    SkeletonDataset,
    cache_key,
    open_dataset,
    store,
)
from tests.support import ARM, random_clip


def save_clips(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        with (directory / name).open("wb") as file:
            np.save(file, torch.randn(len(name), 3, 3).numpy())
    return directory


class ReadCountingDataset(SkeletonDataset):
    def read_clip(self, path):
        READ_LOG.append(path.name)
        return super().read_clip(path)


READ_LOG = []


def test_variable_length_clips_round_trip():
    clips = [random_clip(ARM, n, 3 * n, missing=0.2, y=n, fps=10 * n) for n in (1, 3, 2)]
    dataset = pickle.loads(pickle.dumps(SkeletonDataset(iter(clips))))
    for actual, original in zip(dataset, clips, strict=True):
        assert all(
            actual[key].equal(original[key]) for key in ("x", "score", "edge_attr", "y", "fps")
        )
    dataset[0].x += 1
    assert dataset[0].x.equal(clips[0].x)


def test_class_directories_with_mixed_case_and_hidden_files(tmp_path):
    save_clips(
        tmp_path,
        "Train/wave/a.npy",
        "Train/bow/day 1/b.NPY",
        "TEST/Wave/a.npy",
        "Train/bow/._b.npy",
    )
    (tmp_path / "Train/bow/Thumbs.db").write_text("junk")
    train = SkeletonDataset(tmp_path, ARM, "train", T.Resample(4))
    test = SkeletonDataset(tmp_path, ARM, "test")
    assert train.class_names == test.class_names == ["bow", "wave"]
    assert (train.labels, test.labels) == ([0, 1], [1])
    np.testing.assert_array_equal(test[0].to_array()[0], np.load(tmp_path / "TEST/Wave/a.npy"))
    assert next(iter(DataLoader(train, batch_size=2, num_workers=1))).x.shape == (6, 4, 3)
    assert pickle.loads(pickle.dumps(test))[0].x.equal(test[0].x)


def test_the_cache_is_used_but_never_stale(tmp_path):
    save_clips(tmp_path, "a/1.npy", "b/2.npy")
    READ_LOG.clear()
    before = ReadCountingDataset(tmp_path, ARM)
    ReadCountingDataset(tmp_path, ARM, "train")
    assert READ_LOG == ["1.npy", "2.npy"]

    path = tmp_path / "a/1.npy"
    status = path.stat()
    np.save(path, -np.load(path))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert ReadCountingDataset(tmp_path, ARM)[0].x.equal(-before[0].x)
    assert len(ReadCountingDataset(save_clips(tmp_path, "b/3.npy"), ARM)) == 3
    path.unlink()
    assert ReadCountingDataset(tmp_path, ARM).class_names == ["b"]
    assert sorted(p.name for p in tmp_path.rglob("*")) == ["2.npy", "3.npy", "a", "b"]


def test_changing_a_subclass_attribute_invalidates_the_cache(tmp_path):
    class ScaledDataset(SkeletonDataset):
        factor = 1

        def read_clip(self, path):
            clip = read(path, ARM)
            x, score = clip.poses()
            return clip.with_poses(x * self.factor, score)

    unscaled = ScaledDataset(save_clips(tmp_path, "a/1.npy"))[0].x
    ScaledDataset.factor = 2
    assert ScaledDataset(tmp_path)[0].x.equal(2 * unscaled)


@pytest.mark.parametrize("name", ["clips.bin", "index.json"])
def test_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch, name):
    monkeypatch.setenv("PYG_SKELETON_CACHE", str(tmp_path / "cache"))
    directory = save_clips(tmp_path / "clips", "a/1.npy")
    expected = SkeletonDataset(directory, ARM)[0].x
    [path] = store.get_cache_directory().rglob(name)
    path.write_bytes(path.read_bytes()[:20])
    assert SkeletonDataset(directory, ARM)[0].x.equal(expected)


def test_an_index_with_another_schema_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("PYG_SKELETON_CACHE", str(tmp_path / "cache"))
    directory = save_clips(tmp_path / "clips", "a/1.npy")
    expected = SkeletonDataset(directory, ARM)[0].x
    [path] = store.get_cache_directory().rglob("index.json")
    original = path.read_text()
    index = json.loads(original)
    index["entries"] = [entry[:-1] for entry in index["entries"]]
    path.write_text(json.dumps(index))
    assert SkeletonDataset(directory, ARM)[0].x.equal(expected)
    assert path.read_text() == original


def test_changing_a_builtin_reader_invalidates_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache_key, "_PACKAGE_DIRECTORY", tmp_path)
    directory = save_clips(tmp_path / "clips", "a/1.npy")
    module = tmp_path / "io/formats/arrays.py"
    module.parent.mkdir(parents=True)
    READ_LOG.clear()
    for source in "version = 1", "version = 1", "version = 2":
        module.write_text(source)
        ReadCountingDataset(directory, ARM)
    assert READ_LOG == ["1.npy"] * 2


def test_all_bad_files_are_listed_at_once(tmp_path):
    save_clips(tmp_path, "a/good.npy")
    (tmp_path / "a/empty.npy").touch()
    np.save(tmp_path / "a/no_person.npy", np.zeros((4, 3, 3)))
    np.save(tmp_path / "a/objects.npy", np.array([print]))
    np.save(tmp_path / "a/wide.npy", np.ones((4, 9, 3)))
    with pytest.raises(
        InputError, match=r"4 of 5 files.*is empty.*no person detected.*objects.npy.*9 joints"
    ):
        SkeletonDataset(tmp_path, ARM)


def test_invalid_arguments_raise_input_error(tmp_path):
    save_clips(tmp_path, "a/1.npy")
    for call, message in [
        (lambda: SkeletonDataset(tmp_path), "set layout"),
        (lambda: SkeletonDataset(tmp_path, ARM, "val"), "no val split"),
        (lambda: SkeletonDataset(tmp_path / "a", ARM), "not in a class directory"),
        (lambda: SkeletonDataset([random_clip(), random_clip(coords=2)]), "3-D.*2-D"),
        (lambda: open_dataset("ntu60"), "--root"),
        (lambda: open_dataset("nw-ucla", tmp_path), "download the data from"),
        (lambda: open_dataset("ucla", tmp_path), "nw-ucla"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_hold_out_groups_by_subject(motions):
    remaining, held_out = motions.hold_out(0.25)
    subjects = [{sample.subject for sample in subset.samples} for subset in (remaining, held_out)]
    assert (len(subjects[0]), len(subjects[1]), subjects[0] & subjects[1]) == (6, 2, set())


def test_hold_out_without_subjects_is_stratified():
    dataset = SkeletonDataset(random_clip(ARM, y=y) for y in [0] * 20 + [1] * 5 + [2])
    assert Counter(dataset.hold_out(0.2)[1].labels) == {0: 4, 1: 1}


def test_nw_ucla(shared):
    dataset = NWUCLA(shared / "data/nw_ucla")
    train, test = dataset.subset("train"), dataset.subset("test")
    assert (len(train), len(test), set(test.labels)) == (1020, 464, set(range(10)))
    assert len(set(test.digests) & set(train.digests)) == 95
    clip = test[[s.sample_id for s in test.samples].index("a05_s01_e00_v03")]
    assert dataset.class_names[clip.y] == "sit down"
    assert clip.x[0, 0].tolist() == pytest.approx([-0.596455, 0.394015, 2.70338])


def test_utd_mhad(shared):
    dataset = UTDMHAD(shared / "data/utd_mhad")
    assert [len(dataset.subset(split)) for split in ("train", "test")] == [431, 430]
    raw = loadmat(shared / f"data/utd_mhad/Skeleton/{dataset[0].sample_id}.mat")["d_skel"]
    np.testing.assert_allclose(dataset[0].x, raw.transpose(0, 2, 1), rtol=1e-6)
    assert (dataset[0].sample_id, dataset.labels[0]) == ("a10_s1_t1_skeleton", 9)


def test_sbu(shared):
    pairs = sorted(path.name for path in (shared / "data/sbu").iterdir())
    folds = ["1 9 15 19", "5 7 10 16", "2 3 20 21", "4 6 8 11", "12 13 14 17 18"]
    for fold, numbers in enumerate(folds, start=1):
        dataset = SBU(shared / "data/sbu", protocol=fold)
        test_subjects = {sample.subject for sample in dataset.subset("test").samples}
        assert (len(dataset), test_subjects) == (282, {pairs[int(n) - 1] for n in numbers.split()})
    clip = next(clip for clip in dataset if clip.sample_id == "s01s03/03/001")
    row = (
        (shared / "data/sbu/s01s03/03/001/skeleton_pos.txt").read_text().splitlines()[1].split(",")
    )
    assert clip.x[:, 1].flatten().tolist() == pytest.approx(list(map(float, row[1:])))


def test_up_converts_clips_in_memory():
    clip = random_clip(ARM)
    assert SkeletonDataset([clip], up="z")[0].x.equal(clip.x[..., [0, 2, 1]])
