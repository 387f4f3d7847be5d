"""The source of a dataset that has one file or frame directory per clip."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from pyg_skeleton.data import SkeletonData
from pyg_skeleton.datasets.build import Clips, Job
from pyg_skeleton.datasets.origins import Origin, compute_recording_keys
from pyg_skeleton.datasets.samples import Sample
from pyg_skeleton.datasets.sources import Source
from pyg_skeleton.errors import add_error_context
from pyg_skeleton.io.annotations.split_names import parse_split

_MAX_NAMED_FILES = 5


def open_clip_files(
    root: Path,
    paths: Sequence[Path],
    read_clip: Callable[[Path, Counter[str]], SkeletonData],
    drop_empty: bool,
    with_origins: bool,
) -> Source:
    """A source whose samples have only a ``sample_id``, which is their path below ``root``."""

    def read_file(path: Path, diagnostics: Counter[str]) -> Clips:
        clip = read_clip(path, diagnostics)
        if drop_empty and not clip.num_persons:
            diagnostics["clips dropped with no detected person"] += 1
            return
        origin = _compute_origin(root, path, clip) if with_origins else None
        yield Sample(str(path.relative_to(root))), clip, origin

    def list_jobs() -> list[Job]:
        return [Job(str(path), partial(read_file, path)) for path in paths]

    return Source("class directories", paths, list_jobs, paths)


def describe_files(
    root: Path, paths: Sequence[Path], describe: Callable[[Path], Sample]
) -> dict[str, Sample]:
    """The result of ``describe`` by the ``sample_id`` that :func:`open_clip_files` assigns."""
    samples = {}
    for path in paths:
        with add_error_context(path, ValueError, IndexError):
            samples[str(path.relative_to(root))] = describe(path)
    return samples


def has_class_directories(root: Path, paths: Sequence[Path]) -> bool:
    """Whether any of ``paths`` is neither directly in ``root`` nor directly in a split."""
    directories = {path.parent for path in paths} - {root}
    return not all(path.parent == root and parse_split(path.name) for path in directories)


def summarize_ignored_files(root: Path, paths: Sequence[Path]) -> dict[str, int]:
    """A diagnostic that counts ``paths`` and names the first few, or none without ``paths``."""
    names = [path.relative_to(root).as_posix() for path in paths[:_MAX_NAMED_FILES]]
    if len(paths) > len(names):
        names.append("...")
    description = "files ignored that are not pose files or not in a class directory"
    return {f"{description}: {', '.join(names)}": len(paths)} if paths else {}


def _compute_origin(root: Path, path: Path, clip: SkeletonData) -> Origin:
    start, end = map(clip.time_axis.get_frame_number, (0, clip.num_frames))
    name = path.relative_to(root).as_posix()
    return Origin(name, compute_recording_keys(path), start, start, end)
