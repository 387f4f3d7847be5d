"""The training objective of re-identification."""

import torch
from torch import Tensor

from pyg_skeleton.models import Embedder
from pyg_skeleton.recipes import ReIDRecipe
from pyg_skeleton.reid.augment import augment_images
from pyg_skeleton.reid.losses import compute_contrastive_loss, compute_embedding_losses
from pyg_skeleton.reid.sampler import IdentitySampler
from pyg_skeleton.training import Objective, distributed


class ReIDObjective(Objective):
    """The identity loss plus the weighted contrastive and pair losses, on identity-balanced batches."""

    def __init__(self, model: Embedder, sampler: IdentitySampler, recipe: ReIDRecipe) -> None:
        super().__init__()
        self.model = model
        self.sampler = sampler
        self.recipe = recipe

    def draw_batches(self, batch_size: int) -> list[list[int]]:
        return list(self.sampler)

    def get_loss_scale(self, fraction: float) -> float:
        return 1.0  # Every process computes the loss of the whole batch.

    def forward(self, batch: list[Tensor]) -> dict[str, Tensor]:
        inputs, person = batch
        if self.model.backbone is not None:
            images = augment_images(inputs / 255, self.recipe.erase)
            inputs = self.model.backbone(images).float()
        # Probes and gallery span the whole batch, however many processes embedded it.
        embeddings = self.model.neck(distributed.all_gather_with_grad(inputs))
        person = distributed.all_gather_with_grad(person)
        losses = compute_embedding_losses(
            self.model, embeddings, person, self.recipe.label_smoothing
        )
        weights = {"identity": 1.0, "contrast": self.recipe.contrast_weight}
        if self.model.backbone is not None:
            losses["contrast"] = compute_contrastive_loss(embeddings, person)
        weighted = [
            weights.get(name, self.recipe.pair_weight) * loss for name, loss in losses.items()
        ]
        return {"loss": torch.stack(weighted).sum(), **losses}
