import torch
from torch import nn

from benchmarks.dense.common import (
    WIDTHS,
    NormedConv,
    NumberedBlock,
    NumberedNetwork,
    add_shortcut_and_relu,
    build_branch_stem,
    build_projection,
    build_temporal_conv,
    build_temporal_pool,
    get_block_shapes,
)


class Refinement(nn.Module):
    def __init__(self, in_channels, out_channels, hidden):
        super().__init__()
        self.conv1, self.conv2 = (
            build_temporal_conv(in_channels, hidden),
            build_temporal_conv(in_channels, hidden),
        )
        self.conv3, self.conv4 = (
            build_temporal_conv(in_channels, out_channels),
            build_temporal_conv(hidden, out_channels),
        )

    def forward(self, x, graph, alpha):
        query, key = self.conv1(x).mean(dim=2), self.conv2(x).mean(dim=2)
        graphs = graph + alpha * self.conv4((query[..., None] - key[..., None, :]).tanh())
        return torch.einsum("ncij,nctj->ncti", graphs, self.conv3(x))


class ChannelwiseConv(nn.Module):
    def __init__(self, in_channels, out_channels, adjacency, hidden):
        super().__init__()
        self.PA, self.alpha = nn.Parameter(adjacency.mT.clone()), nn.Parameter(torch.zeros(1))
        self.convs = nn.ModuleList(Refinement(in_channels, out_channels, hidden) for _ in adjacency)
        self.bn, self.down = (
            nn.BatchNorm2d(out_channels),
            build_projection(in_channels, out_channels),
        )

    def forward(self, x):
        total = None
        for conv, graph in zip(self.convs, self.PA, strict=True):
            partial_sum = conv(x, graph, self.alpha)
            total = partial_sum if total is None else total + partial_sum
        return add_shortcut_and_relu(self.bn(total), self.down, x)


class FourBranches(nn.Module):
    def __init__(self, channels, kernel_size, stride):
        super().__init__()
        out_channels = channels // 4
        self.branches = nn.ModuleList(
            [
                *(
                    nn.Sequential(
                        *build_branch_stem(channels, out_channels),
                        NormedConv(out_channels, out_channels, kernel_size, stride, d),
                    )
                    for d in (1, 2)
                ),
                nn.Sequential(
                    *build_branch_stem(channels, out_channels),
                    build_temporal_pool(stride),
                    nn.BatchNorm2d(out_channels),
                ),
                nn.Sequential(
                    build_temporal_conv(channels, out_channels, 1, stride),
                    nn.BatchNorm2d(out_channels),
                ),
            ]
        )

    def forward(self, x):
        return torch.cat([branch(x) for branch in self.branches], dim=1)


class DenseCTRGCN(NumberedNetwork):
    def __init__(self, adjacency, channels, classes, widths=WIDTHS, kernel_size=5):
        blocks = [
            NumberedBlock(
                ChannelwiseConv(
                    in_channels, out_channels, adjacency, in_channels // 8 if residual else 8
                ),
                FourBranches(out_channels, kernel_size, stride),
                (in_channels, out_channels, stride, residual),
            )
            for in_channels, out_channels, stride, residual in get_block_shapes(channels, widths)
        ]
        super().__init__(blocks, adjacency.size(1) * channels, widths[-1], classes)
