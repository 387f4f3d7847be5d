"""The PyG data objects."""

from pyg_skeleton.data.probe_gallery import ProbeGalleryData, split_probes
from pyg_skeleton.data.skeleton import SkeletonData, bone_vectors
from pyg_skeleton.data.time_axis import TimeAxis

__all__ = ["ProbeGalleryData", "SkeletonData", "TimeAxis", "bone_vectors", "split_probes"]
