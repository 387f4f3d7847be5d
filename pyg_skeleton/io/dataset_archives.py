"""Files that contain a whole dataset: pyskl pickles, ST-GCN arrays and CTR-GCN archives."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.formats import pyskl
from pyg_skeleton.io.formats.arrays import parse_array, parse_channels_first, strip_padding
from pyg_skeleton.io.formats.kinetics_arrays import infer_centered_y_sign, restore_image_coordinates
from pyg_skeleton.io.numpy_files import ZIP_MAGIC, load_npy, open_npz, read_npz_array
from pyg_skeleton.io.pickles import is_pickle, load_pickle
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.validation import SEQUENCE, check_items, check_numeric
from pyg_skeleton.recipes import Reading


class ArchiveMember(NamedTuple):
    """A clip in an archive. ``splits`` are the archive's own split names, such as ``xsub_val``."""

    name: str
    label: object
    splits: list[str]
    load: Callable[[], Recording]


class DatasetArchive(NamedTuple):
    files: list[Path]
    list_members: Callable[[Reading], list[ArchiveMember]]


class _ArrayFiles(NamedTuple):
    data: Path
    labels: Path


def find_archive(path: Path, header: bytes) -> DatasetArchive | None:
    """The archive at ``path``, a file or a directory of ST-GCN arrays, or None."""
    if array_files := _find_stgcn_files(path):
        files = [file for pair in array_files.values() for file in pair]
        return DatasetArchive(files, partial(_list_stgcn_members, array_files))
    if header.startswith(ZIP_MAGIC) and b"x_t" in header[:60]:
        return DatasetArchive([path], partial(_list_ctrgcn_members, path))
    if header and is_pickle(path, header):
        return DatasetArchive([path], partial(_list_pyskl_members, path))
    return None


def _list_pyskl_members(path: Path, options: Reading) -> list[ArchiveMember]:
    content = load_pickle(path)
    annotations = pyskl.get_annotations(content)
    names_by_split = pyskl.get_splits(content)
    members = []
    for i, annotation in enumerate(annotations):
        name = str(annotation.get("frame_dir", annotation.get("filename", i)))
        splits = [split for split, names in names_by_split.items() if name in names]
        load = partial(pyskl.parse_annotation, annotation, options)
        members.append(ArchiveMember(name, annotation.get("label"), splits, load))
    return members


def _find_stgcn_files(path: Path) -> dict[str, _ArrayFiles]:
    """Each split's files in the directory ``path``, or those of the split of the array ``path``."""
    files = {}
    directory = path if path.is_dir() else path.parent
    for label_path in sorted(directory.glob("*_label.pkl")):
        split = label_path.name.removesuffix("_label.pkl")
        if path.is_dir():
            candidates = [path / f"{split}_data.npy", path / f"{split}_data_joint.npy"]
        else:
            candidates = [path] if path.name.startswith(f"{split}_data") else []
        if data_path := next(filter(Path.is_file, candidates), None):
            files[split] = _ArrayFiles(data_path, label_path)
    return files


def _list_stgcn_members(files: Mapping[str, _ArrayFiles], options: Reading) -> list[ArchiveMember]:
    members = []
    for split, (data_path, label_path) in files.items():
        if data_path.stem.endswith(("_bone", "_motion")):
            raise InputError(
                f"{data_path.name} contains a derived stream, not poses; use {split}_data_joint.npy"
            )
        array = load_npy(data_path)
        content = load_pickle(label_path)
        if isinstance(content, np.ndarray):
            content = content.tolist()
        names, labels = check_items(label_path.name, content, (*SEQUENCE, np.ndarray))
        if array.ndim != 5 or not (len(array),) == np.shape(names)[:1] == np.shape(labels)[:1]:
            raise InputError(
                f"{data_path.name} must have shape [N, C, T, V, M] with one name and label per "
                f"clip in {label_path.name}, got {list(array.shape)}"
            )
        y_sign = infer_centered_y_sign(array, data_path.name, options.up)
        for name, label, sample in zip(names, labels, array, strict=True):
            load = partial(_parse_stgcn_sample, sample, y_sign, options)
            members.append(ArchiveMember(Path(str(name)).stem, label, [split], load))
    return members


def _parse_stgcn_sample(sample: np.ndarray, y_sign: int | None, options: Reading) -> Recording:
    recording = parse_channels_first(sample, options)
    # 2s-AGCN centers 3-D clips on a joint, which is then exactly 0.
    recording.zero_is_missing = recording.x.shape[-1] == 2
    return restore_image_coordinates(recording, y_sign, options.up)


def _list_ctrgcn_members(path: Path, options: Reading) -> list[ArchiveMember]:
    members = []
    with open_npz(path, is_dataset=True) as archive:
        for split in ("train", "test"):
            x = check_numeric(f"x_{split}", read_npz_array(archive, f"x_{split}"))
            y = check_numeric(f"y_{split}", read_npz_array(archive, f"y_{split}"))
            if not x.ndim or x.shape[:1] != y.shape[:1]:
                raise InputError(
                    f"x_{split} and y_{split} must have equal lengths, got {x.shape} and {y.shape}"
                )
            for i, (sample, target) in enumerate(zip(x, y, strict=True)):
                label = target.argmax() if target.ndim else target
                load = partial(_parse_ctrgcn_sample, sample, options)
                members.append(ArchiveMember(f"{split}_{i}", label, [split], load))
    return members


def _parse_ctrgcn_sample(sample: np.ndarray, options: Reading) -> Recording:
    x = strip_padding(sample.reshape(*sample.shape[:1], 2, 25, 3).swapaxes(0, 1))
    # Some releases fill the second person slot with a copy of the first person.
    if np.array_equal(x[0], x[1]):
        x = x[:1]
    # The spine is the origin, so it is exactly 0 in the first frame.
    return parse_array(x, options, layout="ntu", zero_is_missing=False)
