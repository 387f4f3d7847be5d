import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.loader import DataLoader

import pyg_skeleton.transforms as T
from pyg_skeleton import InputError, Layout, SkeletonData
from pyg_skeleton.data.missing import mask_missing_joints
from tests.support import ARM, layouts, random_clip


@given(layouts(), st.integers(1, 3), st.integers(1, 5), st.sampled_from([2, 3]), st.integers(0, 99))
def test_from_array_round_trips_and_computes_bone_vectors(layout, persons, frames, coords, seed):
    rng = np.random.default_rng(seed)
    array = rng.normal(size=(persons, frames, layout.num_joints, coords)).astype(np.float32)
    array[:, 1:][rng.random(array[:, 1:].shape[:-1]) < 0.3] = np.nan
    clip = SkeletonData.from_array(array, layout)
    np.testing.assert_array_equal(clip.to_array(), array)
    bones = [person[:, b] - person[:, a] for person in array for a, b in layout.bones]
    np.testing.assert_array_equal(clip.edge_attr, np.nan_to_num(bones).reshape(-1, frames, coords))
    assert clip.validate()


def test_missing_joints_and_absent_persons():
    array = torch.ones(3, 2, 3, 2)
    array[0] = 0  # Absent in every frame.
    array[1, 0] = 0  # Absent in one frame.
    array[1, 1, 0] = 0  # The root, which is never elsewhere.
    array[2, 0, 1, 0] = math.nan
    clip = SkeletonData.from_array(array, ARM)
    assert clip.poses()[1].tolist() == [[[0, 0, 0], [1, 1, 1]], [[1, 0, 1], [1, 1, 1]]]
    assert (clip.y.item(), clip.sample_id, clip.fps.isnan().item()) == (-1, "", True)
    assert SkeletonData.from_array(array[0], ARM).to_array().shape == (0, 2, 3, 2)


@pytest.mark.parametrize(
    ("array", "score", "message"),
    [
        (np.ones((4, 5, 3)), None, "5 joints, but layout 'arm' has 3"),
        (np.ones((4, 3, 4)), None, "2 or 3"),
        (np.ones((0, 3, 3)), None, "at least one frame"),
        (np.full((4, 3, 3), np.inf), None, "must be finite.*got inf"),
        (np.ones((4, 3, 3)), np.ones((3, 4)), r"score must have shape \[4, 3\]"),
        ([["a"]], None, "numbers"),
    ],
)
def test_invalid_arrays_raise_input_error(array, score, message):
    with pytest.raises(InputError, match=message):
        SkeletonData.from_array(array, ARM, score)


def test_batching_with_equal_frame_joint_and_bone_counts():
    ring = Layout("ring", list("abc"), [(0, 1), (1, 2), (2, 0)])
    clips = [
        T.Partition()(random_clip(ring, persons, frames=3, y=persons)) for persons in (1, 2, 1)
    ]
    batch = next(iter(DataLoader(clips, batch_size=3)))
    assert batch.y.tolist() == [1, 2, 1]
    assert batch.partition_index.max() == batch.edge_index.max() == 11
    assert batch.edge_attr.equal(batch.x[batch.edge_index[1]] - batch.x[batch.edge_index[0]])
    assert clips[0].is_edge_attr("edge_attr") and not clips[0].is_edge_attr("score")
    for actual, original in zip(batch.to_data_list(), clips, strict=True):
        assert actual.to_array().equal(original.to_array())
        assert actual.partition_index.equal(original.partition_index)


def test_batching_unequal_lengths_suggests_resample():
    with pytest.raises(InputError, match=r"5 to 9 frames.*Resample"):
        next(iter(DataLoader([random_clip(frames=5), random_clip(frames=9)], batch_size=2)))


@given(st.integers(0, 999), st.sampled_from([0, 0.5]))
def test_mask_missing_joints_matches_a_per_joint_loop(seed, min_score):
    rng = np.random.default_rng(seed)
    x = rng.choice([0, 1, -1, np.nan], size=(12, 2, 2), p=[0.3, 0.3, 0.3, 0.1])
    x[0] = 5  # No joint starts at the origin.
    score = rng.choice([-1, 0, 0.25, 0.5, 1], size=(12, 2))
    score[0] = 1
    masked_x, masked_score = mask_missing_joints(torch.tensor(x), torch.tensor(score), min_score)
    for pose, joint in np.ndindex(score.shape):
        is_detected = x[pose, joint].tolist() not in ([0, 0], [-1, -1])
        is_confident = score[pose, joint] > 0 and score[pose, joint] >= min_score
        is_visible = is_detected and is_confident and not np.isnan(x[pose, joint]).any()
        assert masked_x[pose, joint].tolist() == (x[pose, joint].tolist() if is_visible else [0, 0])
        assert masked_score[pose, joint] == (score[pose, joint] if is_visible else 0)


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (np.uint8(3), torch.tensor([3])),
        (torch.tensor([3]), torch.tensor([3])),
        (2.5, torch.tensor([2.5])),
        (0.7, torch.tensor([0.7])),
        (np.float32(0.7), torch.tensor([0.7])),
        ([0.5, 2], torch.tensor([[0.5, 2]])),
        (torch.tensor([[0.5, 2]]), torch.tensor([[0.5, 2]])),
        (np.array([True, False]), torch.tensor([[1, 0]])),
    ],
)
def test_targets_get_a_batch_dimension(y, expected):
    torch.testing.assert_close(random_clip(y=y).y, expected)


def test_non_numeric_target_raises_input_error():
    with pytest.raises(InputError, match="y must be a number"):
        random_clip(y="wave")
