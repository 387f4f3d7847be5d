"""Per-frame accuracy and speed of ``task="segmentation"``, with its default recipe.

python -m benchmarks.segmentation oft OFT_ROOT OUT [--seed N] [--causal] [--videos N]
python -m benchmarks.segmentation leave-one-out OFT_ROOT OUT
python -m benchmarks.segmentation joined UTD_ROOT OUT [--seed N]
python -m benchmarks.segmentation speed OFT_ROOT RUN

OFT_ROOT has the open-field recordings of Sturman et al. (Neuropsychopharmacology 2020) as ``.npz``
files with ``x``, ``score`` and ``fps``, their ``layout.json``, and the manifest ``labels.csv``.
"""

import argparse
import csv
import json
import statistics
import time
from pathlib import Path

import numpy as np
import torch

from pyg_skeleton import SkeletonData, cross_validate, load, train
from pyg_skeleton.datasets import UTDMHAD

OFT_FPS = 25


def write_manifest(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def train_and_report(manifest, arguments, **options):
    """Train in OUT/run, and print the test metrics and the time, with reading and evaluation."""
    start = time.perf_counter()
    cpu_start = time.process_time()
    options |= {"task": "segmentation", "seed": arguments.seed, "causal": arguments.causal}
    recognizer = train(manifest, arguments.out / "run", **options)
    times = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}
    print(json.dumps(times | dict(recognizer.metrics)))


def measure_open_field(arguments):
    """Train on the first ``--videos`` training recordings, in the order of their names."""
    root = arguments.root.resolve()
    with (root / "labels.csv").open() as file:
        rows = [row | {"path": root / row["path"]} for row in csv.DictReader(file)]
    selected = sorted({row["path"] for row in rows if row["split"] == "train"})[: arguments.videos]
    rows = [row for row in rows if row["split"] == "test" or row["path"] in selected]
    manifest = write_manifest(arguments.out / "labels.csv", rows)
    train_and_report(manifest, arguments, layout=root / "layout.json")


def measure_leave_one_out(arguments):
    results = cross_validate(
        arguments.root / "labels.csv",
        arguments.out,
        folds="recording",
        task="segmentation",
        layout=arguments.root / "layout.json",
        seed=arguments.seed,
        causal=arguments.causal,
    )
    print(json.dumps(results))


def measure_joined_clips(arguments):
    """Concatenate each UTD-MHAD subject's clips in the order of ``benchmarks.deployment``."""
    arguments.out.mkdir(parents=True, exist_ok=True)
    rows = []
    for split in ("train", "test"):
        dataset = UTDMHAD(arguments.root, split=split)
        for subject in sorted({sample.subject for sample in dataset.samples}):
            clips = [dataset[i] for i, s in enumerate(dataset.samples) if s.subject == subject]
            clips = [clips[i] for i in np.random.default_rng(subject).permutation(len(clips))]
            name = f"subject_{subject}.npy"
            np.save(arguments.out / name, torch.cat([clip.to_array()[0] for clip in clips]))
            start = 0
            for clip in clips:
                interval = {"start_frame": start, "end_frame": start + clip.num_frames, "fps": 30}
                label = dataset.class_names[clip.y]
                rows.append({"path": name, "label": label, "split": split} | interval)
                start += clip.num_frames
    manifest = write_manifest(arguments.out / "labels.csv", rows)
    train_and_report(manifest, arguments, layout="utd_mhad")


def measure_speed(arguments):
    """Time a timeline of one hour, and a stream if the run is causal. Prints medians of five."""
    recognizer = load(arguments.out)
    files = [np.load(path) for path in sorted(arguments.root.glob("*.npz"))[:6]]
    x = np.concatenate([file["x"] for file in files])[: 3600 * OFT_FPS]
    score = np.concatenate([file["score"] for file in files])[: 3600 * OFT_FPS]
    recording = SkeletonData.from_array(x, recognizer.layout, score=score, fps=OFT_FPS)
    seconds = time_median(lambda: recognizer.timeline(recording))
    print(f"timeline of {len(x)} frames: {seconds:.2f} s")
    if recognizer.model.causal:
        stream = recognizer.stream(fps=OFT_FPS)
        frames = list(zip(x[:3000, None], score[:3000, None], strict=True))
        seconds = time_median(lambda: [stream.update(*frame) for frame in frames])
        print(f"stream: {len(frames) / seconds:.0f} frames per second")


def time_median(function):
    durations = []
    for _ in range(5):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


BENCHMARKS = {
    "oft": measure_open_field,
    "leave-one-out": measure_leave_one_out,
    "joined": measure_joined_clips,
    "speed": measure_speed,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("root", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--causal", action="store_true")
    parser.add_argument("--videos", type=int)
    parsed = parser.parse_args()
    BENCHMARKS[parsed.benchmark](parsed)
