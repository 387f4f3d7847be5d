"""Matching the video names in annotations to pose files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path, PureWindowsPath

from pyg_skeleton.datasets.origins import get_recording_name
from pyg_skeleton.errors import InputError
from pyg_skeleton.io.annotations.observation import Media, Observation
from pyg_skeleton.video.decoding import VIDEO_SUFFIXES

VIDEO_SUFFIX = re.compile(
    f"({'|'.join(map(re.escape, sorted(VIDEO_SUFFIXES | {'.wav'})))})$", re.IGNORECASE
)

# SLEAP prefixes the project's name and the video's index.
_SLEAP_PREFIX = re.compile(r"^.+\.\d{3}_")
_CONTENT_SUFFIX = re.compile(r"[-_. ](labels?|annotations?|boris|events|poses?|keypoints)$")


class PoseIndex:
    """The pose files of a directory, by the name of their video."""

    def __init__(self, directory: Path, paths: Iterable[Path]) -> None:
        self.directory = directory
        self.paths = list(paths)
        self._paths_by_key: dict[str, list[Path]] = defaultdict(list)
        for path in self.paths:
            key = _get_key(path.name)
            for name in {key, _SLEAP_PREFIX.sub("", key)}:
                self._paths_by_key[name].append(path)

    def find_paths(self, media: Media) -> list[Path]:
        # PureWindowsPath accepts both separators.
        return self._paths_by_key.get(_get_key(PureWindowsPath(media.name).name), [])

    def match(self, observation: Observation) -> tuple[Path, Media]:
        """The pose file of the first of ``observation.media`` that has any."""
        for media in observation.media:
            if paths := self.find_paths(media):
                return self._select_path(paths, PureWindowsPath(media.name), observation), media
        name = PureWindowsPath(observation.media[0].name).name
        similar_keys = get_close_matches(_get_key(name), self._paths_by_key, n=1)
        hint = (
            f" (the closest is {self._paths_by_key[similar_keys[0]][0].name})"
            if similar_keys
            else ""
        )
        raise InputError(
            f"{observation}: no pose file in {self.directory} is named after {name!r}{hint}; "
            "rename it, or set pose_directory (--pose_directory)"
        )

    def _select_path(
        self, paths: Sequence[Path], media_path: PureWindowsPath, observation: Observation
    ) -> Path:
        def rank_path(path: Path) -> tuple[bool, int, bool]:
            is_named_exactly = path.name == media_path.name
            parents = path.absolute().parent.as_posix().lower().split("/")[::-1]
            media_parents = media_path.parent.as_posix().lower().split("/")[::-1]
            is_equal = [a == b for a, b in zip(parents, media_parents, strict=False)]
            common_count = [*is_equal, False].index(False)
            return is_named_exactly, common_count, path.parent == observation.path.parent

        best_rank = max(map(rank_path, paths))
        paths = [path for path in paths if rank_path(path) == best_rank]
        # DeepLabCut writes a filtered copy beside the original.
        originals = {path.with_name(path.name.replace("_filtered.", ".")) for path in paths}
        paths = [path for path in paths if path in originals] if originals <= set(paths) else paths
        if len(paths) > 1:
            names = " and ".join(path.relative_to(self.directory).as_posix() for path in paths[:3])
            raise InputError(
                f"{observation}: {media_path.name!r} matches {names}; keep one of them in "
                "pose_directory"
            )
        return paths[0]


def _get_key(file_name: str) -> str:
    return _CONTENT_SUFFIX.sub("", get_recording_name(VIDEO_SUFFIX.sub("", file_name)))
