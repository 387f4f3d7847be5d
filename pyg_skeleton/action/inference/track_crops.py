"""Cropping a window to each track's frames, so that short tracks do not cost the whole window."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pyg_skeleton.data.tracks import group_rows
from pyg_skeleton.models import Segmenter
from pyg_skeleton.models.segmentation.extraction import LAGS

# Cropping makes more forward passes, so it must remove at least half of the poses.
_MAX_COST_RATIO = 0.5


class CropBatch(NamedTuple):
    """R rows of a window, each of ``length`` frames from its start. One scene has one target row."""

    persons: np.ndarray
    starts: np.ndarray
    scenes: np.ndarray
    is_target: np.ndarray
    length: int


def plan_crops(model: Any, is_present: np.ndarray, targets: np.ndarray) -> list[CropBatch]:
    """Return crops that give the outputs of the persons ``targets`` wherever ``is_present [P, T]``.

    A :class:`Segmenter` treats a person's absence as padding, so they equal the whole window's.
    """
    person_count, frame_count = is_present.shape
    if isinstance(model, Segmenter):
        batches = list(_iterate_crops(model, is_present, targets))
        cost = sum(len(batch.persons) * batch.length for batch in batches)
        if cost <= _MAX_COST_RATIO * is_present.size:
            return batches
    zeros = np.zeros(person_count, int)
    return [CropBatch(np.arange(person_count), zeros, zeros, zeros == 0, frame_count)]


def _iterate_crops(
    model: Segmenter, is_present: np.ndarray, targets: np.ndarray
) -> Iterator[CropBatch]:
    frame_count = is_present.shape[1]
    is_in_scene = targets[:, None] == np.arange(len(is_present))
    # A graph encoder's temporal convolutions are not masked.
    margins = np.full(len(targets), getattr(model.backbone.encoder, "radius", 0))
    target_presence = is_present[targets]
    if model.features.social:
        is_in_scene = target_presence @ is_present.T
        # A neighbor's velocity depends on frames outside the target's.
        neighbor_margin = max(model.features.fill_context) + max(LAGS)
        margins = np.maximum(margins, neighbor_margin * (is_in_scene.sum(axis=1) > 1))
    starts = (target_presence.argmax(axis=1) - margins).clip(min=0)
    ends = frame_count - (target_presence[:, ::-1].argmax(axis=1) - margins).clip(min=0)
    lengths = ends - starts
    for group in group_rows(np.log2(lengths).astype(int)).values():
        length = int(lengths[group].max())
        scenes, persons = np.nonzero(is_in_scene[group])
        indices = group[scenes]
        row_starts = starts[indices].clip(max=frame_count - length)
        yield CropBatch(persons, row_starts, scenes, persons == targets[indices], length)
