"""Opening files, arrays and clips on a run's layout and in its coordinate convention."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_skeleton.action.inference.convention import (
    Convention,
    create_unit_vector,
    find_nearest_direction,
)
from pyg_skeleton.data import SkeletonData
from pyg_skeleton.data.axes import STANDARD_UP, convert_axes, convert_up_axis
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.datasets.directories import find_clips
from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.files import PathLike
from pyg_skeleton.io.formats.arrays import parse_array
from pyg_skeleton.io.read import log_diagnostics, read_array, read_tracks, read_with_diagnostics
from pyg_skeleton.io.to_clip import to_tracks
from pyg_skeleton.layout import Layout
from pyg_skeleton.models.base import check_clip
from pyg_skeleton.recipes import Reading

type ClipLike = SkeletonData | PathLike | np.ndarray | Tensor

_CLIP_OPTIONS = ("up", "flip_z", "image_size", "fps")
_DEFAULT_OPTIONS = Reading()


@dataclass
class InputOpener:
    """Turns the input of a prediction into raw clips like those that the run was trained on.

    Files and arrays are read with :attr:`options`. A clip has already been read, so only
    ``overrides`` apply to it.

    Attributes:
        layout: The model's layout.
        num_coords: The model's number of coordinates.
        convention: That of the run's training clips.
        run_options: The run's reading options.
        overrides: The caller's reading options. An explicit ``up`` is not checked.
        has_converted_clips: Whether the caller has read the clips with :attr:`options`.
    """

    layout: Layout
    num_coords: int
    convention: Convention
    run_options: Reading
    overrides: Mapping[str, Any] = field(default_factory=dict)
    has_converted_clips: bool = False

    def __post_init__(self) -> None:
        self.overrides = {key: value for key, value in self.overrides.items() if value is not None}

    @cached_property
    def options(self) -> Reading:
        return self.run_options.with_overrides(self.overrides)

    def open_clip(self, source: ClipLike, allow_empty: bool = False) -> SkeletonData:
        """Return ``source`` as one dense clip."""
        clip, options = self._read_clip(source)
        with add_error_context(clip.sample_id or "the clip"):
            source_layout = clip.layout
            clip = clip.to_layout(self.layout)
            x, score = clip.poses()
            converted = self.convert_poses(x, score, source_layout, clip.image_size, options)
            self.check_up_axis(converted, score, options)
            self.convention.check_body_size(converted, score)
            if not (clip.num_persons or allow_empty):
                raise InputError("no person detected in any frame")
        return clip if converted is x else clip.with_poses(converted, score)

    def open_tracks(self, source: ClipLike | Tracks) -> Tracks:
        """Return ``source`` sparsely, so that ``max_persons`` limits only simultaneous persons."""
        if isinstance(source, SkeletonData):
            return Tracks.from_clip(self.open_clip(source, allow_empty=True))
        options = self.options
        if isinstance(source, Tracks):
            name = source.sample_id
            tracks = source
        elif isinstance(source, np.ndarray | Tensor):
            name = "the array"
            tracks = to_tracks(parse_array(_to_numpy(source), options), self.layout, options)
        else:
            name = str(source)
            tracks, recording = read_tracks(Path(source), self.layout, options)
            log_diagnostics(source, recording)
        x = torch.from_numpy(tracks.x)[None]
        score = torch.from_numpy(tracks.score)[None]
        with add_error_context(name):
            x = self.convert_poses(x, score, self.layout, tracks.image_size, options)
            self.check_up_axis(x, score, options)
        return replace(tracks, x=x[0].numpy())

    def convert_poses(
        self, x: Tensor, score: Tensor, layout: Layout, image_size: Sequence[int], options: Reading
    ) -> Tensor:
        """Convert ``x [M, T, V, C]``, read with ``options`` on ``layout``, to the run's convention."""
        standard_up = STANDARD_UP[x.size(-1)]
        if (self.num_coords, x.size(-1)) == (2, 3) and layout.name.startswith("mediapipe"):
            x = x[..., :2]  # MediaPipe's image coordinates.
        check_clip(self.layout, self.num_coords, self.layout, x.size(-1))
        x = self.convention.convert_units(x, score, image_size)
        return convert_up_axis(x, standard_up, self.convention.up) if options.up else x

    def check_up_axis(self, x: Tensor, score: Tensor, options: Reading) -> None:
        """Raise ``InputError`` if the result of :meth:`convert_poses` has another up axis."""
        if "up" in self.overrides:
            return
        direction = self.convention.find_conflicting_up(x, score, self.layout)
        if direction is None:
            return
        # The message refers to the axes before `options` were applied.
        vector = create_unit_vector(direction, x.size(-1))
        vector[2:] *= -1 if options.flip_z else 1
        actual = find_nearest_direction(convert_up_axis(vector, None, options.up))
        expected = options.up or self.convention.up
        hint = " (add flip_z=True if they were rotated, not mirrored)" if x.size(-1) == 3 else ""
        raise InputError(
            f"the up axis of the poses is {actual}, but the run expects {expected}; set "
            f"up={actual!r} (--up={actual}) to convert them{hint}, or up={expected!r} if the "
            "persons are not upright"
        )

    def _read_clip(self, source: ClipLike) -> tuple[SkeletonData, Reading]:
        """Return the clip, and the options that have been applied to it."""
        if isinstance(source, np.ndarray | Tensor):
            return read_array(_to_numpy(source), self.layout, self.options), self.options
        if not isinstance(source, SkeletonData):
            clip, recording = read_with_diagnostics(Path(source), self.layout, self.options)
            log_diagnostics(source, recording)
            clip.sample_id = str(source)
            return clip, self.options
        if self.has_converted_clips:
            return source, self.options
        if not self.overrides:
            return source, _DEFAULT_OPTIONS
        check_option_names(self.overrides, _CLIP_OPTIONS, "a clip, which has already been read")
        options = Reading(**self.overrides)
        x, score = source.poses()
        clip = source.with_poses(convert_axes(x, options.up, options.flip_z), score)
        clip.image_size = tuple(options.image_size or clip.image_size)
        clip.fps = torch.tensor([float(options.fps or clip.fps)])
        return clip, options


def check_option_names(options: Iterable[str], valid_names: Sequence[str], subject: str) -> None:
    """Raise ``InputError`` for a reading option that would have no effect on ``subject``."""
    for name in options:
        if name not in valid_names:
            raise InputError(
                f"{name} does not apply to {subject}; the options are {', '.join(valid_names)}"
            )


def expand_sources(
    sources: ClipLike | Iterable[ClipLike], with_videos: bool = False
) -> tuple[Iterable[ClipLike], bool]:
    """Return the clips with directories expanded, and whether ``sources`` is a single clip."""
    if isinstance(sources, SkeletonData | str | os.PathLike | np.ndarray | Tensor):
        clips = _expand_directory(sources, with_videos)
        return clips, clips[0] is sources
    return (clip for source in sources for clip in _expand_directory(source, with_videos)), False


def split_persons(clips: Iterable[SkeletonData], names: list[str]) -> Iterator[SkeletonData]:
    """Yield a clip for each person, and append the person's name to ``names``."""
    for clip in clips:
        x, score = clip.poses()
        names += clip.person_names
        yield from map(clip.with_poses, x.split(1), score.split(1), strict=True)


def _expand_directory(source: Any, with_videos: bool) -> Sequence[ClipLike]:
    """Return the clips in a directory. Any other source, or a directory of frames, is one clip."""
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        paths, _ = find_clips(Path(source), in_classes=False, with_videos=with_videos)
        if paths and paths != [Path(source)]:
            return paths
    return [source]


def _to_numpy(array: np.ndarray | Tensor) -> np.ndarray:
    return array.float().numpy(force=True) if isinstance(array, Tensor) else array
