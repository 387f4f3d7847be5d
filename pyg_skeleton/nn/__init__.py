"""Layers: tensors in, tensors out.

Node features are ``[nodes, C]``, ``[nodes, T, C]``, or ``[persons, V, T, C]`` with one graph
shared by all persons.
"""

from pyg_skeleton.nn.agcn_conv import AGCNConv
from pyg_skeleton.nn.ctr_conv import CTRConv
from pyg_skeleton.nn.dgn_conv import DGNConv
from pyg_skeleton.nn.gnn_rerank_conv import GNNRerankConv
from pyg_skeleton.nn.incidence import AdaptiveIncidence
from pyg_skeleton.nn.linear import ChannelLinear
from pyg_skeleton.nn.multi_scale import MultiScaleTemporalConv
from pyg_skeleton.nn.norm import ChannelNorm
from pyg_skeleton.nn.pair_score import PairScore
from pyg_skeleton.nn.partition_graph import PartitionGraph
from pyg_skeleton.nn.random_walk import RandomWalk
from pyg_skeleton.nn.sggnn_conv import SGGNNConv
from pyg_skeleton.nn.stg_conv import STGConv
from pyg_skeleton.nn.temporal_conv import TemporalConv

__all__ = [
    "AGCNConv",
    "AdaptiveIncidence",
    "CTRConv",
    "ChannelLinear",
    "ChannelNorm",
    "DGNConv",
    "GNNRerankConv",
    "MultiScaleTemporalConv",
    "PairScore",
    "PartitionGraph",
    "RandomWalk",
    "SGGNNConv",
    "STGConv",
    "TemporalConv",
]
