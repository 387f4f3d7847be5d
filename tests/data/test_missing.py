import numpy as np
import pytest
import torch

from pyg_skeleton import SkeletonData, read
from pyg_skeleton.data.missing import are_clearly_visible, mask_missing_joints


def create_poses(num_coords=2, offset=300.0, num_frames=12):
    """Synthetic ``[T, 17, C]`` poses of about 200 units, around ``offset``."""
    rng = np.random.default_rng(0)
    body = rng.uniform(-100, 100, (17, num_coords))
    body[[0, 7]] *= 0.1
    return (body + offset + rng.normal(size=(num_frames, 17, num_coords))).astype(np.float32)


def find_missing(array, **arguments):
    score = SkeletonData.from_array(array, "h36m", **arguments).poses()[1]
    return (score[0] == 0).nonzero().tolist()


@pytest.mark.parametrize("sentinel", [0, -1, -9999, np.nan])
@pytest.mark.parametrize("num_coords", [2, 3])
@pytest.mark.parametrize("offset", [0, 300])
def test_sentinel_joints_are_missing_in_arrays_and_files(tmp_path, sentinel, num_coords, offset):
    array = create_poses(num_coords, offset)
    expected = [[0, 3], [1, 3], [2, 4], [4, 0], [11, 16]]
    array[tuple(np.transpose(expected))] = sentinel
    assert find_missing(array) == expected
    np.save(tmp_path / "clip.npy", array)
    clip = read(tmp_path / "clip.npy", "h36m", channels="xyz"[:num_coords])
    assert (clip.poses()[1][0] == 0).nonzero().tolist() == expected


def test_a_zero_joint_is_missing_in_a_table_and_counted(tmp_path, caplog):
    array = create_poses() / 600
    array[[1, 2, 2, 4], [3, 3, 4, 16]] = 0
    header = ",".join(f"{axis}{joint}" for joint in range(17) for axis in "xy")
    np.savetxt(tmp_path / "a.csv", array.reshape(12, -1), "%.4f", ",", header=header, comments="")
    assert (read(tmp_path / "a.csv", "coco17").score == 0).sum() == 4
    assert "4 joints marked missing" in caplog.text


@pytest.mark.parametrize("center", [0, 7, 13])
def test_a_centered_joint_stays_visible_beside_missing_ones(center):
    array = create_poses()
    array = array - array[:, [center]]
    array[5, 2] = 0
    assert find_missing(array) == [[5, 2]]


def test_a_fixed_root_is_visible_even_if_all_other_joints_are_positive():
    array = create_poses()
    array[:, 0] = 0
    assert find_missing(array) == []


def test_a_joint_centered_in_the_first_frame_stays_visible():
    array = create_poses(3)
    assert find_missing(array - array[0, 7]) == []


def test_a_joint_that_is_never_detected_is_missing():
    array = create_poses()
    array[:, 3] = 0
    assert find_missing(array) == [[frame, 3] for frame in range(12)]


def test_joints_that_are_never_detected_are_missing_beside_a_centered_root():
    array = create_poses()
    array = array - array[:, [0]]
    array[:, 3] = 0
    assert find_missing(array) == [[frame, 3] for frame in range(12)]


def test_one_negative_pose_does_not_make_image_coordinates_centered():
    array = create_poses()
    array[:, 3] = 0
    array[5, 2, 0] = -array.max()
    assert find_missing(array) == [[frame, 3] for frame in range(12)]


def test_a_single_zero_or_sentinel_coordinate_is_a_position():
    array = create_poses()
    array[1, 2, 0] = 0
    array[3, 4, 1] = -1
    assert find_missing(array) == []


def test_an_empty_score_is_visible_and_a_negative_one_is_missing():
    score = np.ones((12, 17))
    score[1] = np.nan
    score[2, 5] = -1
    assert find_missing(create_poses(), score=score) == [[2, 5]]


def test_the_exported_rule_equals_the_eager_one():
    class Mask(torch.nn.Module):
        def forward(self, x, score):
            return mask_missing_joints(x, score, 0.2, roots=(0,))

    x = torch.from_numpy(create_poses())
    score = torch.rand(12, 17)
    exported = torch.export.export(Mask(), (x, score)).module()
    x = x - x[:, :1]
    x[3, 4] = 0
    x[5, 6] = -1
    torch.testing.assert_close(exported(x, score), Mask()(x, score))


@pytest.mark.parametrize("value", [0, -1, 9999, np.nan, np.inf, 1e20])
def test_the_quick_test_rejects_every_special_value(value):
    x = np.random.default_rng(0).normal(size=(4, 3, 2)).astype(np.float32)
    score = np.ones((4, 3), np.float32)
    assert are_clearly_visible(x, score)
    special_score = score.copy()
    special_score[1, 2] = value
    assert are_clearly_visible(x, special_score) == (value == 9999)
    x[1, 2] = value
    assert not are_clearly_visible(x, score)
