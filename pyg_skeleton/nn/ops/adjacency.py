"""Graphs in the form that the ops take."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor


@dataclass(eq=False)
class SparsityPattern:
    """Validated edges, each from a source node into one of a target node's slots.

    Attributes:
        source: ``[E]`` source nodes.
        row: ``[E]``, each edge's ``target * num_slots + slot``.
        shape: The numbers of targets, slots and sources.
    """

    source: Tensor
    row: Tensor
    shape: tuple[int, int, int]

    def get_cell_count(self) -> int:
        """Return the number of entries of the dense matrix."""
        return self.shape[0] * self.shape[1] * self.shape[2]

    def get_cell_index(self) -> Tensor:
        """Return each edge's index in the flattened dense matrix."""
        return self.row * self.shape[2] + self.source

    @cached_property
    def placement(self) -> Placement | None:
        """The edges' cells in the dense matrix, or None if there are duplicate edges."""
        return Placement.from_index(self.get_cell_index(), self.get_cell_count())


class SparseAdjacency(NamedTuple):
    """A ``pattern`` with one ``weight`` per edge."""

    pattern: SparsityPattern
    weight: Tensor


Adjacency = Tensor | SparseAdjacency


class Placement(NamedTuple):
    """An injective map from values to the cells of a flat tensor, and its inverse."""

    cell_index: Tensor
    value_index: Tensor  # Per cell; 0 where `is_filled` is false.
    is_filled: Tensor

    @classmethod
    @torch.inference_mode(False)  # Training may reuse what inference cached.
    def from_index(cls, cell_index: Tensor, cell_count: int) -> Placement | None:
        """Return None unless ``cell_index`` is non-empty and unique. This reads from the device."""
        value_index = cell_index.new_full((cell_count,), -1)
        value_index[cell_index] = torch.arange(len(cell_index), device=cell_index.device)
        is_filled = value_index >= 0
        if not 0 < len(cell_index) == int(is_filled.sum()):
            return None
        return cls(cell_index.clone(), value_index.clamp(min=0), is_filled)
