"""Variable-length clips in one memory-mapped file, and the on-disk cache of such stores."""

import hashlib
import json
import math
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from pyg_skeleton.data import SkeletonData, TimeAxis
from pyg_skeleton.data.attributes import NO_LABEL, get_extra_attributes, get_target, is_class_index
from pyg_skeleton.datasets.serialization import deserialize_attributes, serialize_attributes
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import get_cache_directory, write_atomically, write_json
from pyg_skeleton.layout import Layout

_DATA_FILE = "clips.bin"
_INDEX_FILE = "index.json"


def compute_digest(content: bytes | str) -> str:
    """The first 16 hexadecimal digits of the SHA-256. Runs store these, so it must not change."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:16]


class Entry(NamedTuple):
    """A clip's record in the index."""

    sample: Sequence[Any]  # The fields of a `Sample`.
    persons: int
    frames: int
    num_visible_joints: int
    fps: float | None
    y: int  # The class index; -1 without a label or with another kind of target.
    digest: str
    track_names: Sequence[str]
    image_size: Sequence[int]
    num_bytes: int
    first_frame: int
    start_time: float | None
    frame_numbers: Sequence[int]
    frame_origin: int

    @property
    def time_axis(self) -> TimeAxis:
        frame_numbers = tuple(self.frame_numbers)
        return TimeAxis(self.first_frame, self.start_time, frame_numbers, self.frame_origin)


class PackedClip(NamedTuple):
    """A serialized clip: float32 ``[M, T, V, C + 1]`` with the score last, then its attributes."""

    entry: Entry
    content: bytes
    layout: Layout
    num_coords: int


def pack_clip(clip: SkeletonData, sample: Sequence[Any], diagnostics: Counter[str]) -> PackedClip:
    x, score = (tensor.float().numpy(force=True) for tensor in clip.poses())
    attributes = get_extra_attributes(clip)
    y = get_target(clip)
    if not is_class_index(y):
        attributes["y"] = y
    content = np.concatenate([x, score[..., None]], axis=-1).tobytes()
    content += serialize_attributes(attributes, diagnostics)
    fps = float(clip.fps)
    entry = Entry(
        sample=sample,
        persons=clip.num_persons,
        frames=clip.num_frames,
        num_visible_joints=int(np.count_nonzero(score)),
        fps=None if math.isnan(fps) else fps,
        y=int(y) if is_class_index(y) else NO_LABEL,
        digest=compute_digest(x.tobytes()),
        track_names=clip.track_names,
        image_size=clip.image_size,
        num_bytes=len(content),
        **vars(clip.time_axis),
    )
    return PackedClip(entry, content, clip.layout, clip.num_coords)


# Yields the clips, and adds its diagnostics to the counter.
Producer = Callable[[Counter[str]], Iterable[PackedClip]]


class ClipStore:
    """Packed clips, concatenated in one file.

    Attributes:
        entries: The index.
        diagnostics: Counts of the values dropped and assumptions made while reading the clips.
    """

    def __init__(self, file: Path | IO[bytes], index: dict[str, Any]) -> None:
        self.layout = Layout.from_dict(index["layout"])
        self.num_coords: int = index["num_coords"]
        self.entries = [Entry(*entry) for entry in index["entries"]]
        self.diagnostics: Counter[str] = Counter(index["diagnostics"])
        self._offsets = list(accumulate((entry.num_bytes for entry in self.entries), initial=0))
        self._path = file if isinstance(file, Path) else None
        self._buffer = np.memmap(file, np.uint8, "r", shape=self._offsets[-1])

    @classmethod
    def build_temporary(cls, produce: Producer) -> ClipStore:
        """Builds a store in an anonymous file, which is deleted with the store."""
        with tempfile.TemporaryFile() as file:
            return cls(file, _write_clips(produce, file))

    @classmethod
    def open_cached(cls, name: str, fingerprint: str, produce: Producer) -> ClipStore:
        """Opens the store ``name``, rebuilding it unless it was built with this ``fingerprint``."""
        store_directory = get_cache_directory() / compute_digest(name)
        data_path = store_directory / compute_digest(fingerprint) / _DATA_FILE
        index_path = data_path.with_name(_INDEX_FILE)
        store_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(store_directory.with_suffix(".lock")):
            try:
                return cls(data_path, json.loads(index_path.read_bytes()))
            except OSError, ValueError, KeyError, TypeError:  # Absent, stale or corrupt.
                shutil.rmtree(store_directory, ignore_errors=True)
            with write_atomically(data_path) as temporary_path, temporary_path.open("wb") as file:
                index = _write_clips(produce, file)
            # The index is written last, because it marks the store as complete.
            write_json(index_path, index, indent=None)
            return cls(data_path, index)

    def __len__(self) -> int:
        return len(self.entries)

    def load_poses(self, index: int) -> Tensor:
        """Copies a clip's ``[M, T, V, C + 1]`` coordinates and scores from the store."""
        entry = self.entries[index]
        shape = entry.persons, entry.frames, self.layout.num_joints, self.num_coords + 1
        poses = np.ndarray(shape, np.float32, self._buffer, self._offsets[index])
        return torch.from_numpy(poses.copy())

    def load_clip(self, index: int, label: int, sample_id: str) -> SkeletonData:
        """Copies a clip from the store. A ``label`` other than -1 replaces the stored target."""
        entry = self.entries[index]
        poses = self.load_poses(index)
        clip = SkeletonData.from_poses(
            poses[..., :-1], poses[..., -1], self.layout, label, entry.fps, sample_id
        )
        clip.track_names = tuple(entry.track_names)
        clip.image_size = tuple(entry.image_size)
        clip.time_axis = entry.time_axis
        if entry.num_bytes > poses.nbytes:
            content = self._buffer[self._offsets[index] + poses.nbytes : self._offsets[index + 1]]
            attributes = deserialize_attributes(content.tobytes())
            if label != NO_LABEL:
                attributes.pop("y", None)
            clip.update(attributes)
        return clip

    def __getstate__(self) -> dict[str, Any]:
        # A worker process maps the file again instead of receiving a copy of it.
        return vars(self) | ({"_buffer": None} if self._path else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._path:
            self._buffer = np.memmap(self._path, np.uint8, "r")


def _write_clips(produce: Producer, file: IO[bytes]) -> dict[str, Any]:
    """Appends the clips to ``file`` one at a time, and returns the index."""
    diagnostics: Counter[str] = Counter()
    first = None
    entries = []
    for clip in produce(diagnostics):
        first = first or clip
        if not first.layout.matches(clip.layout) or first.num_coords != clip.num_coords:
            raise InputError(
                "all clips must have the same layout and number of coordinates, but "
                f"{_format_clip(first)} and {_format_clip(clip)}; set layout"
            )
        file.write(clip.content)
        entries.append(clip.entry)
    if first is None:
        raise InputError("a dataset needs at least one clip")
    file.flush()
    return {
        "layout": first.layout.to_dict(),
        "num_coords": first.num_coords,
        "entries": entries,
        "diagnostics": +diagnostics,
    }


def _format_clip(clip: PackedClip) -> str:
    return f"{clip.entry.sample[0]} is {clip.num_coords}-D with {clip.layout}"
