"""Placing values into a dense tensor by a gather, which is deterministic without a sort."""

from typing import Any

import torch
from torch import Tensor

from pyg_skeleton.nn.ops.adjacency import Placement


def place_values(values: Tensor, placement: Placement) -> Tensor:
    """Return the flat tensor that has ``values`` in their cells, and zeros elsewhere."""
    return _PlaceValues.apply(values, *placement)


class _PlaceValues(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, cell_index: Tensor, value_index: Tensor, is_filled: Tensor
    ) -> Tensor:
        ctx.save_for_backward(cell_index)
        cells = values.index_select(0, value_index)
        return cells if len(values) == len(cells) else cells * is_filled

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return grad.index_select(0, *ctx.saved_tensors), None, None, None
