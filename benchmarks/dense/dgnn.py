"""DGNN's authors released no code, so this implements the paper in the style of their 2s-AGCN."""

import torch
from torch import nn

from benchmarks.dense.common import (
    WIDTHS,
    NormedConv,
    add_shortcut_and_relu,
    build_block_shortcut,
    get_block_shapes,
    normalize_input,
    pool_features,
)


class Block(nn.Module):
    def __init__(self, in_channels, out_channels, stride, residual, incidence, kernel_size):
        super().__init__()
        self.register_buffer("degree", incidence.sum(dim=2, keepdim=True).clamp(min=1))
        self.graph = nn.Parameter(incidence / self.degree)  # Sources and targets, [2, V, E].
        self.vertex, self.edge = (
            NormedConv(3 * in_channels, out_channels),
            NormedConv(in_channels + 2 * out_channels, out_channels),
        )
        self.times = nn.ModuleList(
            NormedConv(out_channels, out_channels, kernel_size, stride) for _ in range(2)
        )
        self.residuals = nn.ModuleList(
            build_block_shortcut(in_channels, out_channels, stride, residual) for _ in range(2)
        )

    def forward(self, v, e):
        outgoing, incoming = self.graph
        new_v = self.vertex(torch.cat([v, e @ incoming.T, e @ outgoing.T], dim=1)).relu_()
        source, target = self.graph * self.degree
        new_e = self.edge(torch.cat([e, new_v @ source, new_v @ target], dim=1)).relu_()
        steps = zip(self.times, (new_v, new_e), self.residuals, (v, e), strict=True)
        return [
            add_shortcut_and_relu(conv(new), shortcut, old) for conv, new, shortcut, old in steps
        ]


class DenseDGNN(nn.Module):
    def __init__(self, incidence, channels, classes, widths=WIDTHS, kernel_size=9):
        super().__init__()
        self.register_buffer("signed", incidence[1] - incidence[0])
        self.norms = nn.ModuleList(nn.BatchNorm1d(size * channels) for size in self.signed.shape)
        self.blocks = nn.ModuleList(
            Block(*shape, incidence, kernel_size) for shape in get_block_shapes(channels, widths)
        )
        self.fc = nn.Linear(2 * widths[-1], classes)

    def forward(self, x):
        bones = (x.mT @ self.signed).mT
        v, e = normalize_input(self.norms[0], x), normalize_input(self.norms[1], bones)
        for block in self.blocks:
            v, e = block(v, e)
        return self.fc(torch.cat([pool_features(v, len(x)), pool_features(e, len(x))], dim=1))
