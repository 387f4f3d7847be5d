"""The pose file that extraction writes: a NumPy archive with a JSON description of its source."""

import json
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import numpy as np

from pyg_skeleton.files import PathLike, convert_parse_errors, write_atomically
from pyg_skeleton.recipes.reading import VIDEO_OPTIONS, Reading
from pyg_skeleton.video.decoding import is_video

POSE_SUFFIX = ".npz"

_METADATA_PREFIX = b"pyg-skeleton poses\n"


def write_pose_file(
    path: Path, video: Path, arrays: dict[str, Any], metadata: dict[str, Any]
) -> None:
    """Writes ``arrays``. The archive's comment holds ``metadata`` and the video's relative path."""
    video_name = Path(os.path.relpath(video.absolute(), path.parent.resolve())).as_posix()
    with write_atomically(path) as temporary_path:
        with temporary_path.open("wb") as file:
            np.savez(file, **arrays)
        with ZipFile(temporary_path, "a") as archive:
            content = json.dumps({"video": video_name, **metadata})
            archive.comment = _METADATA_PREFIX + content.encode()


def read_metadata(path: Path) -> dict[str, Any] | None:
    """The metadata of a pose file that extraction wrote, or None for any other path."""
    if not is_zipfile(path):
        return None
    with convert_parse_errors("NumPy archive"), ZipFile(path) as archive:
        if not archive.comment.startswith(_METADATA_PREFIX):
            return None
        return dict(json.loads(archive.comment.removeprefix(_METADATA_PREFIX)))


def add_extraction_options(options: Reading, recordings: Iterable[Path]) -> Reading:
    """Returns ``options`` with the estimator that extracted all ``recordings``, if there is one."""
    shared_options = None
    for path in () if options.estimator else recordings:
        file_options = (read_metadata(path) or {}).get("options")
        if not isinstance(file_options, dict) or shared_options not in (None, file_options):
            return options
        shared_options = file_options
    if shared_options is None:
        return options
    changes: dict[str, Any] = {name: shared_options.get(name) for name in VIDEO_OPTIONS}
    return replace(options, **changes)


def find_video(recording: PathLike) -> Path | None:
    """The video of a recording: the recording itself, or the video it was extracted from.

    Returns None if the pose file names no video, or if that no longer exists.
    """
    path = Path(recording)
    if metadata := read_metadata(path):
        path = Path(os.path.normpath(path.resolve().parent / str(metadata.get("video"))))
    return path if is_video(path) and path.is_file() else None
