"""Undoing the centering of the Kinetics arrays that ST-GCN and 2s-AGCN generate.

Their clips then have the normalized image coordinates of Kinetics-skeleton's JSON files.
"""

import re
from pathlib import Path

import numpy as np

from pyg_skeleton.io.column_roles import Readings, build_ambiguity_error
from pyg_skeleton.io.formats.arrays import parse_numpy
from pyg_skeleton.io.numpy_files import NPY_MAGIC, load_npy
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.layout import Layout
from pyg_skeleton.recipes import Reading

_NUM_JOINTS = 18
_MAX_SAMPLED_CLIPS = 64
# OpenPose can place a joint slightly outside the image.
_MAX_CENTERED_VALUE = 0.6
_NECK = 1
_HIPS = [8, 11]
_MIN_POSES = 8
_MIN_UPRIGHT_FRACTION = 0.75
# Fewer clips may all show inverted persons, so their poses do not overrule the file's name.
_MIN_CONCLUSIVE_CLIPS = 8
# ST-GCN's y points down. 2s-AGCN negates it.
_Y_SIGNS_BY_SUFFIX = {"_data.npy": 1, "_data_joint.npy": -1}
_Y_SIGNS_BY_UP = {"-y": 1, "y": -1}


def is_single_clip(path: Path, header: bytes) -> bool:
    """Matches a ``.npy`` file of shape ``[1, 3, T, 18, M]``."""
    return header.startswith(NPY_MAGIC) and bool(
        re.search(rb"\(1, 3, \d+, 18, \d+\)", header[:128])
    )


def read_single_clip(path: Path, layout: Layout | None, options: Reading) -> Recording:
    return parse_clip(load_npy(path), layout, options, path.name)


def parse_clip(
    array: np.ndarray, layout: Layout | None, options: Reading, file_name: str = ""
) -> Recording:
    """Like ``parse_numpy``, but undoes the centering if ``array`` is a Kinetics clip."""
    recording = parse_numpy(array, layout, options)
    y_sign = infer_centered_y_sign(array, file_name, options.up)
    return restore_image_coordinates(recording, y_sign, options.up)


def infer_centered_y_sign(
    array: np.ndarray, file_name: str = "", up: str | None = None
) -> int | None:
    """The direction of y in centered Kinetics clips ``[N, 3, T, 18, M]``, or None for other data.

    It is 1 if y points down, and -1 if it points up. Raises an error if that is ambiguous.
    """
    if array.dtype.kind != "f" or array.ndim != 5 or array.shape[1::2] != (3, _NUM_JOINTS):
        return None
    # One clip in the lower right of the image has no negative value, so several are sampled.
    clips = array[:: len(array) // _MAX_SAMPLED_CLIPS + 1]
    coordinates = clips[:, :2]
    is_centered = (coordinates < 0).any() and not (abs(coordinates) > _MAX_CENTERED_VALUE).any()
    if not is_centered or (clips[:, 2] < 0).any():
        return None
    if up is not None:
        return _Y_SIGNS_BY_UP.get(up, 1)
    signs = _infer_y_signs_from_poses(clips)
    if not signs or len(clips) < _MIN_CONCLUSIVE_CLIPS:
        signs |= {sign for suffix, sign in _Y_SIGNS_BY_SUFFIX.items() if file_name.endswith(suffix)}
    if len(signs) == 1:
        return signs.pop()
    readings: Readings = {"ST-GCN's arrays": {"up": "-y"}, "2s-AGCN's arrays": {"up": "y"}}
    cause = "the direction of y in the centered Kinetics array is ambiguous"
    raise build_ambiguity_error(cause, readings, Reading())


def restore_image_coordinates(
    recording: Recording, y_sign: int | None, up: str | None = None
) -> Recording:
    """Moves the origin of ``recording`` to the image's top left corner, unless ``y_sign`` is None."""
    if y_sign is not None and recording.score is not None:
        recording.x = recording.x * np.float32([1, y_sign]) + np.float32(0.5)
        if up == "y":  # That option negates y afterwards.
            recording.x[..., 1] *= -1
        recording.notes["clips converted from centered to normalized image coordinates"] += 1
    return recording


def _infer_y_signs_from_poses(clips: np.ndarray) -> set[int]:
    """The direction of y in which most poses are upright. Empty if there is none."""
    y = clips[:, 1]
    is_visible = clips[:, 2] > 0
    offsets = []
    for hip in _HIPS:
        has_torso = is_visible[:, :, hip] & is_visible[:, :, _NECK]
        offset = y[:, :, hip] - y[:, :, _NECK]
        offsets.append(offset[has_torso])
    signs = np.sign(np.concatenate(offsets))
    if len(signs) < _MIN_POSES * len(_HIPS):
        return set()
    return {sign for sign in (1, -1) if np.mean(signs == sign) >= _MIN_UPRIGHT_FRACTION}
