"""Plotting scored recordings."""

import logging
from collections.abc import Sequence

import numpy as np

from pyg_skeleton.action.inference.windows import ALL_PERSONS
from pyg_skeleton.action.scoring.metrics import list_class_names
from pyg_skeleton.action.scoring.recording import ScoredRecording
from pyg_skeleton.files import PathLike

log = logging.getLogger(__name__)

# More would exceed the size of an image that viewers open.
_MAX_PANELS = 40


def plot_recordings(recordings: Sequence[ScoredRecording], out: PathLike) -> None:
    """Plot the annotation, the prediction and the probabilities of each recording and person."""
    # Inference must not import matplotlib.
    from pyg_skeleton.viz.timelines import TimelinePanel, draw_scored_timelines

    class_names = list_class_names(recordings)
    panels = []
    for recording in recordings:
        has_seconds = recording.fps > 0
        for person, frames, labels in recording.iterate_frame_labels(class_names):
            indices = np.arange(frames.start, frames.stop + 1)
            axis = recording.time_axis
            if has_seconds:
                times = axis.get_seconds(0, recording.fps) + indices / recording.fps
            else:
                times = np.array(list(map(axis.get_frame_number, indices.tolist())))
            title = recording.name if person == ALL_PERSONS else f"{recording.name}, {person}"
            if recording.is_trained_on:
                title += " (trained on)"
            elif recording.is_out_of_fold:
                title += " (cross-validated)"
            unit = "seconds" if has_seconds else "frame"
            panels.append(TimelinePanel(title, unit, times, *labels))
    if len(panels) > _MAX_PANELS:
        log.warning("plot shows the first %d of %d timelines", _MAX_PANELS, len(panels))
    draw_scored_timelines(panels[:_MAX_PANELS], class_names, out)
