"""How often prediction rejects a dataset's own clips for their up axis, and converted copies.

python -m benchmarks.conventions DATA [--root DIR] [--layout LAYOUT]

The convention is measured on the training split. No model is trained.
"""

import argparse
import logging

from pyg_skeleton.action.up_axis import measure_convention
from pyg_skeleton.data.axes import convert_up_axis
from pyg_skeleton.datasets import open_dataset


def report_rejections(convention, clips, layout):
    """Print the numbers of ``clips`` that are rejected as they are, and with another up axis."""
    print(convention)
    up = convention.up or "y"
    targets = {"unchanged": up, "flipped": up[1:] if up.startswith("-") else f"-{up}"}
    if clips[0][0].size(-1) == 3 and not convention.units:
        targets["y and z exchanged"] = up.replace("y", "z")
    for name, target in targets.items():
        directions = [
            convention.find_conflicting_up(convert_up_axis(x, up, target), score, layout)
            for x, score in clips
        ]
        rejected_count = len(clips) - directions.count(None)
        print(
            f"{name}: {rejected_count} of {len(clips)} rejected, {directions.count(target)} as {target}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("--root")
    parser.add_argument("--layout")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    dataset = open_dataset(arguments.data, arguments.root, arguments.layout)
    report_rejections(
        measure_convention(dataset.subset("train"), ()),
        [clip.poses() for clip in dataset],
        dataset.skeleton,
    )
