"""The papers' recipes, and the settings that they rely on."""

import pickle

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate
from torch.testing import assert_close

from pyg_skeleton import InputError, get_recipe, load, train
from pyg_skeleton.action.batches import TrainingBatches, apply_train_resample
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.models import STGCNPP
from pyg_skeleton.models.ensemble import fuse_probabilities
from pyg_skeleton.recipes import get_reid_recipe
from pyg_skeleton.transforms import Pipeline
from tests.support import draw_batch, random_clip

SMALL = {"steps": 1, "workers": 0, "network": {"widths": [6, 12]}}


def train_small(directory, name):
    clips = [random_clip("ntu", frames=20, y=i % 2) for i in range(4)]
    train(clips, directory, recipe=name, **SMALL)
    return load(directory, device="cpu")


def draw_training_clips(name, clip, count):
    recipe = get_recipe(name)
    *preprocess, resample = recipe.get_preprocess()
    steps = Pipeline.from_config([*preprocess, *recipe.augment, resample]).steps
    batches = TrainingBatches(SkeletonDataset([clip]), apply_train_resample(steps, recipe))
    batches.prepare(torch.device("cpu"))
    assert not batches.uses_workers
    return draw_batch(batches, [0] * count).to_data_list()


def test_ctrgcn_ntu_crops_normalizes_each_slot_and_weights_logits(tmp_path):
    recognizer = train_small(tmp_path, "ctrgcn-ntu")
    clip = random_clip("ntu", frames=90)
    preprocessed = recognizer.preprocess(clip)
    expected = interpolate((clip.x - clip.x[1, 0])[:, 2:-2].mT, 64, mode="linear").mT
    assert_close(preprocessed.x, expected, atol=1e-4, rtol=0)
    members = recognizer.model.members
    assert [len(member.input_norm.weight) for member in members] == [2 * 25 * 3] * 4
    joint, bone, joint_motion, bone_motion = (member(preprocessed) for member in members)
    logits = (0.6 * (joint + bone) + 0.4 * (joint_motion + bone_motion)) / 2
    assert_close(recognizer.probabilities([clip]), logits.softmax(-1))


def test_stgcnpp_ntu_loops_short_clips_and_weights_probabilities(tmp_path):
    recognizer = train_small(tmp_path, "stgcnpp-ntu")
    clip = random_clip("ntu", frames=70)
    preprocessed = recognizer.preprocess(clip)
    assert_close(preprocessed.x[:, 140:], preprocessed.x[:, :60])
    outputs = [member(preprocessed).softmax(-1) for member in recognizer.model.members]
    expected = (2 * outputs[0] + 2 * outputs[1] + outputs[2] + outputs[3]) / 6
    assert_close(recognizer.probabilities([clip]), expected)


@pytest.mark.parametrize(
    ("frame_count", "indices"), [(70, torch.arange(100) % 70), (300, torch.arange(1, 300, 3))]
)
def test_stgcnpp_ntu_computes_motion_before_sampling(frame_count, indices):
    recipe = get_recipe("stgcnpp-ntu", **SMALL)
    arguments = recipe.network.get_arguments() | {"streams": ["joint", "joint_motion"]}
    model = STGCNPP("ntu", 3, 2, **arguments)
    inputs = []
    model.input_norm.register_forward_pre_hook(lambda _, args: inputs.extend(args))
    clip = random_clip("ntu", frames=frame_count)
    model(Pipeline.from_config(recipe.get_preprocess()[-1:])(clip))
    motion = clip.x.diff(dim=1, append=clip.x[:, -1:])
    assert_close(inputs[0][0], torch.cat([clip.x, motion], dim=-1)[:, indices])


def test_stgcnpp_ntu_joins_hand_tips_to_hands_in_the_graph_only():
    model = STGCNPP("ntu", 3, 2, **get_recipe("stgcnpp-ntu", **SMALL).network.get_arguments())
    _, from_parent, _ = model.blocks[0].spatial.graph.to_dense()
    assert from_parent[:, [21, 23]].nonzero()[:, 0].tolist() == [7, 11]
    assert model.streams.parents[[21, 23], 0].tolist() == [22, 24]


def test_ctrgcn_ntu_trains_on_all_frames_of_a_short_clip():
    clip = random_clip("ntu", frames=64, y=0)
    for drawn in draw_training_clips("ctrgcn-ntu", clip, count=3):
        assert_close(drawn.edge_attr.norm(dim=-1), clip.edge_attr.norm(dim=-1))
        assert not drawn.edge_attr.allclose(clip.edge_attr, atol=0.01)  # Rotated.


def test_stgcnpp_ntu_trains_on_loops_from_random_frames():
    clips = draw_training_clips("stgcnpp-ntu", random_clip("ntu", frames=70, y=0), count=8)
    x = torch.stack([clip.x for clip in clips])
    assert x[:, :, 140:].equal(x[:, :, :60]) and len(x.unique(dim=0)) > 4


@pytest.mark.parametrize("name", ["stgcn-kinetics", "2s-agcn-kinetics", "dgnn-kinetics"])
def test_kinetics_recipes_train_on_150_consecutive_frames(name):
    clip = random_clip("openpose18", frames=300, coords=2, y=0)
    [drawn] = draw_training_clips(name, clip, count=1)
    assert any(drawn.score.equal(window) for window in clip.score.unfold(1, 150, 1).unbind(1))


@pytest.mark.parametrize(
    ("recipe", "file_name"),
    [("stgcn-kinetics", "val_data.npy"), ("2s-agcn-kinetics", "val_data_joint.npy")],
)
def test_kinetics_arrays_are_not_centered_twice(tmp_path, recipe, file_name):
    array = np.zeros((2, 3, 300, 18, 2), np.float32)
    array[:, :, :40, 1:, 0] = np.random.default_rng(0).uniform(0.01, 0.3, (2, 3, 40, 17))
    array[0, :2] *= -1  # Clip 1 alone could be uncentered.
    np.save(tmp_path / file_name, array)
    (tmp_path / "val_label.pkl").write_bytes(pickle.dumps((["a", "b"], [0, 1])))
    preprocess = Pipeline.from_config(get_recipe(recipe).get_preprocess())
    for clip, sample in zip(SkeletonDataset(tmp_path, layout="openpose18"), array, strict=True):
        assert_close(preprocess(clip).x, torch.tensor(sample[:2, :, :, 0].T))

    array[:, :2] = abs(array[:, :2])  # Normalized image coordinates.
    np.save(tmp_path / file_name, array)
    clip = SkeletonDataset(tmp_path, layout="openpose18")[0]
    assert_close(clip.x, torch.tensor(array[0, :2, :40, :, 0].T))


def test_the_centering_joint_of_an_ntu_archive_is_visible(tmp_path):
    x = np.random.default_rng(0).normal(size=(1, 9, 2, 25, 3)).astype(np.float32)
    x[0, 0, 0, 1] = 0
    flat = x.reshape(1, 9, 150)
    np.savez(tmp_path / "ntu.npz", x_train=flat, y_train=[0], x_test=2 * flat, y_test=[1])
    np.save(tmp_path / "val_data_joint.npy", x.transpose(0, 4, 1, 3, 2))
    (tmp_path / "val_label.pkl").write_bytes(pickle.dumps((["a"], [0])))
    for name in "ntu.npz", "val_data_joint.npy":
        assert SkeletonDataset(tmp_path / name, layout="ntu")[0].score.all()


@pytest.mark.parametrize("name", ["2s-agcn-ntu", "2s-agcn-kinetics"])
def test_2s_agcn_normalizes_each_slot_and_adds_logits(name):
    recipe = get_recipe(name)
    assert recipe.network.get_arguments()["norm_per_slot"] and recipe.fusion == "logits"


def test_probabilities_of_separate_runs_are_fused_like_an_ensemble():
    logits = torch.randn(2, 5, 3)
    first, second = probabilities = logits.softmax(-1)
    assert_close(fuse_probabilities(probabilities, [3, 1]), 0.75 * first + 0.25 * second)
    expected = (0.75 * logits[0] + 0.25 * logits[1]).softmax(-1)
    assert_close(fuse_probabilities(probabilities, [3, 1], "logits"), expected)
    for weights in [1], [1, 0], [1, float("nan")]:
        with pytest.raises(InputError, match="weights must be 2 positive numbers"):
            fuse_probabilities(probabilities, weights)


def test_overriding_the_ensemble_discards_the_weights_of_the_recipe():
    assert get_recipe("four-stream").ensemble_weights == [2, 2, 1, 1]
    assert get_recipe("four-stream", ensemble=["joint", "bone"]).ensemble_weights == []
    with pytest.raises(InputError, match="ensemble_weights must be 4 positive numbers"):
        get_recipe("four-stream", ensemble_weights=[1, 2])


@pytest.mark.parametrize("text", ["network:", "network: {}", "network:\n  extra:"])
def test_an_empty_network_changes_nothing(tmp_path, text):
    (tmp_path / "recipe.yaml").write_text(text)
    assert get_recipe(tmp_path / "recipe.yaml") == get_recipe()
    assert get_recipe("ctrgcn-ntu", network=None) == get_recipe("ctrgcn-ntu")


def test_other_empty_keys_are_empty_or_an_input_error():
    assert get_recipe({"augment": None, "epochs": None}) == get_recipe(augment=[])
    assert get_reid_recipe({"head": None}) == get_reid_recipe()
    with pytest.raises(InputError, match="optimizer must have a value"):
        get_recipe({"optimizer": None})


@pytest.mark.parametrize("network", [3, "wide", [64], {"extra": [1]}])
def test_a_network_that_is_not_a_mapping_is_an_input_error(network):
    with pytest.raises(InputError, match="must be a mapping"):
        get_recipe(network=network)
