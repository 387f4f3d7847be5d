"""Retrieval metrics of a ranking method, from files or embeddings."""

from typing import Any

import numpy as np

from pyg_skeleton.datasets import Embeddings
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import PathLike
from pyg_skeleton.reid.metrics import normalize_labels, retrieval_metrics
from pyg_skeleton.reid.open_set import compute_open_set_metrics
from pyg_skeleton.reid.ranking import distance_blocks
from pyg_skeleton.reid.reidentifier import Reidentifier, Source, resolve_ranking_inputs


def evaluate(
    query: Source,
    gallery: Source,
    method: str | None = None,
    run: PathLike | Reidentifier | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Compute the :func:`retrieval_metrics` of a ranking. No image counts as its own match.

    Re-ranking can lower accuracy, so the result of any other method includes the metrics of cosine
    ranking under the key ``cosine``.

    ``open_set`` lists the cosine ``threshold`` at each ``false_accept_rate`` per search of 0.1%, 1%
    and 10%, if there are enough queries. Its ``identification_rate`` is the fraction of the queries
    whose most similar image is correct and reaches the threshold. False accepts are counted by
    searching for each query with its person withheld from the gallery.

    Args:
        query: The queries, as labeled embeddings or images.
        gallery: The gallery, as labeled embeddings or images.
        method: One of :data:`METHODS`. (default: the head of ``run``, or ``"cosine"``)
        run: A trained model, which also embeds any images. (default: ``None``)
        **options: The options of :func:`distance_blocks`.
    """
    query, gallery, ranker, method_name = resolve_ranking_inputs(query, gallery, method, run)
    if query.person is None or gallery.person is None:
        parameter = "query" if query.person is None else "gallery"
        raise InputError(f"{parameter} has no 'person' labels; evaluate needs them, rank does not")
    labels = query.person, gallery.person, *_get_camera_labels(query, gallery)
    distances = distance_blocks(query, gallery, ranker, **options)
    result = {"method": method_name} | retrieval_metrics(distances, *labels)
    if method_name != "cosine":
        result["cosine"] = retrieval_metrics(distance_blocks(query, gallery), *labels)
    return result | {"open_set": compute_open_set_metrics(query, gallery, *labels[2:])}


def _get_camera_labels(query: Embeddings, gallery: Embeddings) -> tuple[np.ndarray, np.ndarray]:
    """With fewer than two cameras, an embedding's hash is its camera: only duplicates are ignored."""
    if query.camera is not None and gallery.camera is not None:
        cameras = {*normalize_labels(query.camera), *normalize_labels(gallery.camera)}
        if len(cameras) > 1:
            return query.camera, gallery.camera
    return _hash_rows(query), _hash_rows(gallery)


def _hash_rows(embeddings: Embeddings) -> np.ndarray:
    return np.array([hash(row.tobytes()) for row in embeddings.x.numpy()])
