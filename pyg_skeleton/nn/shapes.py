"""The shapes of node features that all layers accept."""

from torch import Tensor

from pyg_skeleton.errors import InputError


def expand_to_4d(x: Tensor) -> Tensor:
    """View ``[nodes, C]``, ``[nodes, T, C]`` or ``[persons, V, T, C]`` as the last of these."""
    if x.dim() == 4:
        return x
    if x.dim() == 3:
        return x[None]
    if x.dim() == 2:
        return x[None, :, None]
    raise InputError(
        f"x must have shape [nodes, C], [nodes, T, C] or [persons, V, T, C], got {list(x.shape)}"
    )


def restore_input_rank(out: Tensor, x: Tensor) -> Tensor:
    """Invert :func:`expand_to_4d` on a result that was computed from ``x``."""
    if x.dim() == 4:
        return out
    return out.squeeze(0) if x.dim() == 3 else out.squeeze((0, 2))


def group_by_person(x: Tensor, num_nodes: int) -> Tensor:
    """View ``x`` as ``[persons, num_nodes, T, C]``."""
    features = expand_to_4d(x)
    if features.size(1) == num_nodes:
        return features
    if x.dim() == 4 or features.size(1) % num_nodes:
        raise InputError(f"x must have {num_nodes} nodes for each person, got {list(x.shape)}")
    return features.squeeze(0).unflatten(0, (-1, num_nodes))


def get_node_count(x: Tensor) -> int:
    return x.size(1 if x.dim() == 4 else 0)


def swap_persons_and_nodes(x: Tensor) -> Tensor:
    """Transpose 4-D features, so that ``node_dim=0`` fits every shape."""
    return x.transpose(0, 1) if x.dim() == 4 else x


def broadcast_rows(values: Tensor, x: Tensor) -> Tensor:
    """View ``values [N]`` so that they broadcast over ``x [N, ...]``."""
    return values.to(x.dtype).view(-1, *[1] * (x.dim() - 1))
