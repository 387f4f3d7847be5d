"""The per-frame network, on synthetic recordings."""

import json
import math
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, pad
from torch.testing import assert_close

from pyg_skeleton import InputError, Layout
from pyg_skeleton.models import SegmentationLoss, Segmenter, SegmenterState, fit_geometry
from pyg_skeleton.models.segmentation.augmentation import RandomMirror
from pyg_skeleton.models.segmentation.network import ENCODERS
from pyg_skeleton.transforms.windows import (
    Windows,
    WindowSampler,
    augment_windows,
    draw_spliced_intervals,
)

ARENA = Layout(
    "arena",
    ["nose", "corner_a", "corner_b", "corner_c", "corner_d", "feeder", "neck", "ear", "tail"],
    [("neck", "nose"), ("neck", "ear"), ("neck", "tail")],
)
BODY_JOINTS = [0, 6, 7, 8]


def create_recording(individual_count=2, frame_count=200, num_coords=2, turn_rate=0.5, seed=0):
    """Return random walks in a square arena, with 10% of the joints missing. In 3-D, z is up."""
    torch.manual_seed(seed)
    shape = individual_count, 1, frame_count
    heading = torch.polar(torch.ones(shape), turn_rate * torch.randn(shape).cumsum(dim=-1))
    center = 5 * torch.randn(shape, dtype=torch.cfloat).cumsum(dim=-1) + (50 + 50j)
    points = torch.tensor([8, 0, 100 + 100j, 100, 100j, 40 + 50j, 3, 4 + 2j, -9])[:, None]
    points = points.repeat(shape)
    points[:, BODY_JOINTS] = center + heading * points[:, BODY_JOINTS]
    x = pad(torch.view_as_real(points), (0, num_coords - 2))
    x = x + 0.1 * torch.randn_like(x)
    score = torch.rand(x.shape[:-1])
    return x, score * (score > 0.1)


def build_model(num_coords=2, dilations=(1, 4), **arguments):
    """Return a model in eval mode, whose norms have the statistics of a recording."""
    x, score = create_recording(num_coords=num_coords)
    geometry = fit_geometry(ARENA, [(x, score)])
    model = Segmenter(ARENA, num_coords, 3, geometry=geometry, dilations=dilations, **arguments)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
        for _ in range(5):
            predict_logits(model, x, score)
    return model.eval().requires_grad_(False)


def predict_logits(model, x, score):
    return model(x, score, torch.zeros(len(x), dtype=torch.long))


def assert_logits_close(actual, expected):
    assert_close(actual, expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("num_coords", [2, 3])
def test_geometry_finds_landmarks_boundary_and_floor(num_coords):
    x, score = create_recording(num_coords=num_coords)
    geometry = fit_geometry(ARENA, [(x.roll(num_coords - 2, dims=-1), score)])
    assert json.loads(json.dumps(geometry)) == geometry
    assert geometry["landmarks"] == [1, 2, 3, 4, 5]
    assert "1324" in "".join(map(str, geometry["boundary"] * 2))
    assert geometry["axes"] == {2: [0, 1], 3: [1, 2, 0]}[num_coords]
    assert geometry["social"]
    assert len(geometry["template"]) == len(BODY_JOINTS)


def test_constant_heading_keeps_the_direction_of_gravity():
    geometry = fit_geometry(ARENA, [create_recording(individual_count=1, turn_rate=0.01)])
    assert "template" not in geometry
    assert "social" not in geometry


@pytest.mark.parametrize("num_coords", [2, 3])
def test_logits_are_invariant_to_camera_and_order(num_coords):
    model = build_model(num_coords)
    x, score = create_recording(3, num_coords=num_coords, seed=1)
    rotation = torch.eye(num_coords)
    rotation[:2, :2] = torch.tensor([[math.cos(2), math.sin(2)], [-math.sin(2), math.cos(2)]])
    transformed = (0.01 * x @ rotation - 0.3).where(score[..., None] > 0, 1e6)
    actual = predict_logits(model, transformed.flip(0), score.flip(0)).flip(0)
    assert_logits_close(actual, predict_logits(model, x, score))


def test_individuals_depend_only_on_their_own_window():
    model = build_model()
    x, score = create_recording(3)
    logits = model(x, score, torch.tensor([0, 0, 1]))
    alone = predict_logits(model, x[:1], score[:1])
    assert_logits_close(logits[:2], predict_logits(model, x[:2], score[:2]))
    assert_logits_close(logits[2:], predict_logits(model, x[2:], score[2:]))
    assert (logits[:1] - alone).abs().max() > 0.05


def test_absent_frames_and_individuals_equal_padding():
    model = build_model()
    x, score = create_recording()
    logits = predict_logits(model, pad(x, (0, 0, 9, 9, 0, 0, 0, 1)), pad(score, (9, 9, 0, 0, 0, 1)))
    assert logits.isfinite().all()
    assert_logits_close(logits[:2, 9:-9], predict_logits(model, x, score))


@pytest.mark.parametrize("encoder", ENCODERS)
def test_chunk_with_receptive_field_equals_whole_recording(encoder):
    model = build_model(encoder=encoder).double()
    before, after = model.receptive_field
    x, score = create_recording(frame_count=before + after + 30)
    chunk = predict_logits(model, x[:, :, 10:-10], score[:, :, 10:-10])
    expected = predict_logits(model, x, score)[:, 10:-10]
    assert_close(chunk[:, before:-after], expected[:, before:-after], atol=1e-10, rtol=0)


@pytest.mark.parametrize("num_coords", [2, 3])
def test_steps_equal_offline_logits_when_an_individual_enters(num_coords):
    model = build_model(num_coords, causal=True, widths=[8, 12])
    x, score = create_recording(num_coords=num_coords, seed=1)
    score[0, :, :50] = 0
    score[1, :, 70:75] = 0
    expected = predict_logits(model, x, score)
    state = SegmenterState(model)
    for frame in range(x.size(2)):
        if frame == 50:
            state.select_individuals([None, 0])
        rows = slice(frame < 50, None)
        logits = state.step(x[rows, :, frame], score[rows, :, frame])
        assert_logits_close(logits, expected[rows, frame])


def test_training_on_every_third_frame_equals_inference_on_those_frames():
    model = build_model(dilations=[3, 6], dropout=0.0, causal=True)
    inputs = *create_recording(), torch.tensor([0, 0])
    expected = model.forward_features(*inputs)
    model.training = True  # The norms stay in eval mode.
    actual = model.forward_features(*inputs)
    assert_logits_close(actual[:, ::3], expected[:, ::3])
    assert_logits_close(actual[:, 1], expected[:, 0].lerp(expected[:, 3], 1 / 3))


def test_mirror_swaps_body_joints_of_whole_windows():
    torch.manual_seed(0)
    layout = Layout("pairs", ["left_ear", "right_ear", "left_corner", "right_corner"])
    x = torch.randn(40, 4, 5, 2)
    mirror = RandomMirror(layout, [0, 1], axis=1, num_classes=2)
    actual, score, is_mirrored = mirror(x, x[..., 0], torch.arange(40) // 2)
    expected = x[:, [1, 0, 2, 3]] * torch.tensor([1, -1])
    assert 0 < is_mirrored.sum() < 40
    assert torch.equal(is_mirrored[::2], is_mirrored[1::2])
    assert torch.equal(actual, expected.where(is_mirrored[..., None], x))
    assert torch.equal(score, actual[..., 0])


@pytest.mark.parametrize("sign", [1, -1])
def test_wall_proximity_has_the_distance_to_the_nearest_wall(sign):
    x = torch.tensor([[3, 50], [0, 0], [100, 100], [100, 0], [0, 100], [40, 50]] + [[-1, 50]] * 3)
    x = (x * torch.tensor([sign, 1.0]))[None, :, None]
    features = build_model().features(x, torch.ones(1, 9, 1), torch.tensor([0]))
    body_size = (3 + 1 + 1 + 1) / 4
    expected = 2 * torch.sigmoid(torch.tensor([-3, 1, 1, 1]) / body_size)
    assert_close(features.joints[0, -1, :, 0], expected)


def test_causal_options_are_validated():
    with pytest.raises(InputError, match="requires encoder='compact'"):
        Segmenter(ARENA, 2, 3, encoder="stgcn", causal=True)
    with pytest.raises(InputError, match="causal=True"):
        SegmenterState(Segmenter(ARENA, 2, 3))


@pytest.mark.parametrize("joint_count", [1, 2, 30])
def test_layout_without_bones_has_finite_gradients(joint_count):
    layout = Layout("points", [f"point{index}" for index in range(joint_count)])
    x = torch.randn(2, joint_count, 20, 2)
    score = torch.rand(2, joint_count, 20).round()
    model = Segmenter(layout, 2, 3, geometry=fit_geometry(layout, [(x, score)]))
    predict_logits(model, x.requires_grad_(), score).square().sum().backward()
    assert x.grad.isfinite().all()
    assert x.grad.any()


def test_export_has_dynamic_individuals_and_frames():
    model = build_model()
    x, score = create_recording()
    dynamic = torch.export.Dim.DYNAMIC
    shapes = {0: dynamic, 2: dynamic}, {0: dynamic, 2: dynamic}, {0: dynamic}
    program = torch.export.export(model, (x, score, torch.tensor([0, 0])), dynamic_shapes=shapes)
    x, score = create_recording(3, 40)
    assert_logits_close(predict_logits(program.module(), x, score), predict_logits(model, x, score))


def test_loss_matches_weighted_cross_entropy_on_unmasked_frames():
    torch.manual_seed(0)
    logits = torch.randn(2, 30, 2)
    mask = torch.rand(2, 30) < 0.7
    loss = SegmentationLoss(torch.tensor([0.8, 0.2]), balance=0.5, smoothing=0)
    targets = torch.randint(2, (2, 30)).where(mask, -1)
    weights = torch.tensor([1, 2]) / 1.2
    expected = cross_entropy(logits[mask], targets[mask], weights, reduction="none").mean()
    assert_close(loss(logits, targets, mask), expected)
    targets = torch.rand(2, 30, 2).round()
    weights = torch.tensor([0.5, 2])
    expected = binary_cross_entropy_with_logits(logits[mask], targets[mask], pos_weight=weights)
    assert_close(loss(logits, targets, mask), 2 * expected)


def test_sampler_prefers_rare_classes_and_skips_unlabelled_recordings():
    torch.manual_seed(0)
    labels = [
        torch.tensor([row]).expand(count, 2) > 0
        for row, count in [([1, 0], 900), ([0, 0], 500), ([0, 1], 100)]
    ]
    recordings, starts = WindowSampler(labels, balance=0.5).draw_windows(4000, 40)
    assert_close(recordings.bincount() / 4000, torch.tensor([0.75, 0, 0.25]), atol=0.03, rtol=0)
    assert -40 < starts[recordings == 2].min() < starts[recordings == 2].max() < 100


def test_augmentation_keeps_targets_aligned_and_a_window_consistent():
    torch.manual_seed(0)
    frames = torch.arange(50).expand(3, 50)
    x = frames[:, None, :, None].expand(3, 4, 50, 2).float()
    windows = Windows(x, torch.ones(3, 4, 50), torch.tensor([0, 0, 1]), frames, frames % 2 == 0)
    resampled = augment_windows(windows, distortion=0)
    assert (resampled.x[:, 0, :, 0] - resampled.targets).abs().max() <= 0.5
    assert torch.equal(resampled.mask, resampled.targets % 2 == 0)
    distorted = augment_windows(windows).x
    assert torch.equal(distorted[0], distorted[1])
    assert not torch.equal(distorted[0], distorted[2])


@pytest.mark.parametrize("start", range(-30, 100, 13))
def test_spliced_intervals_keep_the_center_and_join_at_boundaries(start):
    boundaries = np.array([0, 7, 30, 31, 60, 100])
    intervals = draw_spliced_intervals(boundaries, start, start + 40, np.random.default_rng(0))
    frames = [frame for interval in intervals for frame in range(*interval)]
    assert len(frames) == 40
    assert frames[20] == start + 20
    for (_, end), (next_start, _) in pairwise(intervals):
        assert end in boundaries
        assert next_start in boundaries


def test_arguments_include_the_defaults():
    arguments = Segmenter(ARENA, 2, 3, dropout=0.2).arguments
    assert arguments["dropout"] == 0.2
    assert arguments["widths"] == [16]
