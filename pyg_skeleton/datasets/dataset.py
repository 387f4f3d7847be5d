"""The base class of all skeleton datasets."""

import copy
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from torch import Tensor
from torch_geometric.data import Dataset

from pyg_skeleton.data import SkeletonData
from pyg_skeleton.datasets.build import run_jobs
from pyg_skeleton.datasets.cache_key import fingerprint_files, fingerprint_readers
from pyg_skeleton.datasets.directories import check_split_directories, find_clips, find_layout_file
from pyg_skeleton.datasets.directory_source import (
    describe_files,
    has_class_directories,
    open_clip_files,
    summarize_ignored_files,
)
from pyg_skeleton.datasets.download import download_dataset
from pyg_skeleton.datasets.origins import Origin
from pyg_skeleton.datasets.samples import (
    Sample,
    check_splits,
    check_unique_ids,
    parse_sample_path,
)
from pyg_skeleton.datasets.sources import (
    ARCHIVE_FORMAT,
    TABLE_FORMAT,
    find_source,
    open_labeled_tables,
    pack_clips,
)
from pyg_skeleton.datasets.splits import Keys, assign_splits, select_holdout
from pyg_skeleton.datasets.store import ClipStore, Entry
from pyg_skeleton.datasets.targets import encode_targets
from pyg_skeleton.errors import InputError, add_error_context, check_choice
from pyg_skeleton.files import PathLike, list_visible_files
from pyg_skeleton.io.annotations.split_names import SPLITS
from pyg_skeleton.io.read import read_with_diagnostics
from pyg_skeleton.layout import Layout, LayoutLike, get_layout
from pyg_skeleton.recipes import Collecting
from pyg_skeleton.video.decoding import is_video


class SkeletonDataset(Dataset):
    """Variable-length clips, read once and then served from a memory-mapped store.

    The store preserves each clip's ``y``, which may be a float, vector or per-frame target, and its
    extra attributes: tensors, numeric arrays and JSON-serializable values.

    For a custom dataset, subclass it: set the attributes below, and override :meth:`describe` and,
    for a format that :func:`~pyg_skeleton.read` does not support, :meth:`read_clip`.

    Args:
        root: A directory of ``<class>/`` or ``<split>/<class>/`` directories, a manifest, a table
            with a label column, a directory of such tables, or a dataset archive. It is never
            written to. Or an iterable of clips, which may have ``split`` and ``subject``
            attributes. (default: download from :attr:`url`)
        layout: The skeleton, if the files do not determine it, or one to map their joints to.
            (default: a layout file in the dataset's directory, if there is one)
        split: ``train``, ``val`` or ``test``. (default: all clips)
        transform: Applied to each clip on access. (default: ``None``)
        class_names: The classes or regression targets in index order. (default: the sorted labels)
        protocol: One of :attr:`protocols`. (default: the first)
        **options: The fields of :class:`~pyg_skeleton.recipes.Collecting`.

    Attributes:
        name: The registered name, as passed to ``train`` or ``--data``.
        pattern: A case-insensitive glob for the clip files, such as ``*.json``. Empty matches all.
        protocols: The names of the evaluation protocols. :meth:`describe` reads ``self.protocol``.
        url: The URL of a zip archive of the files, checked against ``known_hash``. Without one,
            error messages refer to ``homepage``.
        has_empty_clips: Whether to drop clips with no detected person instead of raising an error.
        automatic_split: Whether the files had no splits, so that 20% were assigned to ``test``.
        notes: Diagnostics: counts of dropped values and of assumptions, by description.
        ignored_files: The files in the dataset's directory that are not clips.
        recording_files: The pose files and frame directories.
        manifest_columns: The role of each column of a manifest, by heading.
    """

    name = ""
    layout: LayoutLike | None = None
    class_names: Sequence[str] = ()
    pattern = ""
    protocols: Sequence[str] = ()
    url = ""
    homepage = ""
    known_hash: str | None = None
    has_empty_clips = False
    default_options: Mapping[str, Any] = {}

    def __init__(
        self,
        root: PathLike | Iterable[SkeletonData] | None = None,
        layout: LayoutLike | None = None,
        split: str | None = None,
        transform: Callable[[SkeletonData], SkeletonData] | None = None,
        *,
        class_names: Sequence[str] | None = None,
        protocol: str | int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(transform=transform)
        default_protocol = next(iter(self.protocols), "default")
        self.protocol = default_protocol if protocol is None else str(protocol).lower()
        check_choice("protocol", self.protocol, self.protocols or [self.protocol])
        overrides = {name: value for name, value in options.items() if value is not None}
        self.options = Collecting.from_options({**self.default_options, **overrides})
        layout = layout or self.layout
        requested_layout = get_layout(layout) if layout else None
        self.layout = requested_layout
        self.notes: Counter[str] = Counter()
        self._file_diagnostics: Counter[str] = Counter()  # Of the file that a worker is reading.

        self.ignored_files: list[Path] = []
        self.recording_files: Sequence[Path] = ()
        self.manifest_columns: Mapping[str, str] = {}
        self.format = "clips in memory"

        samples, self._store = self._open_store(root, requested_layout)
        stored_origins = (entry.sample[-1] for entry in self._store.entries)
        self._origins = [origin and Origin(*origin) for origin in stored_origins]
        self.layout = self._store.layout
        self.num_coords = self._store.num_coords
        self.notes += self._store.diagnostics
        self._raw_samples = self._samples = samples
        self._given_class_names = class_names or self.class_names
        self.automatic_split = not any(sample.split for sample in samples)
        check_unique_ids(samples)
        self._assign_targets()
        check_splits(self._samples)
        if split is not None:
            check_choice("split", split, SPLITS)
            self._indices = self.subset(split).indices()
            if not self._indices:
                raise InputError(f"the dataset has no {split} split; put clips in {split}/<class>/")

    def list_files(self) -> list[Path]:
        """The files and frame directories that are clips."""
        if self.pattern:
            files = list_visible_files(self.root_directory)
            return [path for path in files if path.match(self.pattern, case_sensitive=False)]
        with_videos = bool(self.options.estimator)
        clips, self.ignored_files = find_clips(self.root_directory, with_videos=with_videos)
        return clips

    def describe(self, path: Path) -> Sample:
        """A file's id, label, split and subject. By default, they are parsed from its directories."""
        return parse_sample_path(path.relative_to(self.root_directory), path.is_dir())

    def read_clip(self, path: Path) -> SkeletonData:
        """Reads one file. The result is cached until the file or this class changes."""
        clip, recording = read_with_diagnostics(path, self.layout, self.options)
        self._file_diagnostics.update(recording.notes)
        if len(set(recording.annotations.get("label", ()))) > 1:
            self._file_diagnostics["files whose label column varies, labeled by directory"] += 1
        return clip

    @property
    def skeleton(self) -> Layout:
        """:attr:`layout` typed as a :class:`~pyg_skeleton.Layout`; the class attribute may be a name."""
        return self._store.layout

    @property
    def samples(self) -> list[Sample]:
        """Each clip's result of :meth:`describe`, with the label as a class index."""
        return [self._samples[i] for i in self.indices()]

    @property
    def entries(self) -> list[Entry]:
        """Each clip's index record, with ``persons``, ``frames`` and ``fps``. No clip is loaded."""
        return [self._store.entries[i] for i in self.indices()]

    @property
    def labels(self) -> list[int]:
        """Each clip's class index; -1 without a label or with another kind of target."""
        return [self._labels[i] for i in self.indices()]

    @property
    def targets(self) -> Tensor:
        """:attr:`labels`, or ``[clips, classes]`` floats for multi-label and regression targets."""
        return self._targets[list(self.indices())]

    @property
    def digests(self) -> list[str]:
        """A hash of each clip's coordinates, equal for duplicates."""
        return [entry.digest for entry in self.entries]

    @property
    def origins(self) -> list[Origin | None]:
        """Each clip's recording and frames. None for registered datasets, archives and clips."""
        return [self._origins[i] for i in self.indices()]

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    def subset(self, split: str) -> Self:
        """The clips of one split, which may be empty."""
        return self.index_select([i for i, s in enumerate(self.samples) if s.split == split])

    def hold_out(self, share: float) -> tuple[Self, Self]:
        """Splits into the remaining clips and a held-out fraction, grouped by subject and recording.

        Args:
            share: The approximate fraction to hold out, in ``[0, 1)``.
        """
        held_out = select_holdout(self.samples, self.get_group_keys(), share)
        remaining = [i for i in range(len(self)) if i not in held_out]
        return self.index_select(remaining), self.index_select(sorted(held_out))

    def with_transform(self, transform: Callable[[SkeletonData], SkeletonData] | None) -> Self:
        """A shallow copy with another ``transform``."""
        dataset = copy.copy(self)
        dataset.transform = transform
        return dataset

    def with_target_type(self, target_type: Any) -> Self:
        """A shallow copy whose labels are read as if it had been opened with ``target_type``."""
        if target_type == self.options.target_type:
            return self
        dataset = copy.copy(self)
        dataset.options = replace(self.options, target_type=target_type)
        dataset._indices = None
        dataset._assign_targets()
        dataset._indices = self._indices
        return dataset

    def with_splits(self, splits: Sequence[str]) -> Self:
        """A shallow copy in which each clip has its entry of ``splits``: train, val or test."""
        dataset = copy.copy(self)
        dataset.automatic_split = False
        dataset._samples = list(self._samples)
        for index, split in zip(self.indices(), splits, strict=True):
            check_choice("split", split, SPLITS)
            dataset._samples[index] = self._samples[index]._replace(split=split)
        return dataset

    def load_poses(self, index: int) -> tuple[Tensor, Tensor, float | None]:
        """A clip's ``poses()`` and frame rate, without building its graph or applying ``transform``."""
        store_index = self.indices()[index]
        if type(self).get is not SkeletonDataset.get:
            clip = self.get(store_index)
            return *clip.poses(), float(clip.fps)
        poses = self._store.load_poses(store_index)
        return poses[..., :-1], poses[..., -1], self._store.entries[store_index].fps

    def len(self) -> int:
        return len(self._store)

    def get(self, idx: int) -> SkeletonData:
        clip = self._store.load_clip(idx, self._labels[idx], self._samples[idx].sample_id)
        if self._targets.is_floating_point():
            clip.y = self._targets[idx, None].clone()
        return clip

    def _assign_targets(self) -> None:
        """Sets the labels, the targets and their names, and the automatic split that uses them."""
        self._labels, self._targets, self.class_names = encode_targets(
            self._raw_samples, self._store, self._given_class_names, self.options
        )
        samples = self._raw_samples if self.automatic_split else self._samples
        samples = [s._replace(label=y) for s, y in zip(samples, self._labels, strict=True)]
        self._samples = assign_splits(samples, self.get_group_keys())

    def get_group_keys(self) -> Keys:
        # A labeled table may hold many recordings, which its samples distinguish.
        return [
            [digest, *(origin.keys if origin and self.format != TABLE_FORMAT else ())]
            for digest, origin in zip(self.digests, self.origins, strict=True)
        ]

    def _check_protocol(self) -> None:
        if not self.protocols and self.protocol != "default":
            raise InputError(
                f"unknown protocol {self.protocol!r}: this dataset has no protocols; omit protocol, "
                "and define the splits by directories or by a manifest's split column"
            )

    def _open_store(
        self, root: PathLike | Iterable[SkeletonData] | None, layout: Layout | None
    ) -> tuple[list[Sample], ClipStore]:
        if root is None:
            if not self.url:
                raise InputError(
                    f"{self.name or 'a dataset'} needs root (--root), the directory with its files"
                    + self._format_download_hint()
                )
            root = download_dataset(self.name, self.url, self.known_hash)
        if isinstance(root, str | os.PathLike):
            self.root_directory = Path(root).expanduser()
            return self._open_cached_store(layout)
        self._check_protocol()
        store = ClipStore.build_temporary(partial(pack_clips, root, layout, self.options))
        return _list_samples(store), store

    def _open_cached_store(self, layout: Layout | None) -> tuple[list[Sample], ClipStore]:
        root = self.root_directory
        if not root.exists():
            raise InputError(f"{root} does not exist{self._format_download_hint()}")
        reader_fingerprint = fingerprint_readers(self)
        if layout is None and (path := find_layout_file(root if root.is_dir() else root.parent)):
            layout = self.layout = get_layout(path)
            self.notes[f"layout file used: {path.name}"] = 1
        source = None if self.pattern else find_source(root, layout, self.options, self.protocol)
        is_archive = source is not None and source.format == ARCHIVE_FORMAT
        if not is_archive:
            self._check_protocol()
        samples_by_file = {}
        if source is None:
            paths = self._list_recordings()
            if self._are_labeled_tables(paths):
                source = open_labeled_tables(root, paths, layout, self.options)
            else:
                # The files are described on every open, so that all protocols share one store.
                samples_by_file = describe_files(root, paths, self.describe)
                source = open_clip_files(
                    root, paths, self._read_file, self.has_empty_clips, with_origins=not self.name
                )
        self.format = source.format
        self.recording_files = source.recordings
        self.manifest_columns = source.manifest_columns
        self.notes.update(source.diagnostics)
        protocol = self.protocol if is_archive else None
        layout_key = layout and layout.to_dict()
        # An estimator has threads and perhaps a GPU, so it cannot be forked.
        can_fork = not any(map(is_video, source.recordings))
        store = ClipStore.open_cached(
            repr((type(self).__qualname__, root.resolve(), layout_key, self.options, protocol)),
            reader_fingerprint + fingerprint_files(source.files),
            lambda diagnostics: run_jobs(
                source.list_jobs(), self.options.skip_bad, diagnostics, can_fork
            ),
        )
        samples = _list_samples(store)
        return [samples_by_file.get(sample.sample_id, sample) for sample in samples], store

    def _list_recordings(self) -> list[Path]:
        root = self.root_directory
        if root.is_file():
            return [root]
        paths = self.list_files()
        if not paths:
            raise InputError(
                f"{root} contains no {self.pattern or 'pose'} files{self._format_download_hint()}"
            )
        self.notes.update(summarize_ignored_files(root, self.ignored_files))
        if self._uses_class_directories():
            with add_error_context(root):
                check_split_directories([path.relative_to(root) for path in paths if path != root])
        return paths

    def _uses_class_directories(self) -> bool:
        return type(self).describe is SkeletonDataset.describe

    def _are_labeled_tables(self, paths: Sequence[Path]) -> bool:
        """Whether no file is in a class directory, so that the labels must be in the files."""
        root = self.root_directory
        is_flat = not has_class_directories(root, paths)
        return root.is_file() or (is_flat and self._uses_class_directories())

    def _read_file(self, path: Path, diagnostics: Counter[str]) -> SkeletonData:
        self._file_diagnostics = diagnostics
        return self.read_clip(path)

    def _format_download_hint(self) -> str:
        url = self.url or self.homepage
        return f"; download the data from {url} and extract it there" if url else ""


def _list_samples(store: ClipStore) -> list[Sample]:
    """An entry stores the fields of its sample, and then its origin."""
    return [Sample(*entry.sample[:-1]) for entry in store.entries]
