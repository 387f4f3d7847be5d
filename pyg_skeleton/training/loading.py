"""Batch loading: the host's half of a training step, optionally in worker processes."""

import multiprocessing
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate

from pyg_skeleton.datasets.build import exit_with_parent
from pyg_skeleton.training.distributed import get_shard_indices

# A batch's seed, or None to use the process's current generator state, and its sample indices.
_Request = tuple[int | None, list[int]]


class BatchSource:
    """Produces batches in two stages: :meth:`plan` on the host, :meth:`assemble` on the device.

    Only tensors pass between the stages. For other data, pass an index and look it up.

    Attributes:
        capturable: Whether :meth:`assemble` can be captured in a CUDA graph: it does not
            synchronize with the device, and its output shapes follow from its input shapes.
        uses_workers: Whether :meth:`plan` is expensive enough to run in worker processes.
    """

    capturable = False
    uses_workers = True

    def prepare(self, device: torch.device) -> None:
        """Called before the first batch, with the device that :meth:`assemble` will run on."""

    def plan(self, indices: Sequence[int]) -> Sequence[Tensor]:
        """Returns the CPU tensors that describe the batch of the samples at ``indices``."""
        raise NotImplementedError

    def assemble(self, *inputs: Tensor) -> Any:
        """Builds the batch from the tensors of :meth:`plan`, which are now on the device."""
        return list(inputs)


class CollatedBatches(BatchSource):
    """Collates a dataset whose samples are tuples of tensors."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    def plan(self, indices: Sequence[int]) -> Sequence[Tensor]:
        return default_collate([self.dataset[index] for index in indices])


class BatchLoader:
    """Runs ``source.plan`` on this process's shard of each batch. Workers persist across epochs."""

    def __init__(self, source: BatchSource, workers: int) -> None:
        self._workers = workers if source.uses_workers else 0
        self._requests: list[_Request] = []
        # Workers from Linux's fork server would run the caller's script again.
        forks = self._workers and multiprocessing.get_start_method() == "forkserver"
        self._loader = DataLoader(
            _PlanDataset(source),
            batch_size=None,
            sampler=self._requests,
            num_workers=self._workers,
            collate_fn=tuple,
            worker_init_fn=exit_with_parent,
            persistent_workers=self._workers > 0,
            multiprocessing_context="fork" if forks else None,
            # Starting the workers must not consume random numbers of whichever epoch comes first.
            generator=torch.Generator() if self._workers else None,
        )

    def iterate_epoch(self, batches: list[list[int]]) -> Iterator[tuple[Sequence[Tensor], float]]:
        """Yields the input tensors of each local shard, and the shard's fraction of its batch."""
        shards = [[batch[i] for i in get_shard_indices(len(batch))] for batch in batches]
        seeds = [None] * len(batches)
        if self._workers:  # A seed per batch is independent of a worker's earlier batches.
            seeds = torch.randint(2**32, (len(batches),)).tolist()
        self._requests[:] = zip(seeds, shards, strict=True)
        for inputs, shard, batch in zip(self._loader, shards, batches, strict=True):
            yield inputs, len(shard) / len(batch)


class _PlanDataset(Dataset):
    def __init__(self, source: BatchSource) -> None:
        self.source = source

    def __getitem__(self, request: _Request) -> Sequence[Tensor]:
        seed, indices = request
        if seed is not None:
            random.seed(seed)
            np.random.seed(seed)  # A user's transform may use the global generator.
            torch.default_generator.manual_seed(seed)
        return self.source.plan(indices)
