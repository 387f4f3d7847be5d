"""Dataset sources: the files that each depends on, and the jobs that read it."""

import copy
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from numbers import Real
from pathlib import Path
from typing import NamedTuple

from pyg_skeleton.data import SkeletonData
from pyg_skeleton.data.axes import convert_axes
from pyg_skeleton.datasets.annotation_source import has_annotations
from pyg_skeleton.datasets.build import Clips, Job
from pyg_skeleton.datasets.labeled_tables import read_labeled_table
from pyg_skeleton.datasets.samples import Sample
from pyg_skeleton.datasets.segmentation import read_annotated_recordings, segment_recording
from pyg_skeleton.datasets.store import PackedClip, pack_clip
from pyg_skeleton.errors import InputError, add_error_context, check_choice
from pyg_skeleton.files import READER_ERRORS, read_header_bytes
from pyg_skeleton.io.annotations.split_names import parse_split
from pyg_skeleton.io.dataset_archives import ArchiveMember, DatasetArchive, find_archive
from pyg_skeleton.io.to_clip import to_clip
from pyg_skeleton.layout import Layout
from pyg_skeleton.recipes import Collecting

ARCHIVE_FORMAT = "dataset archive"
TABLE_FORMAT = "table with a label column"


class Source(NamedTuple):
    """``files`` determine the cache key. ``recordings`` are those of them that are pose files."""

    format: str
    files: Sequence[Path]
    list_jobs: Callable[[], Sequence[Job]]
    recordings: Sequence[Path] = ()
    manifest_columns: Mapping[str, str] = {}
    diagnostics: Mapping[str, int] = {}


def find_source(
    path: Path, layout: Layout | None, options: Collecting, protocol: str
) -> Source | None:
    """The archive or annotations at ``path``. None for a directory of clips or a single recording."""
    with add_error_context(path, OSError):
        archive = find_archive(path, read_header_bytes(path))
        is_annotated = not archive and has_annotations(path, options)
    if archive:
        list_jobs = partial(_list_archive_jobs, path, archive, layout, options, protocol)
        return Source(ARCHIVE_FORMAT, archive.files, list_jobs)
    return _open_annotations(path, layout, options) if is_annotated else None


def is_archive(path: Path) -> bool:
    with add_error_context(path, OSError):
        return path.exists() and bool(find_archive(path, read_header_bytes(path)))


def open_labeled_tables(
    root: Path, paths: Sequence[Path], layout: Layout | None, options: Collecting
) -> Source:
    jobs = [Job(str(p), partial(read_labeled_table, p, root, layout, options)) for p in paths]
    return Source(TABLE_FORMAT, paths, lambda: jobs, paths)


def pack_clips(
    clips: Iterable[SkeletonData],
    layout: Layout | None,
    options: Collecting,
    diagnostics: Counter[str],
) -> Iterator[PackedClip]:
    """Packs in-memory clips. Their ``split`` and ``subject`` attributes move to the sample."""
    for i, clip in enumerate(clips):
        if not isinstance(clip, SkeletonData):
            raise InputError(
                f"item {i} must be a SkeletonData, got {type(clip).__name__}; build it with "
                "SkeletonData.from_array"
            )
        sample_id = clip.sample_id or str(i)
        if not clip.num_persons:
            raise InputError(f"clip {sample_id}: no person detected in any frame; remove it")
        clip = copy.copy(clip.to_layout(layout or clip.layout))
        if options.up or options.flip_z:
            x, score = clip.poses()
            clip = clip.with_poses(convert_axes(x, options.up, options.flip_z), score)
        sample = Sample(sample_id, None, clip.pop("split", "train"), clip.pop("subject", None))
        yield pack_clip(clip, (*sample, None), diagnostics)


def _open_annotations(path: Path, layout: Layout | None, options: Collecting) -> Source:
    recordings = read_annotated_recordings(path, layout, options)

    def read_segments(name: str, diagnostics: Counter[str]) -> Clips:
        return segment_recording(recordings.read(name, diagnostics), options, diagnostics)

    entries = recordings.entries.values()
    jobs = [Job(str(entry.path), partial(read_segments, entry.name)) for entry in entries]
    source = recordings.source
    paths = [entry.path for entry in entries]
    return Source(
        source.format,
        recordings.files,
        lambda: jobs,
        paths,
        source.column_roles,
        source.diagnostics,
    )


def _list_archive_jobs(
    path: Path, archive: DatasetArchive, layout: Layout | None, options: Collecting, protocol: str
) -> list[Job]:
    with add_error_context(path, *READER_ERRORS):
        members = archive.list_members(options)
        archive_splits = dict.fromkeys(split for member in members for split in member.splits)
        splits = _resolve_protocol(archive_splits, protocol)

    def read_member(member: ArchiveMember, diagnostics: Counter[str]) -> Clips:
        split = next((splits[name] for name in member.splits if name in splits), None)
        if splits and split is None:
            diagnostics["clips dropped that are in no split of the protocol"] += 1
            return
        recording = member.load()
        clip = to_clip(recording, layout, options)
        diagnostics.update(recording.notes)
        yield Sample(member.name, _parse_label(member.label), split), clip, None

    return [Job(f"{path}, clip {member.name}", partial(read_member, member)) for member in members]


def _parse_label(label: object) -> str | int | None:
    if isinstance(label, Real) and float(label).is_integer():
        return int(label)  # type: ignore[call-overload]
    return str(label) if label else None


def _resolve_protocol(archive_splits: Iterable[str], protocol: str) -> dict[str, str]:
    """Maps the archive's splits in ``protocol``, such as ``xsub_val``, to canonical split names."""
    protocols: dict[str, dict[str, str]] = defaultdict(dict)
    for archive_split in archive_splits:
        prefix, _, suffix = archive_split.rpartition("_")
        if split := parse_split(suffix.rstrip(string.digits)):
            fold = suffix.lstrip(string.ascii_lowercase)
            protocols[prefix.lower() + fold][archive_split] = split
    if protocol != "default":
        check_choice("protocol", protocol, protocols)
    elif len(protocols) > 1:
        raise InputError(
            f"the file has several protocols; set protocol to one of {', '.join(sorted(protocols))}"
        )
    else:
        protocol = next(iter(protocols), "")
    splits = protocols[protocol]
    if "test" in splits.values():
        return splits
    return {name: "test" if split == "val" else split for name, split in splits.items()}
