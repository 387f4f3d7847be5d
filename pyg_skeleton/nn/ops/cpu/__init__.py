"""The ops for eager execution on a CPU."""

from pyg_skeleton.nn.ops.cpu.convolution import pointwise_conv, temporal_conv
from pyg_skeleton.nn.ops.cpu.elementwise import batch_norm, dropout
from pyg_skeleton.nn.ops.cpu.graph import attention_scores, channelwise_graph_conv, graph_conv
from pyg_skeleton.nn.ops.cpu.memory import get_inference_chunk_size
from pyg_skeleton.nn.ops.reference import multi_scale_conv, to_dense

__all__ = [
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
]
