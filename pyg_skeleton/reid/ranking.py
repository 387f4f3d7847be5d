"""Every ranking method, as blocks of query-gallery distances."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pyg_skeleton.datasets import Embeddings
from pyg_skeleton.errors import InputError, check_choice
from pyg_skeleton.models import GroupShuffleWalk
from pyg_skeleton.models.reid import PairModel
from pyg_skeleton.reid.gating import GatedRescorer
from pyg_skeleton.reid.gnn import iterate_gnn_blocks
from pyg_skeleton.reid.k_reciprocal import iterate_k_reciprocal_blocks
from pyg_skeleton.reid.search import find_topk_indices, iterate_product_blocks

METHODS = ("cosine", "euclidean", "walk", "k-reciprocal", "gnn")
_OPTIONS = {
    "walk": ["alpha", "steps", "top_k", "temperature", "gated"],
    "k-reciprocal": ["k1", "k2", "blend"],
    "gnn": ["k1", "k2", "blend"],
}

# Pair feature elements per call of a head. On a CPU, larger temporaries cause page faults.
_MAX_CPU_HEAD_ELEMENTS = 2**19
_MAX_GPU_HEAD_ELEMENTS = 2**21


def distance_blocks(
    query: Embeddings | Tensor,
    gallery: Embeddings | Tensor,
    method: str | PairModel = "cosine",
    **options: Any,
) -> Iterator[Tensor]:
    """Yield the ``[Q, G]`` distance matrix in consecutive blocks of rows.

    Each block is overwritten by the next; clone it to keep it. All methods except ``euclidean``
    normalize embeddings to unit length. The walk and the heads assign the distances -K to -1 to
    their top K, and ``1 - cosine`` to the rest.

    Args:
        query: ``[Q, C]`` embeddings.
        gallery: ``[G, C]`` embeddings.
        method: One of :data:`METHODS`, or a trained head. (default: ``"cosine"``)
        **options: ``k1``, ``k2`` and ``blend`` of ``k-reciprocal`` and ``gnn``; ``alpha``,
            ``steps``, ``top_k`` and ``temperature`` of ``walk``, which needs no training. The walk
            and the heads pass messages only between gallery images that score above chance;
            ``gated=False`` selects their papers' equations, which need many images per person.
    """
    query = _to_tensor(query)
    gallery = _to_tensor(gallery)
    channels = query.size(1)
    if gallery.size(1) != channels:
        raise InputError(
            f"query has {channels} channels and gallery has {gallery.size(1)}; "
            "embed both with the same model"
        )
    if isinstance(method, str):
        check_choice("method", method, METHODS)
    elif method.channels != channels:
        raise InputError(f"the model expects {method.channels} channels, got {channels}")
    known_options = _OPTIONS.get(method, []) if isinstance(method, str) else ["gated"]
    for option in options:
        check_choice("option", option, known_options or ["none for this method"])
    gated = options.pop("gated", True)
    if not isinstance(gated, bool):
        raise InputError(f"gated must be true or false, got {gated!r}")

    if method == "euclidean":
        return _iterate_euclidean_blocks(query, gallery)
    query = normalize(query)
    gallery = normalize(gallery)
    if method == "k-reciprocal":
        return iterate_k_reciprocal_blocks(query, gallery, **options)
    if method == "gnn":
        return iterate_gnn_blocks(query, gallery, **options)
    if method == "walk":
        method = GroupShuffleWalk(channels, groups=1, **options)
    if isinstance(method, str):
        return _iterate_cosine_blocks(query, gallery)
    return _iterate_head_blocks(query, gallery, method.eval(), gated)


def _to_tensor(embeddings: Embeddings | Tensor) -> Tensor:
    return embeddings.x if isinstance(embeddings, Embeddings) else Embeddings.of(embeddings).x


def _iterate_euclidean_blocks(query: Tensor, gallery: Tensor) -> Iterator[Tensor]:
    center = gallery.mean(dim=0)  # Centering avoids catastrophic cancellation below.
    query = query - center
    gallery = gallery - center
    query_squares = query.norm(dim=1, keepdim=True).square()
    gallery_squares = gallery.norm(dim=1).square()
    for rows, block in iterate_product_blocks(query, gallery):
        block.mul_(-2).add_(gallery_squares).add_(query_squares[rows])
        yield block.clamp_(min=0).sqrt_()


def _iterate_cosine_blocks(query: Tensor, gallery: Tensor) -> Iterator[Tensor]:
    for _, block in iterate_product_blocks(query, gallery):
        yield block.neg_().add_(1)


@torch.no_grad()
def _iterate_head_blocks(
    query: Tensor, gallery: Tensor, head: PairModel, gated: bool
) -> Iterator[Tensor]:
    rescore = GatedRescorer(head, gallery) if gated else head.rescore
    device = head.pair.weight.device
    max_elements = _MAX_CPU_HEAD_ELEMENTS if device.type == "cpu" else _MAX_GPU_HEAD_ELEMENTS
    for rows, block in iterate_product_blocks(query, gallery):
        shortlist = find_topk_indices(block, head.gated_top_k if gated else head.top_k)
        chunk_size = max(max_elements // (shortlist.size(1) * head.channels), 1)
        chunks = zip(query[rows].split(chunk_size), shortlist.split(chunk_size), strict=True)
        scores = [
            rescore(probes.to(device), torch.embedding(gallery, indices).to(device))
            for probes, indices in chunks
        ]
        order = torch.cat(scores).argsort(dim=1, descending=True, stable=True).cpu()
        distances = torch.arange(-order.size(1), 0.0).expand_as(order)
        yield block.neg_().add_(1).scatter_(1, shortlist.gather(1, order), distances)
