"""Each query's best matches, as a list, a file or a contact sheet."""

import math
from typing import Any

from torch.nn.functional import cosine_similarity, normalize

from pyg_skeleton.errors import InputError, check_positive
from pyg_skeleton.files import PathLike
from pyg_skeleton.reid.ranking import distance_blocks
from pyg_skeleton.reid.reidentifier import Reidentifier, Source, resolve_ranking_inputs
from pyg_skeleton.reid.results import build_result, check_result_paths, write_results
from pyg_skeleton.reid.search import find_topk_indices


def rank(
    query: Source,
    gallery: Source,
    method: str | None = None,
    run: PathLike | Reidentifier | None = None,
    *,
    top: int = 10,
    threshold: float | None = None,
    out: PathLike | None = None,
    sheet: PathLike | None = None,
    **options: Any,
) -> list[dict[str, Any]]:
    """Find the ``top`` gallery matches of each query.

    ``method`` determines the order. ``similarity`` is always the cosine similarity, so that a
    threshold means the same under every method.

    Args:
        query: The queries, as embeddings or images. Labels are optional.
        gallery: The gallery, as embeddings or images. Labels are optional.
        method: One of :data:`METHODS`. (default: the head of ``run``, or ``"cosine"``)
        run: A trained model, which also embeds any images. (default: ``None``)
        top: The number of matches per query. (default: ``10``)
        threshold: The minimum similarity of a match. It applies before ``top``, so a query is
            ``unknown`` only if no gallery image reaches it. (default: ``None``)
        out: A ``.csv`` or ``.json`` file for the results. (default: ``None``)
        sheet: A ``.png`` or ``.jpg`` file for a contact sheet of the first 30 queries.
            (default: ``None``)
        **options: The options of :func:`distance_blocks`.

    Returns:
        For each query: its ``query`` name, ``query_person``, ``unknown``, and ``matches``, each with
        ``rank``, ``row``, ``name``, ``person`` and ``similarity``.
    """
    check_positive(top=top)
    check_result_paths(out, sheet, query, gallery)
    query, gallery, ranker, _ = resolve_ranking_inputs(query, gallery, method, run)
    check_result_paths(out, sheet, query, gallery)  # Embeddings can name images too.
    if sheet is not None and (query.name is None or gallery.name is None):
        raise InputError("sheet needs images, or embeddings whose 'name' is an image's path")
    unit_gallery = None if threshold is None else normalize(gallery.x)
    results: list[dict[str, Any]] = []
    for block in distance_blocks(query, gallery, ranker, **options):
        probes = query.x[len(results) : len(results) + len(block)]
        scores = block.neg_()
        if threshold is not None and unit_gallery is not None:
            scores.masked_fill_(normalize(probes) @ unit_gallery.T < threshold, -math.inf)
        top_rows = find_topk_indices(scores, top)
        is_match = scores.gather(1, top_rows) != -math.inf
        for probe, candidates, mask in zip(probes, top_rows, is_match, strict=True):
            rows = candidates[mask]
            similarities = cosine_similarity(probe, gallery.x[rows], dim=-1).tolist()
            results.append(build_result(query, len(results), gallery, rows.tolist(), similarities))
    write_results(results, out, sheet)
    return results
