"""A noise adaptation layer for labels that a yaw rotation or a mirroring may change."""

import math

import torch
from torch import Tensor
from torch.nn import Module, Parameter

# The matrix must learn faster than the model, which would otherwise unlearn left and right.
_LR_MULTIPLIER = 10


class LabelAdaptation(Module):
    """A learned ``[num_classes, num_classes]`` matrix of P(label | predicted class).

    It applies to clips that were rotated or mirrored. A rotated fall is still a fall, so it trains
    the model as usual. A mirrored left kick may be either kick, so it stops separating the two.
    """

    initial_logits: Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.weight = Parameter(torch.zeros(num_classes, num_classes))
        # Initially, a class keeps its label with a probability of about 0.5.
        initial_logits = torch.eye(num_classes) * math.log(num_classes)
        self.register_buffer("initial_logits", initial_logits, persistent=False)

    def forward(self, logits: Tensor, is_rotated: Tensor) -> Tensor:
        """Map ``logits [..., clips, classes]`` to label logits where ``is_rotated [clips]``."""
        with torch.autocast(logits.device.type, enabled=False):
            transition = (self.initial_logits + _LR_MULTIPLIER * self.weight).softmax(dim=-1)
            probabilities = logits.softmax(dim=-1) @ transition
        return probabilities.clamp(min=1e-30).log().where(is_rotated[:, None], logits)
