"""Narrow graph layers, followed by a temporal network over the flattened joints."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import Module, ModuleList, Sequential
from torch.nn.functional import pad

from pyg_skeleton.errors import check_fraction_below_one
from pyg_skeleton.models.blocks import BlockShape, GraphConvBlock, build_shortcut, get_block_shapes
from pyg_skeleton.nn import ChannelLinear, ChannelNorm, PartitionGraph, STGConv, TemporalConv, ops
from pyg_skeleton.nn.dropout import FastDropout


def build_graph_encoder(
    adjacency: Tensor, in_channels: int, widths: Sequence[int], graph: str = "learned"
) -> Sequential:
    """Return one :class:`~pyg_skeleton.nn.STGConv` block per width, each on its own graph."""
    encoder = Sequential()
    for shape in get_block_shapes(in_channels, widths, None):
        conv = STGConv(shape.in_channels, shape.width, len(adjacency), bias=False)
        encoder.append(GraphConvBlock(shape, conv, PartitionGraph(adjacency, graph)))
    return encoder


def flatten_joints(x: Tensor) -> Tensor:
    """Reshape ``[P, V, T, C]`` to ``[P, T, V * C]``."""
    return x.transpose(1, 2).flatten(2)


class DilatedBlock(Module):
    """``x + dropout(ReLU(BN(conv(x * mask))))`` on ``[P, T, C]``."""

    def __init__(
        self, shape: BlockShape, kernel_size: int, dilation: int, dropout: float, causal: bool
    ) -> None:
        super().__init__()
        in_channels, width, stride, _ = shape
        self.conv = TemporalConv(in_channels, width, kernel_size, stride, dilation, bias=False)
        self.norm = ChannelNorm(width, relu=True)
        self.dropout = FastDropout(dropout)
        self.shortcut = build_shortcut(in_channels, width, stride)
        self.causal = causal

    def forward(self, x: Tensor, mask: Tensor | None = None, frame_step: int = 1) -> Tensor:
        residual = self.shortcut(x)
        if mask is not None:
            x = x * mask
        dilation = self.conv.dilation // frame_step
        if self.causal:
            x = pad(x, (0, 0, dilation * (self.conv.weight.size(1) // 2), 0))
        out = ops.temporal_conv(x.unsqueeze(1), self.conv.weight, None, self.conv.stride, dilation)
        out = out[:, 0, : residual.size(1)].contiguous() if self.causal else out.squeeze(1)
        return residual + self.dropout(self.norm(out))


class CompactBackbone(Module):
    """Encodes the joints, flattens them into channels, and applies residual temporal convolutions.

    Args:
        encoder: Maps joint features to ``[P, V, T, C]``, as :func:`build_graph_encoder`'s does.
        in_channels: ``V * C``, plus the channels of ``frame_features``.
        widths: The output channels of each temporal block.
        dilations: The dilation of each block. (default: 1)
        strides: The stride of each block. (default: 1)
        dropout: The dropout probability in each block. (default: ``0.1``)
        causal: Whether the blocks read no future frame. (default: ``False``)
        kernel_size: The kernel size of each block. (default: ``3``)

    Shapes:
        - **input:** the encoder's input; optionally ``frame_features [P, T, F]``, which bypass the
          encoder, and, without strides, ``mask [P, T, 1]``, which is 0 for frames to treat as padding.
          An input of only every n-th frame takes ``frame_step=n``, a divisor of all dilations.
        - **output:** ``[P, T, widths[-1]]``, with T reduced by the strides
    """

    def __init__(
        self,
        encoder: Module,
        in_channels: int,
        widths: Sequence[int],
        dilations: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        dropout: float = 0.1,
        causal: bool = False,
        kernel_size: int = 3,
    ) -> None:
        super().__init__()
        check_fraction_below_one("dropout", dropout)
        self.encoder = encoder
        self.lin = ChannelLinear(in_channels, widths[0], bias=False)
        self.norm = ChannelNorm(widths[0], relu=True)
        ones = [1] * len(widths)
        shapes = get_block_shapes(widths[0], widths, strides or ones)
        self.blocks = ModuleList(
            DilatedBlock(shape, kernel_size, dilation, dropout, causal)
            for shape, dilation in zip(shapes, dilations or ones, strict=True)
        )

    def forward(
        self,
        x: Tensor,
        frame_features: Tensor | None = None,
        mask: Tensor | None = None,
        frame_step: int = 1,
    ) -> Tensor:
        x = flatten_joints(self.encoder(x))
        if frame_features is not None:
            x = torch.cat([x, frame_features.to(x.dtype)], dim=-1)
        x = self.norm(self.lin(x))
        for block in self.blocks:
            x = block(x, None if mask is None else mask.to(x.dtype), frame_step)
        return x
