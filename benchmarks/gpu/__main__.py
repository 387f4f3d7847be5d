"""Runs the CUDA tests, and prints the GPU table of docs/speed.md.

python -m benchmarks.gpu [--nw_ucla DIRECTORY] [--models stgcn ...] [--sizes 0 ...]
"""

import argparse
import os
import subprocess
import sys

import torch

from benchmarks.gpu.commands import measure_default_recipe
from benchmarks.gpu.processes import measure_cases
from benchmarks.model_pairs import PUBLISHED_MODELS
from benchmarks.speed.networks import Size

# Clips, frames and layout. The kernels were tuned on the first only.
SIZES = [(64, 64, "ntu"), (48, 100, "coco17"), (24, 48, "hand21")]
CUDA_TESTS = ["tests/test_cuda.py", "tests/nn/test_cuda_ops.py"]

# The work, the baseline's measurement and ours.
ROWS = [
    ("Training, as shipped", "dense training float32", "ours shipped"),
    ("Training, against Inductor", "dense compiled", "ours shipped"),
    ("Eager training, float32", "dense training float32", "ours training float32"),
    ("Eager training, bfloat16", "dense training bfloat16", "ours training bfloat16"),
    ("Eager inference, float32", "dense inference float32", "ours inference float32"),
    ("Eager inference, bfloat16", "dense inference bfloat16", "ours inference bfloat16"),
    ("One clip, `predict`", "dense one clip", "predict"),
    ("`train` against the bare step", "bare step", "train step"),
    ("Deterministic against not", "ours nondeterministic", "ours shipped"),
]


def print_table(results, models, sizes):
    print(f"| Work | Size | {' | '.join(models)} |")
    print("|---" * (2 + len(models)) + "|")
    for work, baseline, ours in ROWS:
        for size in sizes:
            cases = [results[Size(model, *size)] for model in models]
            if baseline in cases[0]:
                cells = [format_cell(case[baseline], case[ours]) for case in cases]
                print(f"| {work} | {Size('', *size).format_shape()} | {' | '.join(cells)} |")


def format_cell(baseline_seconds, seconds):
    return f"{baseline_seconds / seconds:.2f} ({seconds * 1000:.1f} ms)"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=PUBLISHED_MODELS, default=PUBLISHED_MODELS)
    parser.add_argument("--sizes", nargs="+", type=int, default=range(len(SIZES)))
    parser.add_argument("--skip_inductor", action="store_true", help="Omit the slowest row.")
    parser.add_argument("--nw_ucla", help="NW-UCLA's directory, to time the default recipe.")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("there is no CUDA device")
    os.environ |= {
        "OMP_NUM_THREADS": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "2",
        "TQDM_DISABLE": "1",
    }

    os.environ["PYG_SKELETON_EXPERIMENTAL_CUDA"] = "1"

    tests = subprocess.Popen([sys.executable, "-m", "pytest", "-q", "--tb=short", *CUDA_TESTS])
    sizes = [SIZES[index] for index in options.sizes]
    cases = [Size(model, *size) for size in sizes for model in options.models]
    results = measure_cases(cases, not options.skip_inductor, tests)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print_table(results, options.models, sizes)
    if options.nw_ucla:
        seconds, accuracy = measure_default_recipe(options.nw_ucla)
        print(f"The default recipe on NW-UCLA: {seconds:.1f} s, top-1 {accuracy:.1%}")
    return tests.returncode


if __name__ == "__main__":
    sys.exit(main())
