"""The per-frame network."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Identity, Linear, Module

from pyg_skeleton.errors import InputError, check_choice, check_positive
from pyg_skeleton.layout import Layout, LayoutLike, get_layout
from pyg_skeleton.models.compact import CompactBackbone, build_graph_encoder
from pyg_skeleton.models.registry import MODELS
from pyg_skeleton.models.segmentation.augmentation import RandomMirror, offset_joints
from pyg_skeleton.models.segmentation.features import PoseFeatures
from pyg_skeleton.models.segmentation.geometry import Geometry
from pyg_skeleton.nn import ChannelNorm, TemporalConv

ENCODERS = ("compact", "stgcn", "agcn", "dgnn", "stgcnpp", "ctrgcn")
# These infer their graph from all input frames, so they receive one frame at a time.
_PER_FRAME_ENCODERS = ("agcn", "ctrgcn")


class Segmenter(Module):
    """Labels every frame: pose features, graph layers, and dilated temporal convolutions as in
    `"MS-TCN: Multi-Stage Temporal Convolutional Network for Action Segmentation"
    <https://arxiv.org/abs/1903.01945>`_.

    In training mode it also augments: it mirrors individuals that occur at any heading, and varies
    the proportions of others.

    Args:
        layout: The skeleton.
        num_coords: The number of coordinates per joint, 2 or 3.
        num_classes: The number of logits.
        geometry: The result of ``fit_geometry``. (default: no landmarks, no rotation into the
            body's frame and no social features)
        encoder: ``compact`` for :class:`~pyg_skeleton.nn.STGConv` layers, or the backbone of
            ``stgcn``, ``agcn``, ``dgnn``, ``stgcnpp`` or ``ctrgcn``. (default: ``"compact"``)
        widths: The output channels of each block of the encoder. (default: ``(16,)``)
        temporal_width: The channels of the temporal convolutions. (default: ``64``)
        dilations: The dilation of each temporal convolution. Training with the ``compact`` encoder
            evaluates every n-th frame, where n is their greatest common divisor.
            (default: ``(3, 6, 12, 24, 48, 6, 24)``)
        dropout: The dropout probability after each temporal convolution. (default: ``0.1``)
        causal: Whether to read no future frame, as ``SegmenterState`` requires. The encoder must
            be ``compact``. (default: ``False``)

    Attributes:
        receptive_field: The numbers of frames before and after a frame that can affect its logits.

    Shapes:
        - **input:** raw coordinates ``x [P, V, T, C]``; ``score [P, V, T]``, 0 for a missing joint;
          ``clip_index [P]``, equal for the individuals of one window
        - **output:** logits ``[P, T, num_classes]``
    """

    is_per_frame = True
    saves_defaults = True
    arguments: dict[str, Any]

    def __init__(
        self,
        layout: LayoutLike,
        num_coords: int,
        num_classes: int,
        *,
        geometry: Geometry | None = None,
        encoder: str = "compact",
        widths: Sequence[int] = (16,),
        temporal_width: int = 64,
        dilations: Sequence[int] = (3, 6, 12, 24, 48, 6, 24),
        dropout: float = 0.1,
        causal: bool = False,
    ) -> None:
        super().__init__()
        check_choice("number of coordinates", num_coords, (2, 3))
        check_choice("encoder", encoder, ENCODERS)
        check_positive(num_classes=num_classes, temporal_width=temporal_width)
        check_positive(widths=min(widths, default=0), dilations=min(dilations, default=0))
        if causal and encoder != "compact":
            raise InputError(f"causal=True requires encoder='compact', got {encoder!r}")
        self.layout = get_layout(layout)
        self.num_coords = num_coords
        self.causal = causal
        self.features = PoseFeatures(self.layout, num_coords, geometry or {}, causal)
        body_layout = self.features.body_layout
        joint_channels = self.features.joint_channels
        feature_count = body_layout.num_joints * joint_channels + self.features.frame_channels
        self.input_norm = ChannelNorm(feature_count, eps=1e-3, affine=False)

        graph_encoder: Module
        if encoder == "compact":
            graph_encoder = build_graph_encoder(body_layout.adjacency(), joint_channels, widths)
            encoder_width = widths[-1]
            encoder_radius = 0
        else:
            graph_encoder = BackboneEncoder(encoder, body_layout, num_coords, widths)
            encoder_width = graph_encoder.out_channels
            encoder_radius = graph_encoder.radius
        in_channels = body_layout.num_joints * encoder_width + feature_count
        temporal_widths = [temporal_width] * len(dilations)
        self.backbone = CompactBackbone(
            graph_encoder, in_channels, temporal_widths, dilations, dropout=dropout, causal=causal
        )
        self.head = Linear(temporal_width, num_classes)
        self.mirror = None
        if geometry and "template" in geometry:
            self.mirror = RandomMirror(
                self.layout, self.features.body_joints, geometry["axes"][0], num_classes
            )

        self._training_step = math.gcd(*dilations) if encoder_radius == 0 else 1
        before, after = self.features.receptive_field
        radius = sum(dilations) + encoder_radius
        self.receptive_field = (
            (before + 2 * radius, 0) if causal else (before + radius, after + radius)
        )

    @property
    def num_classes(self) -> int:
        return self.head.out_features

    def reset_classifier(self, num_classes: int) -> None:
        """Replace the head by a newly initialized one, for fine-tuning."""
        self.head = Linear(self.head.in_features, num_classes).to(self.head.weight)
        if self.mirror is not None:
            self.mirror.reset_classes(num_classes)

    def forward(self, x: Tensor, score: Tensor, clip_index: Tensor) -> Tensor:
        if self.training and self.mirror is None:
            x = offset_joints(x, score, self.features.joint_order[: self.features.joint_count])
        if self.mirror is None or not self.training:
            return self.head(self.forward_features(x, score, clip_index))
        x, score, is_mirrored = self.mirror(x, score, clip_index)
        logits = self.head(self.forward_features(x, score, clip_index))
        return self.mirror.adapt_logits(logits, is_mirrored)

    def forward_features(self, x: Tensor, score: Tensor, clip_index: Tensor) -> Tensor:
        """Return the embedding of each frame, ``[P, T, temporal_width]``."""
        dtype = self.head.weight.dtype
        # Half precision would round away the motion of pixel coordinates.
        pose_dtype = torch.promote_types(dtype, torch.float32)
        step = self._training_step if self.training else 1
        joints, frames, is_present = self.features(
            x.to(pose_dtype), score.to(pose_dtype), clip_index, step
        )
        features = torch.cat([joints.flatten(1, 2), frames], dim=1).to(dtype)
        features = self.input_norm(features.mT.contiguous())
        if isinstance(self.backbone.encoder, BackboneEncoder):
            joints = joints.permute(0, 2, 3, 1).to(dtype)  # It has its own input norm.
        else:
            joints = self.get_joint_features(features)
        out = self.backbone(joints.contiguous(), features, is_present.mT, step)
        return out if step == 1 else _upsample_frames(out, step)[:, : x.size(2)]

    def get_joint_features(self, features: Tensor) -> Tensor:
        """Return the per-joint channels of ``features [P, T, F]`` as ``[P, V, T, C]``."""
        shape = self.features.joint_channels, self.features.joint_count
        return features[..., : shape[0] * shape[1]].unflatten(-1, shape).permute(0, 3, 1, 2)


class BackboneEncoder(Module):
    """The blocks of a clip model, without strides, on the normalized positions and the scores."""

    def __init__(self, name: str, layout: Layout, num_coords: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.is_per_frame = name in _PER_FRAME_ENCODERS
        self.model = MODELS[name](
            layout,
            num_coords,
            1,
            widths=widths,
            strides=[1] * len(widths),
            streams=["joint", "bone"] + ([] if self.is_per_frame else ["joint_motion"]),
            **({"taps": 1} if self.is_per_frame else {}),
        )
        self.out_channels = self.model.head.in_features
        self.model.head = Identity()
        # An upper bound, since parallel branches are summed. Motion and pooling add one frame each.
        convs = [module for module in self.modules() if isinstance(module, TemporalConv)]
        radius = sum(conv.kernel_size // 2 * conv.dilation for conv in convs) + len(widths) + 1
        self.radius = 0 if self.is_per_frame else radius

    def forward(self, features: Tensor) -> Tensor:
        frame_count = features.size(2)
        if self.is_per_frame:
            features = features.transpose(1, 2).flatten(0, 1).unsqueeze(2)
        num_coords = self.model.num_coords
        out = self.model.encode_persons(features[..., :num_coords], features[..., num_coords])
        if self.is_per_frame:
            out = out.squeeze(2).unflatten(0, (-1, frame_count)).transpose(1, 2)
        return out


def _upsample_frames(x: Tensor, factor: int) -> Tensor:
    """Interpolate ``[P, T, C]`` linearly. PyTorch's ``interpolate`` is nondeterministic on a GPU."""
    following = torch.cat([x[:, 1:], x[:, -1:]], dim=1)
    phases = [x.lerp(following, phase / factor) for phase in range(factor)]
    return torch.stack(phases, dim=2).flatten(1, 2)
