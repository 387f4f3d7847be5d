"""GNN re-ranking (https://arxiv.org/abs/2012.07620), with memory linear in the number of images.

The result equals two rounds of :class:`~pyg_skeleton.nn.GNNRerankConv`. Their outputs can have
thousands of nonzeros per image, so they are kept as products of sparse factors.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pyg_skeleton.errors import check_positive, check_probability
from pyg_skeleton.nn.gnn_rerank_conv import compute_row_norms, multiply_sparse
from pyg_skeleton.reid.search import get_search_device, iterate_neighbors, iterate_product_blocks

_IMAGES_PER_CHUNK = 1024
_QUERIES_PER_CHUNK = 64


def iterate_gnn_blocks(
    query: Tensor, gallery: Tensor, k1: int = 26, k2: int = 7, blend: float = 0.3
) -> Iterator[Tensor]:
    """Yield the re-ranked distances of unit-length embeddings, one block of queries at a time.

    Args:
        query: ``[Q, C]``. Queries are also neighbors of each other.
        gallery: ``[G, C]``.
        k1: The number of nearest neighbors in an image's initial feature. (default: ``26``)
        k2: The number of nearest neighbors that send it messages. (default: ``7``)
        blend: The weight of the cosine distance; the paper's lambda. (default: ``0.3``)
    """
    check_positive(k1=k1, k2=k2)
    check_probability(blend=blend)
    neighbors, similarity = _find_neighbors(query, gallery, max(k1, k2))
    build_matrix = partial(_build_matrix, num_columns=len(neighbors))
    adjacency = build_matrix(neighbors[:, :k1], torch.ones_like(similarity[:, :k1]))
    adjacency = (adjacency + adjacency.t()).coalesce()
    senders = neighbors[:, :k2]
    weight = similarity[:, :k2].square()

    def iterate_products(rows: slice, *factors: Tensor) -> Iterator[Tensor]:
        chunks = senders[rows].split(_IMAGES_PER_CHUNK), weight[rows].split(_IMAGES_PER_CHUNK)
        for columns, values in zip(*chunks, strict=True):
            yield reduce(multiply_sparse, factors, build_matrix(columns, values))

    def normalize_weight(*factors: Tensor) -> Tensor:
        norms = map(compute_row_norms, iterate_products(slice(None), *factors))
        return weight / torch.cat(list(norms))[:, None]

    # Round 1 gives H = first_round @ adjacency, and H + H.T = left @ right is the input of round 2.
    first_round = build_matrix(senders, normalize_weight(adjacency))
    left = torch.cat([first_round, adjacency], dim=1).coalesce()
    right = torch.cat([adjacency, first_round.t()]).coalesce()
    weight = normalize_weight(left, right)
    second_round = build_matrix(senders[len(query) :], weight[len(query) :])
    gallery_factors = [_build_multiplier(factor) for factor in (right, left, second_round)]

    for rows, block in iterate_product_blocks(query, gallery):
        block.mul_(-blend).add_(1)
        features = torch.cat(list(iterate_products(rows, left, right))).coalesce()
        for index, out in enumerate(block.split(_QUERIES_PER_CHUNK)):
            scores = features.narrow_copy(0, index * _QUERIES_PER_CHUNK, len(out)).t().to_dense()
            for multiply in gallery_factors:
                scores = multiply(scores)
            out.sub_(scores.T.cpu(), alpha=1 - blend)
        yield block


def _find_neighbors(query: Tensor, gallery: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the indices and similarities of each image's ``k`` nearest, on the search device."""
    x = torch.cat([query, gallery]).to(get_search_device())
    similarity = x.new_empty(len(x), min(k, len(x)))
    neighbors = torch.empty_like(similarity, dtype=torch.long)
    for rows, block, indices in iterate_neighbors(x, k):
        neighbors[rows] = indices
        similarity[rows] = block.gather(1, indices)
    return neighbors, similarity.clamp(max=1)


def _build_matrix(columns: Tensor, values: Tensor, num_columns: int) -> Tensor:
    """Return the sparse matrix whose row ``i`` has ``values[i]`` at the distinct ``columns[i]``."""
    columns, order = columns.sort()
    rows = torch.arange(len(columns), device=columns.device).repeat_interleave(columns.size(1))
    return torch.sparse_coo_tensor(
        torch.stack([rows, columns.flatten()]),
        values.gather(1, order).flatten(),
        (len(columns), num_columns),
        is_coalesced=True,
        check_invariants=False,
    )


def _build_multiplier(matrix: Tensor) -> Callable[[Tensor], Tensor]:
    """Return ``dense -> matrix @ dense``. ``embedding_bag`` is faster than the COO product."""
    rows, columns = matrix.indices()
    offsets = torch.searchsorted(rows, torch.arange(len(matrix), device=rows.device))
    return partial(
        embedding_bag, columns, offsets=offsets, mode="sum", per_sample_weights=matrix.values()
    )
