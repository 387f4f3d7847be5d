"""Temporal action detection: from a long recording to labeled segments."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from pyg_skeleton.action.inference.frames import FramePredictions, LabelRule
from pyg_skeleton.action.inference.windows import (
    ALL_PERSONS,
    ClipPredictor,
    ScoredWindow,
    find_occupied_frames,
    get_window_length,
    prepare_window,
    resolve_per_person,
    score_windows,
)
from pyg_skeleton.data import TimeAxis
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.errors import check_positive

_STRIDES_PER_WINDOW = 8
# Segments shorter than this fraction of the window are dropped, and gaps up to it are closed.
_MIN_SEGMENT_FRACTION = 0.25


class Segment(NamedTuple):
    """One detected action in the frames ``[start, end)``, as the file numbers them.

    The seconds are the file's timestamps, or ``None`` without a frame rate.
    """

    person: str
    start: int
    end: int
    label: str
    confidence: float
    start_seconds: float | None = None
    end_seconds: float | None = None


class Detection(NamedTuple):
    """The results of :meth:`Recognizer.timeline` and :meth:`Recognizer.predict_frames`."""

    segments: list[Segment]
    frames: FramePredictions


def detect_with_windows(
    predictor: ClipPredictor,
    tracks: Tracks,
    window: int | str | None,
    stride: int | None,
    threshold: float | None,
    per_person: bool | None,
    keep_unknown: bool,
) -> Detection:
    """Slide a clip model over ``tracks``."""
    length = get_window_length(predictor, window, tracks.fps)
    stride = max(length // _STRIDES_PER_WINDOW, 1) if stride is None else stride
    check_positive(stride=stride)
    length = min(length, tracks.num_frames)
    min_length = _MIN_SEGMENT_FRACTION * length
    class_names = predictor.class_names
    thresholds, is_action, _ = LabelRule.from_predictor(predictor, threshold)

    def detect_frames(
        person: str, span: Tracks, offset: int, values: np.ndarray
    ) -> Iterator[tuple[Segment, bool]]:
        """Yield each labeled frame and its support, and write its probabilities to ``values``."""
        is_occupied = find_occupied_frames(span)
        # The windows of every span start at multiples of `stride` in the whole recording.
        windows = score_windows(predictor, span, length, stride, -offset % stride)
        weighted_windows = (_compute_frame_scores(window, keep_unknown) for window in windows)
        for frame, (scores, support) in _sum_over_windows(weighted_windows):
            if not is_occupied[frame]:
                continue
            values[frame] = scores[:-1] / scores.sum()
            probabilities = values[frame] * is_action
            label = probabilities.argmax()
            confidence = float(probabilities[label])
            if confidence >= thresholds[label]:
                segment = Segment(person, frame, frame + 1, class_names[label], confidence)
                yield segment, bool(support[label])

    segments = []
    blocks = []
    names: dict[str, int] = {}
    for person, offset, span in _iterate_spans(predictor, tracks, length, per_person):
        values = np.full((span.num_frames, len(class_names)), np.nan)
        known_runs = _drop_unknown(
            predictor, span, detect_frames(person, span, offset, values), length
        )
        candidates = _merge_segments(known_runs, min_length)
        long_candidates = (item for item in candidates if _count_frames(item) >= min_length)
        segments += [
            segment._replace(start=segment.start + offset, end=segment.end + offset)
            for segment in _merge_segments(long_candidates, min_length)
        ]
        frames = np.flatnonzero(~np.isnan(values[:, 0]))
        persons = np.full(len(frames), names.setdefault(person, len(names)))
        blocks.append((persons, frames + offset, values[frames]))
    predictions = FramePredictions.from_blocks(class_names, list(names), tracks, blocks)
    return Detection(_to_file_segments(segments, tracks), predictions)


def find_frame_segments(
    predictions: FramePredictions, rule: LabelRule, tracks: Tracks
) -> list[Segment]:
    """Return each person's maximal runs of consecutive frames that ``rule`` gives one label."""
    is_active = rule.select_labels(predictions.values)
    is_adjacent = predictions.find_adjacent_rows()
    segments = []
    for column, label in enumerate(predictions.class_names):
        has_label = is_active[:, column]
        is_continued = has_label[:-1] & has_label[1:] & is_adjacent
        first_rows = np.flatnonzero(has_label & ~np.append(False, is_continued))
        last_rows = np.flatnonzero(has_label & ~np.append(is_continued, False))
        for first, last in zip(first_rows.tolist(), last_rows.tolist(), strict=True):
            person = predictions.person_names[predictions.person_index.item(first)]
            start = predictions.frame_index.item(first)
            confidence = float(predictions.values[first : last + 1, column].mean())
            segments.append(Segment(person, start, start + last + 1 - first, label, confidence))
    return _to_file_segments(segments, tracks)


def _iterate_spans(
    predictor: ClipPredictor, tracks: Tracks, length: int, per_person: bool | None
) -> Iterator[tuple[str, int, Tracks]]:
    """Yield the person, the first frame index and the poses of each span to slide a window over."""
    if not resolve_per_person(predictor, per_person):
        yield ALL_PERSONS, 0, tracks
        return
    for offset, clip in tracks.iterate_track_clips(padding=length, max_absence=length):
        yield clip.person_names[0], offset, Tracks.from_clip(clip)


def _to_file_segments(segments: Iterable[Segment], tracks: Tracks) -> list[Segment]:
    return [
        to_file_time(item, tracks.time_axis, tracks.fps)
        for item in sorted(segments, key=attrgetter("start"))
    ]


def _count_frames(segment: Segment) -> int:
    return segment.end - segment.start


def _drop_unknown(
    predictor: ClipPredictor, tracks: Tracks, frames: Iterable[tuple[Segment, bool]], length: int
) -> Iterator[Segment]:
    """Yield the runs of ``frames`` that a known window supports, or that are known on their own."""

    def is_known_alone(run: Segment) -> bool:
        # Every window of a short action also contains its neighbors, which makes it unfamiliar.
        if not _MIN_SEGMENT_FRACTION * length <= _count_frames(run) < length:
            return False
        clip = prepare_window(predictor, tracks.to_clip(run.start, run.end))
        [prediction] = predictor.classify([clip])
        return prediction.label == run.label and not prediction.is_unknown

    for is_supported, group in groupby(frames, key=itemgetter(1)):
        runs = _merge_segments((frame for frame, _ in group), max_gap=0)
        yield from runs if is_supported else filter(is_known_alone, runs)


def _compute_frame_scores(window: ScoredWindow, keep_unknown: bool) -> tuple[int, np.ndarray]:
    """Return the window's start, and ``[frames, 2, classes + 1]`` weighted scores and support.

    The weight is a triangular function of time, multiplied by the top probability. The additional
    class is stillness. A window supports its own label unless it is unknown: windows across the
    boundary of two actions are often unfamiliar, so one supporting window suffices for a frame.
    """
    start, end, prediction = window
    scores = np.array([*prediction.scores.values(), 0])
    if prediction.unknown == "still" and not keep_unknown:
        scores = np.append(np.zeros(len(prediction.scores)), 1)
    is_supported = (scores == scores.max()) & (not prediction.is_unknown)
    support = is_supported | keep_unknown
    offsets = np.arange(end - start)
    frame_weights = np.minimum(offsets + 1, end - start - offsets) * scores.max()
    return start, frame_weights[:, None, None] * np.stack([scores, support])


def _sum_over_windows(
    windows: Iterable[tuple[int, np.ndarray]],
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each covered frame with the sum of its rows in the equally long, ascending windows."""
    totals: deque[np.ndarray] = deque()
    first_frame = 0  # The frame of totals[0]. Earlier frames are final.
    for start, rows in windows:
        while totals and first_frame < start:
            yield first_frame, totals.popleft()
            first_frame += 1
        first_frame = start
        if totals:
            rows[: len(totals)] += np.stack(totals)
        totals = deque(rows)
    yield from enumerate(totals, start=first_frame)


def _merge_segments(segments: Iterable[Segment], max_gap: float) -> list[Segment]:
    """Merge consecutive segments with the same label that are at most ``max_gap`` frames apart."""
    merged: list[Segment] = []
    for segment in segments:
        last = merged[-1] if merged else None
        if last is None or last.label != segment.label or segment.start - last.end > max_gap:
            merged.append(segment)
            continue
        weight = _count_frames(segment) / (_count_frames(segment) + _count_frames(last))
        confidence = last.confidence + weight * (segment.confidence - last.confidence)
        merged[-1] = last._replace(end=segment.end, confidence=confidence)
    return merged


def to_file_time(segment: Segment, axis: TimeAxis, fps: float) -> Segment:
    """Convert frame indices to the file's frame numbers and timestamps."""
    if fps > 0:
        segment = segment._replace(
            start_seconds=axis.get_seconds(segment.start, fps),
            end_seconds=axis.get_seconds(segment.end, fps),
        )
    return segment._replace(
        start=axis.get_frame_number(segment.start), end=axis.get_frame_number(segment.end)
    )
