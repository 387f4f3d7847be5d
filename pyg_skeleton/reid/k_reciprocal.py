"""k-reciprocal re-ranking (https://arxiv.org/abs/1701.08398) on sparse neighbor sets."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from pyg_skeleton.errors import check_positive, check_probability
from pyg_skeleton.reid.search import get_search_device, iterate_neighbors, iterate_product_blocks

_PAIRS_PER_CHUNK = 2048


def iterate_k_reciprocal_blocks(
    query: Tensor, gallery: Tensor, k1: int = 20, k2: int = 6, blend: float = 0.3
) -> Iterator[Tensor]:
    """Yield the re-ranked distances of unit-length embeddings, one block of queries at a time.

    Args:
        query: ``[Q, C]``. Queries are also neighbors of each other.
        gallery: ``[G, C]``.
        k1: The number of nearest neighbors searched for reciprocal ones. (default: ``20``)
        k2: The number of nearest neighbors whose encodings are averaged. (default: ``6``)
        blend: The weight of the original distance against the Jaccard distance; the paper's
            lambda. (default: ``0.3``)
    """
    check_positive(k1=k1, k2=k2)
    check_probability(blend=blend)
    x = torch.cat([query, gallery])
    neighbors, max_distance = _find_neighbors(x, max(k1 + 1, k2))
    encodings = _encode_sets(_build_expanded_sets(neighbors, k1), x, max_distance)
    averaged = neighbors[:, :k2]
    encodings = _build_adjacency(averaged) @ encodings / np.float32(averaged.shape[1])
    inverted_index = encodings[len(query) :].T.tocsr()  # From an image to the sets that contain it.

    for rows, block in iterate_product_blocks(query, gallery):
        # Each encoding sums to 1, so the union (sum of maxima) is 2 minus the intersection.
        intersection = _sum_minima(encodings[rows], inverted_index).tocoo()
        jaccard = torch.from_numpy((1 - blend) * intersection.data / (2 - intersection.data))
        block.sub_(1).mul_(-blend / max_distance[rows, None]).add_(1 - blend)
        block[intersection.row, intersection.col] -= jaccard
        yield block


def _find_neighbors(x: Tensor, k: int) -> tuple[np.ndarray, Tensor]:
    """Return each row's ``k`` nearest neighbors, itself first, and its largest cosine distance."""
    x = x.to(get_search_device())
    neighbors = x.new_empty(len(x), min(k, len(x)), dtype=torch.long)
    max_distance = x.new_empty(len(x))
    for rows, block, indices in iterate_neighbors(x, k):
        neighbors[rows] = indices
        max_distance[rows] = 1 - block.amin(dim=1)
    return neighbors.numpy(force=True), max_distance.clamp(min=1e-6).cpu()


def _build_adjacency(neighbors: np.ndarray) -> csr_array:
    size, k = neighbors.shape
    ones = np.ones(neighbors.size, np.float32)
    return csr_array((ones, neighbors.flatten(), np.arange(size + 1) * k), shape=(size, size))


def _build_reciprocal_sets(neighbors: np.ndarray, k: int) -> csr_array:
    adjacency = _build_adjacency(neighbors[:, : k + 1])
    return adjacency * adjacency.T


def _build_expanded_sets(neighbors: np.ndarray, k1: int) -> csr_array:
    """Add to each k1-reciprocal set its members' k1/2-reciprocal sets that overlap it by over 2/3."""
    sets = _build_reciprocal_sets(neighbors, k1)
    half_sets = _build_reciprocal_sets(neighbors, round(k1 / 2))
    overlap = ((sets @ half_sets) * sets).tocsr()  # `half_sets` is symmetric.
    half_set_sizes = half_sets.sum(axis=1)[overlap.indices]
    overlap.data = (3 * overlap.data > 2 * half_set_sizes).astype(np.float32)
    overlap.eliminate_zeros()
    return (sets + overlap @ half_sets).tocsr()


def _encode_sets(sets: csr_array, x: Tensor, max_distance: Tensor) -> csr_array:
    """Weight each member by ``exp(-distance / max_distance)``, normalized to sum to 1 per set."""
    row = torch.from_numpy(np.repeat(np.arange(len(x)), np.diff(sets.indptr)))
    column = torch.from_numpy(sets.indices)
    cosine = torch.empty(len(row))
    for start in range(0, len(row), _PAIRS_PER_CHUNK):
        chunk = slice(start, start + _PAIRS_PER_CHUNK)
        pair = x.index_select(0, row[chunk]), x.index_select(0, column[chunk])
        torch.linalg.vecdot(*pair, out=cosine[chunk])
    weight = ((cosine - 1) / max_distance[row]).exp()
    weight /= torch.zeros(len(x)).index_add(0, row, weight)[row]
    return csr_array((weight.numpy(), sets.indices, sets.indptr), shape=sets.shape)


def _sum_minima(encodings: csr_array, inverted_index: csr_array) -> csr_array:
    """Return ``[queries, gallery]`` sums of the elementwise minima of two encodings."""
    minima = inverted_index[encodings.indices]  # One row per nonzero of `encodings`.
    minima.data = np.minimum(minima.data, np.repeat(encodings.data, np.diff(minima.indptr)))
    ones = np.ones(encodings.nnz, np.float32)
    shape = encodings.shape[0], encodings.nnz
    return csr_array((ones, np.arange(encodings.nnz), encodings.indptr), shape=shape) @ minima
