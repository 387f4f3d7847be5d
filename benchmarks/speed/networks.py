"""Whole networks against their dense baselines."""

import copy
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch
from torch.nn.functional import cross_entropy
from torch_geometric.data import Batch

from benchmarks.model_pairs import CLASSES, build_model_pair
from benchmarks.timing import run_in_subprocess, time_call, time_interleaved
from pyg_skeleton import Layout, SkeletonData, get_layout
from pyg_skeleton.models import MODELS
from pyg_skeleton.training.step import uses_bfloat16

_SECONDS = 3
_NTU_TWO_PERSON_FRACTION = 11 / 60


class Size(NamedTuple):
    """A paper-sized model, and a batch of two-person clips."""

    model: str
    clips: int = 16
    frames: int = 64
    layout: str = "ntu"

    def format_shape(self):
        return f"{self.clips} x {self.frames} x {_build_layout(self.layout).num_joints}"

    def __str__(self):
        return f"`{self.model}`, {self.format_shape()}"


@torch.no_grad()
def measure_inference(size, device):
    (dense, x), (ours, batch) = build_benchmark_inputs(size, device)
    return time_interleaved([lambda: dense(x), lambda: ours(batch)], _SECONDS)


def measure_training(size, device):
    pairs = build_benchmark_inputs(size, device, check=False)  # The inference rows check them.
    return time_interleaved([build_training_step(*pair) for pair in pairs], _SECONDS)


def measure_training_as_shipped(size, device):
    """Ours at its automatic precision and without the absent persons that the baseline pads in."""
    (dense, x), _ = build_benchmark_inputs(size, device, check=False)
    x[round(size.clips * _NTU_TWO_PERSON_FRACTION) :, ..., 1] = 0
    ours = MODELS[size.model](size.layout, 3, CLASSES).to(device)
    if size.model == "dgnn":
        ours.freeze_graph(False)
    bfloat16 = uses_bfloat16("auto", torch.device(device))
    return time_interleaved(
        [
            build_training_step(dense, x),
            build_training_step(ours, _build_batch(x, ours.layout), bfloat16),
        ],
        _SECONDS,
    )


def measure_peak_memory(size, device):
    """The bytes that two training steps add to a process."""
    return [
        run_in_subprocess(_measure_model_memory, size, device, model_index)
        for model_index in (0, 1)
    ]


@torch.no_grad()
def measure_onnx_runtime(size, device):
    """Against the dense network under ONNX Runtime, in float32."""
    import onnxruntime

    (dense, x), (ours, batch) = build_benchmark_inputs(size, device, check=False)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "dense.onnx")
        torch.onnx.export(dense, (x,), path, input_names=["x"], verbose=False)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Its threads would otherwise spin on through the next measurement.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(path, options)

    def run_session():
        return torch.from_numpy(session.run(None, {"x": x.numpy()})[0])

    _assert_same(ours(batch), run_session())
    return time_interleaved([run_session, lambda: ours(batch)], _SECONDS)


@torch.no_grad()
def measure_trace_replay(size, device):
    """Against the same model with a hook, which makes it run its layers' Python code."""
    ours = MODELS[size.model](size.layout, 3, CLASSES).eval()
    hooked = copy.deepcopy(ours)
    hooked.register_forward_hook(lambda *_: None)
    x = torch.randn(size.clips, 3, size.frames, ours.layout.num_joints, 2)
    batch = _build_batch(x, ours.layout)
    return time_interleaved([lambda: hooked(batch), lambda: ours(batch)], _SECONDS)


@torch.no_grad()
def measure_compiled_inference(size, device):
    (dense, x), (ours, batch) = build_benchmark_inputs(size, device)
    dense = torch.compile(dense)
    return _time_against_compiled(lambda: dense(x), lambda: ours(batch))


def measure_compiled_training(size, device):
    (dense, x), ours = build_benchmark_inputs(size, device)
    return _time_against_compiled(
        build_training_step(torch.compile(dense), x), build_training_step(*ours)
    )


def _time_against_compiled(compiled, ours):
    torch.compiler.config.force_disable_caches = True
    first = time_call(compiled)
    return *time_interleaved([compiled, ours], _SECONDS), f"compiled in {first:.0f} s"


def build_benchmark_inputs(size, device, check=True):
    """Return the baseline and our model, each with its form of the same input."""
    torch.manual_seed(0)
    layout = _build_layout(size.layout)
    dense, ours = (model.to(device) for model in build_model_pair(size.model, layout))
    x = torch.randn(size.clips, 3, size.frames, layout.num_joints, 2, device=device)
    batch = _build_batch(x, layout)
    if check:
        with torch.no_grad():
            _assert_same(ours(batch), dense(x))
    return (dense, x), (ours, batch)


def _assert_same(ours, baseline):
    tolerance = 1e-4 if ours.is_cpu else 1e-2  # CUDA convolutions round to TF32.
    torch.testing.assert_close(ours, baseline, atol=tolerance, rtol=tolerance)


def _build_batch(x, layout):
    clips = [SkeletonData.from_array(clip.permute(3, 1, 2, 0), layout) for clip in x]
    return Batch.from_data_list(clips).to(x.device)


def _build_layout(name):
    if name != "tree543":
        return get_layout(name)
    return Layout(
        name, [f"j{i}" for i in range(543)], [((i - 1) // 2, i) for i in range(1, 543)], 0
    )


def build_training_step(model, inputs, bfloat16=False, fused=None):
    optimizer = torch.optim.SGD(model.train().parameters(), lr=0.01, momentum=0.9, fused=fused)
    device = next(model.parameters()).device

    def run():
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            logits = model(inputs)
            loss = cross_entropy(logits, torch.arange(len(logits), device=device) % CLASSES)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return run


def _measure_model_memory(size, device, model_index):
    step = build_training_step(*build_benchmark_inputs(size, device, check=False)[model_index])
    before = _read_process_memory("VmRSS") if device == "cpu" else torch.cuda.memory_allocated()
    for _ in range(2):
        step()
    return (
        _read_process_memory("VmHWM") if device == "cpu" else torch.cuda.max_memory_allocated()
    ) - before


def _read_process_memory(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])
