"""The ops on CUDA: Triton kernels for large inputs, and cuDNN or cuBLAS for the rest."""

from pyg_skeleton.nn.ops.cuda.channelwise import channelwise_graph_conv
from pyg_skeleton.nn.ops.cuda.convolution import pointwise_conv, temporal_conv
from pyg_skeleton.nn.ops.cuda.graph import attention_scores, graph_conv, to_dense
from pyg_skeleton.nn.ops.cuda.multi_scale import multi_scale_conv
from pyg_skeleton.nn.ops.cuda.norm import batch_norm
from pyg_skeleton.nn.ops.reference import dropout, get_inference_chunk_size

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
