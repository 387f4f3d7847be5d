"""The reading tables of docs/results.md.

python -m benchmarks.reading              peak memory for long synthetic tables
python -m benchmarks.reading DIRECTORY    building the cache of its .skeleton files, symlinked repeatedly
"""

import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.tables import print_header, print_row
from benchmarks.timing import run_in_subprocess
from pyg_skeleton import get_layout, read
from pyg_skeleton.datasets import NTURGBD
from pyg_skeleton.io.read import read_tracks
from pyg_skeleton.recipes import Reading

FRAMES_PER_HOUR = 108_000
# The hours, and the number of frames for which a person is present in every 600.
TABLES = {
    "1 hour, 180 passers-by": (1, 150),
    "10 hours, 1,800 passers-by": (10, 150),
    "10 hours, one person": (10, 600),
}


def read_megabytes(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 / 1e6


def get_cpu_seconds():
    """Return the user and system time of this process and of its finished workers."""
    return sum(os.times()[:4])


def write_table(path, hours, visit_frames):
    rng = np.random.default_rng(0)
    poses = rng.uniform(400, 700, 34) + rng.normal(size=(visit_frames, 34))
    lines = [",".join(f"{value:.3f}" for value in pose) for pose in poses]
    names = [f"{joint}_{axis}" for joint in get_layout("coco17").joints for axis in "xy"]
    with path.open("w") as file:
        print("frame", "track_id", *names, sep=",", file=file)
        for start in range(0, hours * FRAMES_PER_HOUR, 600):
            track = start // 600 if visit_frames < 600 else 0
            file.writelines(f"{start + i},{track},{line}\n" for i, line in enumerate(lines))


def measure_read(path, is_sparse):
    baseline = read_megabytes("VmRSS")
    if is_sparse:
        read_tracks(path, "coco17", Reading())
    else:
        read(path, "coco17")
    return f"{read_megabytes('VmHWM') - baseline:.0f} MB"


def print_table_reads():
    print_header("Recording", "File", "As tracks, for timelines", "As a clip, by `read`")
    for name, arguments in TABLES.items():
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "poses.csv")
            write_table(path, *arguments)
            peaks = [run_in_subprocess(measure_read, path, sparse) for sparse in (True, False)]
            print_row(name, f"{path.stat().st_size / 1e6:.0f} MB", *peaks)


def measure_cache_build(files, num_clips):
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as cache:
        os.environ["PYG_SKELETON_CACHE"] = cache
        for i in range(num_clips):
            Path(root, f"S{i // 1000:03}C001P001R{i % 1000:03}A001.skeleton").symlink_to(
                files[i % len(files)]
            )
        baseline = read_megabytes("RssAnon")
        start = get_cpu_seconds()
        dataset = NTURGBD(root)
        milliseconds = 1000 * (get_cpu_seconds() - start) / num_clips
        coordinate_megabytes = sum(clip.x.nbytes for clip in dataset) / 1e6
        private_megabytes = read_megabytes("RssAnon") - baseline
        return (
            f"{milliseconds:.1f} ms",
            f"{coordinate_megabytes:.0f} MB",
            f"{private_megabytes:.0f} MB",
        )


def print_cache_builds(directory):
    files = sorted(directory.resolve().rglob("*.skeleton"))
    print_header("Clips", "CPU time per file", "Coordinates", "Private memory")
    for num_clips in (1000, 10_000):
        print_row(f"{num_clips:,}", *run_in_subprocess(measure_cache_build, files, num_clips))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print_cache_builds(Path(sys.argv[1]))
    else:
        print_table_reads()
