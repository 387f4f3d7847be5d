"""The time to build training batches, and the cold start of commands."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.timing import time_interleaved
from pyg_skeleton import train
from pyg_skeleton.action import training_run
from pyg_skeleton.action.batches import TrainingBatches
from pyg_skeleton.datasets import SyntheticMotions


def measure_loading(_, device):
    """Return the seconds of a default step on synthetic clips, and of building its batch."""
    durations = {"fit": [], "plan": [], "assemble": []}

    def record_time(name, function):
        def call(*args, **kwargs):
            start = time.perf_counter()
            result = function(*args, **kwargs)
            durations[name].append(time.perf_counter() - start)
            return result

        return call

    with (
        tempfile.TemporaryDirectory() as output_directory,
        patch.object(training_run, "fit", record_time("fit", training_run.fit)),
        patch.object(TrainingBatches, "plan", record_time("plan", TrainingBatches.plan)),
        patch.object(
            TrainingBatches, "assemble", record_time("assemble", TrainingBatches.assemble)
        ),
    ):
        train(SyntheticMotions(performers=20), output_directory, steps=300)
    steps = len(durations["plan"])
    return sum(durations["fit"]) / steps, sum(durations["plan"] + durations["assemble"]) / steps


def measure_help_text(_, device):
    return None, *time_interleaved([_build_python_call("-m", "pyg_skeleton", "--help")], 1)


def measure_prediction(_, device):
    """Against a process that only imports torch and PyG."""
    with tempfile.TemporaryDirectory() as directory:
        clips = SyntheticMotions(performers=4)
        run = Path(directory, "run")
        file = Path(directory, "clip.npy")
        train(clips, run, epochs=1)
        np.save(file, clips[0].to_array().numpy())
        predict = _build_python_call("-m", "pyg_skeleton", "predict", run, file)
        return time_interleaved(
            [_build_python_call("-c", "import torch, torch_geometric"), predict], 15
        )


def _build_python_call(*arguments):
    return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
