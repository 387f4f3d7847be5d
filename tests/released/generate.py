"""Writes the fixtures in v0.4.0/ from synthetic data. It runs on commit e387d2e (release 0.4.0) only:

    git worktree add ../released e387d2e
    PYTHONPATH=../released python tests/released/generate.py

The fixtures are never regenerated with later code: they are what later releases must reproduce.
"""

import json
import shutil
from contextlib import suppress
from unittest.mock import patch

import cases
import interface
import numpy as np
import torch
from cases import FIXTURES
from PIL import Image
from safetensors.torch import save_file
from torch_geometric.data import Batch

import pyg_skeleton
from benchmarks.dense.stgcn import DenseSTGCN
from pyg_skeleton import reid
from pyg_skeleton.training import RunFolder, loop

NETWORKS = {
    "stgcn": {"widths": [8, 8, 12]},
    "agcn": {"widths": [8, 12], "person_slots": 2},
    "dgnn": {"widths": [8, 12]},
    "stgcnpp": {"widths": [12, 18], "graph": "free", "taps": 3},
    "ctrgcn": {"widths": [16, 24], "graph": "free"},
}
CHECKPOINT_EPOCH = 2


def write_inputs(rng):
    arrays = {}
    for index in range(cases.CLIP_COUNT):
        shape = (1 + index % 2, 10 + 2 * index, 17)
        arrays[f"x_{index}"] = rng.normal(size=(*shape, 3)).astype("float32")
        is_present = rng.random(shape) > 0.05
        arrays[f"score_{index}"] = (is_present * rng.uniform(0.5, 1, shape)).astype("float32")
    arrays["person"] = np.arange(4).repeat(4)
    centers = rng.normal(size=(4, 16))[arrays["person"]]
    arrays["embeddings"] = (centers + rng.normal(size=centers.shape)).astype("float32")
    np.savez_compressed(FIXTURES / "inputs.npz", **arrays)

    for person in range(3):
        colors = rng.integers(60, 195, (2, 1, 3)).repeat(8, axis=0).repeat(8, axis=1)
        for index in range(3):
            path = FIXTURES / f"images/person{person}/{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = colors + rng.integers(-60, 60, colors.shape)
            Image.fromarray(pixels.astype("uint8")).save(path)


def perturb_tensors(tensors, std):
    """Adds noise, so that branches whose gain or bias starts at zero affect the output."""
    for name, value in tensors.items():
        if value.is_floating_point():
            noise = std * torch.randn_like(value)
            value.detach().add_(noise.abs() if name.endswith("running_var") else noise)


def write_action_run(name, **settings):
    clips = cases.load_clips()
    run = pyg_skeleton.train(clips, FIXTURES / name, epochs=1, frames=12, **settings)
    perturb_tensors(dict(run.model.named_parameters()), std=0.3)
    batch = Batch.from_data_list([run.preprocess(clip) for clip in clips])
    run.model.train()
    for _ in range(20):  # Updates the running statistics, which keeps the logits in range.
        run.model(batch)
    save_weights(run.model, name)


def write_reid_run(name, data, **settings):
    run = reid.train(data, FIXTURES / name, epochs=1, batch_size=16, **settings)
    perturb_tensors(run.model.state_dict(), std=0.2)
    save_weights(run.model, name)


def save_weights(model, name):
    weights = {key: value.contiguous().clone() for key, value in model.state_dict().items()}
    save_file(weights, FIXTURES / name / "model.safetensors")


def write_imported_run():
    adjacency = pyg_skeleton.get_layout(cases.LAYOUT).adjacency("spatial_clipped")
    model = DenseSTGCN(adjacency.clone(), 3, 4, (8, 8, 12))
    perturb_tensors(dict(model.named_parameters()), std=0.3)
    for _ in range(20):
        model(torch.randn(4, 3, 16, 17, 2))
    torch.save(model.state_dict(), FIXTURES / "checkpoint.pt")
    pyg_skeleton.import_checkpoint(
        FIXTURES / "checkpoint.pt", FIXTURES / "imported", **cases.IMPORT_OPTIONS
    )


def write_unfinished_run(name):
    """Interrupts a run, and returns the outputs that a copy of it has after resuming."""
    save_progress = RunFolder.save_progress

    def save_and_interrupt(run, state):
        if len(state["history"]) == CHECKPOINT_EPOCH:
            # With this noise, training again from the seed cannot pass for resuming.
            perturb_tensors(state["model"], std=0.1)
            # AdamW would amplify the rounding error of a zero gradient, as of a bias before a norm.
            for moments in state["optimizer"]["state"].values():
                if "exp_avg_sq" in moments:
                    moments["exp_avg_sq"].clamp_(min=1e-8)
            save_progress(run, state)
            raise KeyboardInterrupt

    with (
        patch.object(loop, "_CHECKPOINT_INTERVAL_SECONDS", -1),
        patch.object(RunFolder, "save_progress", save_and_interrupt),
        suppress(KeyboardInterrupt),
    ):
        cases.train_unfinished_run(FIXTURES / name)
    resumed = shutil.copytree(FIXTURES / name, FIXTURES / "resumed" / name)
    cases.train_unfinished_run(resumed)
    outputs = cases.compute_outputs(cases.open_run(resumed))
    shutil.rmtree(resumed.parent)
    return outputs


def write_interface():
    lines = [
        json.dumps([name, {key: names for key, names in description.items() if names}])
        for name in interface.list_documented_names()
        for description in [interface.describe_name(name)]
    ]
    (FIXTURES / "names.jsonl").write_text("\n".join(lines) + "\n")
    (FIXTURES / "flags.txt").write_text("\n".join(interface.list_cli_flags()) + "\n")


def main():
    assert pyg_skeleton.__version__ == "0.4.0"
    shutil.rmtree(FIXTURES, ignore_errors=True)
    FIXTURES.mkdir()
    torch.manual_seed(0)
    write_inputs(np.random.default_rng(0))
    write_interface()

    for name, network in NETWORKS.items():
        write_action_run(name, model=name, network=network)
    write_action_run(
        "ensemble",
        ensemble=["joint+score", "bone_motion"],
        views=2,
        network={"widths": [8, 12], "graph": "importance"},
    )
    write_imported_run()
    write_reid_run("sggnn", cases.load_embeddings(), model="sggnn", head={"num_rounds": 2})
    write_reid_run("walk", cases.load_embeddings(), model="walk")
    write_reid_run(
        "sggnn_images", FIXTURES / "images", backbone=cases.build_backbone(), image_size=[16, 8]
    )

    outputs = {name: write_unfinished_run(name) for name in cases.UNFINISHED_RUNS}
    for name in cases.ACTION_RUNS + cases.REID_RUNS:
        outputs[name] = cases.compute_outputs(cases.open_run(FIXTURES / name))
    (FIXTURES / "outputs").mkdir()
    for name, tensors in outputs.items():
        save_file(tensors, FIXTURES / f"outputs/{name}.safetensors")
    for path in [*FIXTURES.glob("*/*.png"), *FIXTURES.glob("*/.lock")]:
        path.unlink()


if __name__ == "__main__":
    main()
