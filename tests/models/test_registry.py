"""Registered models, and recipes that set a model's own arguments."""

import json
import sys

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import global_mean_pool

from pyg_skeleton import InputError, get_recipe, load, train
from pyg_skeleton.models import MODELS, STGCN, register_model
from tests.support import TINY

SHORT = {"epochs": 1, "frames": 8, "augment": []}


@pytest.fixture(autouse=True)
def restore_registry():
    original = dict(MODELS)
    yield
    MODELS.clear()
    MODELS.update(original)


@pytest.fixture
def mlp_class():
    @register_model("Pose-MLP")
    class PoseMLP(torch.nn.Module):
        def __init__(self, layout, num_coords, num_classes, hidden_channels=4):
            super().__init__()
            self.lin = torch.nn.Linear(num_coords, hidden_channels)
            self.head = torch.nn.Linear(hidden_channels, num_classes)

        def forward(self, data):
            return self.head(global_mean_pool(self.lin(data.x).relu().mean(dim=1), data.batch))

    return PoseMLP


@pytest.fixture
def subclass():
    @register_model
    class Scaled(STGCN):
        def __init__(self, *args, gain=1.0, **kwargs):
            super().__init__(*args, **kwargs)
            self.gain = gain

        def forward_head(self, features):
            return self.gain * super().forward_head(features)

    return Scaled


def test_registered_model_trains_and_loads_by_name(mlp_class, motions, tmp_path):
    (tmp_path / "recipe.yaml").write_text("model: pose-mlp\nnetwork: {hidden_channels: 7}")
    trained = train(motions, tmp_path / "run", recipe=tmp_path / "recipe.yaml", **SHORT)
    loaded = load(tmp_path / "run")
    assert type(loaded.model) is mlp_class and loaded.model.lin.out_features == 7
    assert_close(loaded.probabilities(motions[:3]), trained.probabilities(motions[:3]))

    del MODELS["pose-mlp"]
    with pytest.raises(InputError, match=r"unknown model 'pose-mlp'.*register_model"):
        load(tmp_path / "run")


def test_instance_of_a_registered_subclass_saves_its_own_arguments(subclass, motions, tmp_path):
    model = subclass("h36m", 3, num_classes=6, gain=3.0, widths=[4])
    assert model.arguments == {"gain": 3.0, "widths": [4]}
    trained = train(motions, tmp_path, model=model, **SHORT)
    assert trained.config["model"]["name"] == "scaled"
    assert_close(load(tmp_path).probabilities(motions[:3]), trained.probabilities(motions[:3]))


def test_positional_arguments_are_captured(mlp_class):
    assert mlp_class("h36m", 3, 2, 9).arguments == {"hidden_channels": 9}


@pytest.mark.parametrize("name", ["stgcn", "STGCN", "custom"])
def test_name_collision_raises(name):
    with pytest.raises(InputError, match="already registered"):
        register_model(name)(type("Other", (STGCN,), {}))
    assert MODELS["stgcn"] is STGCN


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        ("agcn", {"attention": False}),
        ("dgnn", {"aggr": "sum"}),
        ("stgcn", {"norm_per_slot": True, "person_slots": 2}),
        ("scaled", {"gain": 0.5, "norm_per_slot": False}),
    ],
)
def test_recipe_sets_any_model_argument(subclass, motions, tmp_path, model, arguments):
    train(motions[::4], tmp_path, model=model, network={"widths": [4], **arguments}, **SHORT)
    recognizer = load(tmp_path)
    assert recognizer.model.arguments.items() >= arguments.items()
    assert recognizer.config["recipe"]["network"]["extra"].items() <= arguments.items()


@pytest.mark.parametrize(
    ("model", "network", "message"),
    [
        ("stgcn", {"attention": False}, "STGCN has no argument 'attention'.*norm_per_slot"),
        ("dgnn", {"strategy": "spatial"}, "DGNN has no argument 'strategy'"),
        ("scaled", {"gian": 2}, "Scaled has no argument 'gian'.*gain"),
        ("pose-mlp", TINY["network"], "PoseMLP has no argument 'widths'"),
        ("stgcn", {"num_classes": 2}, "no argument 'num_classes'"),
        ("agcn", {"attention": "sometimes"}, "attention must be true or false"),
        ("scaled", {"gain": "high"}, "gain must be a number"),
        ("stgcn", {"conv": "this.Zen"}, "conv takes a callable"),
        ("stgcn", {"conv": {"class_path": "this.Zen"}}, "conv takes a callable"),
    ],
)
def test_invalid_model_argument_raises(
    mlp_class, subclass, motions, tmp_path, model, network, message
):
    with pytest.raises(InputError, match=message):
        train(motions, tmp_path / "run", model=model, network=network, **SHORT)
    assert not (tmp_path / "run").exists()
    assert "this" not in sys.modules


def test_model_arguments_merge_and_round_trip(tmp_path):
    (tmp_path / "recipe.yaml").write_text("network: {taps: 3, aggr: sum, order: matrix}")
    recipe = get_recipe(tmp_path / "recipe.yaml", network={"aggr": None, "scales": [1, 0.5]})
    arguments = recipe.network.get_arguments()
    assert arguments.items() >= {"taps": 3, "order": "matrix", "scales": [1, 0.5]}.items()
    assert "aggr" not in arguments
    assert get_recipe(json.loads(json.dumps(recipe.to_dict()))) == get_recipe(recipe) == recipe
