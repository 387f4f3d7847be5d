"""Real files of each format, compared with their raw values."""

import json
import pickle

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from pyg_skeleton import InputError, Layout, info, read
from pyg_skeleton.datasets import KineticsSkeleton, SkeletonDataset

UNFILTERED = {"min_score": 0, "min_track": 0}


@pytest.fixture
def formats(shared):
    return shared / "data/formats"


def build_chain_layout(size):
    return Layout("chain", [f"j{i}" for i in range(size)], [(i, i + 1) for i in range(size - 1)])


def assert_frames_contain(clip, frames):
    """Each frame has exactly the poses_by_frame poses, as ``[V, C + 1]`` rows, in any track order."""
    x, score = (tensor.numpy() for tensor in clip.poses())
    assert clip.num_frames == len(frames)
    for t, poses in enumerate(frames):
        actual = [np.c_[p, s] for p, s in zip(x[:, t], score[:, t], strict=True) if s.any()]
        raw = [
            pose * (pose[:, -1:] > 0) for pose in np.array(poses, np.float32) if pose[:, -1].any()
        ]
        assert sorted(pose.tolist() for pose in actual) == sorted(pose.tolist() for pose in raw)


@pytest.mark.parametrize(
    "name", ["body25_crowd", "body25_empty_frames", "body25_hands_face", "coco18_sequence"]
)
def test_openpose(formats, name):
    clip = read(formats / "openpose" / name, **UNFILTERED)
    people = [
        json.loads(path.read_text())["people"]
        for path in sorted((formats / "openpose" / name).iterdir())
    ]
    assert clip.layout.name == ("openpose18" if "coco" in name else "body25")
    assert_frames_contain(
        clip, [[np.reshape(p["pose_keypoints_2d"], (-1, 3)) for p in frame] for frame in people]
    )


def test_tracking_preserves_identities_in_a_crowd(formats):
    x = read(formats / "openpose/body25_crowd").to_array()
    assert (
        9 <= len(x) <= 16
        and x.diff(dim=1).norm(dim=-1).nanmedian(dim=-1).values.nan_to_num().max() < 80
    )


def test_openpose_hands_map_to_coco_wholebody(formats):
    directory = formats / "openpose/body25_hands_face"
    raw = json.loads(min(directory.iterdir()).read_text())["people"][0]["hand_right_keypoints_2d"]
    assert_allclose(
        read(directory, "coco_wholebody").x[112:133, 0], np.reshape(raw, (21, 3))[:, :2], rtol=1e-6
    )


@pytest.mark.parametrize(("name", "layout"), [("images", "coco17"), ("video", "halpe26")])
def test_alphapose(formats, name, layout):
    path = formats / f"alphapose/{name}/alphapose-results.json"
    frames = {}
    for detection in json.loads(path.read_text()):
        frames.setdefault(detection["image_id"], []).append(
            np.reshape(detection["keypoints"], (-1, 3))
        )
    clip = read(path, **UNFILTERED)
    assert clip.layout.name == layout
    assert_frames_contain(clip, list(frames.values()))


def test_mmpose(formats):
    def to_poses(instances):
        return [
            np.c_[detection["keypoints"], detection["keypoint_scores"]] for detection in instances
        ]

    image = formats / "mmpose/000000197388.json"
    video = formats / "mmpose/results_demo.json"
    assert (read(image).layout.name, read(video).layout.name) == ("coco17", "h36m")
    assert_frames_contain(read(image, **UNFILTERED), [to_poses(json.loads(image.read_text()))])
    assert_frames_contain(
        read(video, **UNFILTERED),
        [to_poses(f["instances"]) for f in json.loads(video.read_text())["instance_info"]],
    )


@pytest.mark.parametrize(
    "name", ["--33Lscn6sk.json", "user_made/kinetics_test/open_pose_skeleton.json"]
)
def test_kinetics(formats, name):
    poses_by_frame = {
        f["frame_index"]: f["skeleton"]
        for f in json.loads((formats / "kinetics_skeleton" / name).read_text())["data"]
    }
    frames = [
        poses_by_frame.get(t, []) for t in range(min(*poses_by_frame, 1), max(poses_by_frame) + 1)
    ]
    poses = [[np.c_[np.reshape(p["pose"], (18, 2)), p["score"]] for p in frame] for frame in frames]
    assert_frames_contain(read(formats / "kinetics_skeleton" / name, **UNFILTERED), poses)


def test_kinetics_dataset(formats, tmp_path):
    (tmp_path / "kinetics_val").mkdir()
    (tmp_path / "kinetics_val/a.json").symlink_to(formats / "kinetics_skeleton/--33Lscn6sk.json")
    (tmp_path / "kinetics_val/empty.json").write_text(
        '{"data": [], "label": "x", "label_index": 1}'
    )
    (tmp_path / "kinetics_val_label.json").symlink_to(
        formats / "kinetics_skeleton/kinetics_val_label.json"
    )
    dataset = KineticsSkeleton(tmp_path, split="test")
    assert (len(dataset), dataset.num_classes, dataset[0].num_persons) == (1, 400, 2)
    assert dataset.class_names[dataset[0].y] == "flipping pancake"
    assert dataset.notes["clips dropped with no detected person"] == 1


@pytest.mark.parametrize("name", ["BODYSWING.txt", "HANDSWING.txt"])
def test_mediapipe_drops_low_visibility_hips(formats, name):
    path = formats / "mediapipe/pose_sequence" / name
    raw = np.loadtxt(path, np.float32, delimiter=",", skiprows=1)[:, 1:].reshape(-1, 33, 4)
    clip = read(path)
    assert_allclose(clip.to_array()[0], np.where(raw[..., 3:] >= 0.5, raw[..., :3], np.nan))
    assert clip.layout.name == "mediapipe33" and not clip.score[clip.layout.index("left_hip")].any()
    assert_allclose(read(path, "coco17").x[5], clip.x[11, :, :2])


@pytest.mark.parametrize(
    ("name", "header", "animals"),
    [("DLC_sample_poses", 3, 1), ("mouse_single", 3, 1), ("mouse_multi", 4, 2)],
)
def test_deeplabcut(formats, name, header, animals):
    path = formats / f"deeplabcut/{name}.csv"
    clip = read(path, **UNFILTERED)
    raw = np.genfromtxt(path, delimiter=",", skip_header=header)[:, 1:]
    raw = raw.reshape(len(raw), animals, -1, 3).swapaxes(0, 1)
    assert_allclose(clip.to_array(), np.where(raw[..., 2:] > 0, raw[..., :2], np.nan), rtol=1e-6)
    assert clip.layout.joints[0] in ("head", "snout") and not clip.layout.bones


def test_deeplabcut_hdf5_equals_its_csv(formats):
    table, text = (
        read(formats / f"deeplabcut/DLC_sample_poses.{suffix}") for suffix in ("h5", "csv")
    )
    assert_allclose(table.to_array(), text.to_array())
    assert table.layout == text.layout


def test_sleap(formats):
    for name in ("SLEAP_single-mouse_EPM", "centered_pair_matlab"):
        path = formats / f"sleap/{name}.analysis.h5"
        with h5py.File(path) as file:
            assert_allclose(
                read(path, **UNFILTERED).to_array(),
                file["tracks"][()].transpose(0, 3, 2, 1),
                rtol=1e-6,
            )
    matlab, standard = (
        read(formats / f"sleap/centered_pair_{n}.analysis.h5") for n in ("matlab", "standard")
    )
    assert matlab.x.equal(standard.x)
    assert (standard.track_names, standard.layout.num_bones) == (("1", "2"), 23)
    assert "25 short tracks dropped (min_track)" in info(path)["notes"]


@pytest.mark.parametrize("name", ["AV_8Walk_Meredith_HVHA_Rep1.bvh", "cmu_salsa/10.bvh"])
def test_bvh_equals_forward_kinematics(formats, name):
    hierarchy, motion = (formats / "bvh" / name).read_text().split("MOTION")
    values = map(float, motion.strip().splitlines()[502].split())
    stack = []
    positions = []
    for key, *words in map(str.split, hierarchy.strip().splitlines()):
        if key == "{":
            stack.append(stack[-1] if stack else (np.zeros(3), Rotation.identity()))
        elif key == "}":
            stack.pop()
        elif key == "OFFSET":
            offset = np.array(words, float)
        elif key == "CHANNELS":
            offset = np.array([next(values) for _ in range(3)]) if words[0] == "6" else offset
            rotation = Rotation.from_euler(
                "".join(w[0] for w in words[-3:]), [next(values) for _ in range(3)], degrees=True
            )
            stack[-1] = stack[-1][0] + stack[-1][1].apply(offset), stack[-1][1] * rotation
            positions.append(stack[-1][0])
    clip = read(formats / "bvh" / name)
    assert_allclose(clip.x[:, 500], positions, atol=1e-3)
    assert clip.fps.item() == pytest.approx(120, abs=0.01)


def test_mmaction2_pickle(formats):
    path = formats / "mmaction2_pkl/user_made/val.pkl"
    dataset = SkeletonDataset(path, build_chain_layout(16))
    raw = pickle.loads(path.read_bytes())  # Safe: the restricted unpickler has just accepted it.
    assert [(clip.sample_id, clip.y.item()) for clip in dataset] == [
        (c["frame_dir"], c["label"]) for c in raw
    ]
    assert_allclose(dataset[1].to_array(), raw[1]["keypoint"])
    assert dataset[1].image_size == (1080, 1920)


def test_arrays_with_label_pickles(formats):
    for directory, split, layout, num_coords, label in [
        ("dgnn_custom", "val", build_chain_layout(9), 3, 5),
        ("agcn_kinetics_1clip", "test", "openpose18", 2, -1),
    ]:
        [clip] = SkeletonDataset(formats / "npy_pkl" / directory, layout, "test")
        raw = np.load(formats / "npy_pkl" / directory / f"{split}_data_joint.npy")[0].transpose(
            3, 1, 2, 0
        )
        expected = raw[0, : clip.num_frames, :, :num_coords]
        if layout == "openpose18":  # 2s-AGCN centers the image coordinates, and negates y.
            expected = (0.5 + expected * (1, -1)) * (raw[0, : clip.num_frames, :, 2:] > 0)
        assert_allclose(clip.poses()[0][0], expected, atol=1e-7)
        assert clip.num_frames < 300 and clip.y == label
    for kind in ("bone", "bone_motion", "joint_motion"):
        path = formats / f"npy_pkl/dgnn_custom/val_data_{kind}.npy"
        assert_allclose(read(path, build_chain_layout(9)).x[:, 1], np.load(path)[0, :, 1, :, 0].T)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mmaction2_pkl/sample.pkl", "no 'keypoint' field"),
        ("deeplabcut/mouse_single.csv", r"every score is below min_score=0\.6"),
        ("kinetics_skeleton/kinetics_val_label.json", "contains Kinetics labels"),
        ("kinetics_skeleton/user_made/kinetics_test_label.json", "contains Kinetics labels"),
        ("npy_pkl/dgnn_custom/val_label.pkl", "if it contains labels"),
        ("npy_pkl/agcn_kinetics_1clip/test_label.pkl", "if it contains labels"),
        ("mmaction2_pkl/user_made/val.pkl", "44 clips"),
    ],
)
def test_unreadable_files_raise_input_error(formats, name, message):
    with pytest.raises(InputError, match=message):
        read(formats / name)
