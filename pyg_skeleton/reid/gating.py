"""Re-ranking that passes messages only between gallery images that score above chance.

The papers' softmax gives a node's neighbors the weight ``alpha`` even if none shows the same person,
which ruins the ranking of a gallery with few images per person.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_skeleton.models import GroupShuffleWalk
from pyg_skeleton.models.reid import PairModel
from pyg_skeleton.nn import RandomWalk

_MAX_SAMPLE_SIZE = 1024
# Edge thresholds, as standardized scores. The walk averages odds, which a false edge barely
# reorders. A head's layer averages features, so its threshold is stricter.
_WALK_THRESHOLDS = [-3 + index / 8 for index in range(17)]
_LAYER_THRESHOLD = 2.0
_SHARPNESS_PER_TEMPERATURE = 1 / 40
_MAX_EXPONENT = 60.0
_MIN_EXCESS_EDGES = 20  # In the sample, so that a few chance edges cannot lower the threshold.


class ImpostorTail(NamedTuple):
    """An image has ``exp((location - s) / scale)`` gallery images of others that score above ``s``."""

    location: float
    scale: float


class GatedRescorer:
    """Ranks shortlists of the unit-length ``gallery [G, C]`` with ``head`` and a gated walk."""

    def __init__(self, head: PairModel, gallery: Tensor) -> None:
        self.head = head
        self.walk = head.walk if isinstance(head, GroupShuffleWalk) else RandomWalk()
        self.sharpness = head.pair.temperature * _SHARPNESS_PER_TEMPERATURE
        indices = torch.randperm(len(gallery), generator=torch.Generator().manual_seed(0))
        sample = gallery[indices[:_MAX_SAMPLE_SIZE]].to(head.pair.weight.device)
        scores = head.pair.among(sample).mean(dim=-1)
        self.tail = fit_impostor_tail(scores, len(gallery))
        self.threshold = select_walk_threshold(scores, self.tail, len(gallery))
        self.cosine_scale = fit_impostor_tail(sample @ sample.T, len(gallery)).scale

    def __call__(self, probe: Tensor, gallery: Tensor) -> Tensor:
        """Return the scores ``[B, K]`` of ``probe [B, C]`` and its shortlist ``gallery [B, K, C]``."""
        head = self.head
        group_scores = head.pair.among(torch.cat([probe[:, None], gallery], dim=1))
        scores = group_scores.mean(dim=-1)
        logits = scores[:, 0, 1:]
        edge_scores = (scores[:, 1:, 1:] - self.tail.location).div_(self.tail.scale)
        if not isinstance(head, GroupShuffleWalk):
            d = head.pair.features((gallery - probe[:, None]).square())
            refined = head.refine(d, None, group_scores[:, 1:, 1:], None).mean(dim=-1)
            gate = _compute_transitions(edge_scores, _LAYER_THRESHOLD, self.sharpness).sum(dim=-1)
            logits = logits.lerp(refined, gate)

        # A learned pair score can overfit its training persons, so the cosine has equal weight.
        cosine = (probe[:, None] @ gallery.mT)[:, 0]
        log_odds = (logits / self.tail.scale + cosine / self.cosine_scale) / 2
        transitions = _compute_transitions(edge_scores, self.threshold, self.sharpness)
        transitions *= self.walk.alpha
        return _run_walk(_compute_odds(log_odds)[..., None], transitions, self.walk.steps)[..., 0]


def fit_impostor_tail(scores: Tensor, gallery_size: int) -> ImpostorTail:
    """Fit an exponential tail to the pair ``scores [M, M]`` of a gallery sample, without labels.

    Matches fill an image's first ranks, so the tail is extrapolated from the mean scores at 1/32 and
    1/8 of the ranks. With few persons, matches reach those too, and 1/8 and 1/2 give a lower fit.
    """
    sample_size = len(scores)
    first_rank = max(sample_size // 32, 1)
    ranks = [rank for rank in (first_rank, 4 * first_rank, 16 * first_rank) if rank < sample_size]
    if len(ranks) < 2:
        return ImpostorTail(math.inf, 1.0)
    # Rank 0 is the image itself.
    mean_scores = scores.topk(ranks[-1] + 1).values.mean(dim=0).tolist()
    fits = []
    for near, far in pairwise(ranks):
        scale = max((mean_scores[near] - mean_scores[far]) / math.log(4), 1e-6)
        gallery_rank = near * gallery_size / sample_size
        fits.append(ImpostorTail(mean_scores[near] + scale * math.log(gallery_rank), scale))
    return min(fits)


def select_walk_threshold(scores: Tensor, tail: ImpostorTail, gallery_size: int) -> float:
    """Return the lowest threshold at which ``tail`` explains under half of the sample's edges.

    A gallery with few images per person has no such threshold, and gets the highest.
    """
    sample_size = len(scores)
    for threshold in _WALK_THRESHOLDS:
        num_edges = (scores > tail.location + threshold * tail.scale).sum() - sample_size
        num_false_edges = math.exp(-threshold) * sample_size**2 / gallery_size
        if num_edges >= 2 * num_false_edges + _MIN_EXCESS_EDGES:
            break
    return threshold


def _compute_odds(log_odds: Tensor) -> Tensor:
    """Exponentiate relative to each row's maximum. Near underflow, the decay becomes hyperbolic."""
    deficit = log_odds.amax(dim=1, keepdim=True) - log_odds
    exponent = deficit.clamp(max=_MAX_EXPONENT)
    return (-exponent).exp() / (deficit - exponent + 1)


def _compute_transitions(scores: Tensor, threshold: float, sharpness: float) -> Tensor:
    """Return weights ``[B, K, K]`` that are 0 up to ``threshold``, and sum to less than 1 per row."""
    weight = (scores - threshold).mul_(sharpness).clamp_(0, _MAX_EXPONENT).exp_().sub_(1)
    weight.diagonal(dim1=1, dim2=2).zero_()
    return weight.div_(weight.sum(dim=-1, keepdim=True) + 1)


def _run_walk(y0: Tensor, transitions: Tensor, steps: int | None) -> Tensor:
    """Walk from ``y0 [B, K, 1]``. The probability that a row lacks is that of a restart."""
    restart = (1 - transitions.sum(dim=-1, keepdim=True)) * y0
    if steps is None:
        identity = torch.eye(y0.size(1), device=y0.device)
        return torch.linalg.solve_ex(identity - transitions, restart)[0]
    y = y0
    for _ in range(steps):
        y = restart.baddbmm(transitions, y)
    return y
