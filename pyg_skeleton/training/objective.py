"""The interface between a task and the training loop."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.nn import Module

from pyg_skeleton.training import distributed


class Objective(Module):
    """What :func:`fit` minimizes: a model, its loss, and its batch sampler."""

    def forward(self, batch: Any) -> Mapping[str, Tensor]:
        """Returns scalar metrics by name. The one named ``loss`` is minimized."""
        raise NotImplementedError

    def draw_batches(self, batch_size: int) -> list[list[int]]:
        """Returns the sample indices of one epoch's batches. Their number must not vary."""
        raise NotImplementedError

    def get_loss_scale(self, fraction: float) -> float:
        """Returns the loss multiplier of a process that holds ``fraction`` of the batch.

        The default turns DDP's mean over processes into a mean over samples.
        """
        return fraction * distributed.get_world_size()

    def start_epoch(self, epoch: int, epochs: int) -> None:
        """Called before each epoch, also after resuming. ``epoch`` counts from 0."""
