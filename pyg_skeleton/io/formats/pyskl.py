"""The annotation pickles of pyskl and MMAction2."""

from pathlib import Path
from typing import Any

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.formats.arrays import parse_array, strip_padding
from pyg_skeleton.io.pickles import load_pickle
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.validation import SEQUENCE, check_type, get_array, get_field, parse_image_size
from pyg_skeleton.layout import Layout
from pyg_skeleton.recipes import Reading

_DEFAULT_LAYOUTS = {(17, 2): "coco17", (25, 3): "ntu"}


def read_pickle(path: Path, layout: Layout | None, options: Reading) -> Recording:
    annotations = get_annotations(load_pickle(path))
    if len(annotations) != 1:
        raise InputError(
            f"the file contains {len(annotations)} clips; open it with SkeletonDataset or --data"
        )
    return parse_annotation(annotations[0], options)


def get_annotations(content: Any) -> list[dict[Any, Any]]:
    """One dictionary per clip."""
    annotations = content.get("annotations", [content]) if isinstance(content, dict) else content
    item_types = set(map(type, annotations)) if isinstance(annotations, SEQUENCE) else set()
    if not item_types or not all(issubclass(cls, dict) for cls in item_types):
        raise InputError(
            "the pickle contains no pyskl clips; if it contains labels, pass the matching .npy file"
        )
    if not any("keypoint" in annotation for annotation in annotations):
        keys = ", ".join(map(str, annotations[0]))
        raise InputError(f"the clips have no 'keypoint' field, only {keys}")
    return list(annotations)


def get_splits(content: Any) -> dict[str, set[str]]:
    """The clip names in each of the file's splits."""
    splits = get_field(content, "split", dict, {}) if isinstance(content, dict) else {}
    names_by_split = {}
    for split, names in splits.items():
        names = names.tolist() if isinstance(names, np.ndarray) else names
        check_type(f"split {split!r}", names, (*SEQUENCE, set, frozenset, dict))
        names_by_split[str(split)] = set(map(str, names))
    return names_by_split


def parse_annotation(annotation: dict[Any, Any], options: Reading) -> Recording:
    if "frame_inds" in annotation:
        raise InputError(
            "pyskl's compressed keypoints are not supported; decompress them with pyskl"
        )
    x = strip_padding(get_array(annotation, "keypoint", ndim=4))
    score = get_array(annotation, "keypoint_score", ndim=3, default=None)
    return parse_array(
        x,
        options,
        None if score is None else score[:, : x.shape[1]],
        usual_layout=_DEFAULT_LAYOUTS.get(x.shape[2:]),
        image_size=parse_image_size("img_shape", get_field(annotation, "img_shape", default=())),
        format="pyskl pickle",
    )
