"""From coordinates to a network's input channels."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import pad

from pyg_skeleton.errors import InputError, check_choice
from pyg_skeleton.layout import Layout
from pyg_skeleton.nn import ChannelNorm
from pyg_skeleton.transforms.functional import compute_visible_mean

_VECTOR_STREAMS = ("joint", "pose", "bone", "joint_motion", "bone_motion", "displacement")
STREAMS = (*_VECTOR_STREAMS, "radius", "radius_motion", "score")


class InputFeatures(Module):
    """Concatenates the ``streams`` of ``x [P, V, T, C]`` and ``score [P, V, T]`` as channels.

    ``pose`` is ``joint`` without translation: each frame's center is moved to the person's mean
    position. ``displacement`` is ``pose`` minus each joint's mean over the frames. ``bone`` is the
    mean of a joint's incoming bones, and 0 at a root. ``radius`` is the distance from the origin,
    which centering puts between the persons. A motion is the next frame minus this one. A value
    that would involve a missing joint is 0.
    """

    parents: Tensor
    has_parent: Tensor

    def __init__(self, layout: Layout, num_coords: int, streams: str | Sequence[str]) -> None:
        super().__init__()
        self.streams = (streams,) if isinstance(streams, str) else tuple(streams)
        if not self.streams:
            raise InputError(f"streams must have at least one of {', '.join(STREAMS)}")
        for stream in self.streams:
            check_choice("stream", stream, STREAMS)
        self.out_channels = sum(
            num_coords if name in _VECTOR_STREAMS else 1 for name in self.streams
        )
        parents = _build_parent_table(layout)
        self.register_buffer("parents", parents.clamp(min=0), persistent=False)
        self.register_buffer("has_parent", parents[..., None] >= 0, persistent=False)

    def forward(self, x: Tensor, score: Tensor) -> Tensor:
        return torch.cat([values for values, _ in self.compute_streams(x, score)], dim=-1)

    def compute_streams(self, x: Tensor, score: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return each stream's values, and a ``[P, V, T]`` mask of where they are defined."""
        is_visible = score > 0
        static = {"joint": (x, is_visible), "score": (score[..., None], is_visible)}
        if "pose" in self.streams or "displacement" in self.streams:
            pose = _remove_translation(x, is_visible)
            static["pose"] = pose, is_visible
        if "displacement" in self.streams:
            displacement = pose - compute_visible_mean(pose, is_visible, (2,))
            static["displacement"] = displacement * is_visible[..., None], is_visible
        if "radius" in self.streams or "radius_motion" in self.streams:
            # The lower bound keeps the gradient finite at the origin. `norm` is five times slower.
            radius = x.square().sum(dim=-1, keepdim=True).clamp(min=1e-24).sqrt()
            static["radius"] = radius * is_visible[..., None], is_visible
        if "bone" in self.streams or "bone_motion" in self.streams:
            static["bone"] = self._compute_bones(x, is_visible)
        return [
            static[name]
            if name in static
            else _compute_motion(*static[name.removesuffix("_motion")])
            for name in self.streams
        ]

    def _compute_bones(self, x: Tensor, is_visible: Tensor) -> tuple[Tensor, Tensor]:
        """Gathers the parents, since a deterministic scatter of the bones would sort on a GPU."""
        is_defined = is_visible[:, self.parents] & is_visible[:, :, None] & self.has_parent
        vectors = (x[:, :, None] - x[:, self.parents]) * is_defined[..., None]
        count = is_defined.to(x.dtype).sum(dim=2)
        return vectors.sum(dim=2) / count.clamp(min=1)[..., None], count > 0

    def extra_repr(self) -> str:
        return ", ".join(self.streams)


class InputNorm(ChannelNorm):
    """Batch norm with separate statistics for each node and channel of ``[P, V, T, C]``.

    With ``num_slots`` above 1, each of that many consecutive persons has separate ones too.
    """

    def __init__(
        self, num_nodes: int, channels: int, num_slots: int = 1, affine: bool = True
    ) -> None:
        super().__init__(num_slots * num_nodes * channels, affine=affine)
        self.num_slots = num_slots

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        nodes = x.to(self.running_mean.dtype).reshape(-1, self.num_slots * x.size(1), *x.shape[2:])
        frames = nodes.transpose(1, 2)
        out = super().forward(frames.flatten(2)).view(frames.shape)
        return out.transpose(1, 2).contiguous().view(x.shape)


def _build_parent_table(layout: Layout) -> Tensor:
    """Return each joint's parents as ``[V, largest in-degree]``, padded with -1."""
    parents: list[list[int]] = [[] for _ in range(layout.num_joints)]
    for source, target in layout.bones:
        parents[target].append(source)
    width = max(1, *map(len, parents))
    return torch.tensor([row + [-1] * (width - len(row)) for row in parents])


def _remove_translation(x: Tensor, is_visible: Tensor) -> Tensor:
    frame_center = compute_visible_mean(x, is_visible, (1,))
    mean_position = compute_visible_mean(x, is_visible, (1, 2))
    return (x - frame_center + mean_position) * is_visible[..., None]


def _compute_motion(values: Tensor, is_defined: Tensor) -> tuple[Tensor, Tensor]:
    is_pair_defined = is_defined[:, :, 1:] & is_defined[:, :, :-1]
    differences = (values[:, :, 1:] - values[:, :, :-1]) * is_pair_defined[..., None]
    return pad(differences, (0, 0, 0, 1)), pad(is_pair_defined, (0, 1))
