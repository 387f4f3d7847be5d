"""The choice between a fused op and PyG's ``propagate``."""

from collections.abc import Collection
from typing import Any

from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import OptPairTensor

from pyg_skeleton.errors import InputError

_HOOK_ATTRIBUTES = [
    f"_{step}_forward{when}_hooks"
    for step in ("propagate", "message", "aggregate", "edge_update")
    for when in ("_pre", "")
]
_EXTENSION_POINTS = ("message", "aggregate", "update")


class FusedMessagePassing(MessagePassing):
    """The base of layers that call a fused op unless :func:`requires_propagate` is true."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # PyG replaces a class's `propagate` by generated code that ignores edge masks. A subclass
        # must inherit the original, to which PyG returns when it explains.
        if "propagate" not in vars(cls):
            cls.propagate = getattr(cls, "_orig_propagate", cls.propagate)

    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault("aggr", "sum")
        if kwargs.setdefault("node_dim", 0) != 0 or kwargs.get("decomposed_layers", 1) != 1:
            raise InputError(f"{type(self).__name__} requires node_dim=0 and decomposed_layers=1")
        super().__init__(**kwargs)

    def split_features(self, x: Tensor | OptPairTensor) -> tuple[Tensor, Tensor]:
        """Return the features of the nodes that send and of those that receive."""
        if isinstance(x, Tensor):
            return x, x
        first = x[0]
        second = first if x[1] is None else x[1]
        return (first, second) if self.flow == "source_to_target" else (second, first)


def requires_propagate(
    layer: MessagePassing, cls: type[MessagePassing], fused_aggrs: Collection[str] = ("sum", "add")
) -> bool:
    """Return whether ``layer`` differs from the fused op of ``cls``.

    An edge mask, a hook, an overridden method, or another ``aggr`` or ``flow`` makes it differ.
    """
    layer_class = type(layer)
    return bool(
        layer.explain
        or layer.aggr not in fused_aggrs
        or layer.flow != "source_to_target"
        or any(getattr(layer, name) for name in _HOOK_ATTRIBUTES)
        or (layer_class is not cls and _overrides_propagation(layer_class, cls))
    )


def _overrides_propagation(subclass: type[MessagePassing], cls: type[MessagePassing]) -> bool:
    propagate = getattr(subclass, "_orig_propagate", subclass.propagate)
    return propagate is not MessagePassing.propagate or any(
        getattr(subclass, name) is not getattr(cls, name) for name in _EXTENSION_POINTS
    )
