"""The script that test_distributed.py runs under torchrun. Each process writes its observations."""

import json
import os
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from pyg_skeleton import InputError, reid, train
from pyg_skeleton.action.inference.inputs import InputOpener
from pyg_skeleton.cli import main
from pyg_skeleton.datasets import Embeddings
from pyg_skeleton.training import Callback, loop
from tests.support import TINY
from tests.training.support import Interrupt

# With these, the weights of one process and of two differ only by rounding.
SGD_SETTINGS = {"epochs": 1, "optimizer": "sgd", "precision": "float32", "warmup": 0.0}


class MeanColorBackbone(torch.nn.Module):
    """A backbone without batch statistics, which would differ between processes."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.lin = torch.nn.Linear(3, 8)

    def forward(self, images):
        return self.lin(images.mean(dim=(2, 3)))


class Recorder(Callback):
    """Records the ids of the training clips, and DGNN's first graph after each epoch."""

    def __init__(self, calls):
        self.calls = calls

    def on_train_start(self, state):
        state.objective.register_forward_pre_hook(
            lambda _, args: self.calls["trained"].extend(args[0].sample_id)
        )

    def on_epoch_end(self, state):
        self.calls["graph_weights"].append(state.objective.model.blocks[0].graph.weight.tolist())


def build_linear_model(layout, num_coords, num_classes):
    class MeanPoseClassifier(torch.nn.Linear):
        def forward(self, batch):
            return super().forward(batch.x.mean(dim=1).view(batch.num_graphs, -1))

    return MeanPoseClassifier(layout.num_joints * num_coords, num_classes)


def train_linear(root, out):
    """Only the batches are random, and a batch of 15 gives shards of unequal size."""
    settings = SGD_SETTINGS | {"batch_size": 15, "augment": []}
    train(root / "clips", out, layout="h36m", model=build_linear_model, **settings)


def train_head(root, out):
    rng = np.random.default_rng(0)
    person = np.arange(60) // 4
    x = rng.normal(size=(15, 8))[person] + rng.normal(size=(60, 8))
    settings = SGD_SETTINGS | {"batch_size": 15, "images_per_person": 3, "lr": 0.01}
    reid.train(Embeddings.of(x, person=person), out, val=0.2, **settings)


def train_backbone(root, out):
    settings = {"batch_size": 9, "images_per_person": 3, "erase": 0.0, "image_size": [8, 4]}
    backbone = MeanColorBackbone()
    reid.train(root / "persons", out, val=0.3, backbone=backbone, **SGD_SETTINGS, **settings)


def spy_on(owner, name, record):
    original = getattr(owner, name)

    def wrapper(*args, **kwargs):
        record(*args)
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)


def collect_observations(root):
    calls = defaultdict(list, cache_builds=[])

    def audit_file_changes(event, args):
        is_write = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
        if (is_write or event in ("os.mkdir", "os.remove")) and "/runs/" in str(args[0]):
            calls["written"].append(str(args[0]))
        if event == "os.rename" and Path(args[1]).name == "index.json":
            calls["cache_builds"].append(str(args[1]))

    sys.addaudithook(audit_file_changes)
    spy_on(InputOpener, "open_clip", lambda _, clip: calls["evaluated"].append(clip.sample_id))
    settings = TINY | {"layout": "h36m", "model": "dgnn", "epochs": 4, "freeze_graph": 0.5}
    options = {"callbacks": [Recorder(calls)], "logger": "tensorboard"}
    model = train(root / "clips", root / "runs/uninterrupted", **options, **settings).model
    result = {key: list(values) for key, values in calls.items()}
    result["state"] = [float(value.double().sum()) for value in model.state_dict().values()]

    loop._CHECKPOINT_INTERVAL_SECONDS = -1
    interrupt = Interrupt(3)
    for _ in range(2):
        with suppress(KeyboardInterrupt):
            train(root / "clips", root / "runs/resumed", callbacks=[interrupt], **settings)
    result["epochs"] = interrupt.epochs
    try:
        train(root / "clips", root / "runs/uninterrupted", **settings)
    except InputError as error:
        result["error_message"] = str(error)

    train_linear(root, root / "runs/train_linear")
    train_head(root, root / "runs/train_head")
    spy_on(reid.Reidentifier, "embed", lambda _, images: calls["embedded"].extend(images.name))
    train_backbone(root, root / "runs/train_backbone")
    flags = ["--layout", "h36m", "--epochs", "1", "--json", "--out", str(root / "runs/command")]
    assert main(["train", "--data", str(root / "clips"), *flags]) == 0
    return result | {key: list(map(str, calls[key])) for key in ("embedded", "written")}


if __name__ == "__main__":
    root = Path(sys.argv[1])
    (root / f"{os.environ['RANK']}.json").write_text(json.dumps(collect_observations(root)))
