import json

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import shortest_path

from pyg_skeleton import InputError, Layout, get_layout, register_layout
from tests.support import ARM, ODD, layouts

JOINT_COUNTS = {
    "ntu": 25, "ntu_edge": 24, "openpose18": 18, "body25": 25, "coco17": 17, "halpe26": 26,
    "h36m": 17, "coco_wholebody": 133, "mediapipe33": 33, "hand21": 21, "nw_ucla": 20,
    "utd_mhad": 20, "sbu": 15, "mpi15": 15, "halpe136": 136, "mediapipe75": 75, "mediapipe543": 543,
}  # fmt: skip


@pytest.mark.parametrize(("name", "count"), JOINT_COUNTS.items())
def test_builtin_layouts_are_symmetric_trees(name, count):
    layout = get_layout(name)
    assert (layout.num_joints, layout.num_bones, len(layout.roots)) == (count, count - 1, 1)
    permutation = layout.mirror_order
    assert {(permutation[a], permutation[b]) for a, b in layout.bones} == set(layout.bones)
    assert bool(layout.mirror) == (name != "hand21")


def test_bones_point_away_from_the_root_and_by_index_at_equal_depth():
    assert Layout("a", list("abc"), [("b", "a"), (1, "c")], root="c").bones == ((1, 0), (2, 1))
    assert ODD.bones == ((0, 1), (1, 2), (0, 2), (2, 3), (4, 5))


def test_component_without_a_root_is_rooted_at_its_center():
    assert Layout("a", list("abcde"), [(0, 1), (2, 3), (3, 4)], root="b").roots == (1, 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bones": [("a", "knee")]}, "unknown joint 'knee'"),
        ({"bones": [(0, 3)]}, "index 3"),
        ({"bones": [(0, -1)]}, "index -1"),
        ({"bones": [("a", "b"), (1, 0)]}, r"\('b', 'a'\) is repeated"),
        ({"bones": [("a", "a")]}, "itself"),
        ({"bones": ["ab"]}, "pair"),
        ({"joints": ["a", "b", "a"]}, "'a' is repeated"),
        ({"joints": []}, "at least one"),
        ({"root": ["a", "b"]}, "'a' and 'b'"),
        ({"mirror": [("a", "b"), ("b", "c")]}, "'b' is in two"),
    ],
)
def test_invalid_layouts_raise_input_error(changes, message):
    with pytest.raises(InputError, match=message):
        Layout(**{"name": "bad", "joints": list("abc"), "bones": [(0, 1)]} | changes)


@pytest.mark.parametrize(("suffix", "dump"), [(".yaml", yaml.dump), (".json", json.dumps)])
def test_layout_files_with_bom_and_crlf_round_trip(tmp_path, suffix, dump):
    text = dump({key.title(): value for key, value in ODD.to_dict().items()})
    path = tmp_path / f"odd{suffix}"
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert get_layout(path) == ODD


def test_a_layout_file_cannot_run_code(tmp_path):
    path = tmp_path / "bad.yaml"
    path.write_text(f"joints: !!python/object/apply:os.mkdir ['{tmp_path / 'ran'}']")
    with pytest.raises(InputError, match=r"bad\.yaml"):
        get_layout(path)
    assert not (tmp_path / "ran").exists()


def test_incidence_matrices():
    assert ARM.incidence().tolist() == [[-1, 0], [1, -1], [0, 1]]
    assert ARM.incidence("source").tolist() == [[1, 0], [0, 1], [0, 0]]
    assert ARM.incidence("target").tolist() == [[0, 0], [1, 0], [0, 1]]


def test_registry():
    register_layout(ARM)
    assert get_layout("Arm") is ARM
    with pytest.raises(InputError, match="another layout is named 'ntu'"):
        register_layout(Layout("ntu", ["a"]))
    with pytest.raises(InputError, match="coco17"):
        get_layout("coco71")


def test_partitions_match_the_reference_implementation(shared):
    reference = np.load(shared / "reference/stgcn_partitions.npz")
    assert len(reference) == 18
    for key, expected in reference.items():
        name, strategy, hop, dilation = key.replace("spatial", "spatial_clipped").split("-")
        actual = get_layout(name).adjacency(strategy, int(hop[-1]), int(dilation[-1]))
        np.testing.assert_allclose(actual, expected, atol=1e-7, err_msg=key)


def test_unclipped_distances_preserve_the_direction_of_distal_bones():
    counts = {
        s: get_layout("ntu").partition(s)[1].bincount() for s in ("spatial", "spatial_clipped")
    }
    assert counts["spatial"].tolist() == [25, 24, 24]
    assert counts["spatial_clipped"].tolist() == [25, 40, 8]


def test_directed_partitions():
    fork = Layout("fork", list("abcd"), [(0, 1), (1, 2), (1, 3)], root=0)
    itself, down, up, down_two, up_two = fork.adjacency("directed", max_hop=2)
    assert itself.equal(torch.eye(4))
    assert down.tolist() == [[0, 1, 0, 0], [0, 0, 1, 1], [0] * 4, [0] * 4]
    assert up.tolist() == [[0] * 4, [1, 0, 0, 0], [0, 0.5, 0, 0], [0, 0.5, 0, 0]]
    assert down_two[0].tolist() == [0, 0, 1, 1]
    assert up_two[:, 0].tolist() == [0, 0, 0.5, 0.5]


@given(layouts(), st.integers(0, 3), st.integers(1, 2))
def test_partitions_sum_to_the_normalized_adjacency(layout, max_hop, dilation):
    adjacency = np.zeros((layout.num_joints,) * 2)
    adjacency[tuple(layout.edge_index)] = 1
    hops = shortest_path(adjacency, directed=False)
    is_connected = np.isin(hops, range(0, max_hop + 1, dilation))
    for strategy in ("uniform", "distance", "spatial", "spatial_clipped"):
        total = layout.adjacency(strategy, max_hop, dilation).sum(0)
        np.testing.assert_allclose(total, is_connected / is_connected.sum(0), atol=1e-6)
    assert layout.depth == tuple(hops[list(layout.roots)].min(0))
    assert Layout.from_dict(layout.to_dict()) == layout


@pytest.mark.parametrize(
    ("name", "tool_names"),
    [
        (
            "body25",
            "Nose Neck RShoulder RElbow RWrist LShoulder LElbow LWrist MidHip RHip RKnee RAnkle LHip "
            "LKnee LAnkle REye LEye REar LEar LBigToe LSmallToe LHeel RBigToe RSmallToe RHeel",
        ),
        (
            "halpe26",
            "Nose LEye REye LEar REar LShoulder RShoulder LElbow RElbow LWrist RWrist LHip RHip LKnee "
            "Rknee LAnkle RAnkle Head Neck Hip LBigToe RBigToe LSmallToe RSmallToe LHeel RHeel",
        ),
        (
            "ntu",
            "SpineBase SpineMid Neck Head ShoulderLeft ElbowLeft WristLeft HandLeft ShoulderRight "
            "ElbowRight WristRight HandRight HipLeft KneeLeft AnkleLeft FootLeft HipRight KneeRight "
            "AnkleRight FootRight SpineShoulder HandTipLeft ThumbLeft HandTipRight ThumbRight",
        ),
        (
            "hand21",
            "WRIST THUMB_CMC THUMB_MCP THUMB_IP THUMB_TIP "
            + " ".join(
                f"{finger}_{joint}"
                for finger in ("INDEX_FINGER", "MIDDLE_FINGER", "RING_FINGER", "PINKY")
                for joint in ("MCP", "PIP", "DIP", "TIP")
            ),
        ),
    ],
)
def test_the_tools_joint_names_match_their_layouts(name, tool_names):
    layout = get_layout(name)
    names = tool_names.split()[::-1]
    assert layout.places_in(names, layout) == list(reversed(range(layout.num_joints)))
