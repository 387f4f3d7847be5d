from typing import Any

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Module

from pyg_skeleton.nn import ops

_STATE_NAMES = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
_DELEGATED_NAMES = frozenset(
    {*_STATE_NAMES, "num_features", "eps", "momentum", "affine", "track_running_stats"}
)


class ChannelNorm(Module):
    """Batch norm of the last dimension, over all the others.

    PyG's ``BatchNorm`` would take the frames of ``[nodes, T, C]`` for channels. This layer has the
    attributes and the state dict of the ``BatchNorm1d`` that it holds as ``module``, which
    ``SyncBatchNorm.convert_sync_batchnorm`` can replace.

    Args:
        num_features: The size of the last dimension.
        eps: Added to the variance. (default: ``1e-5``)
        momentum: The weight of a batch in the running statistics, or ``None`` for a cumulative
            average. (default: ``0.1``)
        affine: Whether to learn a weight and a bias. (default: ``True``)
        track_running_stats: Whether eval mode uses running statistics. (default: ``True``)
        device: The device of the parameters. (default: ``None``)
        dtype: The dtype of the parameters. (default: ``None``)
        bias: Whether an affine norm has a bias. (default: ``True``)
        relu: Whether to end in a ReLU, fused with the norm. (default: ``False``)

    Shapes:
        - **input:** ``x [..., C]``, and optionally a ``residual`` like it, added before the ReLU
        - **output:** like ``x``
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        bias: bool = True,
        relu: bool = False,
    ) -> None:
        super().__init__()
        options = eps, momentum, affine, track_running_stats, device, dtype
        self.module = BatchNorm1d(num_features, *options)
        if not bias:
            self.module.register_parameter("bias", None)
        self.relu = relu
        self.register_state_dict_post_hook(_flatten_state_keys)
        self.register_load_state_dict_pre_hook(_nest_state_keys)

    def reset_parameters(self) -> None:
        self.module.reset_parameters()

    def reset_running_stats(self) -> None:
        self.module.reset_running_stats()

    def forward(self, x: Tensor, residual: Tensor | None = None, relu: bool = False) -> Tensor:
        """Normalize ``x``, add ``residual``, and apply a ReLU if this call or the layer has ``relu``."""
        return ops.batch_norm(x, self.module, residual, relu or self.relu)

    def scale_and_shift(self) -> tuple[Tensor, Tensor]:
        """Return the affine transform that the norm applies in eval mode."""
        scale = self.weight * (self.running_var + self.eps).rsqrt()
        return scale, self.bias - self.running_mean * scale

    def __getattr__(self, name: str) -> Any:
        if name in _DELEGATED_NAMES:
            return getattr(self.module, name)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _DELEGATED_NAMES:
            setattr(self.module, name, value)
        else:
            super().__setattr__(name, value)

    def extra_repr(self) -> str:
        return "relu=True" if self.relu else ""


def _flatten_state_keys(norm: Module, state: dict[str, Any], prefix: str, *args: Any) -> None:
    _rename_keys(state, f"{prefix}module.", prefix)


def _nest_state_keys(norm: Module, state: dict[str, Any], prefix: str, *args: Any) -> None:
    _rename_keys(state, prefix, f"{prefix}module.")


def _rename_keys(state: dict[str, Any], old_prefix: str, new_prefix: str) -> None:
    for name in _STATE_NAMES:
        if old_prefix + name in state:
            state[new_prefix + name] = state.pop(old_prefix + name)
