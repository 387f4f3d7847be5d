"""The built-in formats, in order of detection.

A reader is selected by the file's first bytes. Formats that share a container (JSON, HDF5 or a
table) are then distinguished by the structure of the decoded content.
"""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pyg_skeleton.data import SkeletonData
from pyg_skeleton.errors import InputError
from pyg_skeleton.io.annotations.manifest import find_manifest_header
from pyg_skeleton.io.formats import (
    arrays,
    bvh,
    c3d,
    coco,
    deeplabcut,
    extracted,
    frames,
    kinetics,
    kinetics_arrays,
    landmark_json,
    mmpose,
    ntu,
    nw_ucla,
    nwb,
    openpose,
    pyskl,
    sleap,
    sleap_labels,
    sleap_table,
    tables,
    trc,
    utd_mhad,
    yolo,
)
from pyg_skeleton.io.hdf5 import HDF5_MAGIC, open_hdf5
from pyg_skeleton.io.numpy_files import NPY_MAGIC, ZIP_MAGIC
from pyg_skeleton.io.pickles import is_pickle
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.rows import GZIP_MAGIC, UTF16_BOMS, read_leading_rows
from pyg_skeleton.layout import Layout
from pyg_skeleton.recipes import Reading


class Reader(NamedTuple):
    name: str
    matches: Callable[[Path, bytes], bool]
    parse: Callable[[Path, Layout | None, Reading], Recording | SkeletonData]


class _ContentFormat(NamedTuple):
    matches: Callable[[Any], bool]
    parse: Callable[[Any], Recording]


_JSON_FORMATS = [
    _ContentFormat(nw_ucla.matches_json, nw_ucla.parse_json),
    _ContentFormat(kinetics.matches_json, kinetics.parse_json),
    _ContentFormat(mmpose.matches_json, mmpose.parse_json),
    _ContentFormat(coco.matches_json, coco.parse_json),
    _ContentFormat(openpose.matches_json, openpose.parse_json),
]
_HDF5_FORMATS = [
    _ContentFormat(sleap.matches_hdf5, sleap.parse_hdf5),
    _ContentFormat(sleap_labels.matches_hdf5, sleap_labels.parse_hdf5),
    _ContentFormat(nwb.matches_hdf5, nwb.parse_hdf5),
    _ContentFormat(deeplabcut.matches_hdf5, deeplabcut.parse_hdf5),
]


def _parse_content(formats: Sequence[_ContentFormat], content: Any) -> Recording | None:
    return next((parse(content) for matches, parse in formats if matches(content)), None)


def _read_json(path: Path, layout: Layout | None, options: Reading) -> Recording:
    content = json.loads(path.read_bytes())
    recording = _parse_content(_JSON_FORMATS, content)
    if recording is None and landmark_json.matches_json(content):
        return landmark_json.parse_json(content, layout, options)
    return recording or frames.parse_json(content)


def _read_hdf5(path: Path, layout: Layout | None, options: Reading) -> Recording:
    with open_hdf5(path) as file:
        recording = _parse_content(_HDF5_FORMATS, file)
    if recording is None:
        raise InputError("not a known format: expected the HDF5 file of DeepLabCut, SLEAP or NWB")
    return recording


def _read_table(path: Path, layout: Layout | None, options: Reading) -> Recording:
    rows = read_leading_rows(path)
    if find_manifest_header(rows) is not None:
        raise InputError("the file is a manifest; open it with SkeletonDataset or --data")
    if deeplabcut.matches_table(rows):
        return deeplabcut.read_table(path, rows)
    if yolo.matches_table(rows):
        return yolo.read_table(path)
    if sleap_table.matches_table(rows) and not options.columns:
        return sleap_table.read_table(path, rows)
    return tables.read_table(path, layout, options)


def _is_json(path: Path, header: bytes) -> bool:
    return bool(re.match(rb"[\xef\xbb\xbf\xff\xfe\x00\s]*[\[{]", header))


def _is_text(path: Path, header: bytes) -> bool:
    return b"\0" not in header or header.startswith(UTF16_BOMS)


def _match_magic(magic: bytes) -> Callable[[Path, bytes], bool]:
    return lambda path, header: header.startswith(magic)


BUILTIN_READERS = [
    Reader("frame directory", lambda path, header: path.is_dir(), frames.read_directory),
    Reader("Kinetics array", kinetics_arrays.is_single_clip, kinetics_arrays.read_single_clip),
    Reader("NumPy array", _match_magic(NPY_MAGIC), arrays.read_npy),
    Reader("extracted poses", extracted.is_pose_file, extracted.read_pose_file),
    Reader("NumPy archive", _match_magic(ZIP_MAGIC), arrays.read_npz),
    Reader("UTD-MHAD", _match_magic(b"MATLAB 5.0"), utd_mhad.read_mat),
    Reader("HDF5", _match_magic(HDF5_MAGIC), _read_hdf5),
    Reader("Parquet", _match_magic(tables.PARQUET_MAGIC), tables.read_parquet),
    Reader("gzipped table", _match_magic(GZIP_MAGIC), _read_table),
    Reader("pickle", is_pickle, pyskl.read_pickle),
    Reader("JSON", _is_json, _read_json),
    Reader("BVH", bvh.is_bvh, bvh.read_bvh),
    Reader("C3D", c3d.is_c3d, c3d.read_c3d),
    Reader("TRC", trc.is_trc, trc.read_trc),
    Reader("NTU skeleton", ntu.is_ntu, ntu.read_ntu),
    Reader("YOLO-pose text", yolo.is_yolo_text, frames.read_single_frame),
    Reader("table", _is_text, _read_table),
]
