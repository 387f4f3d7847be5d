"""The product of a sparse matrix with every person and frame, without a tensor of messages."""

from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pyg_skeleton.nn.ops.adjacency import SparseAdjacency

_MAX_CACHED_ENTRIES = 2**20


class EdgeEndpoint(NamedTuple):
    """One endpoint of all edges, in a tensor ``[P, nodes, T, slots, C]``."""

    flat_index: Tensor  # Each edge's node * num_slots + slot.
    num_nodes: int
    num_slots: int = 1


class _BagArguments(NamedTuple):
    """``embedding_bag``'s arguments for ``person_count`` persons. A prefix serves fewer persons."""

    person_count: int
    indices: Tensor
    offsets: Tensor
    constant_weight: Tensor


def sum_sparse_neighbors(x: Tensor, adjacency: SparseAdjacency) -> Tensor:
    """Map ``x [P, sources, T, C]`` to the weighted sums ``[P, targets, T, K, C]``."""
    pattern, weight = adjacency
    num_targets, num_slots, num_sources = pattern.shape
    source = EdgeEndpoint(pattern.source, num_sources)
    target = EdgeEndpoint(pattern.row, num_targets, num_slots)
    entry_count = (len(weight) + num_targets * num_slots) * x.size(2)
    if x.is_cpu and entry_count <= _MAX_CACHED_ENTRIES // 4:
        sparse_sum = _build_cached(x.size(2), _serialize(source), _serialize(target))
    else:
        sparse_sum = SparseSum(source, target, x.size(2))
    return sparse_sum(x.unsqueeze(3), weight.to(x.dtype))


class SparseSum:
    """``out[target] += weight * x[source]``, both tensors being ``[P, nodes, T, slots, C]``.

    Each call passes the weights, unless there is a ``constant_weight``.
    """

    def __init__(
        self,
        source: EdgeEndpoint,
        target: EdgeEndpoint,
        num_frames: int,
        constant_weight: Tensor | None = None,
    ) -> None:
        self.source = source
        self.target = target
        self.num_frames = num_frames
        self.constant_weight = constant_weight
        self._indices, self._offsets, self._edge_ids = _build_csr(source, target, num_frames)
        self._cached_arguments: _BagArguments | None = None

    @cached_property
    def transposed(self) -> SparseSum:
        return SparseSum(self.target, self.source, self.num_frames, self.constant_weight)

    def __call__(self, x: Tensor, weight: Tensor | None = None) -> Tensor:
        if not (torch.is_grad_enabled() and x.requires_grad):
            return self._compute_sum(x, weight)
        out = self._compute_sum(x.detach(), weight)
        detached_weight = None if weight is None else weight.detach()
        return _GradientByTranspose.apply(out, x, self, detached_weight)

    def _compute_sum(self, x: Tensor, weight: Tensor | None) -> Tensor:
        person_count = x.size(0)
        channels = x.size(-1)
        arguments = self._get_arguments(person_count)
        entry_count = person_count * len(self._indices)
        if weight is None:
            entry_weight = arguments.constant_weight[:entry_count]
        else:
            entry_weight = self._expand_weight(weight, person_count)
        out = embedding_bag(
            arguments.indices[:entry_count],
            x.reshape(-1, channels),
            arguments.offsets[: person_count * len(self._offsets)],
            mode="sum",
            per_sample_weights=entry_weight,
        )
        _, num_nodes, num_slots = self.target
        return out.view(person_count, num_nodes, self.num_frames, num_slots, channels)

    def _expand_weight(self, weight: Tensor, person_count: int) -> Tensor:
        return weight.index_select(0, self._edge_ids).expand(person_count, -1).flatten()

    def _get_arguments(self, person_count: int) -> _BagArguments:
        cached = self._cached_arguments
        if cached and cached.person_count >= person_count:
            return cached
        row_count = self.source.num_nodes * self.num_frames * self.source.num_slots
        entry_count = len(self._indices)
        dtype = torch.int32 if person_count * max(entry_count, row_count) < 2**31 else torch.long
        with torch.inference_mode(False):  # Training may reuse what inference cached.
            person = torch.arange(person_count, device=self._indices.device, dtype=dtype)[:, None]
            indices = (self._indices.to(dtype) + person * row_count).flatten()
            offsets = (self._offsets.to(dtype) + person * entry_count).flatten()
            weight = torch.empty(0)
            if self.constant_weight is not None:
                weight = self._expand_weight(self.constant_weight, person_count)
        arguments = _BagArguments(person_count, indices, offsets, weight)
        if len(indices) + len(offsets) <= _MAX_CACHED_ENTRIES:
            self._cached_arguments = arguments
        return arguments


def _serialize(endpoint: EdgeEndpoint) -> tuple[bytes, int, int]:
    return endpoint.flat_index.numpy().tobytes(), endpoint.num_nodes, endpoint.num_slots


@lru_cache(maxsize=16)  # Keyed by content, since a data loader builds each batch's graph anew.
@torch.inference_mode(False)
def _build_cached(num_frames: int, *serialized: tuple[bytes, int, int]) -> SparseSum:
    source, target = (
        EdgeEndpoint(torch.tensor(np.frombuffer(content, np.int64)), num_nodes, num_slots)
        for content, num_nodes, num_slots in serialized
    )
    return SparseSum(source, target, num_frames)


class _GradientByTranspose(torch.autograd.Function):
    """Computes the gradient of ``x`` by the same sum along reversed edges.

    The backward pass of ``embedding_bag`` would sort the whole expanded index instead.
    """

    @staticmethod
    def forward(
        ctx: Any, out: Tensor, x: Tensor, sparse_sum: SparseSum, weight: Tensor | None
    ) -> Tensor:
        ctx.sparse_sum = sparse_sum
        ctx.weight = weight
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return grad, ctx.sparse_sum.transposed(grad, ctx.weight), None, None


def _build_csr(
    source: EdgeEndpoint, target: EdgeEndpoint, num_frames: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return one person's matrix over (node, frame, slot): columns, row offsets and edge ids.

    Only the edges are sorted. A node's entries then repeat once per frame, so their indices follow
    by arithmetic.
    """
    row, order = target.flat_index.sort(stable=True)
    device = row.device
    column = source.flat_index[order, None]
    all_rows = torch.arange(target.num_nodes * target.num_slots + 1, device=device)
    bounds = torch.searchsorted(row, all_rows)
    if num_frames == 1:
        return column.flatten(), bounds[:-1], order

    frame = torch.arange(num_frames, device=device)
    node_bounds = bounds[:: target.num_slots]
    shift = node_bounds[:-1, None] * (num_frames - 1) + node_bounds.diff()[:, None] * frame
    offsets = bounds[:-1].view(-1, 1, target.num_slots) + shift[..., None]  # [nodes, T, slots]
    entry_index = torch.arange(len(row), device=device)[:, None] + shift[row // target.num_slots]
    entry_index = entry_index.flatten()

    source_node = column // source.num_slots
    columns = (source_node * num_frames + frame) * source.num_slots + column % source.num_slots
    edge_ids = order[:, None].expand(-1, num_frames)
    columns = torch.empty_like(entry_index).scatter_(0, entry_index, columns.flatten())
    edge_ids = torch.empty_like(entry_index).scatter_(0, entry_index, edge_ids.flatten())
    return columns, offsets.flatten(), edge_ids
