"""YOLO, OpenPose, AlphaPose, MMPose and ST-GCN's arrays, on synthetic files."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyg_skeleton import InputError, Layout, read
from pyg_skeleton.datasets import SkeletonDataset
from tests.io.printed_options import read_as_printed
from tests.io.tool_files import format_yolo_table, write_json


def build_pose(num_joints, shift=0.0, num_coords=2):
    """``[V, num_coords + 1]`` coordinates in (0, 1) and scores."""
    points = np.random.default_rng(0).uniform(0.05, 0.3, (num_joints, num_coords)).round(3)
    return np.c_[points + shift, np.full(num_joints, 0.75)]


def write_yolo_frame(path, lines):
    path.write_text("".join(f"0 0.5 0.5 0.2 0.4 {' '.join(map(str, line))}\n" for line in lines))


@pytest.mark.parametrize("layout", ["body25", "ntu", "halpe26"])
def test_yolo_text_is_not_regrouped_to_fit_a_layout(tmp_path, layout):
    write_yolo_frame(tmp_path / "a_1.txt", [[*build_pose(17).flat, 0.9]])
    with pytest.raises(InputError, match=r"has 17 joints.*channels='xy'"):
        read(tmp_path, layout)


def test_yolo_text_of_25_joints_without_scores(tmp_path):
    points = build_pose(25)[:, :2]
    write_yolo_frame(tmp_path / "a_1.txt", [[*points.flat, 0.9]])
    layout = Layout("custom", [f"j{i}" for i in range(25)])
    assert_allclose(read(tmp_path, layout, channels="xy").x[:, 0], points, rtol=1e-6)


def test_yolo_frames_without_ids_join_the_identified_tracks(tmp_path):
    poses = {1: build_pose(17), 2: build_pose(17, 0.6)}
    for number in range(2, 8):
        lines = [[*poses[i].flat, *([] if number in (2, 5) else [i])] for i in (2, 1)]
        write_yolo_frame(tmp_path / f"a_{number}.txt", lines)
    clip = read(tmp_path)
    assert (sorted(clip.track_names), clip.time_axis.first_frame) == (["1", "2"], 1)
    for name, track in zip(clip.track_names, clip.to_array(), strict=True):
        assert_allclose(track[1:], [poses[int(name)][:, :2]] * 6, rtol=1e-6)


@pytest.mark.parametrize(
    ("extra_columns", "prefixes", "shape"),
    [("", ["", ""], (2, 1)), (",", ["0,", "0,"], (1, 2)), ("Frame,", ["7,", "8,"], (1, 2))],
)
def test_yolo_table(tmp_path, extra_columns, prefixes, shape):
    poses = np.stack([build_pose(17), build_pose(17, 0.5)])
    header = f"{extra_columns}name,class,confidence,box,keypoints"
    (tmp_path / "a.csv").write_text(format_yolo_table(poses, header, prefixes))
    clip = read(tmp_path / "a.csv")
    assert (clip.layout.name, clip.time_axis.first_frame) == ("coco17", 7 * ("Frame" in header))
    assert_allclose(clip.to_array(), poses[..., :2].reshape(*shape, 17, 2), rtol=1e-6)


@pytest.mark.parametrize("track_ids", [([], []), ([4], [9])])
def test_yolo_text_with_appended_frames(tmp_path, track_ids, caplog):
    poses = np.array([[build_pose(17, x + t / 200) for t in range(5)] for x in (0, 0.5)])
    lines = [[*poses[m, t].flat, *track_ids[m]] for t in range(5) for m in range(2)]
    write_yolo_frame(tmp_path / "image0.txt", lines)
    for path in tmp_path, tmp_path / "image0.txt":
        assert_allclose(read(path).to_array(), poses[..., :2], rtol=1e-6)
    assert "5 appended frames" in caplog.text


def test_yolo_text_of_a_repeated_run_has_one_person(tmp_path):
    for number in 1, 2:
        write_yolo_frame(tmp_path / f"a_{number}.txt", [list(build_pose(17).flat)] * 2)
        assert read(tmp_path).num_persons == 1


def test_appended_yolo_tables_are_consecutive_frames(tmp_path):
    (tmp_path / "a.csv").write_text(format_yolo_table([build_pose(17)]) * 3)
    assert read(tmp_path / "a.csv").to_array().shape == (1, 3, 17, 2)


def test_openpose_mpi_model_and_frame_numbers(tmp_path):
    pose = build_pose(15)
    for number in 100, 101:
        content = {"people": [{"pose_keypoints_2d": list(pose.flat)}]}
        write_json(tmp_path / f"v_{number:012}_keypoints.json", content)
    clip = read(tmp_path)
    assert (clip.layout.name, clip.num_frames, clip.time_axis.first_frame) == ("mpi15", 2, 100)
    assert_allclose(clip.x[clip.layout.index("right_shoulder"), 0], pose[2, :2], rtol=1e-6)
    with pytest.raises(InputError, match="mpi15"):
        read(tmp_path, "sbu")


def test_openpose_3d_has_one_file_per_camera(tmp_path, caplog):
    pose = build_pose(25, num_coords=3)
    bystander = {"pose_keypoints_2d": list(build_pose(25).flat), "pose_keypoints_3d": []}
    for number in range(2):
        for camera in "", "_1", "_2":
            content = {"people": [bystander | {"pose_keypoints_3d": list(pose.flat)}, bystander]}
            write_json(tmp_path / f"{number:012}_keypoints{camera}.json", content)
    clip = read(tmp_path)
    assert clip.layout.name == "body25"
    assert_allclose(clip.to_array(), [[pose[:, :3]] * 2], rtol=1e-6)
    assert "4 files of further cameras" in caplog.text and "2 2-D poses dropped" in caplog.text


def test_array_of_openpose_frames(tmp_path):
    frame = {"people": [{"pose_keypoints_2d": list(build_pose(25).flat)}]}
    clip = read(write_json(tmp_path / "a.json", [frame, {"people": []}, frame]))
    assert clip.score[0].tolist() == [0.75, 0, 0.75]


@pytest.mark.parametrize(("people", "key"), [("people", "pose_keypoints_2d"), ("bodies", "joints")])
def test_alphapose_open_and_cmu_formats(tmp_path, people, key):
    poses = [build_pose(18), build_pose(18, 0.01)]
    frames = {
        f"{t}.jpg": {"version": "AlphaPose v0.3", people: [{key: list(poses[t].flat)}]}
        for t in (1, 0)
    }
    for name in "clips/wave", "sep-json":
        (tmp_path / name).mkdir(parents=True)
    for name, frame in frames.items():
        write_json(tmp_path / "sep-json" / name.replace("jpg", "json"), frame)
        write_json(tmp_path / "clips/wave" / name.replace("jpg", "json"), frames)
    for path in "sep-json", "clips/wave/0.json":
        clip = read(tmp_path / path)
        assert clip.layout.name == "openpose18"
        assert_allclose(clip.to_array()[0], np.array(poses)[..., :2], rtol=1e-6)
    assert len(SkeletonDataset(tmp_path / "clips")) == 2


def test_alphapose_halpe136_with_a_constant_idx(tmp_path):
    detections = [
        {"image_id": f"{number}.jpg", "keypoints": list(build_pose(136, shift).flat), "idx": 0.0}
        for number in (5000, 5001)
        for shift in (0, 0.6)
    ]
    clip = read(write_json(tmp_path / "a.json", detections))
    assert (clip.layout.name, clip.time_axis.first_frame) == ("halpe136", 5000)
    assert clip.to_array().shape == (2, 2, 136, 2)


def test_images_with_different_names_are_not_numbered_frames(tmp_path, caplog):
    names = ["cat_7.jpg", "dog_30.jpg"]
    detections = [{"image_id": name, "keypoints": list(build_pose(17).flat)} for name in names]
    assert read(write_json(tmp_path / "a.json", detections)).num_frames == 2
    assert "2 images without frame numbers" in caplog.text


def test_mmpose_demo_image_and_frame_numbers(tmp_path):
    pose = build_pose(17)
    instance = {"keypoints": pose[:, :2].tolist(), "keypoint_scores": pose[:, 2].tolist()}
    content = {"meta_info": {"dataset_name": "coco"}, "instance_info": [instance]}
    clip = read(write_json(tmp_path / "a.json", content))
    assert clip.layout.name == "coco17"
    assert_allclose(clip.to_array(), [[pose[:, :2]]], rtol=1e-6)
    frames = [{"frame_id": 40, "instances": [instance]}]
    assert read(write_json(tmp_path / "b.json", frames)).time_axis.first_frame == 40


@pytest.mark.parametrize(
    ("name", "scale", "shift"),
    [("val_data", (1, 1), 0.5), ("val_data_joint", (1, -1), 0.5), ("val_data", (1, 1), 0)],
)
def test_kinetics_arrays_are_read_in_image_coordinates(tmp_path, name, scale, shift):
    # The second clip has no negative value after centering.
    poses = np.stack([build_pose(18), build_pose(18, 0.5)])
    stored = np.dstack([(poses[..., :2] - shift) * scale, poses[..., 2:]])
    array = stored.transpose(0, 2, 1)[:, :, None, :, None]
    np.save(tmp_path / f"{name}.npy", array)
    (tmp_path / "val_label.pkl").write_bytes(pickle.dumps([["a", "b"], [0, 1]]))
    clips = SkeletonDataset(tmp_path, "openpose18", "test")
    assert_allclose([clip.x[:, 0] for clip in clips], poses[..., :2], atol=1e-6)
    np.save(tmp_path / f"{name}.npy", array[:1])
    clip = read(tmp_path / f"{name}.npy", "openpose18")
    assert_allclose(clip.x[:, 0], poses[0, :, :2], atol=1e-6)
    np.save(tmp_path / "val_data_bone.npy", array)
    with pytest.raises(InputError, match=r"derived stream.*val_data_joint\.npy"):
        SkeletonDataset(tmp_path / "val_data_bone.npy", "openpose18")


def build_centered_clips(num_clips, y_sign, torso_length=0.2):
    """Poses ``[N, V, 3]`` with the hips below the neck, and their ``[N, 3, T, V, 1]`` array."""
    poses = np.stack([build_pose(18, 0.01 * i) for i in range(num_clips)])
    poses[:, [8, 11], 1] = poses[:, [1], 1] + torso_length
    stored = np.dstack([(poses[..., :2] - 0.5) * (1, y_sign), poses[..., 2:]])
    return poses, stored.transpose(0, 2, 1)[:, :, None, :, None].repeat(10, axis=2)


@pytest.mark.parametrize("y_sign", [1, -1])
def test_the_y_direction_of_kinetics_arrays_is_inferred_from_the_poses(tmp_path, y_sign):
    poses, array = build_centered_clips(8, y_sign)
    np.save(tmp_path / "clip.npy", array[:1])
    clip = read(tmp_path / "clip.npy", "openpose18")
    assert_allclose(clip.x[:, 0], poses[0, :, :2], atol=1e-6)
    other_tool_name = "val_data_joint.npy" if y_sign == 1 else "val_data.npy"
    np.save(tmp_path / other_tool_name, array)
    (tmp_path / "val_label.pkl").write_bytes(pickle.dumps([list("abcdefgh"), [0, 1] * 4]))
    clips = SkeletonDataset(tmp_path, "openpose18", "test")
    assert_allclose([clip.x[:, 0] for clip in clips], poses[..., :2], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "y_sign", "torso_length", "description"),
    [
        ("lying.npy", 1, 0, "ST-GCN"),
        ("lying.npy", -1, 0, "2s-AGCN"),
        ("handstand_data_joint.npy", -1, -0.02, "2s-AGCN"),
    ],
)
def test_an_ambiguous_y_direction_needs_up(tmp_path, name, y_sign, torso_length, description):
    poses, array = build_centered_clips(1, y_sign, torso_length)
    np.save(tmp_path / name, array)
    clip = read_as_printed(tmp_path / name, "openpose18", description)
    assert_allclose(clip.x[:, 0], poses[0, :, :2], atol=1e-6)
