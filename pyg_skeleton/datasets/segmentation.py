"""Annotated recordings, and their segmentation into clips."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from pyg_skeleton.data.attributes import get_extra_attributes
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.datasets.annotation_source import (
    MANIFEST_FORMAT,
    AnnotationSource,
    open_annotation_source,
)
from pyg_skeleton.datasets.annotators import MAJORITY
from pyg_skeleton.datasets.build import Clips
from pyg_skeleton.datasets.directories import find_layout_file
from pyg_skeleton.datasets.origins import Origin, compute_recording_keys
from pyg_skeleton.datasets.samples import Sample
from pyg_skeleton.datasets.spans import (
    Span,
    SpanResolver,
    compute_majority,
    find_overlaps,
    raise_errors,
)
from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.files import PathLike
from pyg_skeleton.io.annotations.manifest import Annotation
from pyg_skeleton.io.annotations.times import parse_window_length
from pyg_skeleton.io.read import has_registered_reader, read_tracks, read_with_diagnostics
from pyg_skeleton.layout import Layout, LayoutLike, get_layout
from pyg_skeleton.recipes import Collecting


class RecordingEntry(NamedTuple):
    """An annotated recording. ``split`` and ``subject`` are None unless all its rows have the same."""

    name: str
    path: Path
    split: str | None
    subject: str | None


@dataclass(frozen=True)
class AnnotatedRecording:
    """A recording with its sorted spans, which may be none.

    Attributes:
        attributes: The extra attributes from a registered reader.
        annotator_spans: Each annotator's spans, which may overlap, if there are several annotators.
    """

    tracks: Tracks
    origin: Origin
    spans: list[Span]
    attributes: dict[str, Any]
    split: str | None = None
    subject: str | None = None
    annotator_spans: dict[str, list[Span]] = field(default_factory=dict)
    path: Path | None = None


class AnnotatedRecordings:
    """The recordings of an annotation source. Poses are read only by iteration and :meth:`read`.

    Attributes:
        entries: The :class:`RecordingEntry` of each recording, by name.
        source: The annotations, and how they were read.
        class_names: The sorted labels.
        files: The annotation and pose files.
        diagnostics: Counts of dropped values and of assumptions. Reading poses adds to them.
    """

    def __init__(
        self,
        source: AnnotationSource,
        layout: Layout | None,
        options: Collecting,
        allow_overlap: bool,
    ) -> None:
        self.source = source
        self.layout = layout
        self.options = options
        self.allow_overlap = allow_overlap
        self.diagnostics = source.diagnostics.copy()
        self.entries = {
            name: RecordingEntry(
                name,
                source.directory / name,
                _get_common_value(row.split for row in rows),
                _get_common_value(row.subject for row in rows),
            )
            for name, rows in source.rows.items()
        }
        uses_all_rows = not source.annotators or options.annotator in (None, MAJORITY)
        rows = chain.from_iterable(source.rows.values())
        labels = {row.label for row in rows if uses_all_rows or row.annotator == options.annotator}
        self.class_names = sorted(labels - {""})
        self.files = [*source.files, *(entry.path for entry in self.entries.values())]

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[AnnotatedRecording]:
        return map(self.read, self.entries)

    def read(self, name: str, diagnostics: Counter[str] | None = None) -> AnnotatedRecording:
        """Reads a recording, adding to ``diagnostics`` or else to :attr:`diagnostics`."""
        diagnostics = self.diagnostics if diagnostics is None else diagnostics
        _, path, split, subject = self.entries[name]
        rows = self.source.rows[name]
        if not path.exists():
            raise InputError(
                f"{path}: row {rows[0].line}: no such file; paths are relative to the manifest's "
                "directory, and manifest_columns.path selects their column"
            )
        with add_error_context(path):
            options = self._apply_frame_rate(rows)
        attributes = {}
        if has_registered_reader(path):
            clip, recording = read_with_diagnostics(path, self.layout, options)
            tracks = Tracks.from_clip(clip)
            attributes = get_extra_attributes(clip)
        else:
            tracks, recording = read_tracks(path, self.layout, options)
        diagnostics.update(recording.notes)

        frame_steps = np.diff(np.unique(recording.frame))
        frame_step = int(np.median(frame_steps)) if len(frame_steps) else 1
        resolver = SpanResolver(
            tracks, options, diagnostics, frame_step, self.source.is_plain_manifest
        )
        with add_error_context(path):
            spans, annotator_spans = self._resolve_spans(name, resolver)
        first_frame, end_frame = map(tracks.time_axis.get_frame_number, (0, tracks.num_frames))
        keys = compute_recording_keys(path, tracks.x)
        origin = Origin(name, keys, first_frame, first_frame, end_frame)
        return AnnotatedRecording(
            tracks, origin, spans, attributes, split, subject, annotator_spans, path
        )

    def _apply_frame_rate(self, rows: Sequence[Annotation]) -> Collecting:
        """A manifest's frame rate overrides all others. An export's is only the default."""
        frame_rates = {row.fps for row in rows if row.fps}
        if len(frame_rates) > 1:
            raise InputError(f"its rows have different fps, {sorted(frame_rates)}")
        if not frame_rates:
            return self.options
        if self.source.format == MANIFEST_FORMAT:
            return replace(self.options, fps=frame_rates.pop())
        return replace(self.options, default_fps=frame_rates.pop())

    def _resolve_spans(
        self, name: str, resolver: SpanResolver
    ) -> tuple[list[Span], dict[str, list[Span]]]:
        """The selected spans, and those of each annotator. One error lists the invalid rows."""
        observations = self.source.observations[name]
        for observation in observations:
            resolver.check_duration(observation)
        rows_by_annotator = defaultdict(list)
        for row in self.source.rows[name]:
            rows_by_annotator[
                (row.annotator or "unnamed") if self.source.annotators else ""
            ].append(row)
        annotator_spans = {}
        errors = []
        for annotator, rows in sorted(rows_by_annotator.items()):
            annotator_spans[annotator], row_errors = resolver.resolve(rows)
            errors += row_errors
        if len(annotator_spans) == 1:
            _, spans = annotator_spans.popitem()
        elif self.options.annotator in annotator_spans:
            spans = annotator_spans[self.options.annotator or ""]
        else:
            num_frames = resolver.tracks.num_frames
            spans = compute_majority(annotator_spans, num_frames, resolver.diagnostics)
        if not self.allow_overlap:
            errors += find_overlaps(spans)
        if errors and self.source.format != MANIFEST_FORMAT:
            errors[0] = f"in {' or '.join(map(str, observations))}, {errors[0]}"
        raise_errors(errors)
        return spans, annotator_spans


def read_annotated_recordings(
    data: PathLike, layout: LayoutLike | None, options: Collecting, *, allow_overlap: bool = False
) -> AnnotatedRecordings:
    """Opens any annotation source. ``layout`` defaults to a layout file beside it or its poses."""
    path = Path(data).expanduser()
    layout_path = None
    if not layout:
        layout_path = find_layout_file(path if path.is_dir() else path.parent)
        if not layout_path and options.pose_directory:
            layout_path = find_layout_file(Path(options.pose_directory).expanduser())
    layout = layout or layout_path
    skeleton = get_layout(layout) if layout else None
    source = open_annotation_source(path, skeleton, options)
    source.files += [layout_path] if layout_path else []
    return AnnotatedRecordings(source, skeleton, options, allow_overlap)


def _get_common_value(values: Iterable[str | None]) -> str | None:
    distinct_values = set(values)
    return distinct_values.pop() if len(distinct_values) == 1 else None


def segment_recording(
    recording: AnnotatedRecording, options: Collecting, diagnostics: Counter[str]
) -> Clips:
    spans = recording.spans
    window = resolve_window(options, recording.tracks.fps)
    for span in spans:
        length = min(window or span.num_frames, span.num_frames)
        allow_empty = length < span.num_frames
        yield from _extract_windows(recording, span, length, allow_empty, diagnostics)
    if not spans and not (options.background and window):
        diagnostics["recordings not used that have no events (set background and window)"] += 1
    elif options.background:
        # Background clips get the length of action clips, so that length does not leak the label.
        length = window or median_low(span.num_frames for span in spans)
        for gap in _find_gaps(recording, options.background):
            yield from _extract_windows(recording, gap, length, True, diagnostics)


def resolve_window(options: Collecting, fps: float) -> int | None:
    return None if options.window is None else parse_window_length(options.window, fps)


def iterate_windows(
    start: int, end: int, length: int, diagnostics: Counter[str]
) -> Iterator[tuple[int, int]]:
    """Yields the complete windows of ``length`` frames in ``[start, end)``."""
    diagnostics["frames dropped after the last complete window"] += (end - start) % length
    for window_start in range(start, end - length + 1, length):
        yield window_start, window_start + length


def _extract_windows(
    recording: AnnotatedRecording,
    span: Span,
    length: int,
    allow_empty: bool,
    diagnostics: Counter[str],
) -> Clips:
    row = span.row
    tracks = recording.tracks
    name = recording.origin.name
    for indices in iterate_windows(span.start, span.end, length, diagnostics):
        clip = tracks.to_clip(*indices, None if row.track is None else [row.track])
        start, end = map(tracks.time_axis.get_frame_number, indices)
        if not clip.num_persons:
            if not allow_empty:
                raise InputError(f"row {row.line}: no person detected in frames {start} to {end}")
            diagnostics["windows dropped with no detected person"] += 1
            continue
        if row.track is None:
            first_row, end_row = tracks.frame.searchsorted(indices)
            person_count = len(np.unique(tracks.track[first_row:end_row]))
            dropped_count = max(person_count - (tracks.max_persons or person_count), 0)
            diagnostics["persons dropped (max_persons)"] += dropped_count
        clip.update(recording.attributes)
        is_whole_recording = length == tracks.num_frames and row.track is None
        sample_id = name if is_whole_recording else f"{name}[{row.track or ''}@{start}:{end}]"
        origin = recording.origin._replace(start=start, end=end, track=row.track)
        yield Sample(sample_id, row.values or row.label, row.split, row.subject, name), clip, origin


def _find_gaps(recording: AnnotatedRecording, label: str) -> Iterator[Span]:
    """The unannotated intervals of each annotated track, or of the scene, in an adjacent row's split."""
    spans = recording.spans
    num_frames = recording.tracks.num_frames
    tracks = dict.fromkeys(span.row.track for span in spans if span.row.track)
    for track in tracks or [None]:
        gap_start = 0
        row = Annotation(0, label, recording.split, recording.subject, track, None)
        for span in spans:
            if span.row.track not in (track, None):
                continue
            row = span.row._replace(label=label, track=track)
            if span.start > gap_start:
                yield Span(gap_start, span.start, row)
            gap_start = max(gap_start, span.end)
        if gap_start < num_frames:
            yield Span(gap_start, num_frames, row)
