import gzip
import io
import json
import pickle
import threading
import zipfile
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pyg_skeleton.transforms as T
from pyg_skeleton import InputError, Layout, evaluate, info, load, train
from pyg_skeleton.cli import main
from pyg_skeleton.datasets import NTURGBD, NTURGBD120, SkeletonDataset, build
from tests.support import (
    ARM,
    TINY,
    encode_csv_variants,
    format_ntu_skeleton,
    random_clip,
    save_class_directories,
)


@pytest.fixture
def open_manifest(tmp_path):
    """Opens a manifest of recordings r0 to r9, whose x coordinate is the frame index plus 1."""
    for i in range(10):
        x = np.ones((2, 100, 3, 2)) * (i + 1)
        x[..., 0] = np.arange(1, 101)[:, None]
        np.save(tmp_path / f"r{i}.npy", x)

    def write_and_open(text, **options):
        (tmp_path / "list.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return SkeletonDataset(tmp_path / "list.csv", ARM, **options)

    return write_and_open


def get_spans(dataset):
    return [(dataset.class_names[c.y], int(c.x[0, 0, 0]) - 1, int(c.x[0, -1, 0])) for c in dataset]


def test_manifest_csv_dialects(open_manifest):
    text = "path,label,split,start_seconds,end_seconds,fps\n"
    text += "r0.npy,wave,train,0.5,2,10\nr1.npy,bow,Test,1,,10\n"
    for variant in (text, *encode_csv_variants(text)):
        dataset = open_manifest(variant)
        assert get_spans(dataset) == [("wave", 5, 20), ("bow", 10, 100)]
        assert [sample.split for sample in dataset.samples] == ["train", "test"]


def test_manifest_time_units(open_manifest):
    assert get_spans(open_manifest("path,label,start,end\nr0.npy,a,3f,0:01.5", fps=20)) == [
        ("a", 3, 30)
    ]
    assert get_spans(open_manifest("path,label,start,end\nr0.npy,a,3,4", unit="frames")) == [
        ("a", 3, 4)
    ]
    assert get_spans(open_manifest("path,label,start,end\nr0.npy,a,5E-01S,1e1f", fps=10)) == [
        ("a", 5, 10)
    ]
    with pytest.raises(InputError, match="row 2: '3' could be frames or seconds"):
        open_manifest("path,label,start,end\nr0.npy,a,3,4")
    with pytest.raises(InputError, match="row 2: seconds need a frame rate"):
        open_manifest("path,label,start,end\nr0.npy,a,3s,4s")


def test_windows_background_and_tracks(open_manifest):
    text = "path,label,track,start_frame,end_frame\nr0.npy,a,1,20,65\nr0.npy,b,1,65,70"
    dataset = open_manifest(text, window=20, background="none")
    assert get_spans(dataset) == [
        ("a", 20, 40),
        ("a", 40, 60),
        ("b", 65, 70),
        ("none", 0, 20),
        ("none", 70, 90),
    ]
    assert {clip.track_names for clip in dataset} == {("1",)}
    assert dataset.notes["frames dropped after the last complete window"] == 15


def test_all_invalid_rows_are_reported(open_manifest):
    rows = [
        "r0.npy,a,0,50,",
        "r0.npy,b,49,60,",
        "r1.npy,a,90,101,",
        "r2.npy,a,0,9,7",
        "gone.npy,a,0,9,",
    ]
    with pytest.raises(
        InputError, match=r"row 3 overlaps row 2.*row 4: frames 90.*row 5: no track.*row 6: no such"
    ):
        open_manifest("\n".join(["path,label,start_frame,end_frame,track", *rows]))


def test_automatic_split_groups_by_subject_and_recording(open_manifest):
    rows = [
        f"r{i}.npy,{c},{f's{i // 2}' * (i < 6)},{t},{t + 9}"
        for i in range(10)
        for c, t in [("a", 0), ("b", 20)]
    ]
    samples = open_manifest("\n".join(["path,label,subject,start_frame,end_frame", *rows])).samples
    group_splits = {(sample.subject or sample.recording, sample.split) for sample in samples}
    assert len(group_splits) == 7 and Counter(sample.split for sample in samples)["test"] == 4


def test_changing_a_manifest_or_its_files_invalidates_the_cache(open_manifest, tmp_path):
    text = "path,label\nr0.npy,a"
    open_manifest(text)
    np.save(tmp_path / "r0.npy", np.ones((7, 3, 2)))
    assert get_spans(SkeletonDataset(tmp_path / "list.csv", ARM)) == [("a", 0, 1)]
    assert get_spans(open_manifest(text.replace(",a", ",b"))) == [("b", 0, 1)]


def test_skip_bad_works_in_parallel_and_caches_its_diagnostics(motions, tmp_path, monkeypatch):
    monkeypatch.setattr(build, "_MIN_PARALLEL_JOBS", 2)
    directory = save_class_directories(tmp_path, motions)
    (directory / "train/wave/broken.json").write_text("{")
    (directory / "train/wave/video.mp4").write_text("video")
    with pytest.raises(InputError, match=r"skip_bad.*broken\.json"):
        SkeletonDataset(directory, "h36m")
    for _ in range(2):
        dataset = SkeletonDataset(directory, "h36m", skip_bad=True)
        assert sorted(dataset.digests) == sorted(motions.digests)
        assert "broken.json" in str(dataset.notes) and "files ignored" in str(dataset.notes)


def test_pyskl_protocols(tmp_path):
    clips = [
        {"frame_dir": n, "label": i, "keypoint": np.ones((2, 5, 25, 3)) * [[[[i + 1]]], [[[0]]]]}
        for i, n in enumerate("abc")
    ]
    splits = {"xsub_train": ["a", "b"], "xsub_val": ["c"], "xview_train": ["c"], "xview_val": ["a"]}
    path = tmp_path / "ntu.pkl"
    path.write_bytes(pickle.dumps({"split": splits, "annotations": clips}))
    with pytest.raises(InputError, match="xsub, xview"):
        SkeletonDataset(path)
    dataset = SkeletonDataset(path, protocol="xview")
    assert [(s.sample_id, s.label, s.split) for s in dataset.samples] == [
        ("a", 0, "test"),
        ("c", 2, "train"),
    ]
    assert dataset[0].num_persons == 1 and "no split of the protocol" in str(dataset.notes)


def test_ctr_gcn_archive(tmp_path):
    x = np.zeros((1, 300, 150), np.float32)
    x[0, :9, :75] = np.random.default_rng(0).normal(size=(9, 75))
    np.savez(
        tmp_path / "NTU.npz",
        x_train=np.empty(0),
        y_train=np.empty(0),
        x_test=x,
        y_test=np.eye(60)[[7]],
    )
    [clip] = SkeletonDataset(tmp_path / "NTU.npz", split="test")
    assert_allclose(clip.to_array(), x[:, :9, :75].reshape(1, 9, 25, 3))
    assert clip.y == 7


def test_ntu_split_sizes(shared):
    names = gzip.decompress((shared / "data/ntu_lists/ntu120_names.txt.gz").read_bytes())
    paths = list(map(Path, names.decode().split()))
    sizes = {}
    for cls in (NTURGBD, NTURGBD120):
        dataset = cls.__new__(cls)
        for dataset.protocol in cls.protocols:
            counts = Counter(
                s.split for s in map(dataset.describe, paths) if s.label < len(cls.class_names)
            )
            sizes[cls.name, dataset.protocol] = counts["train"], counts["test"]
    assert list(sizes.values()) == [(40091, 16487), (37646, 18932), (63026, 50919), (54468, 59477)]


def test_ntu_drops_missing_skeletons(tmp_path):
    for name, bodies in [
        ("P001R001A001", 1),
        ("P003R001A002", 1),
        ("P001R001A003", 1),
        ("P001R001A004", 0),
        ("P001R001A061", 1),
    ]:
        (tmp_path / f"S001C001{name}.skeleton").write_text(
            format_ntu_skeleton([{"1": np.ones((25, 3))} if bodies else {}])
        )
    (tmp_path / "NTU_RGBD_samples_with_missing_skeletons.txt").write_text(
        "A header.\n\nS001C001P001R001A003\n"
    )
    assert [(s.label, s.split) for s in NTURGBD(tmp_path).samples] == [(0, "train"), (1, "test")]
    assert NTURGBD120(tmp_path).labels == [0, 60, 1]


def test_downloads_from_a_loopback_server(tmp_path, monkeypatch):
    archive = io.BytesIO()
    array = io.BytesIO()
    requests = []
    np.save(array, np.ones((4, 3, 2)))
    with zipfile.ZipFile(archive, "w") as content:
        content.writestr("wave/a.npy", array.getvalue())
        content.writestr("../../../escaped.md", "text")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200 if self.path == "/data.zip" else 404)
            self.end_headers()
            self.wfile.write(archive.getvalue())

    def open_benchmark(name, path, known_hash=None):
        attributes = {
            "name": name,
            "url": f"http://127.0.0.1:{server.server_port}{path}",
            "known_hash": known_hash,
        }
        return type(name, (SkeletonDataset,), attributes)(layout=ARM)

    monkeypatch.setenv("PYG_SKELETON_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            assert [open_benchmark("good", "/data.zip").class_names for _ in range(2)] == [
                ["wave"]
            ] * 2
            assert requests == ["/data.zip"]
            for arguments in [("gone", "/gone.zip"), ("altered", "/data.zip", "md5:00")]:
                with pytest.raises(
                    InputError, match=r"download http://127.*extract it to .*--root"
                ):
                    open_benchmark(*arguments)
        finally:
            server.shutdown()
    assert list(tmp_path.rglob("escaped.md")) == [tmp_path / "downloads/good/escaped.md"]


def test_info_on_a_dataset(motions, tmp_path, capsys):
    directory = save_class_directories(tmp_path, motions)
    (directory / "test/wave/copy.npy").write_bytes(
        next((directory / "train/wave").iterdir()).read_bytes()
    )
    result = info(directory, layout="h36m")
    assert (result["clips"], result["classes"]["wave"]) == (97, {"train": 12, "test": 5})
    assert [group[0] for group in result["duplicates_across_splits"]] == ["test/wave/copy"]
    for path, expected in [
        (directory, "Duplicates across splits: 1"),
        (directory / "test/wave/copy.npy", "Persons: 1"),
    ]:
        assert main(["info", str(path), "--layout", "h36m"]) == 0
        assert expected in capsys.readouterr().out


def test_reading_options_are_saved_and_used_at_prediction(motions, tmp_path):
    directory = save_class_directories(tmp_path / "clips", motions)
    train(directory, tmp_path / "run", layout="h36m", max_persons=1, **TINY)
    recognizer = load(tmp_path / "run")
    single_person = motions[0].to_array()
    np.save(
        tmp_path / "two.npy",
        torch.cat([single_person, single_person.masked_fill(single_person > 1, torch.nan) + 3]),
    )
    assert (
        recognizer.predict(tmp_path / "two.npy").scores == recognizer.predict(single_person).scores
    )
    assert json.loads((tmp_path / "run/config.json").read_text())["reading"]["max_persons"] == 1


def test_predict_accepts_any_layout_with_the_required_joints(tmp_path):
    upper_body = Layout("upper", ["nose", "left_wrist", "right_wrist"], [(0, 1), (0, 2)])
    recognizer = train(
        [random_clip("coco17", coords=2, y=y) for y in (0, 1)], tmp_path, layout=upper_body, **TINY
    )
    for layout, coords, joints in [("body25", 2, [0, 7, 4]), ("mediapipe33", 3, [0, 15, 16])]:
        clip = random_clip(layout, coords=coords)
        assert (
            recognizer.predict(clip).scores
            == recognizer.predict(clip.to_array()[:, :, joints, :2]).scores
        )
    with pytest.raises(InputError, match=r"'upper'.*'ntu'.*lacks nose"):
        recognizer.predict(random_clip("ntu"))


@pytest.mark.parametrize(
    "unit", [(1, 1), (1000, 1000), (300, -300)], ids=["meters", "millimeters", "pixels"]
)
def test_training_is_invariant_to_units_and_y_direction(motions, tmp_path, unit):
    rescale = T.Pipeline([T.peers.Affine([*unit, unit[0]], [500, 400, 0])])
    clips = motions.with_transform(rescale)
    recognizer = train(list(clips.subset("train")), tmp_path, **TINY | {"epochs": 15})
    assert evaluate(recognizer, list(clips.subset("test")))["top1"] > 0.8
