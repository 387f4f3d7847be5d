"""Recordings stored frame by frame: OpenPose, AlphaPose, YOLO-pose, and MMPose on images."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.files import READER_ERRORS, list_visible_files, read_header_bytes
from pyg_skeleton.io.formats import arrays, mmpose, openpose, yolo
from pyg_skeleton.io.formats.appended_frames import build_from_appended_poses, drop_duplicate_poses
from pyg_skeleton.io.formats.detections import build_from_detections
from pyg_skeleton.io.recording import ParsedFrame, Recording
from pyg_skeleton.layout import Layout
from pyg_skeleton.limits import check_limit
from pyg_skeleton.recipes import Reading

_FRAME_FILE_NAME = re.compile(
    r"(?P<video>.*?)(?P<number>\d+)(_keypoints(_(?P<camera>\d+))?)?\.(json|txt|npy)", re.IGNORECASE
)
_JSON_FRAME = re.compile(rb'"(people|bodies)"|^\s*\[\s*{\s*"(keypoints"\s*:\s*\[\s*\[|name")')
# An array of OpenPose frames, or an object that maps image names to them.
_JSON_FRAME_COLLECTION = re.compile(rb'\s*(\[|{\s*"[^"]*"\s*:)\s*{\s*"(version|people|bodies)"')


def read_directory(directory: Path, layout: Layout | None, options: Reading) -> Recording:
    paths = _find_frame_files(directory)
    if not paths:
        raise InputError(
            "expected a directory with one file per frame; open a directory of clips as a dataset"
        )
    paths_by_number = _number_frame_files(paths)
    if paths[0].suffix.lower() == ".npy":
        numbers = list(paths_by_number)
        return arrays.read_frame_arrays(list(paths_by_number.values()), numbers, layout, options)
    frames = []
    metadata: dict[str, Any] = {}
    for number, path in paths_by_number.items():
        with add_error_context(path.name, *READER_ERRORS):
            poses, frame_metadata = _read_frame(path, layout, options)
        frames.append((number, poses))
        metadata = metadata | frame_metadata if poses else frame_metadata | metadata
    num_poses = sum(len(poses) for _, poses in frames)
    if paths[0].suffix.lower() == ".txt":
        # YOLO counts from 1, and writes no text file for a frame without detections.
        metadata |= {"first_frame": min(*paths_by_number, 1), "omits_empty_frames": True}
        if len(frames) == 1:  # For a webcam or arrays, it appends every frame to image0.txt.
            return build_from_appended_poses(poses, number, **metadata)
        frames = [(number, drop_duplicate_poses(poses)) for number, poses in frames]
    recording = build_from_detections(frames, **metadata)
    recording.notes["duplicate poses dropped"] += num_poses - sum(len(p) for _, p in frames)
    recording.notes["files of further cameras ignored"] += len(paths) - len(frames)
    return recording


def read_single_frame(path: Path, layout: Layout | None, options: Reading) -> Recording:
    poses, metadata = _read_frame(path, layout, options)
    return build_from_appended_poses(poses, 0, **metadata)


def parse_json(content: Any) -> Recording:
    """Parses the JSON of one frame, or an array of such frames."""
    first_item = content[0] if isinstance(content, list) and content else None
    is_frame_list = isinstance(first_item, list) or openpose.is_frame(first_item)
    frames = list(map(_parse_json_frame, content if is_frame_list else [content]))
    metadata = next((frame_metadata for poses, frame_metadata in frames if poses), frames[0][1])
    return build_from_detections([(i, poses) for i, (poses, _) in enumerate(frames)], **metadata)


def filter_frame_files(files: Sequence[Path]) -> list[Path]:
    """The frame files among one directory's ``files``. Empty if its numbered files are whole clips."""
    numbered_files = [path for path in files if _FRAME_FILE_NAME.fullmatch(path.name)]
    for path in numbered_files:
        if path.suffix.lower() == ".npy":
            return numbered_files if arrays.is_frame_array(path) else []
        header = read_header_bytes(path)
        if header.strip(b" \r\n[]"):  # An empty frame does not identify the format.
            is_json_frame = _JSON_FRAME.search(header) and not _JSON_FRAME_COLLECTION.match(header)
            return numbered_files if is_json_frame or yolo.is_yolo_text(path, header) else []
    return []


def group_by_directory(files: Iterable[Path]) -> dict[Path, list[Path]]:
    groups = defaultdict(list)
    for path in files:
        groups[path.parent].append(path)
    return groups


def _find_frame_files(directory: Path) -> list[Path]:
    """The frame files in ``directory``, or in one subdirectory such as YOLO's ``labels/``."""
    groups = group_by_directory(list_visible_files(directory))
    candidates = list(filter(None, map(filter_frame_files, groups.values())))
    if len(candidates) != 1:
        return []
    [paths] = candidates
    return paths if len(groups) == 1 or directory in paths[0].parents[:2] else []


def _number_frame_files(paths: Sequence[Path]) -> dict[int, Path]:
    """The first camera's files by ascending frame number. OpenPose repeats 3-D joints per camera."""
    matches = {path: match for path in paths if (match := _FRAME_FILE_NAME.fullmatch(path.name))}
    videos = list(dict.fromkeys(match["video"] for match in matches.values()))
    if len(videos) > 1:
        raise InputError(
            f"the directory mixes the frames of {videos[0]} and {videos[1]}; use one directory per "
            "video"
        )
    first_camera = min(match["camera"] or "" for match in matches.values()) or None
    numbered_paths = sorted(
        (int(match["number"]), path)
        for path, match in matches.items()
        if match["camera"] == first_camera
    )
    paths_by_number = dict(numbered_paths)
    if len(paths_by_number) < len(numbered_paths):
        raise InputError("two files have the same frame number")
    return paths_by_number


def _read_frame(path: Path, layout: Layout | None, options: Reading) -> ParsedFrame:
    check_limit("bytes", path.stat().st_size)
    if path.suffix.lower() == ".json" and not yolo.is_yolo_text(path, read_header_bytes(path)):
        return _parse_json_frame(json.loads(path.read_bytes()))
    return yolo.read_text_frame(path, layout, options)


def _parse_json_frame(content: Any) -> ParsedFrame:
    if openpose.is_frame(content):
        return openpose.parse_json_frame(content)
    if isinstance(content, list) and all(_has_keypoints(item) for item in content):
        if content and isinstance(content[0]["keypoints"], dict):
            return yolo.parse_json_frame(content)
        return mmpose.parse_json_frame(content)
    raise InputError("not a known format: the JSON matches none of the formats in docs/formats.md")


def _has_keypoints(item: Any) -> bool:
    return isinstance(item, dict) and "keypoints" in item
