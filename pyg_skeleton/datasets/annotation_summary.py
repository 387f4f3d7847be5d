"""How annotations are read and matched, for ``pyg-skeleton info``."""

import math
from collections import Counter
from typing import Any

import numpy as np

from pyg_skeleton.datasets.segmentation import AnnotatedRecordings
from pyg_skeleton.datasets.spans import find_overlaps
from pyg_skeleton.io.read import format_diagnostics


def summarize_annotations(recordings: AnnotatedRecordings) -> dict[str, Any]:
    source = recordings.source
    matches = []
    event_counts: Counter[str] = Counter()
    frame_counts: Counter[str] = Counter()
    visible_count = 0
    point_count = 0
    for recording in recordings:
        tracks = recording.tracks
        for span in recording.spans:
            event_counts[span.row.label] += 1
            frame_counts[span.row.label] += span.num_frames
        visible_count += int(np.count_nonzero(tracks.score))
        point_count += len(tracks.track_names) * tracks.num_frames * tracks.layout.num_joints
        overlap_count = len(list(find_overlaps(recording.spans)))
        recordings.diagnostics["events overlap another (task segmentation)"] += overlap_count
        observations = source.observations[recording.origin.name]
        match = {
            "recording": recording.origin.name,
            "annotations": ", ".join(dict.fromkeys(map(str, observations))),
            "frames": tracks.num_frames,
            "fps": None if math.isnan(tracks.fps) else round(tracks.fps, 3),
            "events": len(recording.spans),
            "subject": recording.subject,
            "split": recording.split,
        }
        matches.append(match)
    return {
        "format": source.format,
        "layout": tracks.layout.name,
        "joints": tracks.layout.num_joints,
        "bones": tracks.layout.num_bones,
        "coordinates": tracks.x.shape[2],
        "missing": 1 - visible_count / max(point_count, 1),
        "recordings": matches,
        "behaviors": [
            {"behavior": name, "events": event_counts[name], "frames": frame_counts[name]}
            for name in recordings.class_names
        ],
        "annotators": source.annotators,
        "columns": list(map(list, source.column_roles.items())),
        "notes": format_diagnostics(recordings.diagnostics),
    }
