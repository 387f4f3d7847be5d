"""The re-ranking tables of docs/results.md. DIR holds query.npz and gallery.npz.

python -m benchmarks.reranking market DIR [--runs RUN...]    accuracy, time and memory
python -m benchmarks.reranking few DIR [--runs RUN...]       rank-1 with few images per person
python -m benchmarks.reranking large [--runs RUN...]         time and memory, on synthetic data
python -m benchmarks.reranking metrics DIR                   the metrics against a full argsort
"""

import argparse
import resource
import statistics
import time
import timeit
from pathlib import Path

import numpy as np
import torch

from benchmarks.tables import print_header, print_row
from benchmarks.timing import run_in_subprocess
from pyg_skeleton.reid import METHODS, Embeddings, distance_blocks, load, retrieval_metrics
from pyg_skeleton.training import RunDirectory

IMAGES_PER_PERSON = (1, 2, 4, 8)


def load_market(directory):
    return [Embeddings.read(directory / f"{side}.npz") for side in ("query", "gallery")]


def subsample_market(query, gallery, images_per_person):
    """One query per person, and a gallery of up to ``images_per_person`` from other cameras."""
    rng = np.random.default_rng(0)
    query_rows = []
    gallery_rows = []
    for person in np.unique(query.person):
        row = rng.choice(np.flatnonzero(query.person == person))
        query_rows.append(row)
        others = np.flatnonzero((gallery.person == person) & (gallery.camera != query.camera[row]))
        gallery_rows += rng.permutation(others)[:images_per_person].tolist()
    return query.select(np.array(query_rows)), gallery.select(np.array(gallery_rows))


def generate_synthetic():
    torch.manual_seed(0)
    centers = torch.randn(8000, 512)
    persons = torch.arange(3000), torch.arange(160_000) % len(centers)
    return [
        Embeddings.of(torch.randn(len(person), 512).mul_(2.2).add_(centers[person]), person=person)
        for person in persons
    ]


def get_labels(query, gallery):
    return query.person, gallery.person, query.camera, gallery.camera


def list_rankers(methods, runs, include_ungated):
    """Return each table row's name, with its method or run directory and its options."""
    sources = {f"`{method}`": method for method in methods}
    for run in runs:
        sources[f"Trained `{RunDirectory(run).read_config('reid')['model']['name']}`"] = run
    rankers = {name: (source, {}) for name, source in sources.items()}
    for name, source in sources.items():
        if include_ungated and source in ("walk", *runs):
            rankers[f"{name}, not gated"] = (source, {"gated": False})
    return rankers


def evaluate_ranker(query, gallery, source, options):
    """Return the retrieval metrics, and the CPU seconds of ranking and scoring."""
    method = source if source in METHODS else load(source).method
    start = time.process_time()
    blocks = distance_blocks(query, gallery, method, **options)
    metrics = retrieval_metrics(blocks, *get_labels(query, gallery))
    return metrics, time.process_time() - start


def measure_ranker(ranker, load_data, *arguments):
    """Return the cells for accuracy and for cost. The peak memory requires a new process."""
    metrics, seconds = evaluate_ranker(*load_data(*arguments), *ranker)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    accuracy = [f"{100 * metrics[key]:.2f}" for key in ("mAP", "rank1")]
    return accuracy, [f"{seconds:.1f}", f"{gigabytes:.2f}"]


def print_market_table(rankers, directory):
    print_header("Method", "mAP", "Rank-1", "CPU seconds", "Peak GB")
    for name, ranker in rankers.items():
        accuracy, cost = run_in_subprocess(measure_ranker, ranker, load_market, directory)
        print_row(name, *accuracy, *cost)


def print_large_table(rankers):
    print_header("Method", "CPU seconds", "Peak GB")
    for name, ranker in rankers.items():
        _, cost = run_in_subprocess(measure_ranker, ranker, generate_synthetic)
        print_row(name, *cost)


def print_few_table(rankers, directory):
    market = load_market(directory)
    subsets = [subsample_market(*market, count) for count in IMAGES_PER_PERSON]
    print_header("Images per person", *IMAGES_PER_PERSON)
    for name, ranker in rankers.items():
        results = [evaluate_ranker(*subset, *ranker)[0] for subset in subsets]
        print_row(name, *(f"{100 * metrics['rank1']:.1f}" for metrics in results))


def print_metrics_table(directory):
    query, gallery = load_market(directory)
    matrix = torch.cat([block.clone() for block in distance_blocks(query, gallery)])
    calls = {
        "`retrieval_metrics`": lambda: retrieval_metrics(matrix, *get_labels(query, gallery)),
        "NumPy's `argsort` alone": matrix.numpy().argsort,
    }
    print_header("Function", "CPU seconds")
    for name, call in calls.items():
        durations = timeit.repeat(call, timer=time.process_time, repeat=3, number=1)
        print_row(name, f"{statistics.median(durations):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", choices=["market", "few", "large", "metrics"])
    parser.add_argument("directory", nargs="?", type=Path)
    parser.add_argument("--runs", nargs="*", default=[], help="Runs with a trained head.")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS)
    arguments = parser.parse_args()
    if arguments.directory is None and arguments.table != "large":
        parser.error(f"{arguments.table} requires a directory")
    rankers = list_rankers(arguments.methods, arguments.runs, arguments.table != "large")
    match arguments.table:
        case "market":
            print_market_table(rankers, arguments.directory)
        case "few":
            print_few_table(rankers, arguments.directory)
        case "large":
            print_large_table(rankers)
        case "metrics":
            print_metrics_table(arguments.directory)
