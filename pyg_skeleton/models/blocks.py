"""The block that skeleton networks repeat: a graph convolution, then a temporal convolution."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Identity, Module, Sequential

from pyg_skeleton.errors import InputError, check_fraction_below_one
from pyg_skeleton.layout import repeat_edges
from pyg_skeleton.nn import ChannelNorm, PartitionGraph, TemporalConv
from pyg_skeleton.nn.dropout import FastDropout
from pyg_skeleton.nn.partitioned import PartitionedConv

PAPER_WIDTHS = (64, 64, 64, 64, 128, 128, 128, 256, 256, 256)


class BlockShape(NamedTuple):
    in_channels: int
    width: int
    stride: int
    is_first: bool


def get_block_shapes(
    in_channels: int, widths: Sequence[int], strides: Sequence[int] | None
) -> Iterator[BlockShape]:
    """Yield one shape per width. Without ``strides``, the stride is 2 wherever the width grows."""
    if strides is not None and len(strides) != len(widths):
        raise InputError(
            f"strides must have one entry per width, {len(widths)}, got {len(strides)}"
        )
    for index, width in enumerate(widths):
        default_stride = 2 if index > 0 and width > in_channels else 1
        stride = strides[index] if strides else default_stride
        yield BlockShape(in_channels, width, stride, is_first=index == 0)
        in_channels = width


def build_shortcut(in_channels: int, out_channels: int, stride: int = 1) -> Module:
    if in_channels == out_channels and stride == 1:
        return Identity()
    return Sequential(TemporalConv(in_channels, out_channels, 1, stride), ChannelNorm(out_channels))


class GraphConvBlock(Module):
    """``ReLU(BN(conv(x, graph)))``, with the input added before the ReLU if ``residual``.

    The norm's weight is initialized to ``norm_scale``.
    """

    def __init__(
        self,
        shape: BlockShape,
        conv: Module,
        graph: PartitionGraph,
        residual: bool = False,
        norm_scale: float = 1,
    ) -> None:
        super().__init__()
        self.conv = conv
        self.graph = graph
        self.norm = ChannelNorm(shape.width, relu=True)
        torch.nn.init.constant_(self.norm.weight, norm_scale)
        self.shortcut = build_shortcut(shape.in_channels, shape.width) if residual else None

    def forward(self, x: Tensor) -> Tensor:
        out = self._convolve(x)
        return self.norm(out, None if self.shortcut is None else self.shortcut(x))

    def _convolve(self, x: Tensor) -> Tensor:
        edge_index, edge_type, edge_weight = self.graph()
        if isinstance(self.conv, PartitionedConv):
            return self.conv(x, edge_index, edge_type, edge_weight)
        # Any other layer gets PyG's usual input: all persons as one disconnected graph.
        person_count, num_nodes = x.shape[:2]
        edge_index = repeat_edges(edge_index, num_nodes, person_count)
        edge_type = edge_type.repeat(person_count)
        edge_weight = edge_weight.repeat(person_count)
        out = self.conv(x.flatten(0, 1), edge_index, edge_type, edge_weight)
        return out.unflatten(0, (person_count, num_nodes))


class TemporalConvBlock(Module):
    """``ReLU(dropout(BN(conv(h))) + x)``, where ``x`` is the input of the whole block.

    The first block has neither dropout nor that residual.
    """

    def __init__(self, shape: BlockShape, conv: Module, dropout: float) -> None:
        super().__init__()
        check_fraction_below_one("dropout", dropout)
        self.conv = conv
        self.norm = ChannelNorm(shape.width)
        self.dropout = FastDropout(0 if shape.is_first else dropout)
        self.shortcut = None
        if not shape.is_first:
            self.shortcut = build_shortcut(shape.in_channels, shape.width, shape.stride)

    def forward(self, h: Tensor, x: Tensor) -> Tensor:
        out = self.conv(h)
        residual = None if self.shortcut is None else self.shortcut(x)
        if not self.dropout.is_active:
            return self.norm(out, residual, relu=True)
        out = self.dropout(self.norm(out))
        return (out if residual is None else out.add_(residual)).relu_()


class Block(Module):
    def __init__(self, spatial: GraphConvBlock, temporal: TemporalConvBlock) -> None:
        super().__init__()
        self.spatial = spatial
        self.temporal = temporal

    def forward(self, x: Tensor) -> Tensor:
        return self.temporal(self.spatial(x), x)
