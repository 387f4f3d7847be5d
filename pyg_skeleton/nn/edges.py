"""Reading and validating the edges that a graph layer receives."""

import torch
from torch import Tensor
from torch_geometric.typing import Adj, SparseTensor
from torch_geometric.utils import to_edge_index

from pyg_skeleton.errors import InputError


def read_edges(
    edge_index: Adj, num_nodes: int, num_targets: int | None = None
) -> tuple[Tensor, Tensor | None]:
    """Return validated ``[2, E]`` edges, and the values of a sparse adjacency (transposed, as in PyG).

    In a bipartite graph, ``num_nodes`` counts the sources.
    """
    values = None
    if isinstance(edge_index, SparseTensor) or edge_index.layout != torch.strided:
        edge_index, values = to_edge_index(edge_index)
        edge_index = edge_index.flip(0)
    if edge_index.dim() != 2 or len(edge_index) != 2 or edge_index.is_floating_point():
        raise InputError(
            f"edge_index must be integers of shape [2, edges], got {list(edge_index.shape)}"
        )
    if type(edge_index) is not Tensor and hasattr(edge_index, "as_tensor"):
        edge_index = edge_index.as_tensor()  # PyG's EdgeIndex.
    if num_targets is None:
        check_range("edge_index", edge_index, num_nodes)
    else:
        check_range("edge_index", edge_index[0], num_nodes)
        check_range("edge_index", edge_index[1], num_targets)
    return edge_index.long(), values


def check_range(name: str, index: Tensor, size: int) -> None:
    """With a shared graph, an index that is too large would silently read the next person."""
    if torch.compiler.is_compiling():
        check_all((index >= 0) & (index < size), f"{name} is out of range")
    elif index.numel():
        minimum, maximum = torch.stack(index.aminmax()).tolist()
        if minimum < 0 or maximum >= size:
            value = minimum if minimum < 0 else maximum
            raise InputError(f"{name} must be between 0 and {size - 1}, got {value}")


def check_all(condition: Tensor, message: str) -> None:
    """Raise unless all of ``condition`` is true. Compiled code asserts it on the device."""
    if torch.compiler.is_compiling():
        torch._assert_async(condition.all(), message)
    elif not condition.all():
        raise InputError(message)


def check_per_edge(edge_index: Tensor, **values: Tensor) -> None:
    for name, value in values.items():
        if value.shape != edge_index.shape[1:]:
            raise InputError(
                f"{name} must have one value for each of {edge_index.size(1)} edges, got shape "
                f"{list(value.shape)}"
            )
