"""Open-set identification: similarity thresholds for a false-accept rate per search.

A search for a person who is not enrolled is a false accept if any gallery image reaches the
threshold. Its score is therefore the maximum over the gallery, which grows with the gallery.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_skeleton.datasets import Embeddings
from pyg_skeleton.errors import InputError
from pyg_skeleton.reid.metrics import JUNK_LABEL, encode_labels
from pyg_skeleton.reid.search import iterate_product_blocks

_REPORTED_RATES = (0.001, 0.01, 0.1)
# A large gallery is sampled, so that this many simulated searches exceed the threshold.
_EXPECTED_FALSE_ACCEPTS = 50


def iterate_similarity_blocks(query: Tensor, gallery: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield slices of ``query`` with their cosine similarities to ``gallery``."""
    return iterate_product_blocks(normalize(query), normalize(gallery))


def compute_threshold(impostor_scores: Tensor, false_accept_rate: float) -> float | None:
    """Return the conformal quantile of the scores, or None if they are too few for the rate.

    A further score from the same distribution reaches it with at most that probability.
    """
    rank = math.floor(false_accept_rate * (len(impostor_scores) + 1))
    if rank < 1:
        return None
    score = impostor_scores.topk(rank).values[-1]
    return score.nextafter(torch.tensor(math.inf)).item()


def count_required_persons(false_accept_rate: float) -> int:
    """The most similar pair gives two equal scores, so the threshold needs the rank 2."""
    return math.ceil(2 / false_accept_rate) - 1


def fit_threshold(
    gallery: Embeddings, false_accept_rate: float, impostors: Embeddings | None
) -> float:
    """Fit on searches for ``impostors``, or for gallery images with their person withheld."""
    if not 0 < false_accept_rate < 1:
        raise InputError(f"false_accept_rate must be between 0 and 1, got {false_accept_rate}")
    if impostors is not None:
        blocks = iterate_similarity_blocks(impostors.x, gallery.x)
        scores = torch.cat([block.amax(dim=1) for _, block in blocks])
        threshold = compute_threshold(scores, false_accept_rate)
    else:
        threshold = _fit_on_gallery(gallery, false_accept_rate)
    if threshold is None:
        raise InputError(describe_requirements(false_accept_rate))
    return threshold


def describe_requirements(false_accept_rate: float) -> str:
    return (
        f"a false_accept_rate of {false_accept_rate:g} needs "
        f"{count_required_persons(false_accept_rate)} enrolled persons, or impostors: "
        f"{math.ceil(1 / false_accept_rate) - 1} images of persons who are not enrolled; "
        "pass those, a higher false_accept_rate or a threshold"
    )


def _fit_on_gallery(gallery: Embeddings, false_accept_rate: float) -> float | None:
    assert gallery.person is not None
    names, inverse = np.unique(gallery.person, return_inverse=True)
    if len(names) < count_required_persons(false_accept_rate):
        return None
    person_ids = torch.from_numpy(inverse)
    order = torch.randperm(len(gallery), generator=torch.Generator().manual_seed(0))
    sample = order[: math.ceil(_EXPECTED_FALSE_ACCEPTS / false_accept_rate)]
    scores = []
    for rows, block in iterate_similarity_blocks(gallery.x[sample], gallery.x):
        is_same_person = person_ids[sample[rows], None] == person_ids
        scores.append(block.masked_fill_(is_same_person, -math.inf).amax(dim=1))
    return compute_threshold(torch.cat(scores), false_accept_rate)


def compute_open_set_metrics(
    query: Embeddings, gallery: Embeddings, query_camera: np.ndarray, gallery_camera: np.ndarray
) -> list[dict[str, float]]:
    """Return the detection and identification rate at each reported rate that the queries resolve.

    Every query is also an impostor, against the gallery without its person.
    """
    assert query.person is not None and gallery.person is not None
    query_ids, gallery_ids, names = encode_labels(query.person, gallery.person)
    query_cameras, gallery_cameras, _ = encode_labels(query_camera, gallery_camera)
    is_junk = names[gallery_ids] == JUNK_LABEL
    junk = np.flatnonzero(is_junk)
    genuine = np.empty(len(query), np.float32)
    impostor = np.empty(len(query), np.float32)
    for rows, block in iterate_similarity_blocks(query.x, gallery.x):
        for index, row in enumerate(block.numpy(), rows.start):
            row[junk] = -np.inf
            same_person = np.flatnonzero(gallery_ids == query_ids[index])
            is_other_camera = gallery_cameras[same_person] != query_cameras[index]
            genuine[index] = row[same_person].max(initial=-np.inf, where=is_other_camera)
            row[same_person] = -np.inf
            impostor[index] = row.max()
    has_match = np.isfinite(genuine)
    impostor_scores = torch.from_numpy(impostor[np.isfinite(impostor)])
    metrics = []
    for rate in _REPORTED_RATES:
        threshold = compute_threshold(impostor_scores, rate)
        if threshold is not None:
            is_identified = (genuine > impostor) & (genuine >= threshold)
            metrics.append(
                {
                    "false_accept_rate": rate,
                    "threshold": threshold,
                    "identification_rate": float(is_identified[has_match].mean()),
                }
            )
    return metrics
