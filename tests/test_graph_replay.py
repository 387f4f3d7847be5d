"""What decides on CUDA graphs and compilation. ``test_cuda.py`` has the replays themselves."""

import os
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from pyg_skeleton.models import DGNN, MODELS, STGCN
from pyg_skeleton.nn import STGConv
from pyg_skeleton.nn.ops.snapshot import ModuleSnapshot, is_replayable
from pyg_skeleton.recipes import Schedule
from pyg_skeleton.training.compilation import should_compile
from pyg_skeleton.training.step import build_optimizer
from tests.support import random_clip

CHANGES = {
    "unfreeze": lambda model: model.freeze_graph(False),
    "mode": lambda model: model.blocks[0].eval(),
    "attribute": lambda model: setattr(model.blocks[1].joint_step.dropout, "p", 0.5),
    "requires_grad": lambda model: model.head.weight.requires_grad_(False),
    "storage": lambda model: setattr(model.head.weight, "data", model.head.weight.data + 1),
    "dtype": lambda model: model.double(),
    "submodule": lambda model: model.reset_classifier(3),
    "hook": lambda model: model.blocks[0].conv.register_message_forward_hook(print),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_snapshot_survives_training_and_detects_a_change(change):
    model = DGNN("sbu", 3, 5, widths=[4, 4])
    snapshot = ModuleSnapshot(model)
    model(random_clip("sbu")).sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    model.freeze_graph(True)
    assert snapshot.is_current()
    change(model)
    assert not snapshot.is_current()


@pytest.mark.parametrize("cls", MODELS.values())
def test_builtin_models_are_replayable(cls):
    assert is_replayable(cls("sbu", 3, 5, widths=[8, 16]))


class UserConv(STGConv):
    pass


@pytest.mark.parametrize(
    "customize",
    [
        lambda block: block.register_forward_hook(print),
        lambda block: block.conv.register_message_forward_hook(print),
        lambda block: setattr(block.conv, "explain", True),
        lambda block: setattr(block, "forward", print),
        lambda block: setattr(block, "conv", UserConv(3, 8, 3)),
    ],
)
def test_user_code_is_not_replayable(customize):
    model = STGCN("sbu", 3, 5, widths=[8])
    customize(model.blocks[0].spatial)
    assert not is_replayable(model)


def test_capturable_sgd_equals_plain_sgd_when_a_parameter_unfreezes():
    weights = []
    for capturable in False, True:
        torch.manual_seed(0)
        model = torch.nn.Linear(3, 2)
        optimizer = build_optimizer(model, Schedule(optimizer="sgd"), capturable)
        for step in range(4):
            model.bias.requires_grad_(step > 1)
            optimizer.zero_grad()
            model(torch.ones(3)).square().sum().backward()
            optimizer.step()
        weights.append(model.state_dict())
    assert_close(*weights)


@pytest.mark.parametrize(
    ("compile", "step_count", "is_single_gpu", "expected"),
    [
        ("auto", 4000, True, False),
        ("auto", 200_000, True, True),
        ("auto", 200_000, False, False),
        (True, 1, False, True),
        (False, 200_000, True, False),
    ],
)
def test_compile_setting(compile, step_count, is_single_gpu, expected):
    model = STGCN("ntu", 3, 60)
    assert should_compile(Schedule(compile=compile), model, step_count, is_single_gpu) == expected


def test_training_falls_back_without_a_compiler(tmp_path):
    code = """
import sys
from pyg_skeleton import train
from pyg_skeleton.datasets import SyntheticMotions
train(SyntheticMotions(performers=4), sys.argv[1], epochs=1, compile=True, network={"widths": [8]})
"""
    environment = os.environ | {
        "CXX": str(tmp_path / "missing"),
        "CUDA_VISIBLE_DEVICES": "",
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache"),
    }
    command = [sys.executable, "-c", code, tmp_path / "run"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "training runs eagerly" in result.stderr
    assert (tmp_path / "run/model.safetensors").exists()
