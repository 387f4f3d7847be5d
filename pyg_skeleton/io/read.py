"""Reading a pose file of any registered or built-in format."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np

from pyg_skeleton.data import SkeletonData
from pyg_skeleton.data.attributes import get_extra_attributes, get_target
from pyg_skeleton.data.heap import trim_heap
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.files import READER_ERRORS, PathLike, convert_parse_errors, read_header_bytes
from pyg_skeleton.io.formats.kinetics_arrays import parse_clip
from pyg_skeleton.io.formats.registry import BUILTIN_READERS, Reader
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.to_clip import densify_tracks, to_clip, to_tracks
from pyg_skeleton.layout import Layout, LayoutLike, get_layout
from pyg_skeleton.limits import check_limit
from pyg_skeleton.recipes import Reading
from pyg_skeleton.video.decoding import is_video
from pyg_skeleton.video.extractor import extract_to_cache

log = logging.getLogger(__name__)

registered_readers: dict[str, Reader] = {}


def register_reader(
    name: str,
    recognises: Callable[[Path, bytes], bool],
    parse: Callable[[Path, Layout | None], Recording | SkeletonData],
) -> None:
    """Adds a format to :func:`read` and to all datasets, with priority over the built-in formats.

    Args:
        name: The format's name in messages.
        recognises: Takes a path and the file's first 8 kB, and returns whether to parse the file.
        parse: Takes the path and the requested layout. The reading options are applied to its
            result. For an invalid file, it raises :class:`~pyg_skeleton.InputError`, ``ValueError``,
            ``LookupError``, ``EOFError`` or ``OSError``. Exceptions that indicate a bug, such as
            ``TypeError`` and ``AttributeError``, propagate even with ``skip_bad=True``.
    """

    @wraps(parse)
    def parse_without_options(
        path: Path, layout: Layout | None, options: Reading
    ) -> Recording | SkeletonData:
        return parse(path, layout)

    registered_readers[name] = Reader(name, recognises, parse_without_options)


def read(path: PathLike, layout: LayoutLike | None = None, **options: Any) -> SkeletonData:
    """Reads a recording, detecting its format from its content. Dropped values are logged.

    Args:
        path: A pose file, a directory with one file per frame, or a video, which needs
            ``estimator``.
        layout: Required if the file does not determine its layout. Otherwise joints are mapped to
            it by name. (default: ``None``)
        **options: The fields of :class:`~pyg_skeleton.recipes.Reading`.
    """
    clip, recording = read_with_diagnostics(Path(path), layout, Reading.from_options(options))
    log_diagnostics(path, recording)
    return clip


def read_with_diagnostics(
    path: Path, layout: LayoutLike | None, options: Reading
) -> tuple[SkeletonData, Recording]:
    """Like :func:`read`, but also returns the recording's metadata, without ``x`` and ``score``."""
    layout = None if layout is None else get_layout(layout)
    recording, parsed = _parse_file(path, layout, options)
    with add_error_context(path):
        tracks = to_tracks(recording, layout, options)
        # Free the parsed poses before the dense clip is allocated.
        recording.x = recording.x[:0].copy()
        recording.score = None
        trim_heap(tracks.x.nbytes)
        clip = densify_tracks(tracks, recording)
    if isinstance(parsed, SkeletonData):
        clip.update({"y": get_target(parsed), **get_extra_attributes(parsed)})
    clip.sample_id = _get_sample_id(path)
    return clip, recording


def read_recording(path: Path, layout: Layout | None, options: Reading) -> Recording:
    """Parses a file. Only the options that describe it, ``columns`` and ``channels``, are applied."""
    return _parse_file(path, layout, options)[0]


def read_tracks(
    path: Path, layout: LayoutLike | None, options: Reading
) -> tuple[Tracks, Recording]:
    """Like :func:`read_with_diagnostics`, but sparse, and with every track despite ``max_persons``."""
    layout = None if layout is None else get_layout(layout)
    recording = read_recording(path, layout, options)
    with add_error_context(path):
        tracks = to_tracks(recording, layout, options)
    tracks.sample_id = _get_sample_id(path)
    return tracks, recording


def read_array(array: np.ndarray, layout: Layout | None, options: Reading) -> SkeletonData:
    """Returns the clip that :func:`read` would for a ``.npy`` file of ``array``."""
    recording = parse_clip(array, layout, options)
    return to_clip(recording, layout, options)


def log_diagnostics(path: PathLike, recording: Recording) -> None:
    if messages := format_diagnostics(recording.notes):
        log.warning("%s: %s", path, "; ".join(messages))


def _get_sample_id(path: Path) -> str:
    return path.name if path.is_dir() else path.stem


def _parse_file(
    path: Path, layout: Layout | None, options: Reading
) -> tuple[Recording, Recording | SkeletonData]:
    """The recording, and the reader's result, from which it may have been converted."""
    with add_error_context(path, OSError):
        if is_video(path) and not has_registered_reader(path):
            path = extract_to_cache(path, options)
        header = read_header_bytes(path)
        if not header and not path.is_dir():
            raise InputError("the file is empty")
        check_limit("bytes", path.stat().st_size, "split the recording, or open it as a dataset")
        reader = _find_reader([*registered_readers.values(), *BUILTIN_READERS], path, header)
        if reader is None:
            raise InputError("not a known format; docs/formats.md lists the supported formats")
        with convert_parse_errors(reader.name, READER_ERRORS):
            parsed = reader.parse(path, layout, options)
        recording = parsed if isinstance(parsed, Recording) else _to_recording(parsed)
    recording.format = recording.format or reader.name
    trim_heap(recording.x.nbytes)
    return recording, parsed


def has_registered_reader(path: Path) -> bool:
    """Whether a reader added by :func:`register_reader` recognizes the file."""
    if not registered_readers or not path.is_file():
        return False
    with add_error_context(path, OSError):
        header = read_header_bytes(path)
    return _find_reader(registered_readers.values(), path, header) is not None


def format_diagnostics(diagnostics: Counter[str]) -> list[str]:
    return [f"{count} {description}" for description, count in diagnostics.items() if count]


def _find_reader(readers: Iterable[Reader], path: Path, header: bytes) -> Reader | None:
    return next((reader for reader in readers if reader.matches(path, header)), None)


def _to_recording(clip: SkeletonData) -> Recording:
    x, score = clip.poses()
    fps = float(clip.fps) if clip.fps > 0 else None
    recording = Recording.from_tracks(
        x.numpy(),
        score.numpy(),
        layout=clip.layout,
        track_names=clip.track_names,
        min_track=0,
        fps=fps,
        image_size=clip.image_size,
        first_frame=clip.time_axis.first_frame,
        frame_origin=clip.time_axis.frame_origin,
        zero_is_missing=False,  # The clip's scores already mark its missing joints.
    )
    if fps and clip.time_axis.start_time is not None:
        recording.time = clip.time_axis.start_time + recording.frame / fps
    return recording
