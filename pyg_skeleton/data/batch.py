"""Building a PyG batch directly from stacked poses."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch

from pyg_skeleton.data.constants import get_constant
from pyg_skeleton.data.skeleton import SkeletonData, bone_vectors
from pyg_skeleton.data.time_axis import TimeAxis
from pyg_skeleton.layout import Layout, repeat_edges


def build_batch(
    x: Tensor,
    score: Tensor,
    layout: Layout,
    person_index: Tensor,
    person_ptr: Tensor,
    **clip_attributes: Tensor | Sequence[Any],
) -> Batch:
    """Equals ``Batch.from_data_list`` of the clips, but never synchronizes with the device.

    Args:
        x: Coordinates ``[N, M, T, V, C]``.
        score: Confidences ``[N, M, T, V]``.
        layout: The skeleton.
        person_index: The ``[P]`` present persons, as ascending indices into the ``N * M`` slots.
        person_ptr: The ``[N + 1]`` boundaries of the clips in ``person_index``.
        **clip_attributes: Attributes with one entry per clip.
    """
    num_clips, num_slots = x.shape[:2]
    num_joints = layout.num_joints
    x = x.flatten(0, 1).transpose(1, 2).index_select(0, person_index).flatten(0, 1)
    score = score.flatten(0, 1).transpose(1, 2).index_select(0, person_index).flatten(0, 1)
    is_visible = score > 0
    x = x.masked_fill_(~is_visible[..., None], 0)
    bones = get_constant(tuple(zip(*layout.bones, strict=True)) or ((), ()), torch.long, x.device)
    edge_index = repeat_edges(bones, num_joints, len(person_index))
    edge_attr = bone_vectors(x, is_visible, edge_index)

    clip_attributes |= {"layout": [layout] * num_clips, "track_names": [()] * num_clips}
    clip_attributes.setdefault("time_axis", [TimeAxis()] * num_clips)
    batch = Batch(
        _base_cls=SkeletonData,
        x=x,
        score=score,
        edge_index=edge_index,
        edge_attr=edge_attr,
        **clip_attributes,
    )
    node_ptr = person_ptr * num_joints
    edge_ptr = person_ptr * layout.num_bones
    batch.batch = (person_index[:, None].expand(-1, num_joints) // num_slots).flatten()
    batch.ptr = node_ptr
    # `to_data_list` needs these.
    slices = {"x": node_ptr, "score": node_ptr, "edge_index": edge_ptr, "edge_attr": edge_ptr}
    batch._num_graphs = num_clips
    batch._slice_dict = slices | dict.fromkeys(clip_attributes, torch.arange(num_clips + 1))
    batch._inc_dict = dict.fromkeys(batch._slice_dict) | {"edge_index": node_ptr[:-1]}
    return batch
