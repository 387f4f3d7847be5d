"""Generic tables and arrays, on synthetic files."""

import gzip
import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyg_skeleton import InputError, Layout, get_layout, read
from pyg_skeleton.io import table
from pyg_skeleton.io.read import read_recording
from pyg_skeleton.recipes import Reading
from tests.io.printed_options import read_as_printed

COCO = get_layout("coco17").joints
MEDIAPIPE = get_layout("mediapipe33").joints


def make_poses(num_frames, num_joints, num_coords=3):
    """Slowly moving poses. As in MediaPipe's output, x, y and z have different ranges."""
    rng = np.random.default_rng(num_joints)
    pose = rng.uniform([0.1, 0.6, -0.5], [0.3, 0.9, -0.1], (num_joints, 3))
    return (pose + 0.001 * np.arange(num_frames)[:, None, None])[..., :num_coords].round(4)


def append_channels(x, *values):
    return np.concatenate([x, np.broadcast_to(values, (*x.shape[:-1], len(values)))], axis=-1)


def flatten(x):
    return x.reshape(len(x), -1).tolist()


def name_columns(joints, axes):
    return [f"{joint}_{axis}" for joint in joints for axis in axes]


@pytest.fixture
def write(tmp_path):
    def write_file(content, header=None, delimiter=","):
        if isinstance(content, np.ndarray):
            np.save(tmp_path / "a.npy", content)
            return tmp_path / "a.npy"
        rows = [header, *content] if header else content
        text = "".join(delimiter.join(map(str, row)) + "\n" for row in rows)
        (tmp_path / "a.csv").write_text(text)
        return tmp_path / "a.csv"

    return write_file


def parse(path, layout=None, **options):
    return read_recording(path, layout and get_layout(layout), Reading(**options))


def assert_poses(clip, x):
    assert clip.num_persons == 1
    assert_allclose(clip.to_array()[0], x, rtol=1e-5)


def test_every_column_is_reported(write, caplog):
    x = make_poses(4, 17, 2)
    header = ["frame", *name_columns(COCO, "xy"), "bbox_x", "bbox_y", "angle", "class"]
    path = write([[t, *row, 1, 2, 90, "sit"] for t, row in enumerate(flatten(x))], header)
    recording = parse(path)
    roles = dict(recording.column_roles)
    assert list(roles) == header
    assert (roles["frame"], roles["nose_y"], roles["class"]) == (
        "frame",
        "y of joint nose",
        "label",
    )
    assert recording.annotations["label"].tolist() == ["sit"] * 4
    assert_poses(read(path), x)
    assert "ignored: bbox_x, bbox_y, angle" in caplog.text


def test_row_ids_are_not_persons(write):
    x = make_poses(6, 17, 2)
    rows = [[t + 1, *row] for t, row in enumerate(flatten(x))]
    assert_poses(read(write(rows, ["id", *name_columns(COCO, "xy")])), x)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["x1,y1,x2,y2", "1,2,3,4,5,6"], "line 2 has 6 cells under 4 headings"),
        (["Frame,Landmark,X,Y", "0,0,1,2,11,3,4"], "7 cells under 4 headings"),
        (["frame,a_x,a_y", '0,998,"1,200"', '1,"1,002","1,201"'], "line 3 has '1,002'"),
        (["frame,a_x,a_y,angle", "0,1,2,90", "1,2,90"], "line 3 has 3 cells, expected 4"),
        (["frame,time,a_x,a_y", "0,0.1,1,2", "1,0.2,1,2", "2,0,1,2"], "line 4, times decrease"),
        (["a_x\ta_y", "998\t5", "1,002\t6"], "thousands"),
    ],
)
def test_cells_are_never_dropped_or_rescaled(write, rows, message):
    with pytest.raises(InputError, match=message):
        read(write([[row] for row in rows]))


def test_stacked_joints(write):
    x = make_poses(3, 33)
    path = write(x.reshape(-1, 3).tolist(), ["Point_X", "Point_Y", "Point_Z"])
    assert_poses(read_as_printed(path, None, "33 rows"), x)
    assert_poses(read(write(x.reshape(-1, 3)), "mediapipe33"), x)


@pytest.mark.parametrize(("order", "description"), [([0, 1], "(x, y, score)"), ([1, 0], "(y, x")])
def test_normalized_coordinates_with_scores_are_ambiguous(write, order, description):
    x = make_poses(8, 17, 2)
    clip = read_as_printed(write(append_channels(x[..., order], 0.8)), "h36m", description)
    assert_poses(clip, x)
    assert_allclose(clip.score, 0.8)


def test_raw_movenet_output(write):
    x = make_poses(8, 17, 2)
    assert_poses(read(write(append_channels(x[..., ::-1], 0.8)[:, None, None]), "coco17"), x)


def test_array_axes(write):
    x = make_poses(8, 17, 2)
    assert_poses(read(write(x.transpose(1, 2, 0)), "coco17"), x)
    assert_poses(read_as_printed(write(x[:, None]), "coco17", "1 tracks and 8 frames"), x)


@pytest.mark.parametrize("classes", [[], ["sit"]])
def test_headerless_rows_after_file_names(write, classes):
    x = make_poses(4, 33) * 500
    rows = [[f"f{t}.jpg", *classes, *row] for t, row in enumerate(flatten(x))]
    path = write([line for row in rows for line in (row, classes)])
    assert_poses(read(path, "mediapipe33"), x)
    assert list(parse(path, "mediapipe33").annotations.get("label", [])) == classes * 4


def test_headerless_label_column(write):
    x = make_poses(4, 21, 2)
    path = write([[t // 2, *row] for t, row in enumerate(flatten(x))])
    assert_poses(read_as_printed(path, "hand21", "as label"), x)
    recording = parse(path, "hand21", columns={"label": 0})
    assert recording.annotations["label"].tolist() == ["0", "0", "1", "1"]


def test_headerless_time_and_joint_numbers(write):
    x = make_poses(4, 25)
    numbered = np.concatenate([np.broadcast_to(np.arange(25)[:, None], (4, 25, 1)), x], axis=-1)
    path = write([[5 + t / 30, *row] for t, row in enumerate(flatten(numbered))], delimiter="\t")
    clip = read_as_printed(path, "ntu", "as time")
    assert_poses(clip, x)
    assert clip.fps.item() == pytest.approx(30)


def test_flat_rows(write):
    x = make_poses(6, 21)
    assert_poses(read(write(x.reshape(6, -1)), "hand21"), x)
    assert_poses(read(write(flatten(x), [f"x{i}" for i in range(63)]), "hand21"), x)
    path = write(np.c_[x.reshape(6, -1), np.random.default_rng(0).normal(size=(6, 37))])
    assert_poses(read_as_printed(path, "hand21", "(x, y, z) in columns 0:63"), x)
    assert_poses(read_as_printed(write(x.swapaxes(1, 2).reshape(6, -1)), "hand21", "block"), x)


def test_long_tables(write):
    x = make_poses(4, 33)
    rows = [[t, v, *x[t, v, :2]] for t, v in np.ndindex(4, 33)]
    assert_poses(read(write(rows, ["Frame", "LandmarkID", "X", "Y"]), "mediapipe33"), x[..., :2])
    columns = {"frame": "Bild", "joint": 1, "x": "u", "y": -1}
    clip = read(write(rows, ["Bild", "Punkt", "u", "w"]), "mediapipe33", columns=columns)
    assert_poses(clip, x[..., :2])
    rows = [["sit", f"Landmark_{v}", *x[t, v], 0.9] for t, v in np.ndindex(4, 33)]
    del rows[7]
    x[0, 7] = np.nan
    assert_poses(read(write(rows, ["Pose", "Landmark", "X", "Y", "Z", "Visibility"])), x)


@pytest.mark.parametrize("index_name", ["frame", "iteration"])
def test_long_table_with_some_joints_and_a_row_without_one(write, index_name):
    x = make_poses(4, 33, 2)
    rows = [[t, v, *x[t, v]] for t in (0, 1, 3) for v in range(11, 33)]
    rows.insert(44, [2, "", "", ""])
    x[:, :11] = x[2] = np.nan
    clip = read(write(rows, [index_name, "id", "x", "y"]), "mediapipe33")
    assert_poses(clip, x if index_name == "frame" else x[[0, 1, 3]])


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ('"x{0}, y{0}, confidence{0}"', '"(tensor({}), tensor({}), 0.9)"'),
        ("kp{0}", '"[np.float32({}), np.float32({})]"'),
        ("kp{0}", "\"{{'x': {}, 'y': {}, 'score': 0.9}}\""),
    ],
)
def test_tuples_in_cells(write, header, cell):
    x = make_poses(3, 17, 2)
    rows = [[f"f{t}.jpg", *(cell.format(*point) for point in x[t])] for t in range(3)]
    assert_poses(read(write(rows, ["image", *map(header.format, range(1, 18))]), "coco17"), x)


def test_landmark_objects(tmp_path):
    x = make_poses(4, 33)
    keys = ("x", "y", "z", "visibility")
    poses = [[dict(zip(keys, p, strict=True)) for p in pose] for pose in append_channels(x, 0.9)]
    named_poses = [dict(zip(MEDIAPIPE, pose, strict=True)) for pose in poses]
    frames = [{"frame": t, "landmarks": pose} for t, pose in enumerate(named_poses)]
    tuples = [dict(zip(MEDIAPIPE, pose, strict=True)) for pose in x.tolist()]
    for content in (poses, {"fps": 25, "frames": frames}, x.tolist(), tuples):
        (tmp_path / "a.json").write_text(json.dumps(content))
        assert_poses(read(tmp_path / "a.json", "mediapipe33"), x)


@pytest.mark.parametrize("id_key", ["trackingId", "comment"])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_landmark_objects_of_several_persons(tmp_path, id_key, is_wrapped):
    x = np.stack([make_poses(4, 25), make_poses(4, 25) + 2])

    def build_person(person, t):
        joints = [dict(zip("xyz", point, strict=True)) for point in x[person, t]]
        joints[0]["outline"] = [{"x": 9, "y": 9, "z": 9}] * (2 + person)
        return {id_key: "ab"[person], "joints": joints}

    frames = [[build_person(0, t), build_person(1, t)] for t in range(4)]
    frames[2] = []
    content = [{"bodies_found": frame} for frame in frames] if is_wrapped else frames
    (tmp_path / "a.json").write_text(json.dumps(content))
    clip = read(tmp_path / "a.json", "ntu")
    x[:, 2] = np.nan
    assert_allclose(clip.to_array(), x, rtol=1e-5)
    assert clip.track_names == (("a", "b") if id_key == "trackingId" else ("0", "1"))


def test_landmark_objects_of_several_clips_are_rejected(tmp_path):
    frames = [[{"x": x, "y": y} for x, y in pose] for pose in make_poses(30, 17, 2)]
    for content in ([{"label": "walk", "frames": frames}] * 2, {"walk": frames, "run": frames}):
        (tmp_path / "a.json").write_text(json.dumps(content))
        with pytest.raises(InputError, match=r"0 poses.*one file each"):
            read(tmp_path / "a.json")


def test_one_holistic_array_per_frame(tmp_path):
    x = make_poses(11, 543)
    x[:, -21:] = 0
    for t, pose in enumerate(x):
        np.save(tmp_path / f"{t}.npy", np.r_[append_channels(pose[:33], 0.9).flat, pose[33:].flat])
    x[:, -21:] = np.nan
    clip = read(tmp_path)
    assert clip.layout.name == "mediapipe543"
    assert_poses(clip, x)


def test_truncated_array(write):
    path = write(np.ones((4, 3, 10, 25, 2)))
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="truncated"):
        read(path, "ntu")


@pytest.mark.parametrize(
    "joints",
    [
        [f"landmark_{i}" for i in range(33)],
        [re.sub(r"(\w+)_MOUTH", r"MOUTH_\1", name.upper()) for name in MEDIAPIPE],
        [f"PoseLandmark.{name.upper()}" for name in MEDIAPIPE],
    ],
)
def test_mediapipe_pose_tables(write, joints):
    x = make_poses(4, 33)
    rows = [[40 * t, *row] for t, row in enumerate(flatten(append_channels(x, 0.9)))]
    path = write(rows, ["timestamp", *name_columns(joints, ("x", "y", "z", "visibility"))])
    for layout in (None, "mediapipe33"):
        clip = read(path, layout)
        assert (clip.layout.name, clip.layout.num_bones, clip.fps) == ("mediapipe33", 32, 25)
        assert_poses(clip, x)
    assert_poses(read(write(flatten(append_channels(x, 0.9, 0.2)))), x)  # With presence.


def test_mediapipe_hands_have_no_visibility(write):
    x = make_poses(3, 54)
    axes = ("x", "y", "z", "visibility")
    hand = append_channels(x[:, 33:], 0)
    assert_poses(read(write(flatten(hand), name_columns(range(21), axes))), x[:, 33:])
    joints = [f"pose_{i}" for i in range(33)] + [f"right_hand_{i}" for i in range(21)]
    rows = flatten(np.concatenate([append_channels(x[:, :33], 0.9), hand], axis=1))
    clip = read(write(rows, name_columns(joints, axes)))
    assert clip.layout.name == "mediapipe75"
    assert_poses(clip, np.insert(x, [33] * 21, np.nan, axis=1))


def test_extra_numbered_joints(write):
    x = make_poses(3, 40)
    path = write(flatten(x), [f"{axis}{i + 1}" for i in range(40) for axis in "xyz"])
    assert_poses(read_as_printed(path, "mediapipe33", "1 to 33"), x[:, :33])


def test_simba_scores(write):
    x = make_poses(3, 17, 2)
    values = np.concatenate([x, np.full((3, 17, 1), 0.75)], axis=-1)
    clip = read(write(flatten(values), name_columns(COCO, "xyp")))
    assert_poses(clip, x)
    assert clip.score.unique().tolist() == [0.75]


def test_a_misspelled_header(write):
    x = make_poses(3, 21, 2)
    header = name_columns(range(21), "xy")
    header[-1] = "21_y"
    assert_poses(read_as_printed(write(flatten(x), header), "hand21", "the columns"), x)


def test_a_header_that_contradicts_the_values(write):
    x = make_poses(3, 21)
    header = [f"{axis}{i}" for axis in "xyz" for i in range(21)]
    assert_poses(read(write(flatten(x.swapaxes(1, 2)), header), "hand21"), x)
    assert_poses(read_as_printed(write(flatten(x), header), "hand21", "by joint"), x)


def test_joint_names_above_repeated_axes(write):
    x = make_poses(3, 17, 2)
    names = [cell for name in COCO for cell in (name, "")]
    clip = read(write([names, ["X", "Y"] * 17, *flatten(x)]))
    assert clip.layout.name == "coco17"
    assert_poses(clip, x)


def test_frame_numbers_that_restart(write):
    x = make_poses(8, 17, 2)
    rows = [[t % 4, "ab"[t // 4], *row] for t, row in enumerate(flatten(x))]
    path = write(rows, ["frame", "versuch", *name_columns(COCO, "xy")])
    assert_poses(read_as_printed(path, None, "one clip per 'versuch'"), x)
    path = write(rows, ["frame", "video", *name_columns(COCO, "xy")])
    assert [len(run.x) for run in parse(path).split_by_annotations()] == [4, 4]


def test_a_column_that_may_identify_persons(write):
    x = make_poses(4, 17, 2)
    rows = [[t, 7 + m, *(x[t] + m).flat] for t, m in np.ndindex(4, 2)]
    path = write(rows, ["frame", "spieler", *name_columns(COCO, "xy")])
    assert read_as_printed(path, None, "one person").track_names == ("7", "8")


@pytest.mark.parametrize("prefix", ["Person{}_", "p{}.", "mouse_{}_"])
def test_columns_of_several_persons_are_tracks(write, prefix):
    x = np.stack([make_poses(4, 17, 2), make_poses(4, 17, 2) + 2])
    joints = [prefix.format(person) + name for person in (1, 2) for name in COCO]
    poses = np.concatenate(x, axis=1)
    rows = [[t + 10, *row] for t, row in enumerate(flatten(poses))]
    tuples = [[t + 10, *(f'"({x}, {y})"' for x, y in pose)] for t, pose in enumerate(poses)]
    for content, header in [(rows, name_columns(joints, "xy")), (tuples, joints)]:
        clip = read(write(content, ["frame", *header]))
        assert clip.layout.name == "coco17"
        assert clip.time_axis.first_frame == 10
        assert clip.track_names == tuple(prefix.format(i).strip("_.") for i in (1, 2))
        assert_allclose(clip.to_array(), x, rtol=1e-5)


def test_several_coordinate_systems_need_a_choice(write):
    x = make_poses(4, 17)
    values = append_channels(np.dstack([x, 640 * x[..., :2]]), 0.9)
    axes = ["x_norm", "y_norm", "z", "x_px", "y_px", "score"]
    path = write(flatten(values), name_columns(COCO, axes))
    assert_poses(read_as_printed(path, None, "norm"), x[..., :2])
    clip = read_as_printed(path, None, "px")
    assert_poses(clip, 640 * x[..., :2])
    assert clip.layout.name == "coco17"
    assert_allclose(clip.score, 0.9)


def test_many_distinct_ids_without_frames_count_rows(write):
    x = make_poses(20, 17, 2)
    rows = [[700 + 3 * t, *row] for t, row in enumerate(flatten(x))]
    header = ["object_id", *name_columns(COCO, "xy")]
    assert_poses(read(write(rows, header)), x)
    assert read(write(rows[:3], header)).num_persons == 3


def test_dashes_below_the_header_are_not_a_frame(write):
    x = make_poses(4, 17, 2)
    rows = [[t / 50, *row] for t, row in enumerate(flatten(x))]
    clip = read(write([["-"] * 34 + [""], *rows], ["time", *name_columns(COCO, "xy")]))
    assert_poses(clip, x)
    assert clip.fps == pytest.approx(50)


@pytest.mark.parametrize("header", ["time", "time_ms"])
def test_one_invalid_time_does_not_discard_the_frame_rate(write, header):
    x = make_poses(4, 17, 2)
    rows = [[time, *row] for time, row in zip([0, "", 0.2, 0.3], flatten(x), strict=True)]
    path = write(rows, [header, *name_columns(COCO, "xy")])
    with pytest.raises(InputError, match="line 3 has no valid time"):
        read(path)
    assert_poses(read_as_printed(path, None, "without times"), x)


def test_a_line_of_text_after_tuples_is_not_a_frame(write):
    rows = [[f'"({x}, {y})"' for x, y in pose] for pose in make_poses(3, 17, 2)]
    with pytest.raises(InputError, match="line 5 has 1 cells, expected 17"):
        read(write([*rows, ["end"]], COCO))


def test_image_names_that_recur_are_consecutive_frames(write):
    x = make_poses(9, 17, 2)
    rows = [[name, *row] for name, row in zip("abcdefghb", flatten(x), strict=True)]
    assert_poses(read(write(rows, ["frame", *name_columns(COCO, "xy")])), x)


@pytest.mark.parametrize("names", ["abcabcab", "aaabbbaa"])
def test_file_names_that_recur_do_not_reorder_rows(write, names):
    x = make_poses(8, 17, 2)
    rows = [[name, *row] for name, row in zip(names, flatten(x), strict=True)]
    assert_poses(read(write(rows, ["filename", *name_columns(COCO, "xy")])), x)


def test_long_table_with_qualified_axes(write):
    x = make_poses(2, 33)
    rows = [[t, v, *x[t, v]] for t, v in np.ndindex(2, 33)]
    header = ["frame", "landmark_id", "x_image", "y_image", "z_relative"]
    assert_poses(read(write(rows, header), "mediapipe33"), x)
    rows = [[*row, 1, 2] for row in rows]
    header = ["frame", "landmark_id", "x_norm", "y_norm", "z_norm", "x_px", "y_px"]
    assert read(write(rows, header), "mediapipe33").num_coords == 2


def test_a_pose_in_one_cell(write):
    x = make_poses(3, 17, 2)
    rows = [[t, f'"{pose}"'] for t, pose in enumerate(x.tolist())]
    assert_poses(read(write(rows, ["frame", "keypoints"]), "coco17"), x)


def test_invalid_columns_option(write):
    path = write([[1, 2]], ["a_x", "a_y"])
    for columns, message in [({"frame": "t"}, "2 columns: a_x, a_y"), ({"fram": 0}, "'fram'")]:
        with pytest.raises(InputError, match=message):
            read(path, columns=columns)


def test_chunks_with_different_types_and_gzip(write, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_CELLS_PER_CHUNK", 8)
    rows = [["007", t + 1, 2, "" if t < 6 else "note"] for t in range(9)]
    rows[4][1:3] = ["", "NA"]
    text = write(rows, ["person", "a_x", "a_y", "comment"]).read_bytes()
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text))
    clip = read(tmp_path / "a.csv.gz")
    assert clip.track_names == ("007",)
    assert clip.x[0, :, 0].tolist() == [1, 2, 3, 4, 0, 6, 7, 8, 9]


def test_parquet_in_the_long_holistic_form(tmp_path):
    pyarrow = pytest.importorskip("pyarrow")
    from pyarrow import parquet

    x = make_poses(2, 543)
    parts = {"face": (33, 468), "left_hand": (501, 21), "pose": (0, 33), "right_hand": (522, 21)}
    keys = ("frame", "type", "landmark_index", "x", "y", "z")
    rows = [
        dict(zip(keys, (t + 20, part, i, *x[t, start + i]), strict=True))
        for t in range(2)
        for part, (start, size) in parts.items()
        for i in range(size)
    ]
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert_poses(read(tmp_path / "a.parquet"), x)


def test_a_layout_file_adds_bones_to_named_joints(write, tmp_path):
    (tmp_path / "mouse.yaml").write_text("bones: [[Tail, snout]]")
    path = write([range(1, 7)], name_columns(["snout", "ear", "tail"], "xy"))
    clip = read(path, tmp_path / "mouse.yaml")
    assert clip.layout == Layout("mouse", ["snout", "ear", "tail"], [(2, 0)], root="tail")
    with pytest.raises(InputError, match="must list 'joints'"):
        read(write(make_poses(3, 2, 2)), tmp_path / "mouse.yaml")
