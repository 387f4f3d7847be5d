"""CMC and mAP, computed from only the ranks of the true matches."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from pyg_skeleton.errors import InputError

JUNK_LABEL = "-1"
_CMC_LENGTH = 50


def retrieval_metrics(
    distances: np.ndarray | Tensor | Iterable[Tensor],
    query_person: ArrayLike,
    gallery_person: ArrayLike,
    query_camera: ArrayLike | None = None,
    gallery_camera: ArrayLike | None = None,
) -> dict[str, Any]:
    """Compute the CMC curve and mAP of a distance matrix.

    Gallery images of person -1 are ignored. So are those with the query's person and camera,
    unless there are fewer than two cameras. Ties keep the gallery's order.

    Args:
        distances: A ``[Q, G]`` matrix, or its consecutive blocks of rows.
        query_person: ``[Q]`` person labels.
        gallery_person: ``[G]`` person labels.
        query_camera: ``[Q]`` camera labels. (default: ``None``)
        gallery_camera: ``[G]`` camera labels. (default: ``None``)

    Returns:
        As fractions: ``mAP`` (the mean precision at the matches), ``mAP_trapezoid`` (as in
        Market-1501's script), ``rank1``, ``rank5``, ``rank10`` and the ``cmc`` curve. They exclude
        the ``queries_without_match`` among the ``queries``.
    """
    query_ids, gallery_ids, person_names = encode_labels(query_person, gallery_person)
    query_camera_ids = np.zeros_like(query_ids)
    gallery_camera_ids = np.ones_like(gallery_ids)
    if query_camera is not None and gallery_camera is not None:
        *camera_ids, camera_names = encode_labels(query_camera, gallery_camera)
        if len(camera_names) > 1:
            query_camera_ids, gallery_camera_ids = camera_ids
    is_junk = person_names[gallery_ids] == JUNK_LABEL
    junk = np.flatnonzero(is_junk)
    valid = np.flatnonzero(~is_junk)
    by_person = valid[gallery_ids[valid].argsort(kind="stable")]
    offsets = gallery_ids[by_person].searchsorted(np.arange(len(person_names) + 1))

    match_ranks = []
    for index, row in enumerate(_iterate_rows(distances, len(query_ids), len(gallery_ids))):
        person_id = query_ids[index]
        same_person = by_person[offsets[person_id] : offsets[person_id + 1]]
        is_other_camera = gallery_camera_ids[same_person] != query_camera_ids[index]
        if is_other_camera.any():
            ignored = np.concatenate([same_person[~is_other_camera], junk])
            match_ranks.append(_compute_ranks(row, same_person[is_other_camera], ignored))
    if not match_ranks:
        raise InputError(
            "no query has a match in the gallery (from another camera); check the labels"
        )
    return _summarize_ranks(match_ranks) | {
        "queries": len(query_ids),
        "queries_without_match": len(query_ids) - len(match_ranks),
    }


def normalize_label(label: object) -> str:
    """Convert a label to a string, such that 7, 7.0 and "0007" are equal."""
    text = str(label).removesuffix(".0")
    return str(int(text)) if text.removeprefix("-").isdecimal() else text


def normalize_labels(labels: ArrayLike) -> np.ndarray:
    values, inverse = np.unique(labels, return_inverse=True)
    return np.array([normalize_label(value) for value in values.tolist()])[inverse]


def encode_labels(
    query: ArrayLike, gallery: ArrayLike
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the query's and the gallery's labels as integer ids, and the name of each id."""
    query_labels = normalize_labels(query)
    labels = np.concatenate([query_labels, normalize_labels(gallery)])
    names, ids = np.unique(labels, return_inverse=True)
    return ids[: len(query_labels)], ids[len(query_labels) :], names


def _iterate_rows(
    distances: np.ndarray | Tensor | Iterable[Tensor], num_queries: int, gallery_size: int
) -> Iterator[np.ndarray]:
    expected = f"distances must be {num_queries} x {gallery_size} to match the labels"
    row_count = 0
    for item in [distances] if isinstance(distances, np.ndarray | Tensor) else distances:
        block = item.numpy(force=True) if isinstance(item, Tensor) else item
        is_valid = block.ndim == 2 and block.shape[1] == gallery_size
        if not is_valid or row_count + len(block) > num_queries:
            raise InputError(f"{expected}, got a block of shape {block.shape}")
        row_count += len(block)
        yield from block
    if row_count != num_queries:
        raise InputError(f"{expected}, got {row_count} rows")


def _compute_ranks(row: np.ndarray, matches: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    """Return the zero-based ranks of ``matches``, sorting only distances up to the farthest one."""
    match_distances = row[matches]
    match_distances.sort()
    is_candidate = ~(row > match_distances[-1])  # Includes any NaN, which then sorts last.
    is_candidate[ignored] = False
    candidates = row.compress(is_candidate)
    candidates.sort()
    if np.isnan(candidates[-1]):
        raise InputError("distances must not contain NaN")
    ranks = candidates.searchsorted(match_distances)
    tie_counts = candidates.searchsorted(match_distances, "right") - ranks
    if tie_counts.max() == 1:
        return ranks
    columns = np.flatnonzero(is_candidate)
    order = columns[row[columns].argsort(kind="stable")]
    return np.flatnonzero(np.isin(order, matches))


def _summarize_ranks(match_ranks: list[np.ndarray]) -> dict[str, Any]:
    ranks = np.concatenate(match_ranks)
    counts = np.array([len(query_ranks) for query_ranks in match_ranks])
    starts = counts.cumsum() - counts
    num_earlier_matches = np.arange(len(ranks)) - starts.repeat(counts)
    weight = 1 / (counts.repeat(counts) * len(match_ranks))
    precision = (num_earlier_matches + 1) / (ranks + 1)
    previous_precision = np.where(ranks > 0, num_earlier_matches / ranks.clip(min=1), 1)
    cmc = (ranks[starts] <= np.arange(_CMC_LENGTH)[:, None]).mean(axis=1).tolist()
    return {
        "mAP": float(weight @ precision),
        "mAP_trapezoid": float(weight @ (precision + previous_precision) / 2),
        **{f"rank{k}": cmc[k - 1] for k in (1, 5, 10)},
        "cmc": cmc,
    }
