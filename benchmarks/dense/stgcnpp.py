import torch
from torch import nn

from benchmarks.dense.common import (
    WIDTHS,
    NormedConv,
    add_shortcut_and_relu,
    build_block_shortcut,
    build_branch_stem,
    build_projection,
    build_temporal_conv,
    build_temporal_pool,
    get_block_shapes,
    normalize_input,
    pool_features,
)
from benchmarks.dense.stgcn import GraphConv


class LearnedGraphConv(GraphConv):
    def __init__(self, in_channels, out_channels, adjacency):
        super().__init__(in_channels, out_channels, len(adjacency))
        self.A = nn.Parameter(adjacency.clone())
        self.bn, self.down = (
            nn.BatchNorm2d(out_channels),
            build_projection(in_channels, out_channels),
        )

    def forward(self, x):
        return add_shortcut_and_relu(self.bn(super().forward(x, self.A)), self.down, x)


class SixBranches(nn.Module):
    def __init__(self, channels, kernel_size, stride):
        super().__init__()
        out_channels = channels // 6
        self.branches = nn.ModuleList()
        for dilation, width in enumerate(
            [channels - 5 * out_channels, out_channels, out_channels, out_channels], start=1
        ):
            conv = NormedConv(width, width, kernel_size, stride, dilation)
            conv.bn = nn.Identity()
            self.branches.append(nn.Sequential(*build_branch_stem(channels, width), conv))
        self.branches.append(
            nn.Sequential(*build_branch_stem(channels, out_channels), build_temporal_pool(stride))
        )
        self.branches.append(build_temporal_conv(channels, out_channels, 1, stride))
        self.transform = nn.Sequential(
            nn.BatchNorm2d(channels), nn.ReLU(inplace=True), build_temporal_conv(channels, channels)
        )
        self.bn = nn.BatchNorm2d(channels)

    def forward(self, x):
        return self.bn(self.transform(torch.cat([branch(x) for branch in self.branches], dim=1)))


class Block(nn.Module):
    def __init__(self, in_channels, out_channels, stride, residual, adjacency, kernel_size):
        super().__init__()
        self.gcn, self.tcn = (
            LearnedGraphConv(in_channels, out_channels, adjacency),
            SixBranches(out_channels, kernel_size, stride),
        )
        self.residual = build_block_shortcut(in_channels, out_channels, stride, residual)

    def forward(self, x):
        return add_shortcut_and_relu(self.tcn(self.gcn(x)), self.residual, x)


class DenseSTGCNPP(nn.Module):
    def __init__(self, adjacency, channels, classes, widths=WIDTHS, kernel_size=3):
        super().__init__()
        blocks = nn.Sequential(
            *(Block(*shape, adjacency, kernel_size) for shape in get_block_shapes(channels, widths))
        )
        norm = nn.BatchNorm1d(adjacency.size(1) * channels)
        self.backbone = nn.ModuleDict({"data_bn": norm, "gcn": blocks})
        self.cls_head = nn.ModuleDict({"fc_cls": nn.Linear(widths[-1], classes)})

    def forward(self, x):
        h = self.backbone.gcn(normalize_input(self.backbone.data_bn, x))
        return self.cls_head.fc_cls(pool_features(h, len(x)))
