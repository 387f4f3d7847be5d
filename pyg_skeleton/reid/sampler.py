"""Identity-balanced batches."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import Sampler

from pyg_skeleton.errors import InputError


class IdentitySampler(Sampler[list[int]]):
    """A ``batch_sampler`` whose batches have equally many images of each of several persons.

    An epoch has about as many images as the dataset. Persons are sampled in proportion to their
    image counts, and a person with fewer than ``images_per_person`` images repeats some.

    Args:
        person: ``[N]``, the person label of each image.
        persons_per_batch: The number of distinct persons in a batch. (default: ``16``)
        images_per_person: The number of images of each of them. (default: ``4``)
    """

    def __init__(
        self, person: ArrayLike, persons_per_batch: int = 16, images_per_person: int = 4
    ) -> None:
        _, person_ids, counts = np.unique(person, return_inverse=True, return_counts=True)
        order = torch.from_numpy(person_ids.argsort(kind="stable"))
        self.indices_by_person = order.split(counts.tolist())
        self.image_counts = torch.from_numpy(counts).double()
        self.persons_per_batch = min(persons_per_batch, len(counts))
        self.images_per_person = images_per_person
        if self.persons_per_batch < 2 or images_per_person < 2:
            raise InputError(
                "a batch needs at least 2 persons and images_per_person of at least 2, got "
                f"{self.persons_per_batch} and {images_per_person}"
            )

    def __len__(self) -> int:
        batch_size = self.persons_per_batch * self.images_per_person
        return max(int(self.image_counts.sum()) // batch_size, 1)

    def __iter__(self) -> Iterator[list[int]]:
        for _ in range(len(self)):
            person_ids = self.image_counts.multinomial(self.persons_per_batch).tolist()
            yield torch.cat([self._sample_images(person_id) for person_id in person_ids]).tolist()

    def _sample_images(self, person_id: int) -> Tensor:
        indices = self.indices_by_person[person_id]
        shuffled = indices[torch.randperm(len(indices))]
        return shuffled[torch.arange(self.images_per_person) % len(indices)]
