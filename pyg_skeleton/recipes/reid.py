"""The settings of a re-identification recipe. The field defaults are the recipe for images."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from pyg_skeleton.errors import InputError, check_positive, check_probability
from pyg_skeleton.limits import check_limit
from pyg_skeleton.recipes.settings import Schedule, check_non_negative

DEFAULT_IMAGE_SIZE = (128, 64)
_RESNET_LR = 1e-3
# A ResNet's lr erases the features of a pretrained transformer.
_FINE_TUNING_LR = 1e-4


def is_resnet(backbone: str) -> bool:
    """Whether ``backbone`` names a plain ResNet, such as ``resnet18`` or ``resnet50.a1_in1k``."""
    return re.fullmatch(r"resnet\d+(\.\w+)?", backbone) is not None


def check_image_size(image_size: Sequence[int] | None) -> None:
    if image_size is None:
        return
    if len(image_size) != 2 or min(image_size) < 1:
        raise InputError(f"image_size must be a positive [height, width], got {image_size}")
    check_limit("pixels per side", max(image_size))


@dataclass
class Head:
    """Arguments of the head. A null value selects the head's default.

    Args:
        alpha: Weight of the messages from the gallery.
        top_k: Number of nearest gallery images that are re-ranked per probe.
        temperature: Initial scale from cosine similarity to logits.
        num_rounds: Number of message passing rounds in SGGNN.
        groups: Number of channel groups in the random walk.
        steps: Number of random walk iterations, instead of the closed form.
    """

    alpha: float | None = None
    top_k: int | None = None
    temperature: float | None = None
    num_rounds: int | None = None
    groups: int | None = None
    steps: int | None = None


@dataclass
class ReIDRecipe(Schedule):
    """Model and training settings for re-identification.

    Args:
        lr: Peak learning rate. Null selects 1e-3 for a ResNet or for random weights, and 1e-4 for
            any other pretrained backbone.
        model: The head. baseline trains only the backbone.
        head: The head's arguments.
        backbone: The name of a timm model, or hf-hub:OWNER/REPOSITORY.
        weights: imagenet for the backbone's pretrained weights, a timm repository on Hugging Face,
            a file, or null for random initialization.
        last_stride: Stride of a ResNet's last stage.
        image_size: Height and width. Null selects [128, 64] for a ResNet, and otherwise the
            backbone's own input size.
        images_per_person: Number of images per identity in a batch.
        erase: Probability of random erasing per training image.
        pair_weight: Weight of each pair loss, relative to the identity loss.
        contrast_weight: Weight of the contrastive loss on the backbone's embeddings.
        label_smoothing: Label smoothing of the identity loss.
    """

    steps: int = 2200
    batch_size: int = 64
    lr: float | None = None  # type: ignore[assignment]
    weight_decay: float = 0.05
    model: Literal["sggnn", "walk", "baseline"] = "sggnn"
    head: Head = field(default_factory=Head)
    backbone: str = "resnet18"
    weights: str | None = "imagenet"
    last_stride: int = 1
    image_size: list[int] | None = None
    images_per_person: int = 4
    erase: float = 0.5
    pair_weight: float = 1.0
    contrast_weight: float = 1.0
    label_smoothing: float = 0.1

    def __post_init__(self) -> None:
        if self.lr is None:
            is_fine_tuned = self.weights is not None and not is_resnet(self.backbone)
            self.lr = _FINE_TUNING_LR if is_fine_tuned else _RESNET_LR
        super().__post_init__()
        check_positive(images_per_person=self.images_per_person, pair_weight=self.pair_weight)
        check_probability(erase=self.erase, label_smoothing=self.label_smoothing)
        check_non_negative(contrast_weight=self.contrast_weight)
        check_image_size(self.image_size)
        if self.image_size is None and is_resnet(self.backbone):
            self.image_size = list(DEFAULT_IMAGE_SIZE)
