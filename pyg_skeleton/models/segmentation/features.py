"""The input features of the per-frame network: their constants, shapes and receptive field."""

import math
from typing import Any

import networkx as nx
import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from pyg_skeleton.layout import Layout
from pyg_skeleton.models.segmentation.extraction import LAGS, FeatureExtractor, Features
from pyg_skeleton.models.segmentation.geometry import Geometry

_FILL_RADIUS = 6
_FILL_DECAY = 0.1
_SIZE_RADIUS = 64
_MAX_KEY_JOINTS = 14
_MAX_SOCIAL_JOINTS = 7


class PoseFeatures(Module):
    """Maps raw ``x [P, V, T, C]``, ``score [P, V, T]`` and ``clip_index [P]`` to :class:`Features`.

    With ``frame_step=n``, the result has only every n-th frame.
    """

    joint_order: Tensor  # The joints of the body, then the landmarks.

    def __init__(self, layout: Layout, num_coords: int, geometry: Geometry, causal: bool) -> None:
        super().__init__()
        landmarks = geometry.get("landmarks", [])
        boundary = [landmarks.index(joint) for joint in geometry.get("boundary", [])]
        body_joints = [joint for joint in range(layout.num_joints) if joint not in landmarks]
        self.body_layout = _select_joints(layout, body_joints)
        self.body_joints = body_joints
        self.joint_count = len(body_joints)
        self.social = geometry.get("social", False)
        self.fill_context = (_FILL_RADIUS, 0 if causal else _FILL_RADIUS)
        self.size_context = (2 * _SIZE_RADIUS, 0) if causal else (_SIZE_RADIUS, _SIZE_RADIUS)

        distances = torch.arange(-self.fill_context[0], self.fill_context[1] + 1).abs()
        decay = torch.tensor([_FILL_DECAY] * len(body_joints) + [1.0] * len(landmarks))
        key_joints = _sample_joints(self.body_layout, _MAX_KEY_JOINTS)
        buffers = {
            "joint_order": torch.tensor(body_joints + landmarks),
            "axes": torch.tensor(geometry.get("axes", range(num_coords))),
            "fill_kernel": decay[:, None] ** distances,
            "pairs": torch.combinations(key_joints).t().contiguous(),
            "social_joints": _sample_joints(self.body_layout, _MAX_SOCIAL_JOINTS),
            "boundary": torch.tensor(boundary + boundary[:1], dtype=torch.long),
            "heading_weight": _build_heading_weight(geometry.get("template")),
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)

        vector_channels = num_coords + 1  # A vector and its length.
        social_count = min(len(body_joints), _MAX_SOCIAL_JOINTS)
        # The offset and two velocities; the score and three speeds; the proximity to a wall.
        self.joint_channels = 3 * vector_channels + 4 + bool(boundary)
        self.frame_channels = math.comb(len(key_joints), 2) + len(landmarks) * vector_channels
        if self.social:
            self.frame_channels += (2 * social_count + 1) * vector_channels + social_count**2 + 1

    @property
    def receptive_field(self) -> tuple[int, int]:
        before = self.fill_context[0] + max(self.size_context[0], *LAGS)
        return before, self.fill_context[1] + self.size_context[1]

    def forward(
        self, x: Tensor, score: Tensor, clip_index: Tensor, frame_step: int = 1
    ) -> Features:
        is_other = None
        if self.social:
            index = torch.arange(clip_index.size(0), device=clip_index.device)
            is_other = (clip_index[:, None] == clip_index) & (index[:, None] != index)
        extractor = self._build_extractor(torch, dict(self.named_buffers()))
        return extractor.compute_features(x.permute(0, 3, 1, 2), score, is_other, frame_step)

    def build_online_extractor(self) -> FeatureExtractor:
        """Return an extractor of single frames as NumPy arrays, with an empty history."""
        constants = {name: buffer.numpy(force=True) for name, buffer in self.named_buffers()}
        return self._build_extractor(np, constants | {"history": {}})

    def _build_extractor(self, xp: Any, fields: dict[str, Any]) -> FeatureExtractor:
        return FeatureExtractor(
            xp, self.joint_count, self.fill_context, self.size_context, **fields
        )


def _build_heading_weight(template: list[list[float]] | None) -> Tensor | None:
    """Return ``[2, 2, V, 1]``: the dot and cross products of the template with a pose."""
    if template is None:
        return None
    x, y = torch.tensor(template).t()
    return torch.stack([torch.stack([x, y]), torch.stack([-y, x])]).unsqueeze(-1)


def _select_joints(layout: Layout, joints: list[int]) -> Layout:
    """Return the layout of ``joints``, which must be whole connected components."""
    names = layout.joints
    bones = [(names[source], names[target]) for source, target in layout.bones if source in joints]
    roots = [names[root] for root in layout.roots if root in joints]
    return Layout(layout.name, [names[joint] for joint in joints], bones, roots, mirror=())


def _sample_joints(layout: Layout, count: int) -> Tensor:
    """Return up to ``count`` joints, by farthest-point sampling along the bones."""
    graph = nx.empty_graph(layout.num_joints)
    graph.add_edges_from(layout.bones)
    selected = [layout.roots[0]]
    while len(selected) < min(count, layout.num_joints):
        hops = nx.multi_source_dijkstra_path_length(graph, selected)
        # Without a path, the distance between indices spreads the sample.
        distances = [
            hops.get(joint, 1 + min(abs(joint - other) for other in selected)) for joint in graph
        ]
        selected.append(distances.index(max(distances)))
    return torch.tensor(sorted(selected))
