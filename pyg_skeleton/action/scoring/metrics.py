"""The metrics of a set of scored recordings: by frame, by event and between annotators."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations
from operator import attrgetter
from typing import Any

from pyg_skeleton.action.inference.timeline import Segment
from pyg_skeleton.action.scoring.frame_metrics import compute_frame_metrics, iterate_overlaps
from pyg_skeleton.action.scoring.recording import ScoredRecording, is_same_person
from pyg_skeleton.action.tasks.metrics import divide_or_none
from pyg_skeleton.files import normalize_name

# The temporal intersection over union at which a segment matches an event.
_MIN_IOU = 0.25


def compute_timeline_metrics(recordings: Sequence[ScoredRecording]) -> dict[str, Any]:
    """Return the pooled metrics of ``recordings``, which may come from different runs."""
    class_names = list_class_names(recordings)
    per_recording = []
    missed_events = []
    false_alarms = []
    for recording in recordings:
        metrics = _compute_pooled_metrics([recording], class_names)
        per_recording.append({"recording": recording.name, "subject": recording.subject} | metrics)
        events, segments = find_unmatched(recording.events, recording.list_scored_segments())
        missed_events += [_serialize_segment(recording, event) for event in events]
        false_alarms += [_serialize_segment(recording, segment) for segment in segments]
    return _compute_pooled_metrics(recordings, class_names) | {
        "recordings": len(recordings),
        "overlap": sum(recording.is_trained_on for recording in recordings),
        "agreement": _compute_agreement(recordings, class_names),
        "per_recording": per_recording,
        "missed_events": missed_events,
        "false_alarm_segments": false_alarms,
    }


def list_class_names(recordings: Sequence[ScoredRecording]) -> list[str]:
    """Return the runs' classes, followed by those that are only annotated."""
    names = [name for recording in recordings for name in recording.class_names]
    names += sorted({event.label for recording in recordings for event in recording.events})
    names_by_key: dict[str, str] = {}
    for name in names:
        names_by_key.setdefault(normalize_name(name), name)
    return list(names_by_key.values())


def find_unmatched(
    events: Sequence[Segment], segments: Sequence[Segment]
) -> tuple[list[Segment], list[Segment]]:
    """Match one-to-one, greedily by IoU, and return the remaining events and segments."""
    segments = sorted(segments, key=attrgetter("start"))
    intervals = [(segment.start, segment.end) for segment in segments]
    candidates = [
        (iou, event_index, segment_index)
        for event_index, event in enumerate(events)
        for iou, segment_index in iterate_overlaps((event.start, event.end), intervals, _MIN_IOU)
        if is_same_person(event.person, segments[segment_index].person)
        and normalize_name(event.label) == normalize_name(segments[segment_index].label)
    ]
    unmatched_events = dict(enumerate(events))
    unmatched_segments = dict(enumerate(segments))
    for _, event_index, segment_index in sorted(candidates, reverse=True):
        if event_index in unmatched_events and segment_index in unmatched_segments:
            del unmatched_events[event_index], unmatched_segments[segment_index]
    return list(unmatched_events.values()), list(unmatched_segments.values())


def _compute_pooled_metrics(
    recordings: Sequence[ScoredRecording], class_names: Sequence[str]
) -> dict[str, Any]:
    sequences = []
    class_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    hours = 0.0
    for recording in recordings:
        sequences += [labels for *_, labels in recording.iterate_frame_labels(class_names)]
        segments = recording.list_scored_segments()
        _, false_alarms = find_unmatched(recording.events, segments)
        groups = {"events": recording.events, "segments": segments, "false_alarms": false_alarms}
        for key, group in groups.items():
            for segment in group:
                class_counts[normalize_name(segment.label)][key] += 1
        hours += recording.count_scored_frames() / recording.fps / 3600

    metrics = compute_frame_metrics(sequences, class_names)
    rows = metrics["per_class"]
    for row in rows:
        row |= _compute_event_metrics(class_counts[normalize_name(row["class"])])
    metrics |= _compute_event_metrics(sum(class_counts.values(), Counter[str]()))
    metrics["false_alarms_per_hour"] = divide_or_none(
        metrics["false_alarms"], 0 if math.isnan(hours) else hours
    )
    metrics["frame_accuracy"] = divide_or_none(
        sum(row["correct_frames"] for row in rows), sum(row["frames"] for row in rows)
    )
    return metrics


def _compute_event_metrics(counts: Counter[str]) -> dict[str, Any]:
    match_count = counts["segments"] - counts["false_alarms"]
    return {
        "events": counts["events"],
        "precision": divide_or_none(match_count, counts["segments"]),
        "recall": divide_or_none(match_count, counts["events"]),
        "event_f1": divide_or_none(2 * match_count, counts["events"] + counts["segments"]),
        "false_alarms": counts["false_alarms"],
    }


def _compute_agreement(
    recordings: Sequence[ScoredRecording], class_names: Sequence[str]
) -> dict[str, Any] | None:
    """Score each annotator against each other one, and the model against each annotator."""
    keys = set(map(normalize_name, class_names))

    def select_classes(events: Iterable[Segment]) -> list[Segment]:
        return [event for event in events if normalize_name(event.label) in keys]

    annotators: set[str] = set()
    annotator_pairs = []
    model_pairs = []
    for recording in recordings:
        annotators.update(recording.annotator_events)
        annotations = list(map(select_classes, recording.annotator_events.values()))
        model_pairs += [replace(recording, events=events) for events in annotations]
        annotator_pairs += [
            replace(recording, events=first, segments=second, scores=None)
            for first, second in combinations(annotations, 2)
        ]
    if not annotator_pairs:
        return None
    return {
        "annotators": sorted(annotators),
        "between_annotators": _compute_pooled_metrics(annotator_pairs, class_names),
        "model_against_annotators": _compute_pooled_metrics(model_pairs, class_names),
    }


def _serialize_segment(recording: ScoredRecording, segment: Segment) -> dict[str, Any]:
    return {"recording": recording.name, **segment._asdict()}
