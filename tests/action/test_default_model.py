"""Which model a recipe selects, and the compact model's own behavior."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close

from pyg_skeleton import Layout, Recipe, get_recipe, load, train
from pyg_skeleton.action.clip_training import compute_step_count
from pyg_skeleton.models import STGCN, CompactNet
from pyg_skeleton.recipes import Network
from tests.support import perturb_parameters, random_clip

SMALL_STGCN = {
    "widths": [32, 64, 64, 128],
    "taps": 5,
    "streams": ["pose", "bone", "joint_motion"],
    "graph": "learned",
    "dropout": 0.15,
}


def train_one_epoch(directory, **settings):
    clips = [random_clip("sbu", y=index % 2) for index in range(4)]
    return train(clips, directory, epochs=1, **settings).config


@pytest.mark.parametrize(
    ("settings", "name", "arguments"),
    [
        ({}, "compact", {"widths": [128] * 4, "taps": 3}),
        ({"recipe": Recipe(network=Network(dropout=0.15))}, "compact", {"dropout": 0.15}),
        ({"model": "compact", "network": {"widths": [8], "taps": 5}}, "compact", {"taps": 5}),
        ({"model": partial(CompactNet, dropout=0.2)}, "compact", {"widths": [128] * 4}),
        ({"recipe": "stgcn"}, "stgcn", SMALL_STGCN),
        ({"model": STGCN}, "stgcn", SMALL_STGCN),
        ({"network": {"taps": 5}}, "stgcn", SMALL_STGCN),
        ({"recipe": get_recipe(), "model": "agcn"}, "agcn", SMALL_STGCN),
    ],
)
def test_the_selected_model_gets_its_own_defaults(tmp_path, settings, name, arguments):
    config = train_one_epoch(tmp_path, **settings)
    assert config["model"]["name"] == name
    assert arguments.items() <= config["model"]["members"][0].items()
    assert config["recipe"]["steps"] == (None if name == "compact" else 4000)


def test_the_default_schedule_follows_the_number_of_clips(tmp_path, monkeypatch):
    counts = [compute_step_count(count) for count in (6, 200, 1000, 40_000)]
    assert counts == [600, 1200, 1600, 7000]
    monkeypatch.setattr("pyg_skeleton.action.clip_training.compute_step_count", lambda count: count)
    train([random_clip("sbu", y=index % 2) for index in range(5)], tmp_path)
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 1 + 5


@pytest.mark.parametrize(("name", "cls"), [(None, STGCN), ("compact", CompactNet)])
def test_regression_models_receive_the_duration(tmp_path, name, cls):
    clips = [random_clip("sbu", y=float(index)) for index in range(4)]
    train(clips, tmp_path, task="regression", model=name, epochs=1)
    model = load(tmp_path).model
    assert isinstance(model, cls)
    assert "score" in model.streams.streams


def test_the_embedding_is_the_mean_over_persons_of_the_maximum_over_frames():
    model = perturb_parameters(CompactNet("sbu", 3, 5, widths=[8, 16])).eval()
    clip = random_clip("sbu", persons=2, frames=8)
    features = model.forward_unpooled(clip)
    assert features.shape == (2, 1, 4, 16)
    assert_close(features.max(dim=2).values.mean(dim=0), model.forward_features(clip))


def test_offsets_follow_the_radius_but_spare_close_joints():
    """The joints' mean distance from their center is 1, and the last two are 0.02 apart."""
    pose = torch.tensor([[-2.0, 0.0], [2.0, 0.0], [0.0, -0.01], [0.0, 0.01]])
    x = pose[None, :, None].expand(4000, -1, 3, -1)
    model = CompactNet(Layout("cross", list("abcd")), 2, 2)
    offsets = model._draw_offsets(x, torch.ones(x.shape[:-1]))
    expected = torch.tensor([0.1, 0.1, 0.01, 0.01])
    assert_close(offsets.std(dim=(0, 2, 3)), expected, rtol=0.05, atol=0)
