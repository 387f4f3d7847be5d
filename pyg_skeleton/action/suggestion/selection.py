"""Selecting uncertain, diverse and class-balanced candidates from a stream, in bounded memory."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

# The kernel matrix is quadratic in this. It exceeds the limit of `count`.
MAX_CANDIDATES = 2048
# The kernel's bandwidth, as a fraction of the median squared distance.
_BANDWIDTH = 0.25
_EPSILON = 1e-6


class Candidate(NamedTuple):
    """A clip, with the run's outputs for it.

    Attributes:
        path: Its file, or ``None`` if it already has a label.
        features: Its embedding.
        class_index: Its most probable class.
        uncertainty: The result of :func:`compute_uncertainty`.
    """

    path: Path | None
    features: np.ndarray
    class_index: int
    uncertainty: float


def compute_uncertainty(probabilities: np.ndarray) -> np.ndarray:
    """Return 1 minus the margin between the top two classes in each row of ``probabilities [N, K]``."""
    ordered = np.sort(probabilities, axis=1)
    return 1 - ordered[:, -1] + ordered[:, :-1].max(axis=1, initial=0)


def sample_candidates(candidates: Iterable[Candidate]) -> tuple[list[Candidate], int]:
    """Return a reservoir sample of the candidates, and the number of unlabeled ones.

    The sample has up to ``MAX_CANDIDATES`` labeled and as many unlabeled candidates. It is
    stratified by class and weighted by uncertainty, so rare classes and hard cases remain.
    """
    rng = np.random.default_rng(0)
    reservoirs: dict[bool, list[tuple[float, Candidate]]] = {True: [], False: []}
    unlabeled_count = 0
    for chunk in itertools.batched(candidates, MAX_CANDIDATES):  # noqa: B911
        for item in chunk:
            key = rng.exponential() / (item.uncertainty + _EPSILON)
            reservoirs[item.path is None].append((key, item))
            unlabeled_count += item.path is not None
        for entries in reservoirs.values():
            entries.sort(key=lambda entry: entry[0])
            ranks = _rank_within_classes([item.class_index for _, item in entries])
            order = np.argsort(ranks, kind="stable")[:MAX_CANDIDATES]
            entries[:] = [entries[index] for index in order]
    return [item for entries in reservoirs.values() for _, item in entries], unlabeled_count


def select_candidates(candidates: list[Candidate], count: int) -> list[Candidate]:
    """Return up to ``count`` unlabeled candidates, best first.

    The predicted classes take turns. Each step selects the candidate that adds the most coverage:
    the uncertainty-weighted sum of every candidate's similarity to its nearest labeled or selected
    one. That is a greedy facility location objective.
    """
    unlabeled = [item for item in candidates if item.path]
    labeled = [item for item in candidates if not item.path]
    similarity = _compute_similarity([*unlabeled, *labeled], len(unlabeled))
    coverage = similarity[len(unlabeled) :].max(axis=0, initial=0)
    weights = np.array([item.uncertainty for item in unlabeled], np.float32)
    classes = np.array([item.class_index for item in unlabeled])
    # For each candidate, the number of selected ones in its class.
    class_counts = np.zeros(len(unlabeled))
    selected = []
    for _ in range(min(count, len(unlabeled))):
        eligible = np.flatnonzero(class_counts == class_counts.min())
        gains = np.maximum(similarity[eligible] - coverage, 0) @ weights
        index = eligible.item(gains.argmax())
        selected.append(unlabeled[index])
        coverage = np.maximum(coverage, similarity[index])
        class_counts += classes == classes[index]
        class_counts[index] = np.inf
    return selected


def _compute_similarity(candidates: list[Candidate], column_count: int) -> np.ndarray:
    """Return a Gaussian kernel between all candidates and the first ``column_count`` of them."""
    features = np.stack([item.features for item in candidates])
    features -= features.mean(axis=0)
    features /= np.linalg.norm(features, axis=1, keepdims=True) + _EPSILON
    squared_distances = np.maximum(2 - 2 * features @ features[:column_count].T, 0)
    bandwidth = _BANDWIDTH * float(np.median(squared_distances)) + _EPSILON
    return np.exp(-squared_distances / bandwidth)


def _rank_within_classes(classes: list[int]) -> list[int]:
    """Return, for each entry, the number of earlier entries of its class."""
    counters: defaultdict[int, Iterator[int]] = defaultdict(itertools.count)
    return [next(counters[class_index]) for class_index in classes]
