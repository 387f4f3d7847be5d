"""Prints the speed table of docs/speed.md. Each row runs in a new process.

python -m benchmarks.speed [--device cuda] [--only REGEX]
"""

import argparse
import multiprocessing
import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from benchmarks.model_pairs import PUBLISHED_MODELS
from benchmarks.speed import commands, layers, networks
from benchmarks.speed.layers import Shape
from benchmarks.speed.networks import Size
from benchmarks.timing import run_in_subprocess


def _format_milliseconds(seconds):
    return f"{seconds * 1000:.{int(seconds < 0.1)}f} ms"


def _format_speedup(baseline, ours):
    return _format_milliseconds(baseline), _format_milliseconds(ours), f"{baseline / ours:.2f}"


def _format_memory(baseline, ours):
    return f"{baseline / 1e9:.2f} GB", f"{ours / 1e9:.2f} GB", f"{ours / baseline:.2f}"


def _format_fraction(total, partial):
    return _format_milliseconds(total), _format_milliseconds(partial), f"{partial / total:.1%}"


def _format_difference(baseline, ours):
    return (
        f"{baseline:.2f} s" if baseline else "",
        f"{ours:.2f} s",
        f"{ours - (baseline or 0):.2f} s",
    )


class Benchmark(NamedTuple):
    name: str
    measure: Callable
    cases: Sequence
    format_cells: Callable = _format_speedup
    cpu_only: bool = False


_BATCHES = [Size(model) for model in PUBLISHED_MODELS]
_SINGLE_CLIPS = [Size(model, 1) for model in PUBLISHED_MODELS]
_OTHER_SIZES = [
    Size("stgcn", 1, 32, "coco17"),
    Size("agcn", 1, 300, "coco17"),
    Size("ctrgcn", 1, 32, "coco_wholebody"),
]
_RUNTIME_SIZES = [Size("stgcn"), Size("agcn"), Size("dgnn"), Size("stgcn", 1), Size("ctrgcn", 1)]
_REPLAY_SIZES = [Size("compact", 1, 32), Size("stgcn", 1)]
_SHAPES = [Shape(), Shape(160, 10, 50, "coco17")]

TABLE = [
    Benchmark("Training step", networks.measure_training, _BATCHES),
    Benchmark("Inference", networks.measure_inference, _BATCHES),
    Benchmark("One clip", networks.measure_inference, _SINGLE_CLIPS),
    Benchmark("ONNX Runtime", networks.measure_onnx_runtime, _RUNTIME_SIZES, cpu_only=True),
    Benchmark("Trace replay", networks.measure_trace_replay, _REPLAY_SIZES, cpu_only=True),
    Benchmark("Training as shipped", networks.measure_training_as_shipped, [Size("stgcn")]),
    Benchmark(
        "Peak memory", networks.measure_peak_memory, [Size("stgcn"), Size("ctrgcn")], _format_memory
    ),
    Benchmark("`STGConv`", layers.measure_stg_conv, _SHAPES),
    Benchmark("`DGNConv`", layers.measure_dgn_conv, _SHAPES),
    Benchmark("Large tree", networks.measure_inference, [Size("stgcn", 1, 64, "tree543")]),
    Benchmark("Inference, other sizes", networks.measure_inference, _OTHER_SIZES),
    Benchmark("Training, other sizes", networks.measure_training, _OTHER_SIZES),
    Benchmark(
        "Inference, `torch.compile`", networks.measure_compiled_inference, [Size("stgcn", 4)]
    ),
    Benchmark("Training, `torch.compile`", networks.measure_compiled_training, [Size("stgcn", 4)]),
    Benchmark("Loading", commands.measure_loading, ["the default step"], _format_fraction),
    Benchmark("`--help`", commands.measure_help_text, ["cold start"], _format_difference),
    Benchmark("`predict`", commands.measure_prediction, ["cold start"], _format_difference),
]


def measure_row(benchmark, case, device):
    """Return the Markdown row of one ``case``."""
    baseline, ours, *notes = run_in_subprocess(
        benchmark.measure, case, device, start_method="forkserver"
    )
    baseline_cell, *values = benchmark.format_cells(baseline, ours)
    cells = benchmark.name, str(case), ", ".join([baseline_cell, *notes]), *values
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--only", default="", help="A pattern that a row's work and case must match."
    )
    options = parser.parse_args()
    if options.device == "cpu":  # Otherwise `train` and `predict` would select a GPU.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # The imports take longer than most rows, so all rows fork from one process that has them.
    multiprocessing.set_forkserver_preload([m.__name__ for m in (commands, layers, networks)])
    print("| Work | Case | Baseline | Ours | Result |\n|---|---|---|---|---|", flush=True)
    for benchmark in TABLE:
        if benchmark.cpu_only and options.device != "cpu":
            continue
        for case in benchmark.cases:
            if re.search(options.only, f"{benchmark.name} {case}"):
                print(measure_row(benchmark, case, options.device), flush=True)


if __name__ == "__main__":
    main()
