"""The PyG data object for re-identification."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.data import Data

from pyg_skeleton.errors import InputError, check_positive


class ProbeGalleryData(Data):
    """One probe's graph. Each of its K nodes pairs the probe with a gallery image.

    Embeddings are L2-normalized, and the graph is differentiable with respect to them.

    Attributes:
        x: ``[K, C]`` squared differences between the probe and each gallery embedding.
        embedding: ``[K, C]`` the gallery embeddings.
        edge_index: ``[2, K * (K - 1)]`` all ordered pairs of distinct nodes.
        edge_weight: The cosine similarity of each edge's two gallery images.
        y: ``[K]`` 1 for the same person, 0 for another, -1 where unknown.
        gallery: ``[K]`` each node's index into the gallery embeddings.
        probe: ``[1]`` the probe's index into the probes.
    """

    @classmethod
    def from_search(
        cls,
        query: Tensor,
        gallery: Tensor,
        k: int = 100,
        query_person: Tensor | None = None,
        gallery_person: Tensor | None = None,
    ) -> Iterator[ProbeGalleryData]:
        """Yields a graph per query over its nearest gallery images, by descending cosine similarity.

        Args:
            query: Query embeddings ``[Q, C]``.
            gallery: Gallery embeddings ``[G, C]``.
            k: The number of nodes per graph, at most G. (default: ``100``)
            query_person: Identity labels ``[Q]``. (default: ``None``)
            gallery_person: Identity labels ``[G]``. (default: ``None``)
        """
        check_positive(k=k, gallery_size=len(gallery))
        gallery = normalize(gallery, dim=-1)
        num_nodes = min(k, len(gallery))
        adjacency = ~torch.eye(num_nodes, dtype=torch.bool, device=gallery.device)
        target, source = adjacency.nonzero().t()
        edge_index = torch.stack([source, target])
        for i, probe in enumerate(normalize(query, dim=-1)):
            indices = (gallery @ probe).topk(num_nodes).indices
            neighbors = gallery[indices]
            y = torch.full_like(indices, -1)
            if query_person is not None and gallery_person is not None:
                y = (gallery_person[indices] == query_person[i]).long()
            yield cls(
                x=(neighbors - probe).square(),
                embedding=neighbors,
                edge_index=edge_index,
                edge_weight=(neighbors @ neighbors.T)[target, source],
                y=y,
                gallery=indices,
                probe=indices.new_tensor([i]),
            )

    @classmethod
    def from_batch(
        cls, embeddings: Tensor, person: Tensor, k: int | None = None
    ) -> list[ProbeGalleryData]:
        """The graphs of an identity-balanced batch. ``probe`` and ``gallery`` index into the batch.

        Each person's first image is a probe, and all other images are the gallery of every probe.

        Args:
            embeddings: The batch ``[N, C]``.
            person: Identity labels ``[N]``.
            k: The number of nodes per graph. (default: the whole gallery)
        """
        probes, gallery = split_probes(person)
        k = k or len(gallery)
        graphs = list(
            cls.from_search(
                embeddings[probes], embeddings[gallery], k, person[probes], person[gallery]
            )
        )
        for graph in graphs:
            graph.probe = probes[graph.probe]
            graph.gallery = gallery[graph.gallery]
        return graphs


def split_probes(person: Tensor) -> tuple[Tensor, Tensor]:
    """The indices of each identity's first occurrence in ``person [N]``, and all other indices."""
    is_repeat = (person[:, None] == person).tril(-1).any(dim=1)
    if not is_repeat.any():
        raise InputError("a batch needs a person with at least two images")
    return (~is_repeat).nonzero()[:, 0], is_repeat.nonzero()[:, 0]
