"""The test-time preprocessing of each upstream repository, as transform configurations."""

from collections.abc import Sequence
from typing import Any

from pyg_skeleton.layout import Layout
from pyg_skeleton.transforms.peers.coordinates import get_parents

TransformConfigs = list[dict[str, dict[str, Any]]]

# Layouts of 2-D pose estimators. Their third input channel is the score, not depth.
IMAGE_LAYOUTS = ("openpose18", "body25", "coco17", "halpe26", "coco_wholebody", "hand21")

# MMAction2's skeleton code derives from pyskl's.
_PYSKL_FAMILY = ("pyskl", "mmaction2")

# Where the upstream bone stream differs from the layout's bones, as {joint: parent}.
_PARENT_OVERRIDES = {"openpose18": {0: 0, 1: 0}, "coco17": {11: 0, 12: 0}}


def get_upstream_transforms(
    repository: str,
    layout: Layout,
    num_coords: int,
    has_score: bool,
    persons: int,
    stream: str,
    frames: int | None,
    image_size: Sequence[int] | None,
) -> TransformConfigs:
    """Return the transforms of ``repository``. ``frames`` and ``image_size`` override its defaults."""
    to_stream = _get_stream_transforms(repository, layout, has_score, stream)
    steps: TransformConfigs = [{"KeepPersons": {"count": persons}}]
    if repository in _PYSKL_FAMILY:  # Only these compute the stream before they sample frames.
        num_frames = frames or (10 if (repository, layout.name) == ("pyskl", "hand21") else 100)
        steps += _get_pyskl_normalization(repository, layout, num_coords, image_size)
        return [*steps, *to_stream, {"PickFrames": {"num_frames": num_frames, "segments": True}}]

    if num_coords == 2 and repository != "ctr-gcn":  # Kinetics, in normalized image coordinates.
        width, height = image_size or (1, 1)
        y_sign = -1 if repository == "2s-agcn" else 1
        steps = [
            {"KeepPersons": {"count": persons, "per_frame": True}},
            {"Affine": {"scale": [1 / width, y_sign / height], "shift": [-0.5, -y_sign / 2]}},
            {"Pad": {"num_frames": frames or 300}},
        ]
    elif repository == "st-gcn":
        steps += [{"Pad": {"num_frames": frames or 300}}]
    elif repository == "2s-agcn":
        steps += [{"LoopPersons": {"num_frames": frames or 300}}]
        steps += [
            {"AlignTorso": {}}
            if _has_torso(layout)
            else {"CenterOnJoint": {"joint": 1, "per_frame": True}}
        ]
    elif layout.name == "nw_ucla":
        steps += [{"FitBox": {}}, {"PickFrames": {"num_frames": frames or 52}}]
    else:
        steps += [{"DropEmptyFrames": {}}, {"CenterOnJoint": {"joint": 1}}]
        steps += [{"ResizeMiddle": {"num_frames": frames or 64}}]
    return steps + to_stream


def _get_stream_transforms(
    repository: str, layout: Layout, has_score: bool, stream: str
) -> TransformConfigs:
    if stream == "joint":
        return []
    overrides = _PARENT_OVERRIDES.get(layout.name, {})
    score_mode = "mean" if repository in _PYSKL_FAMILY else "difference"
    arguments = {
        "stream": stream,
        "parents": [
            overrides.get(joint, parent) for joint, parent in enumerate(get_parents(layout))
        ],
        "scores": score_mode if has_score else None,
    }
    return [{"ToStream": arguments}]


def _get_pyskl_normalization(
    repository: str, layout: Layout, num_coords: int, image_size: Sequence[int] | None
) -> TransformConfigs:
    if num_coords == 3:
        center_joint = 1 if layout.num_joints == 25 else layout.num_joints - 1
        return [
            {"DropEmptyFrames": {"main": True}},
            {"CenterOnJoint": {"joint": center_joint}},
            *_get_alignments(layout),
        ]
    arguments = {"image_size": list(image_size or (1920, 1080))}
    if repository == "mmaction2":
        return [{"NormalizeImage": arguments}, {"FillMissing": {"position": [-1, -1]}}]
    if layout.name == "hand21" and image_size is None:
        return [{"FitBox": {"min_size": 10}}]
    return [{"NormalizeImage": {**arguments, "min_score": 0.01}}]


def _has_torso(layout: Layout) -> bool:
    """Return whether NTU's indices of the spine and the shoulders exist in ``layout``."""
    return layout.num_joints > 8


def _get_alignments(layout: Layout) -> TransformConfigs:
    """Align the spine with z and then the shoulders with x, using NTU's joint indices."""
    if not _has_torso(layout):
        return []
    return [
        {"Align": {"start": 0, "end": 1, "axis": 2}},
        {"Align": {"start": 4, "end": 8, "axis": 0}},
    ]
