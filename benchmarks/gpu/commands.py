"""``predict`` and ``train`` on a GPU."""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch

from benchmarks.gpu.steps import build_shipped_step, repeat_call
from benchmarks.model_pairs import CLASSES
from benchmarks.speed.networks import build_benchmark_inputs
from benchmarks.timing import time_call, time_interleaved
from pyg_skeleton import SkeletonData, load, train
from pyg_skeleton.training import Callback

_STEPS_PER_EPOCH = 16
_WARM_UP_EPOCHS = 2
_TIMED_EPOCHS = 6


class _EpochTimer(Callback):
    """Times whole epochs after the warm-up, and excludes the last, which saves a checkpoint."""

    def __init__(self):
        self.times = []

    def on_epoch_end(self, state):
        if state.epoch in (_WARM_UP_EPOCHS, _WARM_UP_EPOCHS + _TIMED_EPOCHS):
            torch.cuda.synchronize()
            self.times.append(time.perf_counter())


def measure_commands(size):
    """Return the seconds of a step of ``train`` and of one clip's prediction, with their baselines.

    The clips are synthetic: random coordinates of two persons, in 60 to 120 frames.
    """
    (dense, x), (ours, batch) = build_benchmark_inputs(size, "cuda", check=False)
    clips = [
        SkeletonData.from_array(
            torch.randn(2, 60 + index % 61, ours.layout.num_joints, 3),
            ours.layout,
            y=index % CLASSES,
        )
        for index in range(_STEPS_PER_EPOCH * size.clips * 5 // 4)  # `train` holds out a fifth.
    ]
    timer = _EpochTimer()
    with tempfile.TemporaryDirectory() as run_directory:
        train(
            clips,
            run_directory,
            recipe="paper-network",
            model=size.model,
            frames=size.frames,
            batch_size=size.clips,
            optimizer="sgd",
            freeze_graph=0,
            epochs=_WARM_UP_EPOCHS + _TIMED_EPOCHS + 1,
            callbacks=[timer],
        )
        recognizer = load(run_directory)
        steps_per_epoch = len(recognizer.trained_on) // size.clips
    start, end = timer.times

    bare_step = build_shipped_step(ours, batch)
    repeat_call(bare_step, 4)
    one_clip = torch.no_grad()(lambda: dense(x[:1]).cpu())
    predict = partial(recognizer.predict, clips[0])
    repeat_call(predict, 4)
    dense_seconds, predict_seconds = time_interleaved([one_clip, predict], 0.5)
    return {
        "train step": (end - start) / (_TIMED_EPOCHS * steps_per_epoch),
        "bare step": time_call(partial(repeat_call, bare_step, 30)) / 30,
        "dense one clip": dense_seconds,
        "predict": predict_seconds,
    }


def measure_default_recipe(root, seed=0):
    """Return the seconds and the accuracy of the whole command on NW-UCLA."""
    with tempfile.TemporaryDirectory() as run_directory:
        command = [sys.executable, "-m", "pyg_skeleton", "train", "--data", "nw-ucla"]
        command += ["--root", root, "--out", run_directory, "--seed", str(seed)]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        return seconds, json.loads(Path(run_directory, "metrics.json").read_text())["top1"]
