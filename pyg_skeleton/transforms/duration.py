"""Preserving a clip's duration, which resampling to a fixed length removes."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pyg_skeleton.errors import check_positive
from pyg_skeleton.layout import Layout
from pyg_skeleton.transforms.base import PoseTransform
from pyg_skeleton.transforms.functional import Poses

# Scores stay below 1 for up to 8 million frames.
_MAX_LOG_FRAMES = 16


@dataclass
class EncodeDuration(PoseTransform):
    """Replaces the score of each visible joint by ``log(1 + frames) / 16``.

    A model with the ``score`` stream then receives the clip's duration.

    Args:
        fps: The frame rate at which the frames are counted, so that a clip with another rate has
            the same duration. (default: ``None``, which counts each clip's own frames)
        frame_scale: A factor on the number of frames. (default: ``1.0``)
    """

    fps: float | None = None
    frame_scale: float = 1.0

    exportable = True

    def __post_init__(self) -> None:
        check_positive(frame_scale=self.frame_scale)
        if self.fps is not None:
            check_positive(fps=self.fps)

    def with_fps(self, fps: float) -> EncodeDuration:
        if self.fps is None or math.isnan(fps):
            return self
        return replace(self, frame_scale=self.frame_scale * self.fps / fps)

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> Poses:
        num_frames = torch.full((), x.size(-3), device=x.device) * self.frame_scale
        return x, (score > 0).to(score.dtype) * num_frames.log1p() / _MAX_LOG_FRAMES
