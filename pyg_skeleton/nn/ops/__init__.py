"""The operations under the layers. Each has a reference, a CPU and a CUDA implementation.

Features are ``[P, V, T, C]``: persons, nodes, frames and channels.
"""

from pyg_skeleton.nn.ops.adjacency import Adjacency, SparseAdjacency, SparsityPattern
from pyg_skeleton.nn.ops.dispatch import use_reference_ops
from pyg_skeleton.nn.ops.interface import (
    attention_scores,
    batch_norm,
    channelwise_graph_conv,
    dropout,
    get_inference_chunk_size,
    graph_conv,
    multi_scale_conv,
    pointwise_conv,
    temporal_conv,
    to_dense,
)

__all__ = [
    "Adjacency",
    "SparseAdjacency",
    "SparsityPattern",
    "attention_scores",
    "batch_norm",
    "channelwise_graph_conv",
    "dropout",
    "get_inference_chunk_size",
    "graph_conv",
    "multi_scale_conv",
    "pointwise_conv",
    "temporal_conv",
    "to_dense",
    "use_reference_ops",
]
