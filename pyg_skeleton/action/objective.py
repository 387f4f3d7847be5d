"""The training objective of skeleton models."""

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Batch

from pyg_skeleton.action.tasks import Task
from pyg_skeleton.models.ensemble import Ensemble, get_ensemble_members
from pyg_skeleton.recipes import Recipe
from pyg_skeleton.training import Objective


class TaskObjective(Objective):
    """A task's loss on shuffled batches. Ensemble members share the batches, but no parameters.

    Args:
        model: The model or ensemble to train.
        targets: The targets of the training clips.
        recipe: The training settings.
        task: Provides the loss, the metrics and the sampling weights.
        label_adaptation: Applied to the outputs of the clips that a batch marks as rotated.
    """

    def __init__(
        self,
        model: Module,
        targets: Tensor,
        recipe: Recipe,
        task: Task,
        label_adaptation: Module | None = None,
    ) -> None:
        super().__init__()
        # Checkpoints store the names and the order of these two submodules.
        self.turns = label_adaptation
        self.model = model
        self.recipe = recipe
        self.task = task
        self.num_clips = len(targets)
        self.sampling_weights = task.get_sampling_weights(targets)

    def draw_batches(self, batch_size: int) -> list[list[int]]:
        indices = torch.randperm(self.num_clips)
        if self.sampling_weights is not None:
            indices = self.sampling_weights.multinomial(self.num_clips, replacement=True)
        # A small last batch would distort the batch norm statistics, so it is dropped.
        batch_size = min(batch_size, self.num_clips)
        batch_count = self.num_clips // batch_size
        return indices[: batch_count * batch_size].view(batch_count, batch_size).tolist()

    def start_epoch(self, epoch: int, epochs: int) -> None:
        for module in self.model.modules():
            start_epoch = getattr(module, "start_epoch", None)
            if start_epoch is not None:
                start_epoch(epoch, epochs, self.recipe.freeze_graph)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        members = get_ensemble_members(self.model)
        member_outputs = torch.stack([member(batch) for member in members]).float()
        if self.turns is not None:
            member_outputs = self.turns(member_outputs, batch.is_rotated)
        losses = [
            self.task.compute_loss(outputs, batch.y, self.recipe) for outputs in member_outputs
        ]
        fuse = self.model.fuse_outputs if isinstance(self.model, Ensemble) else self.task.fuse
        metrics = self.task.compute_batch_metrics(fuse(member_outputs.detach()), batch.y)
        return {"loss": torch.stack(losses).sum(), **metrics}
