"""Building the model that matches a converted checkpoint."""

from itertools import product
from typing import Any, NamedTuple

import torch

from pyg_skeleton.action.interop.importing.weights import ConvertedCheckpoint, flatten_tree
from pyg_skeleton.errors import InputError
from pyg_skeleton.layout import STRATEGIES, Layout
from pyg_skeleton.models import MODELS, SkeletonModel


class InputShape(NamedTuple):
    """A checkpoint's input sizes. ``num_slots`` persons have separate input norm statistics."""

    num_joints: int
    num_channels: int
    num_slots: int


def infer_input_shape(checkpoint: ConvertedCheckpoint) -> InputShape:
    conv = checkpoint.tree["blocks"][0]["spatial"]["conv"]
    num_joints = (checkpoint.graphs[0] if checkpoint.graphs else conv["offset"]).size(1)
    num_channels = conv["lin"]["weight"].size(2)
    num_slots = len(checkpoint.tree["input_norm"]["weight"]) // (num_joints * num_channels)
    return InputShape(num_joints, num_channels, num_slots)


def build_imported_model(
    checkpoint: ConvertedCheckpoint,
    layout: Layout,
    num_coords: int,
    person_slots: int,
    streams: list[str],
) -> SkeletonModel:
    """Infer the model's arguments from the tensor shapes, build it, and load the weights."""
    blocks = list(checkpoint.tree["blocks"].values())
    temporal_weights = flatten_tree(blocks[0]["temporal"]["conv"]).values()
    arguments: dict[str, Any] = {
        "widths": [len(block["spatial"]["norm"]["weight"]) for block in blocks],
        # Upstream models project the residual exactly in the blocks with temporal stride 2.
        "strides": [2 if "shortcut" in block["temporal"] else 1 for block in blocks],
        "taps": max(weight.size(1) for weight in temporal_weights if weight.dim() == 3),
        "streams": streams,
        "person_slots": person_slots,
        "norm_per_slot": infer_input_shape(checkpoint).num_slots > 1,
        **_infer_graph_arguments(checkpoint, layout),
    }
    num_classes = len(checkpoint.tree["head"]["bias"])
    model = MODELS[checkpoint.model](layout, num_coords, num_classes, **arguments)
    state_dict = flatten_tree(checkpoint.tree)
    for index, adjacency in enumerate(checkpoint.graphs):
        graph: Any = model.get_submodule(f"blocks.{index}.spatial.graph")
        if graph.mode != "fixed":
            scale = graph.prior if graph.mode == "importance" else 1
            state_dict[f"blocks.{index}.spatial.graph.weight"] = graph.at_edges(adjacency) / scale
    try:
        model.load_state_dict(state_dict)
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()[:200]
        raise InputError(f"unsupported variant of {checkpoint.model}: {detail}") from error
    return model


def _infer_graph_arguments(checkpoint: ConvertedCheckpoint, layout: Layout) -> dict[str, Any]:
    """Return the arguments of a sparse graph equal to the checkpoint's, or else of a dense one."""
    if not checkpoint.graphs:
        return {}
    prior = checkpoint.prior
    if prior is not None and not any(graph[prior == 0].any() for graph in checkpoint.graphs):
        mode = "fixed" if all(map(prior.equal, checkpoint.graphs)) else "importance"
        for strategy, max_hop, dilation in product(STRATEGIES, (1, 2, 3), (1, 2, 3)):
            candidate = layout.adjacency(strategy, max_hop, dilation)
            if candidate.shape == prior.shape and torch.allclose(candidate, prior):
                return {
                    "strategy": strategy,
                    "max_hop": max_hop,
                    "dilation": dilation,
                    "graph": mode,
                }
    num_partitions = len(checkpoint.graphs[0])
    if num_partitions == 3:
        return {"graph": "free"}
    return {"graph": "free", "strategy": "distance", "max_hop": num_partitions - 1}
