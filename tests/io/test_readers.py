"""Each format, on synthetic files."""

import json
import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pyg_skeleton import InputError, get_layout, read
from tests.support import ARM, encode_csv_variants, format_ntu_skeleton

X = np.random.default_rng(0).uniform(50, 400, (4, 17, 2)).round(2)
SCORE = np.full((4, 17), 0.9)
ROWS = np.dstack([X, SCORE])
NAMES = get_layout("coco17").joints


def format_table(header, rows):
    return "\n".join(",".join(map(str, row)) for row in [*header, *rows]) + "\n"


def format_yolo_line(t):
    return "0 0.5 0.5 0.2 0.4 " + " ".join(map(str, ROWS[t].flatten())) + " 0.88 7\n"


def build_yolo_json(t):
    return [
        {
            "name": "person",
            "keypoints": dict(zip(("x", "y", "visible"), ROWS[t].T.tolist(), strict=True)),
        }
    ]


FLAT_ROWS = [[t, *ROWS[t].flatten()] for t in range(4)]
TABLES = {
    "wide": format_table(
        [["frame", *(f"{n}_{a}" for n in NAMES for a in ("x", "y", "conf"))]], FLAT_ROWS
    ),
    "numbered": format_table([["", *(f"{a}{n}" for n in range(17) for a in "xyc")]], FLAT_ROWS),
    "long": format_table(
        [["frame", "joint", "x", "y", "score"]],
        [[t, n, *ROWS[t, v]] for t in range(4) for v, n in enumerate(NAMES)],
    ),
    "pandas": format_table([["", *range(51)]], FLAT_ROWS),
    "headerless": format_table([], [row[1:] for row in FLAT_ROWS]),
    "deeplabcut": format_table(
        [
            ["scorer"] + ["me"] * 51,
            ["bodyparts", *np.repeat(NAMES, 3)],
            ["coords"] + ["x", "y", "likelihood"] * 17,
        ],
        FLAT_ROWS,
    ),
}
FILES = {name: text.encode() for name, text in TABLES.items()} | {
    name: json.dumps(content).encode()
    for name, content in {
        "coco": [{"image_id": t, "keypoints": ROWS[t].flatten().tolist()} for t in range(4)],
        "yolo": list(map(build_yolo_json, range(4))),
        "mmpose": [
            {
                "frame_id": t + 1,
                "instances": [{"keypoints": X[t].tolist(), "keypoint_scores": SCORE[t].tolist()}],
            }
            for t in range(4)
        ],
    }.items()
}


def assert_expected_poses(clip):
    assert_allclose(clip.to_array()[0], X, rtol=1e-6)
    assert_allclose(clip.score, 0.9)


@pytest.mark.parametrize("name", FILES)
def test_formats_are_detected_by_content(tmp_path, name):
    (tmp_path / "clip.dat").write_bytes(FILES[name])
    assert_expected_poses(
        read(
            tmp_path / "clip.dat",
            "coco17" if name in ("numbered", "pandas", "headerless") else None,
        )
    )


@pytest.mark.parametrize("name", TABLES)
def test_csv_dialects(tmp_path, name):
    for variant in encode_csv_variants(TABLES[name]):
        (tmp_path / "clip.csv").write_bytes(variant)
        assert_expected_poses(read(tmp_path / "clip.csv", "coco17"))


def test_unicode_joint_names_and_scientific_notation(tmp_path):
    text = "Tête_X,tête_y,épaule_x,ÉPAULE_Y\n1.5E+02,2e-1,\u22123,4\n"
    (tmp_path / "a.csv").write_text(text, encoding="utf-8")
    clip = read(tmp_path / "a.csv")
    assert [name.casefold() for name in clip.layout.joints] == ["tête", "épaule"]
    assert_allclose(clip.x[:, 0], [[150, 0.2], [-3, 4]], rtol=1e-6)


def test_table_with_person_and_time_columns(tmp_path):
    (tmp_path / "a.csv").write_text(
        "time,person,nose x,nose y\n0,ann,1,2\n0,bo,3,4\n0.1,ann,5,6\n0.2,ann,,\n0.4,bo,7,8"
    )
    clip = read(tmp_path / "a.csv")
    assert (clip.track_names, clip.fps.item()) == (("ann", "bo"), 10)
    assert clip.x[..., 0].tolist() == [[1, 5, 0, 0, 0], [3, 0, 0, 0, 7]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a_x;a_y\n1;2\n1.234,5;3", "line 3 has '1.234,5'"),
        ("a_x,a_y\n1,2\n3", "line 3 has 1 cells"),
        ("a_x,a_y,b_x\n1,2,3", "'b' has no y"),
        ("frame,joint,x,y\n0,a,1,2\n0,a,3,4", "line 3 repeats"),
        ("frame,a_x,a_y\n0,1,2\n900000000000,1,2", "over the limit"),
        ("a_x,a_y\n", "no rows"),
        ("Dear diary", "not a known format"),
    ],
)
def test_invalid_tables_raise_input_error(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.csv")


def test_arrays(tmp_path):
    np.savez(tmp_path / "a.npz", keypoints=X, scores=SCORE, fps=25)
    np.save(tmp_path / "a.npy", ROWS)
    for name in ("a.npz", "a.npy"):
        assert_expected_poses(read(tmp_path / name, "coco17"))
    assert read(tmp_path / "a.npz", "coco17").fps == 25
    assert read(tmp_path / "a.npy", "coco17", channels="xyz").num_coords == 3
    np.save(tmp_path / "b.npy", np.ones((4, 25, 3)))
    with pytest.raises(InputError, match="set layout to: body25, ntu"):
        read(tmp_path / "b.npy")


@pytest.mark.parametrize(
    ("suffix", "write"),
    [("txt", format_yolo_line), ("json", lambda t: json.dumps(build_yolo_json(t)))],
)
def test_yolo_directories_preserve_empty_frames(tmp_path, suffix, write):
    for t, number in enumerate((1, 2, 9, 10)):
        (tmp_path / f"my video_{number}.{suffix}").write_text(write(t))
    (tmp_path / ".DS_Store").write_text("junk")
    clip = read(tmp_path)
    assert_allclose(clip.to_array()[0, [0, 1, 8, 9]], X, rtol=1e-6)
    assert not clip.score[:, 2:8].any() and clip.track_names == ("7" if suffix == "txt" else "0",)
    (tmp_path / f"other_3.{suffix}").write_text(write(0))
    with pytest.raises(InputError, match="mixes the frames"):
        read(tmp_path)


@pytest.mark.parametrize(
    "key", ["body_parts", "pose_keypoints", "pose_keypoints_2d", "pose_keypoints_3d"]
)
def test_openpose_versions_and_mapping_by_name(tmp_path, key):
    rows = np.random.default_rng(0).uniform(0.1, 1, (25, 3 + key.endswith("3d")))
    (tmp_path / "000_keypoints.json").write_text(
        json.dumps({"people": [{key: rows.flatten().tolist()}]})
    )
    assert_allclose(read(tmp_path).x[:, 0], rows[:, :-1], rtol=1e-6)
    assert_allclose(
        read(tmp_path, "coco17").x[[0, 1, 5, 16], 0], rows[[0, 16, 5, 11], :-1], rtol=1e-6
    )
    with pytest.raises(InputError, match=r"'ntu'.*'body25'"):
        read(tmp_path, "ntu")


@given(st.integers(0, 999))
def test_tracking_through_crossings_and_occlusions(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    path = tmp_path_factory.getbasetemp() / "crossing.json"
    trajectories = np.array([[(15 * t, 0), (607 - 15 * t, 0), (300, 900)] for t in range(41)])
    poses = trajectories[:, :, None] + X[0] / 2 + rng.normal(0, 1, (41, 3, 17, 2))
    detections = [
        (t, m) for t in range(41) for m in rng.permutation(3) if not (m == 2 and 10 < t < 25)
    ]
    path.write_text(
        json.dumps(
            [
                {"image_id": t, "keypoints": np.c_[poses[t, m], SCORE[0]].flatten().tolist()}
                for t, m in detections
            ]
        )
    )
    tracks = read(path).to_array().numpy()
    assert len(tracks) == 3
    for track in tracks:
        assert min(np.nanmax(np.abs(track - poses[:, m])) for m in range(3)) < 1e-3


def test_options_and_diagnostics(tmp_path, caplog):
    x = np.ones((3, 6, 3, 2)) * np.arange(1, 7)[:, None, None]
    score = np.ones((3, 6, 3))
    score[0, 2:] = 0
    score[1] = 0.5
    score[2, 2] = 0.2
    np.savez(tmp_path / "a.npz", x=x, score=score)
    clip = read(
        tmp_path / "a.npz",
        ARM,
        min_score=0.3,
        min_track=3,
        max_persons=1,
        max_gap=1,
        image_size=[4, 3],
    )
    assert (clip.track_names, clip.image_size, clip.x[0, :, 0].tolist()) == (
        ("2",),
        (4, 3),
        [1, 2, 3, 4, 5, 6],
    )
    for message in (
        "3 joints dropped",
        "1 short tracks",
        "1 persons dropped",
        "3 missing joints interpolated",
    ):
        assert message in caplog.text


def test_ntu_merges_tracks_and_drops_false_detections(tmp_path):
    body = np.random.default_rng(0).uniform(0, 1, (25, 3)) * (0.5, 1.7, 0.2)
    chair = body[:, [1, 0, 2]] + 3
    offset = np.array([2, 0, 0])
    frames = [
        {
            "72057594037931101": body + offset,
            "72057594037931102": chair,
            f"7205759403793110{3 + (t > 14)}": body + t / 50,
        }
        for t in range(30)
    ]
    path = tmp_path / "S001C001P001R001A050.skeleton"
    path.write_text(format_ntu_skeleton([{}, *frames]), newline="\r\n")
    clip = read(path)
    assert (clip.track_names, clip.y.item(), clip.num_frames) == (
        ("72057594037931103", "72057594037931101"),
        49,
        31,
    )
    assert_allclose(clip.to_array()[0, 1:], [body + t / 50 for t in range(30)], atol=1e-6)
    path.write_text(path.read_text()[:5000])
    with pytest.raises(InputError, match="truncated"):
        read(path)


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
def test_pickles_load_arrays_and_never_run_code(tmp_path, protocol):
    class CodeExecutingPayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    clip = {"keypoint": X[None], "keypoint_score": SCORE[None], "label": np.int64(1)}
    path = tmp_path / "a.pkl"
    path.write_bytes(pickle.dumps([clip], protocol))
    assert_expected_poses(read(path))
    for extra, message in [(CodeExecutingPayload(), "mkdir"), (np.array([None]), "dtype object")]:
        path.write_bytes(pickle.dumps([clip | {"extra": extra}], protocol))
        with pytest.raises(InputError, match=message):
            read(path)
    assert not (tmp_path / "ran").exists()
