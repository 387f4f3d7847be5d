import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

import pyg_skeleton.transforms as T
from pyg_skeleton import InputError, Layout, SkeletonData, get_layout
from pyg_skeleton.transforms import functional as F
from tests.support import ARM, needs_cuda, random_clip

SINGLE_JOINT = Layout("dot", ["dot"])
TRANSFORMS = [
    T.Resample(5), T.Resample(11, random=True), T.Crop(3, 1), T.Loop(11), T.Pad(11), T.FillGaps(),
    T.Center(), T.Scale(), T.Normalize(), T.Align("right_hip", "left_hip", about=1), T.Rotate(30),
    T.Mirror(), T.RandomCrop(), T.RandomRotate(), T.RandomScale(), T.RandomJitter(),
    T.RandomDropJoints(0.3), T.RandomMirror(1.0), T.RandomDrift(), T.Window(0.5), T.Partition(),
    T.RandomHold(), T.RandomTurn(),
]  # fmt: skip


def build_track(*values):
    return SkeletonData.from_array([[[value, 1.0]] for value in values], SINGLE_JOINT, fps=30)


def get_values(clip):
    return [None if math.isnan(v) else round(v, 4) for v in clip.to_array()[0, :, 0, 0].tolist()]


@pytest.mark.parametrize("transform", TRANSFORMS, ids=repr)
@pytest.mark.parametrize("coords", [2, 3])
def test_output_is_consistent_and_input_is_unchanged(transform, coords):
    clip = random_clip(persons=2, coords=coords, missing=0.2, y=4)
    before = clip.clone()
    out = transform(clip)
    assert all(clip[key].equal(before[key]) for key in ("x", "score", "edge_attr"))
    array = out.to_array()
    bones = torch.stack([array[:, :, b] - array[:, :, a] for a, b in out.layout.bones], dim=1)
    assert_close(out.edge_attr, bones.flatten(0, 1).nan_to_num())
    assert not out.x[out.score == 0].any() and out.y == 4


@pytest.mark.parametrize("transform", TRANSFORMS, ids=repr)
def test_constant_or_empty_clip_stays_finite(transform):
    for fill in (5.0, 0.0):
        clip = SkeletonData.from_array(
            torch.full((1 + isinstance(transform, T.Crop), 17, 3), fill), "h36m"
        )
        assert transform(clip).x.isfinite().all()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("transform", TRANSFORMS, ids=repr)
def test_output_stays_on_the_device_and_fixed_transforms_match_the_cpu(transform, device):
    clip = random_clip(persons=2, missing=0.2)
    out = transform(clip.clone().to(device))
    assert {value.device.type for _, value in out if torch.is_tensor(value)} == {device}
    is_random = type(transform).__name__.startswith("Random") or getattr(transform, "random", False)
    if isinstance(transform, T.PoseTransform):
        assert transform.is_fixed() != is_random
    if not is_random:
        assert_close(out.x.cpu(), transform(clip).x, atol=1e-4, rtol=1e-4)


def test_temporal_transforms_on_known_values():
    clip = build_track(2, 4, 8)
    assert get_values(T.Resample(5)(clip)) == [2, 3, 4, 6, 8]
    assert T.Resample(6)(clip).fps == 60 and T.Loop(6)(clip).fps == 30
    assert get_values(T.Loop(5)(clip)) == [2, 4, 8, 2, 4]
    assert get_values(T.Pad(4)(clip)) == [2, 4, 8, None]
    assert get_values(T.Pad(2)(clip)) == [2, 4]
    assert get_values(T.Crop(5, start=1)(clip)) == [4, 8]
    assert get_values(T.Crop(1, start=None)(clip)) == [4]


def test_resample_does_not_interpolate_missing_joints():
    assert get_values(T.Resample(7)(build_track(6, math.nan, 9))) == [6, 6, None, None, None, 9, 9]


def test_random_resample_draws_one_time_per_segment():
    draws = torch.tensor(
        [get_values(T.Resample(4, random=True)(build_track(*range(41)))) for _ in range(30)]
    )
    assert (draws // 10 == torch.arange(4)).all() and draws.std(dim=0).min() > 1.5


def test_fill_gaps_on_known_values():
    clip = build_track(math.nan, 1, math.nan, 3, math.nan, math.nan, 9, math.nan)
    assert get_values(T.FillGaps()(clip)) == [None, 1, 2, 3, 5, 7, 9, None]
    assert get_values(T.FillGaps(max_gap=1)(clip)) == [None, 1, 2, 3, None, None, 9, None]


@given(st.floats(1e-2, 1e3), st.floats(-5, 5), st.sampled_from([2, 3]))
def test_normalize_is_one_shift_and_scale_from_visible_joints(unit, shift, coords):
    torch.manual_seed(0)
    array = random_clip(persons=2, coords=coords, missing=0.3).to_array().numpy()
    size = np.sqrt(np.nanmean(((array - np.nanmean(array, axis=2, keepdims=True)) ** 2).sum(-1)))
    expected = (array - np.nanmean(array, axis=(0, 1, 2))) / size
    out = T.Normalize()(SkeletonData.from_array((array + shift) * unit, "h36m"))
    np.testing.assert_allclose(out.to_array(), expected, atol=1e-4)


def test_normalize_preserves_vertical_displacement(motions):
    fall = motions[motions.labels.index(motions.class_names.index("fall"))]
    head = T.Normalize()(fall).x[fall.layout.index("head"), :, 1]
    assert head[0] - head[-1] > 1.5


def test_rotation_equals_scipy():
    clip = random_clip()
    clip_2d = random_clip(coords=2)
    rotation = Rotation.from_euler("xyz", [10, 50, -20], degrees=True).as_matrix()
    np.testing.assert_allclose(
        T.Rotate([10, 50, -20])(clip).x, clip.x.numpy() @ rotation.T, atol=1e-5
    )
    assert_close(T.Rotate(90)(clip_2d).x, clip_2d.x.flip(-1) * torch.tensor([-1, 1]))
    assert_close(T.RandomRotate(90)(clip).x[..., 1], clip.x[..., 1])


def test_align_equals_scipy_and_can_preserve_the_vertical_axis():
    clip = random_clip(ARM)
    vector = (clip.x[2, 0] - clip.x[0, 0]).numpy()
    rotation = Rotation.align_vectors([[0, 0, 1]], [vector])[0].as_matrix()
    np.testing.assert_allclose(
        T.Align(0, 2, axis=2)(clip).x, clip.x.numpy() @ rotation.T, atol=1e-5
    )
    aligned = T.Align("shoulder", "wrist", axis=0, about=1)(clip).x
    assert_close(aligned[..., 1], clip.x[..., 1])
    assert_close(
        (aligned[2, 0] - aligned[0, 0])[[0, 2]], torch.tensor([math.hypot(*vector[::2]), 0])
    )


def test_align_antiparallel_vector():
    clip = SkeletonData.from_array([[[1.0, 1], [0, 2], [-1, 1]]], ARM)
    assert_close(T.Align(0, 2)(clip).x, -clip.x)


def test_mirror_swaps_sides():
    clip = random_clip(missing=0.2)
    left, right = map(clip.layout.index, ("left_wrist", "right_wrist"))
    out = T.Mirror()(clip)
    assert out.x[left].equal(clip.x[right] * torch.tensor([-1, 1, 1]))
    assert out.score[left].equal(clip.score[right])
    assert T.Mirror()(out).x.equal(clip.x)


def test_jitter_std_and_drop_probability():
    clip = random_clip(persons=4, frames=100)
    assert (T.RandomJitter(0.5)(clip).x - clip.x).std() == pytest.approx(0.5, rel=0.05)
    is_missing = T.RandomDropJoints(0.3, per_frame=True)(clip).score == 0
    assert is_missing.float().mean() == pytest.approx(0.3, abs=0.03)


def test_cropping_out_a_person_removes_their_partition_edges():
    array = torch.randn(2, 4, 3, 3)
    array[0, :2] = 0
    out = T.Crop(2)(T.Partition()(SkeletonData.from_array(array, ARM)))
    assert out.to_array().equal(array[1:, :2])
    assert out.partition_index.equal(get_layout(ARM).partition()[0])


@pytest.mark.parametrize(
    "function",
    [F.center, F.scale, lambda *p: F.align(*p, 0, 1, 2), lambda *p: F.fill_gaps(*p)[0]],
)
def test_tensor_functions_treat_leading_dimensions_as_clips(function):
    clips = [random_clip(persons=2, missing=0.3).poses() for _ in range(3)]
    batched = function(*map(torch.stack, zip(*clips, strict=True)))
    assert_close(batched, torch.stack([function(*clip) for clip in clips]))


def test_pipeline_from_config():
    clip = random_clip()
    pipeline = T.Pipeline.from_config(["Center", {"Resample": {"num_frames": 3}}])
    assert_close(pipeline(clip).x, T.Resample(3)(T.Center()(clip)).x)
    with pytest.raises(InputError, match=r"unknown transform 'os\.system'"):
        T.Pipeline.from_config(["os.system"])
    with pytest.raises(InputError, match=r"Resample.*frames"):
        T.Pipeline.from_config([{"Resample": {"frames": 3}}])


def test_subclass_is_available_by_name():
    @dataclass
    class Translate(T.PoseTransform):
        offset: float

        def apply(self, x, score, layout):
            return x + self.offset, score

    pipeline = T.Pipeline.from_config([{"Translate": {"offset": 2}}])
    assert get_values(pipeline(build_track(1, 3))) == [3, 5]


@pytest.mark.parametrize("name", ["Normalize", "RandomCrop", "DropEmptyFrames"])
def test_subclass_cannot_replace_a_builtin_transform(name):
    expected = T.Pipeline.from_config([name])
    methods = {"apply": lambda self, x, score, layout: (2 * x, score), "__module__": __name__}
    with pytest.warns(UserWarning, match=f"'{name}' in a recipe refers to the built-in"):
        subclass = type(name, (T.PoseTransform,), methods)
    assert T.Pipeline.from_config([name]) == expected
    assert get_values(subclass()(build_track(1, 3))) == [2, 6]


def test_mirror_is_differentiable_after_inference_mode():
    layout = Layout("sides", list("abcdefg"), mirror=[(2, 5)])
    clip = random_clip(layout)
    with torch.inference_mode():
        T.Mirror()(clip)
    clip.x.requires_grad_()
    T.Mirror()(clip).x.sum().backward()
    assert clip.x.grad.equal(torch.tensor([-1.0, 1, 1]).expand_as(clip.x))


def test_random_hold_repeats_only_the_first_and_last_frame():
    torch.manual_seed(0)
    paddings = []
    for _ in range(200):
        padded = get_values(T.RandomHold(0.5)(build_track(*range(1, 11))))
        before = padded.count(1) - 1
        after = padded.count(10) - 1
        assert padded == [1] * before + list(range(1, 11)) + [10] * after
        paddings += [before, after]
    assert set(paddings) == set(range(6)) and paddings.count(0) > paddings.count(4)


def test_jitter_perturbs_joints_with_probability_p():
    torch.manual_seed(0)
    clip = random_clip(frames=500)
    shift = T.RandomJitter(std=2.0, p=0.1)(clip).x - clip.x
    is_moved = shift.any(dim=-1)
    assert is_moved.float().mean().item() == pytest.approx(0.1, abs=0.02)
    assert shift[is_moved].std().item() == pytest.approx(2.0, rel=0.1)


@pytest.mark.parametrize("up", [0, 1, 2])
def test_random_turn_is_a_uniform_yaw_rotation_and_mirrors_half_of_the_clips(up):
    torch.manual_seed(0)
    clip = random_clip(frames=1)
    x = clip.x[:, 0]
    is_mirrored = []
    yaw_angles = []
    for _ in range(200):
        out = T.RandomTurn(up=up)(clip).x[:, 0]
        is_mirrored.append(not out[:, up].allclose(x[:, up], atol=1e-5))
        out = out[clip.layout.mirror_order] if is_mirrored[-1] else out
        assert_close(out[:, up], x[:, up])
        assert_close(torch.pdist(out), torch.pdist(x))
        assert out[:3].det() * x[:3].det() * (-1) ** is_mirrored[-1] > 0
        yaw_angles.append(torch.atan2(out[0, up - 1], out[0, up - 2]))
    assert 70 < sum(is_mirrored) < 130
    assert torch.stack(yaw_angles).histc(4, -math.pi, math.pi).min() > 30


@pytest.mark.parametrize(
    "step",
    [
        {"RandomJitter": {"p": 5}},
        {"RandomDropJoints": {"p": 10}},
        {"RandomMirror": {"p": -1}},
        {"RandomScale": {"amount": 15}},
        {"RandomTurn": {"share": 1}},
        {"RandomTurn": {"up": 3}},
    ],
)
def test_out_of_range_argument_is_an_input_error(step):
    with pytest.raises(InputError, match=f"{next(iter(step))}: .*(must be|unknown)"):
        T.Pipeline.from_config([step])
