"""The preprocessing of the reference implementations, for imported runs and the papers' recipes."""

from pyg_skeleton.transforms.peers.coordinates import (
    Affine,
    AlignTorso,
    CenterOnJoint,
    FillMissing,
    FitBox,
    NormalizeImage,
    RandomMove,
    ToStream,
)
from pyg_skeleton.transforms.peers.selection import (
    DropEmptyFrames,
    KeepPersons,
    LoopPersons,
    PickFrames,
    RandomWindow,
    ResizeMiddle,
)

__all__ = [
    "Affine",
    "AlignTorso",
    "CenterOnJoint",
    "DropEmptyFrames",
    "FillMissing",
    "FitBox",
    "KeepPersons",
    "LoopPersons",
    "NormalizeImage",
    "PickFrames",
    "RandomMove",
    "RandomWindow",
    "ResizeMiddle",
    "ToStream",
]
