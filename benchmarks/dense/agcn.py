import torch
from torch import nn

from benchmarks.dense.common import (
    WIDTHS,
    NormedConv,
    NumberedBlock,
    NumberedNetwork,
    add_shortcut_and_relu,
    build_projection,
    build_temporal_conv,
    get_block_shapes,
)


class AdaptiveConv(nn.Module):
    def __init__(self, in_channels, out_channels, adjacency):
        super().__init__()
        self.register_buffer("A", adjacency, persistent=False)
        self.PA = nn.Parameter(torch.full_like(adjacency, 1e-6))
        self.conv_a, self.conv_b, self.conv_d = (
            nn.ModuleList(build_temporal_conv(in_channels, width) for _ in adjacency)
            for width in (out_channels // 4, out_channels // 4, out_channels)
        )
        self.bn, self.down = (
            nn.BatchNorm2d(out_channels),
            build_projection(in_channels, out_channels),
        )

    def forward(self, x):
        total = None
        for graph, *convs in zip(
            self.A + self.PA, self.conv_a, self.conv_b, self.conv_d, strict=True
        ):
            source, target = (embed(x).flatten(1, 2) for embed in convs[:2])
            attention = (source.mT.contiguous() @ target / source.size(1)).softmax(dim=1)
            partial_sum = convs[2]((x.flatten(1, 2) @ (graph + attention)).view_as(x))
            total = partial_sum if total is None else total + partial_sum
        return add_shortcut_and_relu(self.bn(total), self.down, x)


class DenseAGCN(NumberedNetwork):
    def __init__(self, adjacency, channels, classes, widths=WIDTHS, kernel_size=9):
        blocks = [
            NumberedBlock(
                AdaptiveConv(in_channels, out_channels, adjacency),
                NormedConv(out_channels, out_channels, kernel_size, stride),
                (in_channels, out_channels, stride, residual),
            )
            for in_channels, out_channels, stride, residual in get_block_shapes(channels, widths)
        ]
        super().__init__(blocks, adjacency.size(1) * channels, widths[-1], classes)
