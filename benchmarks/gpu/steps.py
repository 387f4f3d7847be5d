"""Training steps and inference on a GPU, against the dense baselines."""

import copy
from functools import partial

import torch
from accelerate import Accelerator
from torch.nn.functional import cross_entropy

from benchmarks.model_pairs import CLASSES
from benchmarks.speed.networks import build_benchmark_inputs, build_training_step
from benchmarks.timing import time_call, time_interleaved
from pyg_skeleton.recipes import Schedule
from pyg_skeleton.training import Objective
from pyg_skeleton.training.cuda_graphs import GraphCache
from pyg_skeleton.training.reproducibility import enable_determinism
from pyg_skeleton.training.step import TrainingStep

DEVICE = torch.device("cuda")
_LR = 0.01
_CALLS_PER_SAMPLE = 4  # As in a training loop, the host runs ahead of the device.


class _CrossEntropy(Objective):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, batch):
        logits = self.model(batch).float()
        return {"loss": cross_entropy(logits, torch.arange(len(logits), device=DEVICE) % CLASSES)}


def build_shipped_step(model, batch, deterministic=True, compile=False):
    """The step that ``train`` runs, on a batch that is already on the device."""
    objective = _CrossEntropy(copy.deepcopy(model)).train()
    schedule = Schedule(optimizer="sgd", lr=_LR, weight_decay=0, compile=compile)
    step = TrainingStep(objective, schedule, Accelerator(), lambda: batch, 1, capturable=True)
    step.graphs = GraphCache(DEVICE)  # `start_epoch` would not capture this file's objective.

    def run():
        with enable_determinism(deterministic):
            step([], _LR, 1.0)

    return run


def build_compiled_baseline_step(dense, x):
    """The baseline in bfloat16 under Inductor, with forward, backward and fused SGD in one graph."""
    step = build_training_step(torch.compile(copy.deepcopy(dense)), x, bfloat16=True, fused=True)
    return partial(GraphCache(DEVICE).run, step, [])


def measure_size(size, wait_for_turn, compiles_baseline=True):
    """Return the seconds of each call by name. Compilation precedes ``wait_for_turn``."""
    (dense, x), (ours, batch) = build_benchmark_inputs(size, "cuda")
    calls = {
        "ours shipped": build_shipped_step(ours, batch),
        "ours nondeterministic": build_shipped_step(ours, batch, deterministic=False),
    }
    if compiles_baseline:
        calls["dense compiled"] = build_compiled_baseline_step(dense, x)
    for name, model, inputs in ("dense", dense, x), ("ours", ours, batch):
        for precision in "float32", "bfloat16":
            bfloat16 = precision == "bfloat16"
            step = build_training_step(copy.deepcopy(model), inputs, bfloat16)
            calls[f"{name} training {precision}"] = step
            calls[f"{name} inference {precision}"] = partial(_infer, model, inputs, bfloat16)

    first_call_seconds = {}
    for name, call in calls.items():
        first_call_seconds[f"first {name}"] = time_call(call)
        torch.cuda.empty_cache()  # The other sizes compile on this device at the same time.
    with wait_for_turn():
        for call in calls.values():
            repeat_call(call, 3)  # Captures the graphs.
        repeated = [partial(repeat_call, call, _CALLS_PER_SAMPLE) for call in calls.values()]
        seconds = [total / _CALLS_PER_SAMPLE for total in time_interleaved(repeated, 1)]
        results = dict(zip(calls, seconds, strict=True))
        del calls, repeated, call, step
        torch.cuda.empty_cache()
    return results | first_call_seconds


@torch.no_grad()
def _infer(model, inputs, bfloat16):
    with torch.autocast("cuda", torch.bfloat16, enabled=bfloat16):
        model(inputs)


def repeat_call(call, count):
    for _ in range(count):
        call()
