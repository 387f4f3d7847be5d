"""Wall time of the default train command on synthetic random walks of 75 joints.

python -m benchmarks.many_joints [train options]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.accuracy import measure_training

CLIP_COUNTS = {"train": 3000, "test": 300}
CLASS_COUNT = 30
FRAME_COUNT = 100
JOINT_COUNT = 75


def write_clips(root):
    rng = np.random.default_rng(0)
    for split, clip_count in CLIP_COUNTS.items():
        for index in range(clip_count):
            directory = Path(root, split, f"class{index % CLASS_COUNT}")
            directory.mkdir(parents=True, exist_ok=True)
            steps = rng.normal(0, 0.02, (FRAME_COUNT, JOINT_COUNT, 3))
            x = rng.normal(size=(JOINT_COUNT, 3)) + steps.cumsum(axis=0)
            np.save(directory / f"{index}.npy", x.astype(np.float32))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        write_clips(root)
        _, seconds = measure_training("--data", root, "--layout", "mediapipe75", *sys.argv[1:])
    print(f"{seconds:.0f} s")
