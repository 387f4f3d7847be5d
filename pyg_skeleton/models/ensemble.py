import math
from collections.abc import Callable, Iterable, Sequence
from typing import get_args

import torch
from torch import Tensor
from torch.nn import Module, ModuleList

from pyg_skeleton.data import SkeletonData
from pyg_skeleton.data.constants import get_constant
from pyg_skeleton.errors import check_choice
from pyg_skeleton.recipes.settings import Fusion, check_weights


class Ensemble(Module):
    """Averages the predictions of several models.

    Args:
        members: The models. Each receives the same clip or batch.
        fuse: Reduces the stacked ``[members, clips, ...]`` outputs to those of the mean prediction,
            and receives ``weights`` too if they are set. ``train`` and ``load`` pass their task's.
            (default: ``None``, which selects :meth:`fuse`)
        weights: The relative weight of each member. (default: ``()``, equal weights)
        fusion: Average the members' ``"probabilities"`` through ``fuse``, or their ``"logits"``.
            (default: ``"probabilities"``)

    Shapes:
        - **input:** a clip or a batch of clips
        - **output:** ``[clips, classes]``
    """

    def __init__(
        self,
        members: Iterable[Module],
        fuse: Callable[..., Tensor] | None = None,
        weights: Sequence[float] = (),
        fusion: Fusion = "probabilities",
    ) -> None:
        super().__init__()
        self.members = ModuleList(members)
        _check_fusion(weights, fusion, len(self.members))
        self.weights = list(map(float, weights))
        self.fusion = fusion
        self._fuse = _compute_mean if fusion == "logits" else fuse or self.fuse

    def forward(self, data: SkeletonData) -> Tensor:
        return self.fuse_outputs(torch.stack([member(data) for member in self.members]))

    def fuse_outputs(self, outputs: Tensor) -> Tensor:
        """Reduce the members' stacked ``[members, clips, ...]`` outputs to the ensemble's."""
        return self._fuse(outputs, self.weights) if self.weights else self._fuse(outputs)

    @staticmethod
    def fuse(logits: Tensor, weights: Sequence[float] = ()) -> Tensor:
        """Reduce ``[members, clips, classes]`` logits to the log of the mean probabilities.

        Args:
            logits: The members' outputs.
            weights: The relative weight of each member. (default: ``()``, equal weights)
        """
        log_probabilities = logits.log_softmax(dim=-1)
        if not weights:
            return log_probabilities.logsumexp(dim=0) - math.log(len(logits))
        return (log_probabilities + _normalize_weights(weights, logits).log()).logsumexp(dim=0)


def get_ensemble_members(model: Module) -> list[Module]:
    """Return the members of an :class:`Ensemble`, or any other model as its only member."""
    return list(model.members) if isinstance(model, Ensemble) else [model]


def fuse_probabilities(
    probabilities: Tensor, weights: Sequence[float] | None = None, fusion: Fusion = "probabilities"
) -> Tensor:
    """Reduce ``[members, clips, classes]`` probabilities to those of their :class:`Ensemble`."""
    weights = weights or ()
    _check_fusion(weights, fusion, len(probabilities))
    if fusion == "probabilities":
        return _compute_mean(probabilities, weights)
    # Log-probabilities differ from logits by a constant per clip, which the softmax removes.
    logits = probabilities.clamp(min=torch.finfo(probabilities.dtype).tiny).log()
    return _compute_mean(logits, weights).softmax(dim=-1)


def _check_fusion(weights: Sequence[float], fusion: str, member_count: int) -> None:
    check_weights("weights", weights, member_count)
    check_choice("fusion", fusion, get_args(Fusion))


def _compute_mean(values: Tensor, weights: Sequence[float] = ()) -> Tensor:
    if not weights:
        return values.mean(dim=0)
    return (values * _normalize_weights(weights, values)).sum(dim=0)


def _normalize_weights(weights: Sequence[float], values: Tensor) -> Tensor:
    """Return ``weights`` with a sum of 1, broadcastable to ``values [members, ...]``."""
    fractions = tuple(weight / sum(weights) for weight in weights)
    return get_constant(fractions, values.dtype, values.device).view(-1, *[1] * (values.dim() - 1))
