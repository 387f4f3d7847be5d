"""Files that decode correctly, but contain a value of the wrong type. Byte fuzzing rarely makes one."""

import copy
import json
import pickle

import h5py
import numpy as np
import pytest

from pyg_skeleton import InputError, get_layout, read
from pyg_skeleton.datasets import SkeletonDataset
from tests.hardening.support import assert_not_caused_by_a_bug, iterate_key_paths, replace_value
from tests.hardening.test_damage import write_deeplabcut, write_sleap
from tests.io.test_readers import NAMES, ROWS, SCORE, X
from tests.io.tool_files import write_deeplabcut_blocks, write_minimal_nwb, write_slp

pytestmark = pytest.mark.filterwarnings("ignore")

JSON_VALUES = [
    None,
    True,
    -1,
    0.5,
    float("nan"),
    "a",
    [],
    [[]],
    [None],
    [[1, 2]],
    {},
    {"a": 1},
    [{}],
]
PICKLE_VALUES = [*JSON_VALUES, b"a", {1}, {1: 2}, np.array(1), np.ones(2), np.array([["a"]])]
HDF5_VALUES = [1, "a", "[1]", "{}", [], [0.5], [[1, 2]], np.array([b"a"]), np.zeros(2, "f4,f4")]

POSE = {"keypoints": X[0].tolist(), "keypoint_scores": SCORE[0].tolist(), "track_id": 1}
JSON_FILES = {
    "alphapose": {"0.jpg": {"version": "AlphaPose v0.3", "bodies": [{"joints": [1] * 54}]}},
    "mmpose demo": {"instance_info": [POSE], "meta_info": {"dataset_name": "coco"}},
    "openpose array": [{"people": [{"pose_keypoints_2d": [1] * 54}]}] * 2,
    "coco": [{"image_id": t, "keypoints": ROWS[t].ravel().tolist(), "idx": 1} for t in range(2)],
    "kinetics": {
        "data": [{"frame_index": 1, "skeleton": [{"pose": [0.5] * 36, "score": [1] * 18}]}],
        "label_index": 1,
    },
    "mmpose image": [POSE, POSE],
    "mmpose video": {
        "instance_info": [{"frame_id": t, "instances": [POSE]} for t in range(2)],
        "meta_info": {
            "dataset_name": "custom",
            "keypoint_id2name": dict(enumerate(NAMES)),
            "skeleton_links": [[0, 1]],
        },
    },
    "nw-ucla": {"skeletons": np.ones((2, 20, 3)).tolist(), "label": 1},
    "openpose": {
        "people": [{"person_id": [1], "pose_keypoints_2d": [1] * 54, "face_keypoints_2d": []}]
    },
    "yolo": [[{"keypoints": {"x": [1] * 17, "y": [1] * 17, "visible": [1] * 17}, "track_id": 1}]],
}
ANNOTATION = {
    "frame_dir": "a",
    "label": 0,
    "img_shape": (4, 3),
    "keypoint": X[None],
    "keypoint_score": SCORE[None],
}


def generate_mutations(content, values):
    for key_path in iterate_key_paths(content, max_items=2):
        for value in values:
            yield replace_value(copy.deepcopy(content), key_path, value)


def is_rejected(open_file, path):
    try:
        open_file(path)
    except InputError as error:
        assert_not_caused_by_a_bug(error)
        return True
    return False


def check_mutations(open_file, path, encode, content, values):
    """The original must open, and each mutation must open or raise ``InputError``."""
    path.write_bytes(encode(content))
    open_file(path)
    num_rejected = 0
    for mutation in generate_mutations(content, values):
        path.write_bytes(encode(mutation))
        num_rejected += is_rejected(open_file, path)
    assert num_rejected > len(values)


def encode_json(content):
    return json.dumps(content).encode()


@pytest.mark.parametrize("name", JSON_FILES)
def test_json_recordings(tmp_path, name):
    check_mutations(read, tmp_path / "a.json", encode_json, JSON_FILES[name], JSON_VALUES)


def test_layout_files(tmp_path):
    content = {"name": "a", "joints": ["a", "b"], "bones": [[0, 1]], "root": 0, "mirror": [[0, 1]]}
    check_mutations(get_layout, tmp_path / "a.json", encode_json, content, JSON_VALUES)


def test_pyskl_pickles(tmp_path):
    content = {"annotations": [ANNOTATION], "split": {"train": ["a"]}}
    check_mutations(SkeletonDataset, tmp_path / "a.pkl", pickle.dumps, content, PICKLE_VALUES)


def test_stgcn_label_pickles(tmp_path):
    np.save(tmp_path / "train_data.npy", X.transpose(2, 0, 1)[None, ..., None])

    def open_dataset(path):
        return SkeletonDataset(path.parent, "coco17")

    path = tmp_path / "train_label.pkl"
    check_mutations(open_dataset, path, pickle.dumps, [["a"], [0]], PICKLE_VALUES)


def write_complete_sleap(path):
    write_sleap(path, data=X.T[None])
    with h5py.File(path, "r+") as file:
        file["point_scores"] = SCORE.T[None]
        file["track_names"] = [b"a"]
        file["edge_names"] = np.array([NAMES[:2]], "S")
        file["tracks"].attrs["dims"] = json.dumps(["track", "xy", "node", "frame"])
        file.attrs["skeleton_symmetries"] = json.dumps([NAMES[1:3]])
        file.attrs["video_backend_metadata"] = json.dumps({"fps": 30, "shape": [4, 3, 2, 1]})


@pytest.mark.parametrize(
    "write",
    [write_complete_sleap, write_deeplabcut, write_deeplabcut_blocks, write_minimal_nwb, write_slp],
)
def test_hdf5_files(tmp_path, write):
    path = tmp_path / "a.h5"
    write(path)
    read(path)
    original = path.read_bytes()
    with h5py.File(path) as file:
        names = ["/"]
        file.visit(names.append)
        keys = [(name, None) for name in names[1:]]
        keys += [(name, attribute) for name in names for attribute in file[name].attrs]
    num_rejected = 0
    for name, attribute in keys:
        for value in HDF5_VALUES:
            path.write_bytes(original)
            with h5py.File(path, "r+") as file:
                container = file[name].attrs if attribute else file
                del container[attribute or name]
                container[attribute or name] = value
            num_rejected += is_rejected(read, path)
    assert num_rejected > len(HDF5_VALUES)
