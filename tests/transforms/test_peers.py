"""The reference implementations' transforms, against their definitions."""

from collections import Counter

import pytest
import torch
from torch.nn.functional import interpolate
from torch.testing import assert_close

import pyg_skeleton.transforms as T
from pyg_skeleton import InputError, get_layout
from pyg_skeleton.transforms import peers
from tests.support import random_clip


def sample_times(sampler, length, count=400):
    torch.manual_seed(0)
    return sampler.times(torch.full((count,), length)).long()


@pytest.mark.parametrize(("length", "margin"), [(1, 0), (39, 0), (40, 1), (90, 2), (300, 7)])
def test_resize_middle_resizes_missing_joints_as_zeros(length, margin):
    clip = random_clip("sbu", frames=length, missing=0.3)
    expected = interpolate(clip.x[:, margin : length - margin].mT, 64, mode="linear").mT
    assert_close(peers.ResizeMiddle(64)(clip).x, expected, atol=2e-4, rtol=0)


def test_random_segments_loop_a_short_clip_from_any_frame():
    frames = sample_times(peers.PickFrames(10, segments=True, random=True), 7)
    assert frames.equal((frames[:, :1] + torch.arange(10)) % 7)
    assert frames[:, 0].unique().tolist() == list(range(7))


def test_random_segments_skip_single_frames_of_a_medium_clip():
    frames = sample_times(peers.PickFrames(3, segments=True, random=True), 5, count=1200)
    counts = Counter(map(tuple, frames.tolist()))
    # All ways to omit two frames that are not adjacent.
    assert set(counts) == {(1, 3, 4), (1, 2, 4), (1, 2, 3), (0, 2, 4), (0, 2, 3), (0, 1, 3)}
    assert min(counts.values()) > 160


def test_random_segments_take_one_frame_of_each_segment_of_a_long_clip():
    frames = sample_times(peers.PickFrames(3, segments=True, random=True), 10)
    assert [column.unique().tolist() for column in frames.T] == [[0, 1, 2], [3, 4, 5], [6, 7, 8, 9]]


def test_random_window_selects_consecutive_frames_at_any_position():
    frames = sample_times(peers.RandomWindow(12), 12)
    assert frames.equal(frames[:, :1] + torch.arange(6))
    assert frames[:, 0].unique().tolist() == list(range(7))


@pytest.mark.parametrize(("length", "shortest"), [(40, 40), (100, 64), (160, 80)])
def test_random_crop_has_at_least_min_frames(length, shortest):
    draws = torch.rand(2, 3000, generator=torch.Generator().manual_seed(0)).numpy()
    crop = T.RandomCrop(0.5, min_frames=64)
    starts, lengths = crop.compute_range(torch.full((3000,), length).numpy(), draws)
    assert (lengths.min(), lengths.max()) == (shortest, length)
    assert (starts.min(), (starts + lengths).max()) == (0, length)


def test_random_move_interpolates_between_two_similarity_transforms():
    torch.manual_seed(0)
    x = torch.tensor([[0.0, 0], [1, 0], [0, 1]]).expand(300, 1, 3, 3, 2)
    moved, _ = peers.RandomMove().apply(x, torch.ones(x.shape[:-1]), get_layout("sbu"))
    origin, unit_x, unit_y = torch.view_as_complex(moved[:, 0]).unbind(-1)
    factor = unit_x - origin
    assert_close(unit_y - origin, factor * 1j)
    shifts = [-0.2, -0.1, 0, 0.1, 0.2]
    for values, candidates in [
        (factor.angle().rad2deg(), [-10, -5, 0, 5, 10]),
        (factor.abs(), [0.9, 1, 1.1]),
        (origin.real, shifts),
        (origin.imag, shifts),
    ]:
        first, middle, last = values.T
        assert_close(middle, (first + last) / 2, atol=1e-4, rtol=0)
        assert not first.allclose(last)
        for endpoint in first, last:
            assert endpoint.round(decimals=3).unique().tolist() == pytest.approx(candidates)


def test_align_torso_leaves_a_normalized_clip_unchanged():
    clip = random_clip("ntu", persons=2)
    alignments = [T.Align("pelvis", "spine", 2), T.Align("left_shoulder", "right_shoulder", 0)]
    normalize = T.Pipeline([peers.CenterOnJoint("spine", per_frame=True), *alignments])
    normalized = normalize(clip)
    assert_close(peers.AlignTorso()(clip).x, normalized.x)
    assert_close(peers.AlignTorso()(normalized).x, normalized.x)
    assert not normalize(normalized).x.allclose(normalized.x, atol=1e-3)


def test_to_stream_uses_the_bones_of_the_layout_by_default():
    clip = random_clip("ntu")
    bones = peers.ToStream("bone")(clip).x
    assert_close(bones[clip.edge_index[1]], clip.edge_attr)
    assert not bones[clip.layout.roots[0]].any()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("RandomMove", "requires 2-D"),
        ("NormalizeImage", "requires 2-D"),
        ({"PickFrames": {"num_frames": 4, "random": True}}, "requires segments"),
        ({"ResizeMiddle": {"num_frames": 4, "share": 0}}, "share"),
        ({"RandomCrop": {"min_frames": 0}}, "min_frames"),
    ],
)
def test_invalid_use_is_an_input_error(step, message):
    with pytest.raises(InputError, match=message):
        T.Pipeline.from_config([step])(random_clip())
