"""Incremental inference with a causal network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_skeleton.errors import InputError
from pyg_skeleton.models.segmentation.extraction import Array
from pyg_skeleton.models.segmentation.network import Segmenter

_ZERO = np.zeros((), np.float32)  # NumPy converts a Python scalar on every call.


class SegmenterState:
    """Evaluates a causal :class:`Segmenter` one frame at a time, with its eval-mode logits.

    The time per frame is proportional to the number of calls, so this class runs in NumPy on the
    CPU, on a copy of the weights with the batch norms folded in.

    Args:
        model: A network with ``causal=True``.
        individual_count: The number of rows, which :meth:`select_individuals` changes. All rows are
            individuals of one scene. (default: ``1``)
    """

    def __init__(self, model: Segmenter, individual_count: int = 1) -> None:
        if not model.causal:
            raise InputError("incremental inference requires a model with causal=True")
        self.model = model
        self._extractor = model.features.build_online_extractor()
        backbone: Any = model.backbone
        self._input_mean = _copy_to_array(model.input_norm.running_mean)
        self._input_std = _copy_to_array(model.input_norm.running_var + model.input_norm.eps) ** 0.5
        self._graph_layers = []
        for block in backbone.encoder:
            adjacency = block.graph.to_dense().permute(2, 0, 1).flatten(0, 1)  # [V * K, sources]
            weight, bias = _fold_norm(block.conv.lin.weight, block.norm)
            self._graph_layers.append((_copy_to_array(adjacency), weight, bias))
        self._projection = _fold_norm(backbone.lin.weight, backbone.norm)
        self._head = _copy_to_array(model.head.weight.t()), _copy_to_array(model.head.bias)

        layers = [_fold_norm(block.conv.weight, block.norm) for block in backbone.blocks]
        width = model.head.in_features
        self._biases = np.stack([bias[None] for _, bias in layers])
        self._past_weights = np.stack([weight[:-width] for weight, _ in layers])
        self._current_weights = [weight[-width:] for weight, _ in layers]

        # A ring buffer of each block's inputs, and the two slots that it reads at each position.
        delays = np.outer([block.conv.dilation for block in backbone.blocks], [2, 1])
        length = int(delays.max())
        self._slots = (np.arange(length).reshape(-1, 1, 1) - delays) % length
        self._layer_index = np.arange(len(layers)).reshape(-1, 1)
        self._inputs = np.zeros((individual_count, length, len(layers), width), np.float32)
        self._position = 0

    def select_individuals(self, indices: Sequence[int | None]) -> None:
        """Give row ``i`` the state of the previous row ``indices[i]``, or an empty one for None."""
        rows = [len(self._inputs) if index is None else index for index in indices]

        def select_rows(array: Array) -> Array:
            empty_row = np.zeros((1, *array.shape[1:]), array.dtype)
            return np.concatenate([array, empty_row])[rows]

        self._inputs = select_rows(self._inputs)
        history = self._extractor.history or {}
        self._extractor.history = {key: select_rows(array) for key, array in history.items()}

    def step(self, x: Array, score: Array) -> Tensor:
        """Map the next frame's ``x [P, V, C]`` and ``score [P, V]`` to logits ``[P, num_classes]``.

        The inputs are arrays or CPU tensors.
        """
        x = np.asarray(x, np.float32).swapaxes(1, 2)[..., None]
        score = np.asarray(score, np.float32)[..., None]
        is_other = ~np.eye(len(x), dtype=bool) if self.model.features.social else None
        if len(x) != len(self._inputs):
            raise InputError(f"x must have {len(self._inputs)} individuals, got {len(x)}")
        if len(x) == 0:
            return torch.zeros(0, self.model.num_classes)
        joints, frames, is_present = self._extractor.compute_features(x, score, is_other)
        h = self._encode_frame(joints[..., 0], frames[..., 0])
        h = self._convolve_frame(h, is_present[..., 0])
        weight, bias = self._head
        return torch.from_numpy(h @ weight + bias)

    def _encode_frame(self, joints: Array, frames: Array) -> Array:
        count, _, joint_count = joints.shape
        features = np.concatenate([joints.reshape(count, -1), frames], 1)
        features = (features - self._input_mean) / self._input_std
        h = features[:, : joints[0].size].reshape(joints.shape).swapaxes(1, 2)
        for adjacency, weight, bias in self._graph_layers:
            sums = (adjacency @ h).reshape(count, joint_count, -1)
            h = np.maximum(sums @ weight + bias, _ZERO)
        weight, bias = self._projection
        return np.maximum(
            np.concatenate([h.reshape(count, -1), features], 1) @ weight + bias, _ZERO
        )

    def _convolve_frame(self, h: Array, mask: Array) -> Array:
        slots = self._slots[self._position]
        past = self._inputs[:, slots, self._layer_index].reshape(len(h), len(slots), -1)
        past_terms = past.swapaxes(0, 1) @ self._past_weights + self._biases
        inputs = self._inputs[:, self._position]
        is_complete = mask.all()
        for index, weight in enumerate(self._current_weights):
            inputs[:, index] = masked = h if is_complete else h * mask
            h = h + np.maximum(masked.dot(weight) + past_terms[index], _ZERO)
        self._position = (self._position + 1) % len(self._slots)
        return h


def _fold_norm(weight: Tensor, norm: Any) -> tuple[Array, Array]:
    """Return the ``[K * in, out]`` matrix and the bias of ``weight [out, K, in]``, then ``norm``."""
    scale, shift = norm.scale_and_shift()
    return _copy_to_array(weight.flatten(1).t() * scale), _copy_to_array(shift)


def _copy_to_array(tensor: Tensor) -> Array:
    return tensor.float().numpy(force=True).copy()
