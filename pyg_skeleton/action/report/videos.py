"""Finding the video of a recording, for a relative link from the report."""

import os
from collections import defaultdict
from functools import cache
from pathlib import Path
from urllib.parse import quote

from pyg_skeleton.datasets.origins import get_recording_name
from pyg_skeleton.video.decoding import is_video
from pyg_skeleton.video.pose_file import find_video


class VideoFinder:
    """Finds the video that a recording came from, or one of its name beside it or the report.

    Args:
        report_directory: Only videos below it are linked, so that no link has a machine's path.
        recording_paths: All recordings. A name that several of them have matches no video beside
            the report.

    Attributes:
        unlinked: The videos that were found outside of ``report_directory``.
    """

    def __init__(self, report_directory: Path, recording_paths: set[Path]) -> None:
        self.unlinked: set[Path] = set()
        self._report_directory = _make_absolute(report_directory)
        self._index_videos = cache(_index_videos)
        self._directories = defaultdict(set)
        for path in recording_paths:
            self._directories[_get_key(path)].add(path.parent)

    def find_url(self, recording_path: Path) -> str | None:
        """Return the relative URL of the recording's video, if there is one."""
        key = _get_key(recording_path)
        directories = [_make_absolute(recording_path.parent)]
        if len(self._directories[key]) == 1:
            directories.append(self._report_directory)
        matches = (self._index_videos(directory).get(key) for directory in directories)
        videos = [_make_absolute(path) for path in (find_video(recording_path), *matches) if path]
        for video in videos:
            if video.is_relative_to(self._report_directory):
                return quote(os.fsencode(video.relative_to(self._report_directory).as_posix()))
        self.unlinked.update(videos)
        return None

    def list_notes(self) -> list[str]:
        if not self.unlinked:
            return []
        return [
            f"Videos not linked, as they are outside the report's directory: {len(self.unlinked)}."
        ]


def _index_videos(directory: Path) -> dict[str, Path]:
    """Of several videos of one recording, an .mp4 has priority, since every browser plays it."""
    paths = sorted(directory.glob("*"), key=lambda path: (path.suffix.lower() == ".mp4", path))
    return {_get_key(path): path for path in paths if is_video(path)}


def _get_key(path: Path) -> str:
    return get_recording_name(path.stem if is_video(path) else path.name)


def _make_absolute(path: Path) -> Path:
    """Unlike ``resolve``, this follows no symbolic link, as a browser does not."""
    return Path(os.path.normpath(path.absolute()))
