"""The rate at which classes withheld from training are flagged as unknown, on UTD-MHAD.

python -m benchmarks.unknown_input validation UTD_ROOT RUN   uses the training subjects only
python -m benchmarks.unknown_input test UTD_ROOT RUN

RUN is trained first, unless it is finished.
"""

import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.deployment import label_joined_frames
from pyg_skeleton import load, train
from pyg_skeleton.datasets import UTDMHAD, SkeletonDataset


class Protocol(NamedTuple):
    training_subjects: set[int]
    withheld_labels: range


PROTOCOLS = {
    "validation": Protocol({1, 3, 5}, range(0, 27, 3)),
    "test": Protocol({1, 3, 5, 7}, range(1, 27, 3)),
}


def split_clips(name, root):
    """Return the training clips, and the other subjects' clips of known and of withheld classes."""
    protocol = PROTOCOLS[name]
    dataset = UTDMHAD(root, split="train" if name == "validation" else None)
    training, known, withheld = [], [], []
    for index, sample in enumerate(dataset.samples):
        is_known = sample.label not in protocol.withheld_labels
        if int(sample.subject) not in protocol.training_subjects:
            (known if is_known else withheld).append(index)
        elif is_known:
            training.append(index)
    return [dataset.index_select(indices) for indices in (training, known, withheld)]


def train_or_load(run, dataset):
    if Path(run, "model.safetensors").exists():
        return load(run)
    labels = sorted(set(dataset.labels))
    clips = [clip.update({"y": labels.index(int(clip.y)), "split": "train"}) for clip in dataset]
    class_names = [dataset.class_names[label] for label in labels]
    return train(SkeletonDataset(clips, class_names=class_names), run)


def report_clips(recognizer, name, dataset):
    predictions = recognizer.predict(dataset)
    labels = [dataset.class_names[label] for label in dataset.labels]
    flagged = [prediction.is_unknown for prediction in predictions]
    is_correct = np.array([p.label == label for p, label in zip(predictions, labels, strict=True)])
    print(
        f"{name}: {sum(flagged)} of {len(flagged)} clips flagged; {is_correct.sum()} correct, "
        f"of which {(is_correct & flagged).sum()} flagged"
    )


def report_timelines(recognizer, name, dataset):
    """Concatenate each subject's clips, and count the labeled and the correct frames."""
    for keep_unknown in (True, False):
        predicted, expected = label_joined_frames(recognizer, dataset, keep_unknown=keep_unknown)
        print(
            f"{name}, {keep_unknown=}: of {len(expected)} frames, {np.mean(predicted != ''):.1%} "
            f"labeled and {np.mean(predicted == expected):.1%} correct"
        )


def create_still_clips(dataset):
    """Play the first frames of each clip forward and backward. They precede its action."""
    frames = [0, 1, 2, 3, 4, 3, 2, 1] * 8
    return [clip.with_poses(*(values[:, frames] for values in clip.poses())) for clip in dataset]


def main(name, root, run):
    training, known, withheld = split_clips(name, root)
    recognizer = train_or_load(run, training)
    for title, dataset in [("known", known), ("withheld", withheld)]:
        report_clips(recognizer, title, dataset)
        report_timelines(recognizer, title, dataset)
    print("still:", Counter(p.unknown for p in recognizer.predict(create_still_clips(known))))


if __name__ == "__main__":
    main(*sys.argv[1:])
