"""Where a clip comes from: its recording, identified independently of its name, and its frames."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyg_skeleton.datasets.store import compute_digest
from pyg_skeleton.files import list_visible_files, normalize_name

# What tools append to a video's name: DeepLabCut's scorer, a processing step, a file type.
_DERIVED_SUFFIX = re.compile(
    r"(?<=[^/])("
    r"(dlc|deepcut)_[^/]*shuffle[^/]*"
    r"|[-_. ](filtered|smoothed|interpolated|analysis|predictions)"
    r"|\.(csv|tsv|txt|json|h5|hdf5|npy|npz|pkl|mat|slp|nwb|c3d|trc|bvh|parquet|gz|mp4|avi|mov)"
    r")+$"
)


class Origin(NamedTuple):
    """An interval of a recording.

    Attributes:
        name: The recording's path within its dataset.
        keys: Digests of the recording. Two recordings with a common key are the same.
        first_frame: The recording's first frame number.
        start: The first frame number of the interval. In a table with a label column, its row.
        end: The exclusive end.
        track: The person, or None for all persons.
    """

    name: str
    keys: Sequence[str]
    first_frame: int
    start: int
    end: int
    track: str | None = None


def get_recording_name(name: str) -> str:
    """The name that files of one recording share, such as ``a.h5`` and ``a_filtered.csv``."""
    return _DERIVED_SUFFIX.sub("", normalize_name(name))


def compute_recording_keys(path: Path, coordinates: np.ndarray | None = None) -> list[str]:
    """Digests that survive editing the file, renaming it, and converting it to another format."""
    content_hash = hashlib.sha256()
    for file_path in list_visible_files(path) if path.is_dir() else [path]:
        with file_path.open("rb") as file:
            hashlib.file_digest(file, lambda: content_hash)
    contents: list[str | bytes] = [
        get_recording_name(path.resolve().as_posix()),
        content_hash.digest(),
    ]
    if coordinates is not None:
        contents.append(coordinates.tobytes())
    return list(map(compute_digest, contents))
