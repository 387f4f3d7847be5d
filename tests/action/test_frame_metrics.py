from itertools import groupby
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyg_skeleton.action.scoring.frame_metrics import FrameLabels, compute_frame_metrics
from pyg_skeleton.action.tasks.metrics import compute_average_precision

CLASSES = "abc"
BACKGROUND = "."

label_runs = st.tuples(st.sampled_from(CLASSES + BACKGROUND), st.integers(1, 12))
label_strings = st.lists(label_runs, min_size=1, max_size=8).map(
    lambda runs: "".join(label * length for label, length in runs)
)
label_pairs = st.tuples(label_strings, label_strings).map(
    lambda pair: tuple(text.ljust(max(map(len, pair)), BACKGROUND) for text in pair)
)
quick = settings(max_examples=100, deadline=None, derandomize=True)


def encode_labels(text):
    return np.array([[label == name for name in CLASSES] for label in text])


def compute_metrics(*pairs):
    return compute_frame_metrics([FrameLabels(*map(encode_labels, p)) for p in pairs], CLASSES)


def list_segments(text):
    groups = groupby(range(len(text)), text.__getitem__)
    return [(label, set(frames)) for label, frames in groups if label != BACKGROUND]


def count_true_positives(target, prediction, threshold):
    matched = set()
    for label, frames in list_segments(prediction):
        ious = [
            len(frames & other) / len(frames | other) * (label == other_label)
            for other_label, other in list_segments(target)
        ]
        if ious and max(ious) >= threshold:
            matched.add(ious.index(max(ious)))
    return len(matched)


def compute_edit_distance(first, second):
    table = {}
    for i in range(len(first) + 1):
        for j in range(len(second) + 1):
            table[i, j] = i + j
            if i and j:
                substitution = table[i - 1, j - 1] + (first[i - 1] != second[j - 1])
                table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, substitution)
    return table[len(first), len(second)]


@quick
@given(st.lists(label_pairs, min_size=1, max_size=3))
def test_segmental_metrics_match_brute_force(pairs):
    metrics = compute_metrics(*pairs)
    segment_count = sum(len(list_segments(text)) for pair in pairs for text in pair)
    for percent in (10, 25, 50):
        true_positives = sum(count_true_positives(*pair, percent / 100) for pair in pairs)
        expected = 2 * true_positives / segment_count if segment_count else None
        assert metrics[f"f1_at_{percent}"] == expected
    transcripts = [[[label for label, _ in list_segments(text)] for text in pair] for pair in pairs]
    scores = [1 - compute_edit_distance(*t) / max(map(len, t)) for t in transcripts if any(t)]
    assert metrics["edit_score"] == (pytest.approx(fmean(scores)) if scores else None)


@quick
@given(st.lists(label_pairs, min_size=1, max_size=3))
def test_frame_metrics_match_brute_force(pairs):
    metrics = compute_metrics(*pairs)
    frames = [frame for pair in pairs for frame in zip(*pair, strict=True)]
    assert metrics["accuracy_with_background"] == fmean(a == b for a, b in frames)
    for name, row in zip(CLASSES, metrics["per_class"], strict=True):
        label_count = sum(frame.count(name) for frame in frames)
        expected = 2 * frames.count((name, name)) / label_count if label_count else None
        assert row["frame_f1"] == expected


@quick
@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1, max_size=30))
def test_average_precision_is_the_area_under_the_step_curve(samples):
    scores, is_positive = map(np.array, zip(*samples, strict=True))
    expected = None
    if is_positive.any():
        expected = pytest.approx(
            sum(
                is_positive[scores >= threshold].mean() * np.mean(scores[is_positive] == threshold)
                for threshold in set(scores)
            )
        )
    assert compute_average_precision(scores, is_positive) == expected


def test_oversegmentation_lowers_only_the_segmental_metrics():
    metrics = compute_metrics(("aaaaaaaaaa", "aaaa.aaaaa"))
    assert metrics["frame_f1"] == 18 / 19
    assert (metrics["f1_at_50"], metrics["edit_score"]) == (2 / 3, 0.5)


def test_overlapping_classes_are_scored_independently():
    targets = encode_labels("aaaa..") | encode_labels("..bbbb")
    metrics = compute_frame_metrics([FrameLabels(targets, encode_labels("aaaa.."))], CLASSES)
    assert [row["frame_f1"] for row in metrics["per_class"]] == [1, 0, None]
    assert (metrics["frame_f1"], metrics["f1_at_50"], metrics["edit_score"]) == (0.5, 2 / 3, 0.5)
