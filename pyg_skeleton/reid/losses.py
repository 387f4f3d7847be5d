"""The identity, pair and contrastive losses."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, softplus

from pyg_skeleton.models.reid import Embedder, PairModel


def pair_loss(logits: Tensor, same: Tensor) -> Tensor:
    """Compute a binary cross-entropy in which positive and negative pairs have equal total weight.

    Args:
        logits: Same-person logits, ``[...]``, or ``[..., variants]`` for several per pair.
        same: ``[...]``, whether both images of a pair show the same person.
    """
    same = same.bool()
    positive = softplus(-logits[same])
    negative = softplus(logits[~same])
    positive_mean = positive.sum() / max(positive.numel(), 1)
    negative_mean = negative.sum() / max(negative.numel(), 1)
    return (positive_mean + negative_mean) / 2


def compute_contrastive_loss(
    embeddings: Tensor, person: Tensor, temperature: float = 10.0
) -> Tensor:
    """Compute the supervised contrastive loss, with logits of ``temperature`` times the cosine."""
    diagonal = torch.eye(len(person), dtype=torch.bool, device=person.device)
    with torch.autocast(embeddings.device.type, enabled=False):
        x = normalize(embeddings, dim=-1)
        logits = (temperature * x @ x.T).masked_fill(diagonal, -torch.inf)
    is_positive = (person[:, None] == person) & ~diagonal
    return -logits.log_softmax(dim=1)[is_positive].mean()


def reid_losses(
    model: Embedder, inputs: Tensor, person: Tensor, smoothing: float = 0.1
) -> dict[str, Tensor]:
    """Compute the identity loss and each pair loss of ``model`` on an identity-balanced batch.

    Args:
        model: A baseline, or a model with a head.
        inputs: ``[N, 3, H, W]`` images, or ``[N, C]`` embeddings for a model without a backbone.
        person: ``[N]`` person indices.
        smoothing: The label smoothing of the identity loss. (default: ``0.1``)
    """
    return compute_embedding_losses(model, model.embed(inputs), person, smoothing)


def compute_embedding_losses(
    model: Embedder, embeddings: Tensor, person: Tensor, smoothing: float
) -> dict[str, Tensor]:
    losses = {}
    # Squared differences of similar embeddings need more precision than bfloat16 has.
    with torch.autocast(embeddings.device.type, enabled=False):
        if model.classifier is not None:
            logits = model.classifier(embeddings)
            losses["identity"] = cross_entropy(logits, person, label_smoothing=smoothing)
        if isinstance(model, PairModel):
            for name, pairs in model.score_batch(embeddings, person).items():
                losses[name] = pair_loss(pairs.logits, pairs.same)
    return losses
