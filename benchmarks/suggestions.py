"""UTD-MHAD's test accuracy against the number of labels, with suggested and with random labels.

python -m benchmarks.suggestions UTD_ROOT OUT [--draws N] [--steps N]

Both strategies start from the same random clip per class, add the same number of clips from the
training split in each round, and train from scratch with the same seed.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks.segmentation import write_manifest
from pyg_skeleton import suggest, train
from pyg_skeleton.datasets import UTDMHAD

LABEL_COUNTS = (27, 54, 81)


def measure_draw(dataset, directory, seed, steps):
    """Return each strategy's top-1 accuracy at each of ``LABEL_COUNTS``."""
    indices = {str(path): index for index, path in enumerate(dataset.recording_files)}
    samples = dict(zip(indices, dataset.samples, strict=True))
    labels = {path: sample.label for path, sample in samples.items() if sample.split == "train"}
    test_indices = [index for path, index in indices.items() if path not in labels]

    def train_run(paths, name):
        subset = dataset.index_select(sorted(map(indices.get, paths)) + test_indices)
        return train(subset, directory / name, seed=seed, steps=steps, overwrite=True)

    def draw_random_paths(recognizer, paths, count):
        return rng.choice(sorted(labels.keys() - set(paths)), count, replace=False).tolist()

    def suggest_paths(recognizer, paths, count):
        rows = [{"path": path, "label": labels[path], "split": "train"} for path in paths]
        data = write_manifest(directory / "labels.csv", rows)
        result = suggest(recognizer, list(labels), data=data, count=count)
        return [item["path"] for item in result["suggestions"]]

    rng = np.random.default_rng(seed)
    path_by_label = {labels[path]: path for path in rng.permutation(list(labels)).tolist()}
    initial_run = train_run(path_by_label.values(), "initial")
    accuracies = {}
    for strategy, select_paths in {"random": draw_random_paths, "suggested": suggest_paths}.items():
        paths = list(path_by_label.values())
        runs = [initial_run]
        for label_count in LABEL_COUNTS[1:]:
            paths += select_paths(runs[-1], paths, label_count - len(paths))
            runs.append(train_run(paths, f"{strategy}_{label_count}"))
        accuracies[strategy] = [run.metrics["top1"] for run in runs]
    return accuracies


def print_summary(draws):
    random = np.array([draw["random"] for draw in draws])
    suggested = np.array([draw["suggested"] for draw in draws])
    differences = suggested - random
    standard_errors = differences.std(axis=0, ddof=1) / np.sqrt(len(draws))
    for index, label_count in enumerate(LABEL_COUNTS):
        print(
            f"{label_count} labels: random {random[:, index].mean():.1%}, "
            f"suggested {suggested[:, index].mean():.1%}, "
            f"difference {differences[:, index].mean():+.1%} ± {standard_errors[index]:.1%}, "
            f"better in {np.sum(differences[:, index] > 0)} of {len(draws)} draws"
        )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("root", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--draws", type=int, default=4)
    parser.add_argument("--steps", type=int)
    arguments = parser.parse_args()
    dataset = UTDMHAD(arguments.root.resolve())
    draws = []
    for seed in range(arguments.draws):
        draws.append(measure_draw(dataset, arguments.out / str(seed), seed, arguments.steps))
        print(json.dumps(draws[-1]), flush=True)
    print_summary(draws)


if __name__ == "__main__":
    main()
