"""An ablation of the graph components on NW-UCLA, with a short schedule.

python -m benchmarks.ablation ROOT [train options]
"""

import sys

from benchmarks.accuracy import HEADER, measure_accuracy, print_row

COMMON_OPTIONS = "--steps 600 --network.streams [joint] --ensemble [] --model stgcn"
RUNS = {
    "ST-GCN, fixed `uniform` graph": "--network.graph fixed --network.strategy uniform",
    "ST-GCN, fixed `distance` graph": "--network.graph fixed --network.strategy distance",
    "ST-GCN, fixed `spatial` graph": "--network.graph fixed",
    "The same with edge importance": "--network.graph importance",
    "The same on joints and on bones, fused": "--network.graph importance --ensemble [joint,bone]",
    "DGNN, fixed graph": "--model dgnn --network.graph fixed",
    "DGNN, adaptive graph": "--model dgnn --network.graph learned --freeze_graph 0.1",
}

if __name__ == "__main__":
    print(HEADER)
    for name, options in RUNS.items():
        arguments = [*COMMON_OPTIONS.split(), *options.split(), *sys.argv[2:]]
        print_row(name, *measure_accuracy("nw-ucla", sys.argv[1], *arguments))
