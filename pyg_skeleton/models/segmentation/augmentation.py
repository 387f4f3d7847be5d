"""Augmentation that depends on the geometry, and so belongs to the network's training mode."""

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from pyg_skeleton.layout import Layout
from pyg_skeleton.transforms.functional import compute_visible_mean

_OFFSET_STD = 0.06  # Relative to the body's mean radius.


def offset_joints(x: Tensor, score: Tensor, body_joints: Tensor) -> Tensor:
    """Add a random constant vector to each joint of each individual, to vary the proportions."""
    body = x.index_select(1, body_joints)
    body_score = score.index_select(1, body_joints)
    distances = (body - compute_visible_mean(body, body_score, (1,))).norm(dim=-1, keepdim=True)
    radius = compute_visible_mean(distances, body_score, (1, 2))
    return x + _OFFSET_STD * radius * torch.randn_like(x[:, :, :1])


class RandomMirror(Module):
    """Mirrors half of the windows, and learns a linear map from their logits to their labels'.

    The map keeps classes such as "turn left" and "turn right" apart. Only ``joints`` swap with their
    counterparts, since landmarks have no left and right.
    """

    joint_order: Tensor

    def __init__(self, layout: Layout, joints: list[int], axis: int, num_classes: int) -> None:
        super().__init__()
        order = [
            counterpart if joint in joints and counterpart in joints else joint
            for joint, counterpart in enumerate(layout.mirror_order)
        ]
        self.register_buffer("joint_order", torch.tensor(order), persistent=False)
        self.axis = axis
        self.weight = Parameter(torch.zeros(num_classes, num_classes))

    def reset_classes(self, num_classes: int) -> None:
        self.weight = Parameter(self.weight.new_zeros(num_classes, num_classes))

    def forward(
        self, x: Tensor, score: Tensor, clip_index: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the new ``x`` and ``score``, and ``is_mirrored [P, 1, 1]``."""
        # The remainder bounds clip_index, which skips the windows that have no individual.
        draws = torch.rand(x.size(0), 1, 1, device=x.device)[clip_index % x.size(0)]
        is_mirrored = draws < 0.5
        mirrored = x.index_select(1, self.joint_order)
        mirrored[..., self.axis] *= -1
        score = score.index_select(1, self.joint_order).where(is_mirrored, score)
        return mirrored.where(is_mirrored[..., None], x), score, is_mirrored

    def adapt_logits(self, logits: Tensor, is_mirrored: Tensor) -> Tensor:
        return logits + is_mirrored * (logits @ self.weight)
