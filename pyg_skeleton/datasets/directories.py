"""Finding the recordings and the layout file in a directory."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations
from pathlib import Path

from pyg_skeleton.datasets.origins import get_recording_name
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import PathLike, list_data_files, read_header_bytes
from pyg_skeleton.io.annotations.split_names import check_split_names, parse_split
from pyg_skeleton.io.formats.frames import filter_frame_files, group_by_directory
from pyg_skeleton.io.read import has_registered_reader
from pyg_skeleton.video.decoding import VIDEO_SUFFIXES, is_video
from pyg_skeleton.video.pose_file import find_video

# Sidecar files that commonly accompany pose files. A registered reader overrides this list.
_IGNORED_SUFFIXES = {
    *VIDEO_SUFFIXES,
    *(".gif", ".jpg", ".jpeg", ".png", ".bmp"),
    *(".md", ".pdf", ".docx", ".xlsx", ".yaml", ".yml", ".log", ".py", ".ipynb", ".pickle", ".zip"),
}
# Tools write one result in several formats. The first of these is read.
_DUPLICATE_SUFFIXES = (".csv", ".h5", ".trc", ".c3d", ".nwb")
# The start of a file that `pyg-skeleton predict --out` wrote.
_RESULTS_HEADER = re.compile(
    rb'file(,person,(rank|start|target),|\r?\n$)|{\s*"(predictions|segments)": \[(\]|\s*{\s*"file")'
)
_JOINTS_KEY = re.compile(rb"""^[\s{]*["']?joints["']?\s*:""", re.IGNORECASE | re.MULTILINE)


def find_clips(
    directory: Path, in_classes: bool = True, with_videos: bool = False
) -> tuple[list[Path], list[Path]]:
    """The pose files and frame directories below ``directory``, and the ignored files.

    If ``in_classes`` is set, files next to the class directories are ignored too. Videos
    without a pose file are clips if ``with_videos`` is set, or if there are no pose files at all.
    """
    files = list_data_files(directory)
    groups = group_by_directory(files)
    if in_classes and len(groups) > 1:
        groups.pop(directory, None)
    clips = []
    used_files = set()
    for parent, siblings in groups.items():
        frame_files = filter_frame_files(siblings)
        pose_files = frame_files or _filter_pose_files(siblings)
        clips += [parent] if frame_files else pose_files
        used_files.update(pose_files)
    if with_videos or not clips:
        videos = _filter_unextracted_videos(chain.from_iterable(groups.values()), clips)
        clips += videos
        used_files.update(videos)
    ignored_files = [path for path in files if path not in used_files and not _is_layout_file(path)]
    return sorted(clips), ignored_files


def iterate_input_files(sources: Iterable[PathLike]) -> Iterator[Path]:
    """Yields the files that are read for ``sources``, which are recordings or directories."""
    for path in map(Path, sources):
        if path.is_dir():
            _, ignored_files = find_clips(path, in_classes=False)
            other_files = [file for file in ignored_files if not is_video(file)]
            yield from set(list_data_files(path)).difference(other_files)
        else:
            yield path


def find_layout_file(directory: Path) -> Path | None:
    """The layout file directly in ``directory``, if there is one."""
    paths = sorted(filter(_is_layout_file, directory.glob("[!.]*")))
    if len(paths) > 1:
        names = ", ".join(path.name for path in paths)
        raise InputError(f"{directory} has several layout files; set layout to one of {names}")
    return paths[0] if paths else None


def check_split_directories(relative_paths: Sequence[Path]) -> None:
    """Raises if a split would be read as a class, or if a recording's files are in two splits."""
    names = sorted({path.parts[0] for path in relative_paths})
    check_split_names(names)
    other_names = [name for name in names if not parse_split(name)]
    if other_names and "train" in map(parse_split, names):
        raise InputError(
            f"{other_names[0]}/ is next to the training split but is not a split; rename it to val "
            "or test, or move it into a split"
        )
    # Equal names in two splits are usually unrelated, unlike a name and one derived from it.
    stems: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for split, *parts in (path.parts for path in relative_paths):
        if parse_split(split) and parts:
            stem = Path(*parts).with_suffix("").as_posix()
            stems[get_recording_name(stem)][split].add(stem.casefold())
    for stems_by_split in stems.values():
        for (split, first), (other_split, second) in combinations(stems_by_split.items(), 2):
            if first.isdisjoint(second):
                raise InputError(
                    f"{split}/{min(first)} and {other_split}/{min(second)} are files of one "
                    "recording; move them into one split"
                )


def _filter_pose_files(files: Sequence[Path]) -> list[Path]:
    candidates = {path: path.suffix.lower() for path in files if not _is_sidecar(path)}
    formats = {(path.stem, suffix) for path, suffix in candidates.items()}
    has_exports = set(candidates.values()) != {".slp"}

    def is_duplicate(path: Path, suffix: str) -> bool:
        if suffix not in _DUPLICATE_SUFFIXES:
            # A SLEAP project beside its exports.
            return suffix == ".slp" and has_exports and not has_registered_reader(path)
        preferred_suffixes = _DUPLICATE_SUFFIXES[: _DUPLICATE_SUFFIXES.index(suffix)]
        return any((path.stem, preferred) in formats for preferred in preferred_suffixes)

    return [path for path, suffix in candidates.items() if not is_duplicate(path, suffix)]


def _filter_unextracted_videos(files: Iterable[Path], clips: Sequence[Path]) -> list[Path]:
    """The videos among ``files`` that none of ``clips`` is named after or was extracted from."""
    names = {path.with_suffix("") for path in clips}
    videos = [path for path in files if is_video(path) and path.with_suffix("") not in names]
    sources = {video.resolve() for video in map(find_video, clips if videos else ()) if video}
    return [video for video in videos if video.resolve() not in sources]


def _is_sidecar(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in (".csv", ".json") and path.is_file():
        return _is_layout_file(path) or bool(_RESULTS_HEADER.match(read_header_bytes(path)))
    return suffix in _IGNORED_SUFFIXES and not has_registered_reader(path)


def _is_layout_file(path: Path) -> bool:
    # A recording in JSON may have a "joints" key too, so there the name decides.
    is_json = path.name.lower().endswith(("layout.json", "skeleton.json"))
    if not path.is_file() or not (is_json or path.suffix.lower() in (".yaml", ".yml")):
        return False
    header = read_header_bytes(path)
    if is_json:
        return b'"joints"' in header and b'"bones"' in header
    return bool(_JOINTS_KEY.search(header))
