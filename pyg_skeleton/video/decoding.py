"""Decoding videos into upright RGB frames with their presentation timestamps."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.extras import import_extra
from pyg_skeleton.files import PathLike

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".h264", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"}
    | {".mts", ".ogv", ".ts", ".webm", ".wmv"}
)
# FFmpeg detects a format by content, and its playlist formats would open other files and URLs.
_DEMUXERS = "asf,avi,flv,h264,matroska,mov,mpeg,mpegts,mpegvideo,ogg"
_DEFAULT_FPS = 25


class VideoInfo(NamedTuple):
    """The displayed size in pixels, the mean frame rate, and the header's frame count or 0."""

    width: int
    height: int
    fps: float
    num_frames: int


class _DisplayTransform(NamedTuple):
    """Scales to ``width`` and ``height``, optionally transposes, then reverses ``flipped_axes``."""

    width: int
    height: int
    is_transposed: bool
    flipped_axes: tuple[int, ...]


class VideoFrame(NamedTuple):
    """A decoded frame. ``number`` counts from 0, and ``time`` is in seconds, as a player shows it."""

    number: int
    time: float
    source: Any
    transform: _DisplayTransform

    def to_image(self) -> np.ndarray:
        """Returns the frame as displayed: a contiguous uint8 RGB array ``[H, W, 3]``."""
        width, height, is_transposed, flipped_axes = self.transform
        image = self.source.to_ndarray(width=width, height=height, format="rgb24")
        if is_transposed:
            image = image.swapaxes(0, 1)
        return np.ascontiguousarray(np.flip(image, flipped_axes))


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir()


def probe_video(path: PathLike) -> VideoInfo:
    """Returns a video's properties, for which it decodes the first frame."""
    with closing(decode_frames(path)) as frames:  # type: ignore[type-var]
        height, width, _ = next(frames).to_image().shape
    with _open_stream(path) as stream:
        return VideoInfo(width, height, _get_fps(stream), stream.frames)


def decode_frames(path: PathLike) -> Iterator[VideoFrame]:
    """Yields a video's frames in display order. Damaged packets are skipped with a warning."""
    with _open_stream(path) as stream:
        start_time = (stream.container.start_time or 0) / 1e6
        interval = 1 / _get_fps(stream)
        transform = None
        time = -interval
        for number, source in enumerate(_decode_stream(stream, path)):
            transform = transform or _get_display_transform(stream, source)
            # Raw streams have no timestamps, and those of concatenated streams restart.
            timestamp = -np.inf if source.time is None else max(source.time - start_time, 0)
            time = timestamp if timestamp > time else time + interval
            yield VideoFrame(number, time, source, transform)
        if transform is None:
            raise InputError("the video has no decodable frame")


@contextmanager
def _open_stream(path: PathLike) -> Iterator[Any]:
    av = import_extra("av", "video")
    with add_error_context(path):
        try:
            container = av.open(
                str(Path(path).absolute()),  # A relative path could be parsed as a URL.
                container_options={"format_whitelist": _DEMUXERS},
            )
        except OSError as error:
            raise InputError(str(error.strerror).lower()) from error
        except av.FFmpegError as error:
            raise InputError(f"damaged or unsupported video: {error.strerror}") from error
        with container:
            stream = container.streams.best("video")
            if stream is None:
                raise InputError("the file has no video stream")
            yield stream


def _decode_stream(stream: Any, path: PathLike) -> Iterator[Any]:
    av = import_extra("av", "video")
    error_count = 0
    try:
        for packet in stream.container.demux(stream):
            try:
                yield from packet.decode()
            except av.FFmpegError:
                error_count += 1
    except av.InvalidDataError:
        error_count += 1
        yield from stream.decode(None)  # The frames that the decoder has buffered.
    if error_count:
        log.warning("%s: the video is damaged; %d packets skipped", path, error_count)


def _get_fps(stream: Any) -> float:
    return float(stream.average_rate or stream.guessed_rate or _DEFAULT_FPS)


def _get_display_transform(stream: Any, source: Any) -> _DisplayTransform:
    width = round(source.width * (stream.sample_aspect_ratio or 1))
    matrix = source.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return _DisplayTransform(width, source.height, False, ())
    # The matrix maps (x, y) to (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(matrix, np.int32, count=5).tolist()
    flipped_axes = tuple(axis for axis, scale in enumerate((b + d, a + c)) if scale < 0)
    return _DisplayTransform(width, source.height, abs(b) > abs(a), flipped_axes)
