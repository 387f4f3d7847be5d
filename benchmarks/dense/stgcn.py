import torch
from torch import nn

from benchmarks.dense.common import (
    WIDTHS,
    build_temporal_conv,
    get_block_shapes,
    normalize_input,
    pool_features,
)


class GraphConv(nn.Module):
    def __init__(self, in_channels, out_channels, partitions):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels * partitions, 1)

    def forward(self, x, adjacency):
        h = self.conv(x).unflatten(1, (len(adjacency), -1))
        return torch.einsum("nkctv,kvw->nctw", h, adjacency).contiguous()


class Block(nn.Module):
    def __init__(self, in_channels, out_channels, stride, residual, partitions, kernel_size):
        super().__init__()
        self.gcn = GraphConv(in_channels, out_channels, partitions)
        self.tcn = nn.Sequential(
            nn.BatchNorm2d(out_channels),
            nn.ReLU(inplace=True),
            build_temporal_conv(out_channels, out_channels, kernel_size, stride),
            nn.BatchNorm2d(out_channels),
        )
        self.residual = nn.Identity() if residual else None
        if residual and (in_channels != out_channels or stride > 1):
            self.residual = nn.Sequential(
                build_temporal_conv(in_channels, out_channels, 1, stride),
                nn.BatchNorm2d(out_channels),
            )

    def forward(self, x, adjacency):
        out = self.tcn(self.gcn(x, adjacency))
        return torch.relu_(out if self.residual is None else out + self.residual(x))


class DenseSTGCN(nn.Module):
    def __init__(self, adjacency, channels, classes, widths=WIDTHS, kernel_size=9):
        super().__init__()
        self.register_buffer("A", adjacency)
        self.data_bn = nn.BatchNorm1d(adjacency.size(1) * channels)
        self.st_gcn_networks = nn.ModuleList(
            Block(*shape, len(adjacency), kernel_size)
            for shape in get_block_shapes(channels, widths)
        )
        self.edge_importance = nn.ParameterList(torch.ones_like(adjacency) for _ in widths)
        self.fcn = nn.Conv2d(widths[-1], classes, 1)

    def forward(self, x):
        h = normalize_input(self.data_bn, x)
        for block, importance in zip(self.st_gcn_networks, self.edge_importance, strict=True):
            h = block(h, self.A * importance)
        return self.fcn(pool_features(h, len(x))[..., None, None]).flatten(1)
