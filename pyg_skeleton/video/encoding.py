"""Encoding RGB frames as an MP4 file that browsers play."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import numpy as np

from pyg_skeleton.extras import import_extra
from pyg_skeleton.files import write_atomically

_TIME_BASE = Fraction(1, 90_000)
# With B-frames, the container's duration is wrong at a variable frame rate.
_ENCODER_OPTIONS = {"crf": "20", "preset": "superfast", "bf": "0"}
_BT709 = 1  # FFmpeg's value for the color matrix, the primaries and the transfer function.


def encode_video(
    path: Path, frames: Iterable[tuple[float, np.ndarray]], size: tuple[int, int], fps: float
) -> None:
    """Writes each ascending timestamp's uint8 RGB image as H.264. ``size`` is an even ``(W, H)``."""
    av = import_extra("av", "video")
    with (
        write_atomically(path) as temporary_path,
        av.open(str(temporary_path.absolute()), "w", "mp4", {"movflags": "faststart"}) as container,
    ):
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001))
        codec = stream.codec_context
        codec.options = _ENCODER_OPTIONS.copy()
        codec.width, codec.height = size
        codec.pix_fmt = "yuv420p"
        codec.time_base = _TIME_BASE
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        reformatter = av.video.reformatter.VideoReformatter()  # It caches the conversion tables.
        pts = -1
        for seconds, image in frames:
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame = reformatter.reformat(frame, format="yuv420p", dst_colorspace="ITU709")
            pts = max(round(seconds / _TIME_BASE), pts + 1)
            frame.pts = pts
            frame.time_base = _TIME_BASE
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
