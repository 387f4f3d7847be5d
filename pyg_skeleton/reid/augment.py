"""Augmentation of person images."""

import math

import torch
from torch import Tensor


def augment_images(images: Tensor, erase: float = 0.5) -> Tensor:
    """Apply the standard re-identification augmentation to a batch of images.

    Each image is flipped horizontally with probability 0.5, and translated by up to 1/24 of its
    height along each axis.

    Args:
        images: ``[N, 3, H, W]``, with values from 0 to 1.
        erase: The probability of random erasing, which fills a rectangle of 2% to 40% of the
            image with the image's mean color. (default: ``0.5``)
    """
    height, width = images.shape[2:]
    padding = round(height / 24)
    padded = torch.nn.functional.pad(images, [padding] * 4)
    out = torch.empty_like(images)
    random_values = torch.rand(len(images), 8).tolist()
    for source, image, values in zip(padded, out, random_values, strict=True):
        flip_value, top_fraction, left_fraction, erase_value = values[:4]
        top = int(top_fraction * (2 * padding + 1))
        left = int(left_fraction * (2 * padding + 1))
        crop = source[:, top : top + height, left : left + width]
        image.copy_(crop.flip(-1) if flip_value < 0.5 else crop)
        if erase_value < erase:
            _erase_rectangle(image, *values[4:])
    return out


def _erase_rectangle(
    image: Tensor, area: float, aspect: float, top_fraction: float, left_fraction: float
) -> None:
    """Erase in place the rectangle that four uniform random values from 0 to 1 select."""
    height, width = image.shape[1:]
    side = math.sqrt((0.02 + 0.38 * area) * height * width)
    stretch = 3.3 ** (aspect - 0.5)
    box_height = min(round(side * stretch), height)
    box_width = min(round(side / stretch), width)
    top = int(top_fraction * (height - box_height + 1))
    left = int(left_fraction * (width - box_width + 1))
    image[:, top : top + box_height, left : left + box_width] = image.mean((1, 2), keepdim=True)
