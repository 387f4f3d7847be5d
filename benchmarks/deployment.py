"""Temporal action detection, a rare action and online inference, with the default recipe.

python -m benchmarks.deployment joined RUN UTD_ROOT   RUN is the default command's, on utd-mhad
python -m benchmarks.deployment repetitions UTD_ROOT [SPLIT]
python -m benchmarks.deployment rare                  synthetic; trains a run
python -m benchmarks.deployment live RUN
"""

import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from pyg_skeleton import SkeletonData, evaluate, load, train
from pyg_skeleton.action.scoring.repetitions import count_repetitions
from pyg_skeleton.datasets import UTDMHAD, SyntheticMotions
from pyg_skeleton.transforms import Resample


def label_joined_frames(recognizer, dataset, **options):
    """Concatenate each subject's clips in a random order; return the predicted and true labels."""
    predicted = []
    expected = []
    for subject in sorted({sample.subject for sample in dataset.samples}):
        clips = [dataset[i] for i, s in enumerate(dataset.samples) if s.subject == subject]
        clips = [clips[i] for i in np.random.default_rng(subject).permutation(len(clips))]
        expected += [dataset.class_names[clip.y] for clip in clips for _ in range(clip.num_frames)]
        x = torch.cat([clip.to_array() for clip in clips], dim=1)
        labels = np.full(x.size(1), "", object)
        for segment in recognizer.timeline(SkeletonData.from_array(x, dataset.layout), **options):
            labels[segment.start : segment.end] = segment.label
        predicted += labels.tolist()
    return np.array(predicted), np.array(expected)


def measure_frame_accuracy(run, root):
    test = UTDMHAD(root, split="test")
    predicted, expected = label_joined_frames(load(run), test, keep_unknown=True)
    print(f"{np.mean(predicted == expected):.1%} of {len(expected)} frames have the correct label")


def join_takes(takes, count, rng):
    """Concatenate ``count`` takes of one action, in a random order.

    Each take is used once as recorded. Further ones differ from their predecessor, and are
    resampled to between 0.8 and 1.25 times their length.
    """
    indices = rng.permutation(len(takes)).tolist()[:count]
    clips = [takes[index] for index in indices]
    while len(clips) < count:
        indices.append(rng.choice([index for index in range(len(takes)) if index != indices[-1]]))
        take = takes[indices[-1]]
        clips.append(Resample(round(take.num_frames * rng.uniform(0.8, 1.25)))(take))
    x = torch.cat([clip.to_array() for clip in clips], dim=1)
    return SkeletonData.from_array(x, takes[0].layout)


def measure_repetition_counts(root, split="test"):
    """Count 1 to 12 joined takes of each subject and class."""
    dataset = UTDMHAD(root, split=split)
    groups = defaultdict(list)
    for sample, clip in zip(dataset.samples, dataset, strict=True):
        groups[sample.subject, dataset.class_names[clip.y]].append(clip)
    rng = np.random.default_rng(0)
    errors = defaultdict(list)
    for (_, name), takes in groups.items():
        for count in range(1, 13):
            error = abs(count_repetitions(join_takes(takes, count, rng)) - count)
            subset = "2 to 4 distinct takes" if count <= len(takes) else "with reused takes"
            for key in ("all", "single takes" if count == 1 else subset, f"class {name}"):
                errors[key].append(error)
    for key, values in sorted(errors.items()):
        exact, near = (np.mean(np.array(values) <= tolerance) for tolerance in (0, 1))
        print(f"{key}: {len(values)} sequences, {exact:.1%} exact, {near:.1%} within 1")


def measure_rare_action():
    """Train and evaluate on 20 recordings, each with 3 falls among 57 other motions."""
    motions = SyntheticMotions(performers=20, takes=12)
    rng = np.random.default_rng(0)
    fall_label = motions.class_names.index("fall")
    rows = ["path,label,start_frame,end_frame,fps"]
    with tempfile.TemporaryDirectory() as directory:
        for performer in range(20):
            indices = [i for i, sample in enumerate(motions.samples) if sample.subject == performer]
            falls = [index for index in indices if motions.labels[index] == fall_label]
            others = [index for index in indices if index not in falls]
            selected = falls[:3] + rng.permutation(others)[:57].tolist()
            clips = []
            root_position = torch.zeros(3)
            for index in rng.permutation(selected).tolist():
                x = motions[index].to_array()[0]
                start = sum(map(len, clips))
                # Translate each clip horizontally to where the previous one ended.
                clips.append(x + (root_position - x[0, 0]) * torch.tensor([1, 0, 1]))
                root_position = clips[-1][-1, 0]
                if index in falls:
                    rows.append(f"{performer}.npy,fall,{start},{start + len(x)},30")
            np.save(Path(directory, f"{performer}.npy"), torch.cat(clips))
        manifest = Path(directory, "falls.csv")
        manifest.write_text("\n".join(rows))
        recognizer = train(manifest, Path(directory, "run"), layout="h36m", background="other")
        print(recognizer.thresholds, evaluate(recognizer, manifest, timeline=True))


def measure_online_latency(run):
    recognizer = load(run)
    stream = recognizer.stream(fps=30)
    shape = recognizer.layout.num_joints, recognizer.num_coords
    rng = np.random.default_rng(0)
    latencies = []
    for pose in rng.normal(size=shape) + rng.normal(0, 0.02, (3000, *shape)):
        start = time.perf_counter()
        if stream.update(pose):
            latencies.append(time.perf_counter() - start)
    p99_ms = np.percentile(latencies, 99) * 1000
    print(f"{1 / np.mean(latencies):.0f} frames per second; 99th percentile {p99_ms:.1f} ms")


BENCHMARKS = {
    "joined": measure_frame_accuracy,
    "repetitions": measure_repetition_counts,
    "rare": measure_rare_action,
    "live": measure_online_latency,
}

if __name__ == "__main__":
    BENCHMARKS[sys.argv[1]](*sys.argv[2:])
