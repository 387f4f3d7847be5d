"""Register a new skeleton and a dataset in your own file format. The files are synthetic."""

import tempfile
from pathlib import Path

import numpy as np

from pyg_skeleton import Layout, SkeletonData, register_layout, train
from pyg_skeleton.datasets import Sample, SkeletonDataset, register_dataset

register_layout(
    Layout(
        "arm",
        joints=["shoulder", "elbow", "wrist"],
        bones=[("shoulder", "elbow"), ("elbow", "wrist")],
        root="shoulder",
    )
)


@register_dataset("arm-gestures")
class ArmGestures(SkeletonDataset):
    """Files named <gesture>_<person>.txt, with six values per frame."""

    layout = "arm"
    pattern = "*.txt"

    def describe(self, path):
        gesture, person = path.stem.split("_")
        return Sample(path.stem, gesture, "test" if int(person) >= 15 else "train", person)

    def read_clip(self, path):
        return SkeletonData.from_array(np.loadtxt(path).reshape(-1, 3, 2), self.layout)


def write_synthetic_files(directory):
    rng = np.random.default_rng(0)
    for person in range(20):
        angle = np.sin(np.linspace(0, 9, rng.integers(20, 40)))
        for gesture, (upper, lower) in {"wave": (0, 1), "flap": (1, 1)}.items():
            bones = np.exp(1j * np.outer(angle, [0, upper, lower])) * [0, 30, 25]
            joints = bones.cumsum(axis=1).view(float) + rng.normal(size=(len(angle), 6))
            np.savetxt(directory / f"{gesture}_{person}.txt", joints)


with tempfile.TemporaryDirectory() as directory:
    write_synthetic_files(Path(directory))
    recognizer = train("arm-gestures", Path(directory, "run"), root=directory, steps=40)
    print(f"Synthetic arm gestures: {recognizer.metrics['top1']:.1%}")
