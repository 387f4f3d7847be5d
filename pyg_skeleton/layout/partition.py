"""Strategies that partition each joint's neighborhood into subsets with separate weights."""

from collections.abc import Sequence

import networkx as nx
import numpy as np

from pyg_skeleton.errors import InputError, check_choice, check_positive
from pyg_skeleton.limits import check_limit

STRATEGIES = ("uniform", "distance", "spatial", "spatial_clipped", "directed")


def compute_partitions(
    bones: Sequence[tuple[int, int]],
    depth: Sequence[int],
    strategy: str,
    max_hop: int,
    dilation: int,
) -> np.ndarray:
    """``A[partition, source, target]`` for directed ``bones`` and each joint's ``depth``."""
    check_choice("partition strategy", strategy, STRATEGIES)
    check_positive(dilation=dilation)
    if max_hop < 0:
        raise InputError(f"max_hop must not be negative, got {max_hop}")
    check_limit("hops", max_hop)
    graph = nx.empty_graph(len(depth), nx.DiGraph if strategy == "directed" else nx.Graph)
    graph.add_edges_from(bones)
    distance = np.full((len(depth), len(depth)), -1)
    for source, lengths in nx.all_pairs_shortest_path_length(graph, cutoff=max_hop):
        distance[source, list(lengths)] = list(lengths.values())
    hop_masks = np.stack([distance == hop for hop in range(0, max_hop + 1, dilation)])

    if strategy == "directed":
        directions = (matrix for mask in hop_masks[1:] for matrix in (mask, mask.T))
        adjacency = np.stack([hop_masks[0], *directions])
        return adjacency / adjacency.sum(axis=1, keepdims=True).clip(min=1)

    normalized = hop_masks / hop_masks.sum(axis=(0, 1))
    if strategy == "uniform":
        return normalized.sum(axis=0, keepdims=True)
    if strategy == "distance":
        return normalized

    # ST-GCN's reference implementation clips distances at max_hop, so distal joints have equal depth.
    level = np.minimum(depth, max_hop + 1) if strategy == "spatial_clipped" else np.array(depth)
    is_source_closer = level[:, None] < level[None, :]
    subsets = (
        matrix * mask for matrix in normalized[1:] for mask in (~is_source_closer, is_source_closer)
    )
    return np.stack([normalized[0], *subsets])
