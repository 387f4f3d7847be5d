"""Test accuracy of the train command at its last epoch, and its wall time.

python -m benchmarks.accuracy DATA ROOT [--seeds 0 1 2] [--protocols 1 2 ...] [train options]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from itertools import product
from statistics import mean


def measure_training(*options):
    """Return the result of the train command, and its wall time in seconds."""
    with tempfile.TemporaryDirectory() as out:
        command = ["train", "--json", "--out", out, *options]
        start = time.perf_counter()
        output = subprocess.check_output([sys.executable, "-m", "pyg_skeleton", *command])
        return json.loads(output), time.perf_counter() - start


def measure_accuracy(data, root, *options):
    """Return top-1 on the test set and on the deduplicated test set, and the wall time in seconds."""
    result, seconds = measure_training("--data", data, "--root", root, *options)
    return result["top1"], result.get("without_overlap", result)["top1"], seconds


def print_row(name, top1, deduplicated_top1, seconds):
    print(f"| {name} | {top1:.1%} | {deduplicated_top1:.1%} | {seconds:.0f} |", flush=True)


HEADER = "| Run | Top-1 | Deduplicated test set | Seconds |\n|---|---|---|---|"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data")
    parser.add_argument("root")
    parser.add_argument("--seeds", nargs="+", default=["0"])
    parser.add_argument("--protocols", nargs="+", default=[None])
    arguments, options = parser.parse_known_args()
    print(HEADER)
    results = []
    for seed, protocol in product(arguments.seeds, arguments.protocols):
        run_options = ["--seed", seed]
        if protocol:
            run_options += ["--protocol", protocol]
        results.append(measure_accuracy(arguments.data, arguments.root, *run_options, *options))
        print_row(" ".join(run_options), *results[-1])
    print_row("Mean", *map(mean, zip(*results, strict=True)))
