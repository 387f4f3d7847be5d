"""Collecting the annotations of each pose file from a manifest, an export or a directory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pyg_skeleton.datasets.annotators import merge_observations, select_annotators
from pyg_skeleton.datasets.directories import find_clips
from pyg_skeleton.datasets.pose_matching import VIDEO_SUFFIX, PoseIndex
from pyg_skeleton.errors import InputError, add_error_context, join_names
from pyg_skeleton.files import list_data_files, normalize_name
from pyg_skeleton.io.annotations.binary_table import BINARY_FORMAT
from pyg_skeleton.io.annotations.label_column import convert_label_column
from pyg_skeleton.io.annotations.manifest import Annotation, is_manifest, read_manifest
from pyg_skeleton.io.annotations.observation import (
    AnnotationFile,
    Media,
    Observation,
)
from pyg_skeleton.io.annotations.read import is_export, read_export
from pyg_skeleton.io.annotations.split_names import parse_split
from pyg_skeleton.io.annotations.times import Time
from pyg_skeleton.io.read import read_recording
from pyg_skeleton.layout import Layout
from pyg_skeleton.recipes import Collecting
from pyg_skeleton.video.decoding import is_video

MANIFEST_FORMAT = "manifest"

_MAX_LISTED_ERRORS = 5


@dataclass
class AnnotationSource:
    """The rows of each recording, by its path relative to ``directory``.

    Attributes:
        files: The annotation files.
        observations: Where each recording's rows come from.
        annotators: Their names, if several annotated the same events.
    """

    format: str
    directory: Path
    files: list[Path]
    column_roles: dict[str, str] = field(default_factory=dict)
    diagnostics: Counter[str] = field(default_factory=Counter)
    rows: dict[str, list[Annotation]] = field(default_factory=dict)
    observations: dict[str, list[Observation]] = field(default_factory=dict)
    annotators: list[str] = field(default_factory=list)

    @property
    def is_plain_manifest(self) -> bool:
        """Whether the rows are used as written. Those of tools and of annotators are adjusted."""
        return self.format == MANIFEST_FORMAT and not self.annotators


def has_annotations(path: Path, options: Collecting) -> bool:
    """Whether ``path`` is a manifest, an annotation tool's export, or a directory with exports."""
    with add_error_context(path, OSError):
        exports = _list_exports(path, options)
        if not exports:
            return is_manifest(path, options.manifest_columns)
    return not all(_is_unrelated_table(export, path, options) for export in exports)


def open_annotation_source(
    path: Path, layout: Layout | None, options: Collecting
) -> AnnotationSource:
    """Reads ``path``. Without :func:`has_annotations`, its pose tables must have label columns."""
    directory = path if path.is_dir() else path.parent
    with add_error_context(path, OSError):
        path.stat()
        paths = _list_exports(path, options)
        has_manifest = not paths and is_manifest(path, options.manifest_columns)
    if has_manifest:
        paths = [path]
        files = [_convert_manifest(path, options)]
    elif paths:
        files = [file for export in paths for file in read_export(export, options)]
    else:
        paths = find_clips(path, in_classes=False)[0] if path.is_dir() else [path]
        if not paths:
            raise InputError(f"{path} contains no annotations and no pose files")
        files = [_read_label_column(table, layout, options) for table in paths]

    if options.pose_directory and not all(o.pose_path for f in files for o in f.observations):
        directory = Path(options.pose_directory).expanduser()
        if not directory.is_dir():
            raise InputError(f"pose_directory {directory} is not a directory")
    formats = dict.fromkeys(file.format for file in files)
    source = AnnotationSource(", ".join(formats), directory, paths)
    for file in files:
        source.column_roles |= file.column_roles
        source.diagnostics.update(file.diagnostics)
    _match_observations(source, [item for file in files for item in file.observations], options)
    source.rows = merge_observations(source.observations, options.annotator, has_manifest)
    source.annotators = select_annotators(source.rows, options.annotator, source.diagnostics)
    if not has_manifest:
        _assign_splits_and_subjects(source)
    if options.behaviors:
        _select_behaviors(source, options.behaviors)
    return source


def _list_exports(path: Path, options: Collecting) -> list[Path]:
    paths = list_data_files(path) if path.is_dir() else [path]
    return [path for path in paths if is_export(path, options)]


def _is_unrelated_table(path: Path, directory: Path, options: Collecting) -> bool:
    """Whether ``path`` is a 0/1 table beside class directories that is named after no pose file."""
    if path.parent != directory or options.pose_directory or options.behaviors:
        return False
    file = read_export(path, options)[0]
    if file.format != BINARY_FORMAT:
        return False
    index = PoseIndex(directory, _list_pose_files(directory, options))
    is_flat = all(pose_path.parent == directory for pose_path in index.paths)
    return not is_flat and not any(map(index.find_paths, file.observations[0].media))


def _convert_manifest(path: Path, options: Collecting) -> AnnotationFile:
    annotations, column_roles, diagnostics = read_manifest(path, options)
    observations = []
    for name, rows in annotations.items():
        pose_path = path.parent / name
        is_name = VIDEO_SUFFIX.search(name) or not (pose_path.suffix or pose_path.exists())
        observation = Observation(path, [Media(name)], rows)
        observation.pose_path = None if is_name or options.pose_directory else pose_path
        observations.append(observation)
    return AnnotationFile(MANIFEST_FORMAT, observations, column_roles, diagnostics)


def _read_label_column(path: Path, layout: Layout | None, options: Collecting) -> AnnotationFile:
    if is_manifest(path, options.manifest_columns):
        raise InputError(f"{path} is a manifest; pass its path instead of its directory")
    recording = read_recording(path, layout, options)
    with add_error_context(path):
        return convert_label_column(path, recording)


def _match_observations(
    source: AnnotationSource, observations: Sequence[Observation], options: Collecting
) -> None:
    needs_matching = options.include_unannotated or not all(o.pose_path for o in observations)
    index = PoseIndex(
        source.directory, _list_pose_files(source.directory, options) if needs_matching else []
    )
    errors = []
    for observation in observations:
        if not observation.pose_path:
            try:
                observation.pose_path, media = index.match(observation)
            except InputError as error:
                errors.append(str(error))
                continue
            observation.media = [media]
            observation.rows = [_apply_media(row, media) for row in observation.rows]
        name = _get_relative_name(observation.pose_path, source.directory)
        source.observations.setdefault(name, []).append(observation)
    if errors and not (options.skip_bad and source.observations):
        raise InputError(
            f"{len(errors)} of {len(observations)} observations match no single pose file; fix "
            f"them or set skip_bad=True (--skip_bad): {' | '.join(errors[:_MAX_LISTED_ERRORS])}"
        )
    source.diagnostics.update(f"observation skipped: {message}" for message in errors)

    names = [_get_relative_name(path, source.directory) for path in index.paths]
    annotated = {name.replace("_filtered.", ".") for name in source.observations}
    unannotated = [name for name in names if name.replace("_filtered.", ".") not in annotated]
    if options.include_unannotated:
        originals = {n for n in unannotated if "_filtered." not in n}
        copies = {n for n in unannotated if n.replace("_filtered.", ".") not in originals}
        source.observations |= {name: [] for name in sorted(originals | copies)}
    elif unannotated:
        description = "files not used that have no annotations (see include_unannotated)"
        source.diagnostics[f"{description}: {join_names(unannotated)}"] = len(unannotated)


def _list_pose_files(directory: Path, options: Collecting) -> list[Path]:
    with_videos = bool(options.estimator)
    paths, ignored_files = find_clips(directory, in_classes=False, with_videos=with_videos)
    # With behaviors, a pose table could count as an export.
    options = Collecting(manifest_columns=options.manifest_columns)
    pose_paths = [
        path
        for path in paths
        if path.is_dir() or is_video(path) or (path.suffix and not has_annotations(path, options))
    ]
    # Reading a video then reports that it needs an estimator.
    return pose_paths or list(filter(is_video, ignored_files))


def _get_relative_name(path: Path, directory: Path) -> str:
    return (path.relative_to(directory) if path.is_relative_to(directory) else path).as_posix()


def _apply_media(row: Annotation, media: Media) -> Annotation:
    if media.offset and row.start and row.end:
        start, end = (Time(time.value + media.offset, time.unit) for time in (row.start, row.end))
        row = row._replace(start=start, end=end)
    return row._replace(track=row.track or media.track)


def _assign_splits_and_subjects(source: AnnotationSource) -> None:
    """The split is the pose file's directory. A recording's only named individual is its subject."""
    individuals = {n: {row.track for row in rows if row.track} for n, rows in source.rows.items()}
    # One name in all recordings, such as "mouse", is a role and not an identity.
    has_identities = len(set().union(*individuals.values())) > 1 and all(
        len(names) <= 1 for names in individuals.values()
    )
    for name, rows in source.rows.items():
        split = parse_split(Path(name).parts[0].split(".")[0])
        subject = min(individuals[name], default=None) if has_identities else None
        source.rows[name] = [
            row._replace(split=row.split or split, subject=row.subject or subject) for row in rows
        ]


def _select_behaviors(source: AnnotationSource, behaviors: Sequence[str]) -> None:
    """Clears the label of the other rows, which still show that their recording was annotated."""
    names = {normalize_name(name): name for name in behaviors}
    counts = Counter(row.label for rows in source.rows.values() for row in rows if row.label)
    found_keys = set(map(normalize_name, counts))
    if counts and found_keys.isdisjoint(names):
        raise InputError(f"none of behaviors {list(behaviors)} is a label; got {sorted(counts)}")
    for key in sorted(names.keys() - found_keys):
        source.diagnostics[f"behavior without events: {names[key]}"] = 1
    for label, count in counts.items():
        if normalize_name(label) not in names:
            source.diagnostics[f"events dropped that are not in behaviors: {label}"] = count
    for name, rows in source.rows.items():
        source.rows[name] = [r._replace(label=names.get(normalize_name(r.label), "")) for r in rows]
