"""Exact nearest neighbor search, one block of rows at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pyg_skeleton.nn import ops
from pyg_skeleton.training.distributed import get_default_device

_MAX_BLOCK_ELEMENTS = 2**25
_MAX_BLOCK_ROWS = 1024
_TILE_COLUMNS = 4096
_GROUP_SIZE = 32


def get_search_device() -> torch.device:
    """Return the default device if it is a CUDA GPU. Other accelerators lack sparse products."""
    device = get_default_device()
    return device if device.type == "cuda" else torch.device("cpu")


def iterate_neighbors(x: Tensor, k: int) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield slices of unit-length ``x``, their ``x[slice] @ x.T``, and their ``k`` nearest rows.

    A row's first neighbor is itself. Copy the results into preallocated tensors: a list of them
    fragments the heap between the large temporaries, by gigabytes for a large ``x``.
    """
    for rows, block in iterate_product_blocks(x, x):
        block[:, rows].diagonal().fill_(2)  # Ranks a row ahead of its duplicates.
        yield rows, block, find_topk_indices(block, k)


def iterate_product_blocks(rows: Tensor, columns: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield slices of ``rows`` with their products ``rows[slice] @ columns.T``, in one reused buffer."""
    block_size = min(max(_MAX_BLOCK_ELEMENTS // len(columns), 1), _MAX_BLOCK_ROWS, len(rows))
    buffer = rows.new_empty(block_size, len(columns))
    for start in range(0, len(rows), block_size):
        chunk = rows[start : start + block_size]
        block = buffer[: len(chunk)]
        if rows.is_cpu:
            outputs = block.split(_TILE_COLUMNS, dim=1)
            for tile, out in zip(columns.split(_TILE_COLUMNS), outputs, strict=True):
                out.copy_(ops.pointwise_conv(chunk[None, None], tile[:, None])[0, 0])
        else:  # A GPU's convolution rounds to TF32, which reorders neighbors.
            torch.mm(chunk, columns.T, out=block)
        yield slice(start, start + len(chunk)), block


def find_topk_indices(block: Tensor, k: int) -> Tensor:
    """Return the columns of each row's ``k`` largest values in descending order, or all if fewer.

    They lie in the ``k`` groups of columns with the largest maxima, which a vectorized reduction
    finds at a fraction of the cost of ``topk``.
    """
    num_columns = block.size(1)
    num_groups = num_columns // _GROUP_SIZE
    if num_groups < 2 * k:
        return block.topk(min(k, num_columns)).indices
    num_grouped = num_groups * _GROUP_SIZE
    maxima = block[:, :num_grouped].unflatten(1, (_GROUP_SIZE, num_groups)).amax(dim=1)
    top_groups = maxima.topk(k, sorted=False).indices
    offsets = torch.arange(_GROUP_SIZE, device=block.device)[:, None] * num_groups
    remainder = torch.arange(num_grouped, num_columns, device=block.device).expand(len(block), -1)
    candidates = torch.cat([(top_groups[:, None] + offsets).flatten(1), remainder], dim=1)
    return candidates.gather(1, block.gather(1, candidates).topk(k).indices)
