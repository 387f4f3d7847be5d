"""The calls whose results are pinned. They use only documented names, so they run on any release."""

from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch_geometric.data import Batch

import pyg_skeleton
from pyg_skeleton import SkeletonData, reid

FIXTURES = Path(__file__).parent / "v0.4.0"
LAYOUT = "h36m"
CLIP_COUNT = 6

ACTION_RUNS = ["stgcn", "agcn", "dgnn", "stgcnpp", "ctrgcn", "ensemble", "imported"]
REID_RUNS = ["sggnn", "walk", "sggnn_images"]
IMPORT_OPTIONS = {"layout": LAYOUT, "frames": 16}

# One batch per epoch, with no augmentation or dropout: resuming draws no random number that matters.
_DETERMINISTIC = {
    "epochs": 6,
    "batch_size": CLIP_COUNT,
    "frames": 12,
    "augment": [],
    "precision": "float32",
    "network": {"widths": [8, 12], "dropout": 0.0},
}
UNFINISHED_RUNS = {
    "unfinished_stgcn": _DETERMINISTIC | {"lr": 0.01},
    "unfinished_dgnn": _DETERMINISTIC
    | {"model": "dgnn", "optimizer": "sgd", "lr": 0.02, "freeze_graph": 0.5},
    "unfinished_walk": {"model": "walk", "epochs": 6, "batch_size": 16, "precision": "float32"},
}


def load_inputs():
    with np.load(FIXTURES / "inputs.npz") as arrays:
        return dict(arrays)


def load_clips():
    inputs = load_inputs()
    return [
        SkeletonData.from_array(
            inputs[f"x_{index}"], LAYOUT, score=inputs[f"score_{index}"], y=index % 3
        )
        for index in range(CLIP_COUNT)
    ]


def load_embeddings():
    inputs = load_inputs()
    return reid.Embeddings.of(inputs["embeddings"], person=inputs["person"])


def build_backbone():
    """A custom image backbone, since the smallest built-in one has 45 MB of weights."""
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(2), nn.Flatten())


def open_run(directory):
    if directory.name == "sggnn_images":
        return reid.load(directory, backbone=build_backbone(), device="cpu")
    if directory.name.endswith(("sggnn", "walk")):
        return reid.load(directory, device="cpu")
    return pyg_skeleton.load(directory, device="cpu")


def train_unfinished_run(directory):
    """Starts one of ``UNFINISHED_RUNS`` in ``directory``, or resumes it."""
    settings = UNFINISHED_RUNS[directory.name]
    if settings.get("model") == "walk":
        reid.train(load_embeddings(), directory, **settings)
    else:
        pyg_skeleton.train(load_clips(), directory, **settings)


@torch.no_grad()
def compute_outputs(run):
    """The named output tensors of an opened run."""
    if isinstance(run, reid.Reidentifier):
        return _compute_reid_outputs(run)
    clips = load_clips()
    batch = Batch.from_data_list([run.preprocess(clip) for clip in clips])
    scores = [list(prediction.scores.values()) for prediction in run.predict(clips)]
    return {
        "logits": run.model(batch),
        "scores": torch.tensor(scores),
        "features": run.embed(clips),
    }


def _compute_reid_outputs(run):
    has_backbone = run.model.backbone is not None
    x = (run.embed(FIXTURES / "images") if has_backbone else load_embeddings()).x
    unit_x = nn.functional.normalize(x, dim=-1)
    probe = unit_x[:2]
    gallery = unit_x[2:].expand(len(probe), -1, -1)
    return {"embeddings": x, "logits": run.model.rescore(probe, gallery)}
