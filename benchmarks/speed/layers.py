"""One layer, forward and backward, against the faster of two plain forms of the same operator."""

from typing import NamedTuple

import torch
from torch.nn.functional import linear, one_hot
from torch_geometric.utils import scatter

from benchmarks.timing import time_interleaved
from pyg_skeleton import get_layout
from pyg_skeleton.layout import repeat_edges
from pyg_skeleton.nn import DGNConv, STGConv


class Shape(NamedTuple):
    channels: int = 64
    persons: int = 32
    frames: int = 64
    layout: str = "ntu"

    def __str__(self):
        joints = get_layout(self.layout).num_joints
        return f"{self.channels} channels, {self.persons} x {self.frames} x {joints}"


def measure_stg_conv(shape, device):
    layout, conv = get_layout(shape.layout), STGConv(shape.channels, shape.channels, 3).to(device)
    adjacency = layout.adjacency().to(device)
    edges, edge_type, weight = (tensor.to(device) for tensor in layout.partition())
    edges = repeat_edges(edges, layout.num_joints, shape.persons)
    edge_type, weight = edge_type.repeat(shape.persons), weight.repeat(shape.persons)
    x = _build_features(shape, layout.num_joints, device)
    image = _to_image(x, shape)

    def get_weights():
        return conv.lin.weight.transpose(0, 1).flatten(0, 1), conv.bias.flatten()

    def run_gather_scatter():
        h = linear(x, *get_weights()).unflatten(2, (3, -1))
        return [scatter(h[edges[0], :, edge_type] * weight[:, None, None], edges[1], 0, len(x))]

    def dense():
        h = _apply_pointwise_conv(image, *get_weights()).unflatten(1, (3, -1))
        return [torch.einsum("nkctv,kvw->nctw", h, adjacency).contiguous()]

    return _compare(
        run_gather_scatter, dense, lambda: [conv(x, edges, edge_type, weight)], [x, image], conv
    )


def measure_dgn_conv(shape, device):
    layout, conv = get_layout(shape.layout), DGNConv(shape.channels, shape.channels).to(device)
    bones = layout.edge_index.to(device)
    edges = source, target = repeat_edges(bones, layout.num_joints, shape.persons)
    ends = one_hot(bones, layout.num_joints).mT.float()
    outgoing, incoming = ends / ends.sum(dim=2, keepdim=True).clamp(min=1)
    v, e = (_build_features(shape, count, device) for count in ends.shape[1:])
    v_image, e_image = _to_image(v, shape), _to_image(e, shape)

    def get_weights():
        pairs = (conv.lin_node, conv.lin_incident), (conv.lin_edge, conv.lin_ends)
        return [(torch.cat([a.weight, b.weight], dim=1).flatten(1), a.bias) for a, b in pairs]

    def run_gather_scatter():
        of_nodes, of_edges = get_weights()
        means = (scatter(e, end, 0, len(v), "mean") for end in (target, source))
        new = linear(torch.cat([v, *means], dim=2), *of_nodes)
        endpoints = (new.index_select(0, end) for end in (source, target))
        return new, linear(torch.cat([e, *endpoints], dim=2), *of_edges)

    def dense():
        of_nodes, of_edges = get_weights()
        new = _apply_pointwise_conv(
            torch.cat([v_image, e_image @ incoming.T, e_image @ outgoing.T], 1), *of_nodes
        )
        return new, _apply_pointwise_conv(
            torch.cat([e_image, new @ ends[0], new @ ends[1]], 1), *of_edges
        )

    return _compare(
        run_gather_scatter, dense, lambda: conv(v, edges, e), [v, e, v_image, e_image], conv
    )


def _compare(run_gather_scatter, dense, ours, inputs, layer):
    for a, image, b in zip(run_gather_scatter(), dense(), ours(), strict=True):
        for baseline in a, image.permute(0, 3, 2, 1).flatten(0, 1):
            torch.testing.assert_close(b, baseline, atol=1e-2 if b.is_cuda else 1e-4, rtol=0)

    def build_forward_backward(implementation):
        grads, leaves = (
            [torch.randn_like(out) for out in implementation()],
            [*inputs, *layer.parameters()],
        )
        return lambda: torch.autograd.grad(implementation(), leaves, grads, allow_unused=True)

    *baseline, seconds = time_interleaved(
        [
            build_forward_backward(implementation)
            for implementation in (run_gather_scatter, dense, ours)
        ],
        3,
    )
    return min(baseline), seconds, ("gather and scatter", "dense")[baseline.index(min(baseline))]


def _build_features(shape, count, device):
    size = shape.persons * count, shape.frames, shape.channels
    return torch.randn(size, device=device, requires_grad=True)


def _to_image(x, shape):
    return (
        x.detach()
        .unflatten(0, (shape.persons, -1))
        .permute(0, 3, 2, 1)
        .contiguous()
        .requires_grad_()
    )


def _apply_pointwise_conv(image, weight, bias):
    return torch.conv2d(image, weight[..., None, None], bias)
