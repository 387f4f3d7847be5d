"""C3D motion capture files, through ezc3d."""

import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.extras import import_extra
from pyg_skeleton.files import read_header_bytes
from pyg_skeleton.io.formats import c3d_worker
from pyg_skeleton.io.formats.markers import build_from_markers
from pyg_skeleton.io.recording import Recording
from pyg_skeleton.io.timing import index_frames
from pyg_skeleton.layout import Layout
from pyg_skeleton.recipes import Reading

# The header's value for a recording that is too long for its 16 bits.
_UNKNOWN_LAST_FRAME = 0xFFFF
_TIMEOUT_SECONDS = 600


def is_c3d(path: Path, header: bytes) -> bool:
    """Matches the block number of the parameters, and the format's key."""
    return header[1:2] == b"\x50" and 0 < header[0] < 32 and b"\0" in header


def read_c3d(path: Path, layout: Layout | None, options: Reading) -> Recording:
    arrays = _run_worker(path)
    x = arrays["x"]
    # ezc3d returns the frames that are present, without an error.
    first_frame, last_frame = struct.unpack_from("<2H", read_header_bytes(path), 6)
    if not len(x) or len(x) <= last_frame - first_frame < _UNKNOWN_LAST_FRAME - first_frame:
        raise InputError(
            f"the file is truncated: it has {len(x)} of frames {first_frame} to {last_frame}"
        )
    indices = int(arrays["first_index"]) + np.arange(len(x))
    time_fields = index_frames(indices + 1)  # ezc3d counts from 0, and the file from 1.
    fps = float(arrays["fps"])
    if 0 < fps < np.inf:
        time_fields |= {"fps": fps, "time": indices / fps}
    names = (arrays["LABELS"].tolist() + [""] * x.shape[1])[: x.shape[1]]
    quantities = {name: key.lower() for key in c3d_worker.QUANTITIES for name in arrays[key]}
    recording = build_from_markers(names, x, time_fields, "".join(arrays["UNITS"][:1]), quantities)
    recording.notes["analog channels ignored"] += int(arrays["num_analog_channels"])
    return recording


def _run_worker(path: Path) -> dict[str, np.ndarray]:
    import_extra("ezc3d", "c3d")
    # Each BLAS thread would count against the worker's memory limit.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "points.npz")
        command = [sys.executable, "-P", c3d_worker.__file__, str(path), str(output_path)]
        try:
            subprocess.run(
                command, env=environment, capture_output=True, timeout=_TIMEOUT_SECONDS, check=True
            )
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            lines = (error.stderr or b"").decode(errors="replace").splitlines()
            cause = lines[-1] if lines else "ezc3d crashed or exceeded its time limit"
            raise InputError(f"damaged or unsupported C3D file: {cause}") from error
        with np.load(output_path) as arrays:
            return dict(arrays)
