"""Linear layers over the channels."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter, UninitializedParameter
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy

from pyg_skeleton.errors import InputError, check_positive
from pyg_skeleton.nn import ops
from pyg_skeleton.nn.shapes import expand_to_4d, restore_input_rank


class LazyConvBase(LazyModuleMixin, Module):
    """Holds ``weight [out, kernel_size, in]`` and a bias. ``in_channels=-1`` is lazy."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, bias: bool) -> None:
        super().__init__()
        check_positive(out_channels=out_channels)
        self.out_channels = out_channels
        self.kernel_size = kernel_size
        self.weight = (
            Parameter(torch.empty(out_channels, kernel_size, in_channels))
            if in_channels > 0
            else UninitializedParameter()
        )
        self.bias = Parameter(torch.zeros(out_channels)) if bias else None
        self.reset_parameters()
        if in_channels > 0:  # Removes the lazy module's hooks, which would count as a user's.
            self._infer_parameters(self, (self.weight,))

    @property
    def in_channels(self) -> int:
        return -1 if is_lazy(self.weight) else self.weight.size(2)

    def reset_parameters(self) -> None:
        if not is_lazy(self.weight):
            bound = (self.kernel_size * self.in_channels) ** -0.5
            for parameter in self.parameters():
                torch.nn.init.uniform_(parameter, -bound, bound)

    def initialize_parameters(self, x: Tensor, *args: Any, **kwargs: Any) -> None:
        if isinstance(self.weight, UninitializedParameter):
            with torch.inference_mode(False):  # An inference tensor could never be trained.
                self.weight.materialize((self.out_channels, self.kernel_size, x.size(-1)))
                self.reset_parameters()

    def check_channels(self, x: Tensor) -> None:
        if x.size(-1) != self.weight.size(2):
            raise InputError(
                f"expected {self.in_channels} channels in the last dimension, got {list(x.shape)}"
            )

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}"


class ChannelLinear(LazyConvBase):
    """A pointwise (1x1) convolution: ``torch.nn.Linear`` on each node and frame, but faster.

    Args:
        in_channels: The size of each input sample, or ``-1`` to derive it from the first input.
        out_channels: The size of each output sample.
        bias: Whether to learn an additive bias. (default: ``True``)

    Shapes:
        - **input:** ``[nodes, C]``, ``[nodes, T, C]`` or ``[persons, V, T, C]``
        - **output:** the same, with ``out_channels``
    """

    def __init__(self, in_channels: int, out_channels: int, bias: bool = True) -> None:
        super().__init__(in_channels, out_channels, 1, bias)

    def forward(self, x: Tensor) -> Tensor:
        self.check_channels(x)
        return restore_input_rank(ops.pointwise_conv(expand_to_4d(x), self.weight, self.bias), x)


class PartitionLinear(LazyConvBase):
    """One linear layer per partition, applied to that partition's neighbor sum."""

    def forward(
        self,
        x: Tensor,
        adjacency: ops.Adjacency,
        slot_bias: Tensor | None = None,
        addend: Tensor | None = None,
    ) -> Tensor:
        """Run :func:`~pyg_skeleton.nn.ops.graph_conv` with this layer's parameters."""
        self.check_channels(x)
        if self.bias is not None:
            addend = self.bias if addend is None else addend + self.bias
        return ops.graph_conv(x, adjacency, self.weight, slot_bias, addend)

    def project(self, x: Tensor, slot_bias: Tensor | None = None) -> Tensor:
        """Apply each partition's layer to the same ``x [..., C]``, giving ``[..., K, out]``."""
        weight = self.get_weight(x).transpose(0, 1).flatten(0, 1)[:, None]
        bias = None if slot_bias is None else slot_bias.flatten()
        out = restore_input_rank(ops.pointwise_conv(expand_to_4d(x), weight, bias), x)
        return out.unflatten(-1, (self.kernel_size, self.out_channels))

    def get_weight(self, x: Tensor) -> Tensor:
        """Return ``weight``, initialized for and checked against the channels of ``x``."""
        self.initialize_parameters(x)
        self.check_channels(x)
        return self.weight
