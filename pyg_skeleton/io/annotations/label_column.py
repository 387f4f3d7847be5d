"""The label column of a pose table, as intervals."""

from pathlib import Path

import numpy as np

from pyg_skeleton.errors import InputError
from pyg_skeleton.io.annotations.manifest import Annotation
from pyg_skeleton.io.annotations.observation import AnnotationFile, Observation
from pyg_skeleton.io.annotations.split_names import require_split
from pyg_skeleton.io.annotations.times import Time
from pyg_skeleton.io.recording import Recording


def convert_label_column(path: Path, recording: Recording) -> AnnotationFile:
    """Returns a row per run of one label. A row's ``line`` is the run's position."""
    if "label" not in recording.annotations:
        unused = [name for name, role in recording.column_roles if role == "unused"]
        hint = f", such as {unused[-1]!r}" if unused else ""
        raise InputError(
            "no annotations found; pass a manifest, an export of BORIS or ELAN, or a directory "
            "with exports. In a pose table, name the label column in columns (--columns.label), "
            f"or the 0/1 columns in behaviors (--behaviors){hint}"
        )
    frame_steps = np.diff(np.unique(recording.frame))
    frame_step = int(frame_steps.min()) if len(frame_steps) else 1
    rows = []
    for position, run in enumerate(recording.split_by_annotations(), start=1):
        values = {role: str(cells[0]) for role, cells in run.annotations.items()}
        split = require_split(values["split"]) if "split" in values else None
        track = None
        if run.track is not None and len(run.track_names) > 1 and len(set(run.track)) == 1:
            track = run.track_names[run.track[0]]
        start = Time(run.first_frame, "frames")
        end = Time(run.first_frame + run.num_frames + frame_step - 1, "frames")
        subject = values.get("subject") or None
        rows.append(Annotation(position, values["label"], split, subject, track, None, start, end))
    return AnnotationFile("label column", [Observation(path, [], rows, pose_path=path)])
