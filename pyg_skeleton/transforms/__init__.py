"""PyG transforms on :class:`~pyg_skeleton.SkeletonData`. All work in 2-D and 3-D."""

from pyg_skeleton.transforms import peers
from pyg_skeleton.transforms.augment import (
    RandomCrop,
    RandomDrift,
    RandomDropJoints,
    RandomHold,
    RandomJitter,
    RandomMirror,
    RandomRotate,
    RandomScale,
    RandomTurn,
)
from pyg_skeleton.transforms.base import Pipeline, PoseTransform
from pyg_skeleton.transforms.duration import EncodeDuration
from pyg_skeleton.transforms.partition import Partition
from pyg_skeleton.transforms.space import Align, Center, Mirror, Normalize, Rotate, Scale
from pyg_skeleton.transforms.time import Crop, FillGaps, Loop, Pad, Resample, Window

__all__ = [
    "Align",
    "Center",
    "Crop",
    "EncodeDuration",
    "FillGaps",
    "Loop",
    "Mirror",
    "Normalize",
    "Pad",
    "Partition",
    "Pipeline",
    "PoseTransform",
    "RandomCrop",
    "RandomDrift",
    "RandomDropJoints",
    "RandomHold",
    "RandomJitter",
    "RandomMirror",
    "RandomRotate",
    "RandomScale",
    "RandomTurn",
    "Resample",
    "Rotate",
    "Scale",
    "Window",
    "peers",
]
