"""The per-frame loss."""

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import logsigmoid

_MAX_LOG_PROBABILITY_STEP = 4.0


class SegmentationLoss(Module):
    """Class-weighted cross-entropy, plus the smoothing loss of `MS-TCN
    <https://arxiv.org/abs/1903.01945>`_.

    Args:
        frequencies: The fraction of the labelled training frames that has each class, ``[K]``.
        balance: A class has the weight ``frequency ** -balance``. (default: ``0.3``)
        smoothing: The weight of the smoothing loss. (default: ``0.4``)

    Shapes:
        - **input:** ``logits [P, T, K]``; ``targets`` as class indices ``[P, T]`` for a softmax, or
          multi-hot ``[P, T, K]`` for sigmoids; a boolean ``mask [P, T]``, false for ignored frames
        - **output:** a scalar
    """

    class_weights: Tensor
    positive_weights: Tensor

    def __init__(self, frequencies: Tensor, balance: float = 0.3, smoothing: float = 0.4) -> None:
        super().__init__()
        frequencies = frequencies.float().clamp(1e-4, 1 - 1e-4)
        weights = frequencies**-balance
        odds = frequencies / (1 - frequencies)
        self.register_buffer("class_weights", weights / (weights @ frequencies), persistent=False)
        self.register_buffer("positive_weights", odds**-balance, persistent=False)
        self.smoothing = smoothing

    def forward(self, logits: Tensor, targets: Tensor, mask: Tensor) -> Tensor:
        logits = logits.float()
        if targets.dim() == logits.dim():
            log_probabilities = logsigmoid(logits)
            positive_terms = log_probabilities * self.positive_weights
            terms = positive_terms.where(targets > 0, logsigmoid(-logits))
        else:
            log_probabilities = logits.log_softmax(dim=-1)
            is_target = targets[..., None] == torch.arange(logits.size(-1), device=logits.device)
            terms = log_probabilities * self.class_weights * is_target
        cross_entropy = _compute_masked_mean(-terms.sum(dim=-1), mask)
        steps = log_probabilities[:, 1:] - log_probabilities[:, :-1].detach()
        penalties = steps.square().clamp(max=_MAX_LOG_PROBABILITY_STEP**2).mean(dim=-1)
        is_pair_labelled = mask[:, 1:] & mask[:, :-1]
        return cross_entropy + self.smoothing * _compute_masked_mean(penalties, is_pair_labelled)


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)
