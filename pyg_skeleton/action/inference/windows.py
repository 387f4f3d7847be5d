"""Sliding-window inference. Timelines and online inference share it, so their scores are equal."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import batched
from typing import Any, NamedTuple, Protocol

import numpy as np

from pyg_skeleton.action.inference.prediction import Prediction
from pyg_skeleton.action.tasks import Task
from pyg_skeleton.data import SkeletonData
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.errors import InputError
from pyg_skeleton.io.annotations.times import parse_window_length
from pyg_skeleton.recipes import Collecting
from pyg_skeleton.transforms.functional import fill_gaps

# The person name of a result that covers all persons.
ALL_PERSONS = "all"

_WINDOWS_PER_CHUNK = 64


class ClipPredictor(Protocol):
    """The members of :class:`~pyg_skeleton.Recognizer` that sliding-window inference uses."""

    class_names: list[str]
    config: Mapping[str, Any]
    options: Collecting
    task: Task

    @property
    def calibration(self) -> dict[str, Any]: ...

    @property
    def thresholds(self) -> dict[str, float]: ...

    def classify(self, clips: Iterable[SkeletonData], views: int = 1) -> list[Prediction]: ...


class ScoredWindow(NamedTuple):
    """The prediction for the frames ``[start, end)``."""

    start: int
    end: int
    prediction: Prediction


def get_window_length(predictor: ClipPredictor, window: int | str | None, fps: float) -> int:
    """Return ``window`` in frames. The default is the training clips' median duration or length."""
    if window is not None:
        return parse_window_length(window, fps)
    medians = predictor.config.get("clips")
    if not medians:
        raise InputError("the run does not store the length of its training clips; set window")
    if medians["seconds"] and fps > 0:
        return max(round(medians["seconds"] * fps), 1)
    return medians["frames"]


def resolve_per_person(predictor: ClipPredictor, per_person: bool | None) -> bool:
    """Return ``per_person``. The default is whether the median training clip had one person."""
    if per_person is not None:
        return per_person
    return predictor.config.get("clips", {}).get("persons", 1) == 1


def find_occupied_frames(tracks: Tracks) -> np.ndarray:
    """Return a ``[T]`` mask of the frames with a person."""
    return np.bincount(tracks.frame, minlength=tracks.num_frames) > 0


def is_window_usable(occupied_count: int, length: int) -> bool:
    """Return whether enough frames of a window have a person to classify it."""
    return 2 * occupied_count >= length


def prepare_window(predictor: ClipPredictor, clip: SkeletonData) -> SkeletonData:
    """Interpolate gaps of up to a quarter of the window, and drop empty frames at its ends."""
    if clip.score.all():
        return clip
    clip = clip.with_poses(*fill_gaps(*clip.poses(), clip.num_frames // 4))
    # Empty frames would flag a short track as unfamiliar, so only runs with that flag drop them.
    if "unknown" not in predictor.calibration:
        return clip
    frames = clip.score.any(dim=0).nonzero()
    return clip.slice_frames(int(frames[0]), int(frames[-1]) + 1)


def score_windows(
    predictor: ClipPredictor, tracks: Tracks, length: int, stride: int, first_start: int = 0
) -> Iterator[ScoredWindow]:
    """Slide a window of at most ``tracks.num_frames`` frames. The last one ends with the tracks."""
    last_start = tracks.num_frames - length
    is_occupied = find_occupied_frames(tracks)
    starts = (min(start, last_start) for start in range(first_start, last_start + stride, stride))
    usable_starts = (
        start
        for start in starts
        if is_window_usable(int(is_occupied[start : start + length].sum()), length)
    )
    for chunk in batched(usable_starts, _WINDOWS_PER_CHUNK):  # noqa: B911
        clips = (
            prepare_window(predictor, tracks.to_clip(start, start + length)) for start in chunk
        )
        for start, prediction in zip(chunk, predictor.classify(clips), strict=True):
            yield ScoredWindow(start, start + length, prediction)
