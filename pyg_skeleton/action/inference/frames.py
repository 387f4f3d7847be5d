"""Per-frame predictions, and the rule that turns probabilities into labels."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy  # Its submodules are slow to import, and load on first use.

from pyg_skeleton.action.inference.windows import ALL_PERSONS, ClipPredictor
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.errors import InputError, check_probability
from pyg_skeleton.files import PathLike, check_output, normalize_name, write_table

# The person indices [N], frame indices [N] and values [N, K] of some rows.
Block = tuple[np.ndarray, np.ndarray, np.ndarray]

_SAVED_DECIMALS = 6


@dataclass(frozen=True, eq=False, repr=False)
class FramePredictions:
    """The class probabilities in each frame of a recording.

    There is one row per person and frame with a prediction, ordered by person and then by frame.

    Attributes:
        sample_id: The recording's id.
        class_names: The names of the K classes.
        person_names: The names of the M persons, or only ``all`` for predictions on the scene.
        frames: ``[T]``, the file's number of each frame.
        seconds: ``[T]``, the file's timestamp of each frame. NaN without a frame rate.
        person_index: ``[rows]`` indices into :attr:`person_names`.
        frame_index: ``[rows]`` indices into :attr:`frames`.
        values: ``[rows, K]`` probabilities.
    """

    sample_id: str
    class_names: list[str]
    person_names: list[str]
    frames: np.ndarray
    seconds: np.ndarray
    person_index: np.ndarray
    frame_index: np.ndarray
    values: np.ndarray

    @classmethod
    def from_blocks(
        cls,
        class_names: Sequence[str],
        person_names: Sequence[str],
        tracks: Tracks,
        blocks: Iterable[Block],
    ) -> FramePredictions:
        empty = (np.empty(0, int), np.empty(0, int), np.empty((0, len(class_names)), np.float32))
        persons, frames, values = map(np.concatenate, zip(empty, *blocks, strict=True))
        order = np.lexsort((frames, persons))
        axis = tracks.time_axis
        indices = np.arange(tracks.num_frames)
        return cls(
            tracks.sample_id,
            list(class_names),
            list(person_names),
            np.array(axis.frame_numbers) if axis.frame_numbers else axis.first_frame + indices,
            axis.get_seconds(0, tracks.fps) + indices / tracks.fps,
            persons[order],
            frames[order],
            values[order].astype(np.float32, copy=False),
        )

    @cached_property
    def probabilities(self) -> np.ndarray:
        """``[M, T, K]`` probabilities, NaN where a person has no prediction."""
        shape = len(self.person_names), len(self.frames), len(self.class_names)
        dense = np.full(shape, np.nan, np.float32)
        dense[self.person_index, self.frame_index] = self.values
        return dense

    def find_adjacent_rows(self) -> np.ndarray:
        """Return whether each row but the last is followed by the same person's next frame."""
        return (np.diff(self.person_index) == 0) & (np.diff(self.frame_index) == 1)

    def smooth(self, sigma: float) -> FramePredictions:
        """Return the predictions after a Gaussian filter over each run of consecutive frames.

        Args:
            sigma: The standard deviation in frames, or 0 for no filter.
        """
        if not sigma:
            return self
        runs = np.split(self.values, np.flatnonzero(~self.find_adjacent_rows()) + 1)
        smoothed = [
            scipy.ndimage.gaussian_filter1d(run, sigma, axis=0, mode="nearest") for run in runs
        ]
        return replace(self, values=np.concatenate(smoothed))

    def pool_persons(self) -> FramePredictions:
        """Return the mean over the persons in each frame, under the name ``all``."""
        frames, groups, counts = np.unique(
            self.frame_index, return_inverse=True, return_counts=True
        )
        means = np.zeros((len(frames), len(self.class_names)), np.float32)
        np.add.at(means, groups, self.values)
        means /= counts[:, None]
        return replace(
            self,
            person_names=[ALL_PERSONS],
            person_index=np.zeros_like(frames),
            frame_index=frames,
            values=means,
        )

    def iterate_rows(self) -> Iterator[list[object]]:
        """Yield each row's person, frame number, timestamp or ``None``, and probabilities."""
        for person, index, row in zip(
            self.person_index, self.frame_index, self.values, strict=True
        ):
            seconds = round(self.seconds.item(index), _SAVED_DECIMALS)
            yield [
                self.person_names[person],
                self.frames.item(index),
                None if math.isnan(seconds) else seconds,
                *(round(value, _SAVED_DECIMALS) for value in row.tolist()),
            ]

    def save(self, out: PathLike) -> None:
        """Write the rows as a table.

        Args:
            out: A ``.csv`` file.
        """
        check_output(out)
        write_frame_table(out, self.class_names, [(self.sample_id, self)])

    def __repr__(self) -> str:
        return (
            f"FramePredictions({len(self.person_names)} persons, {len(self.frames)} frames, "
            f"{len(self.class_names)} classes)"
        )


def write_frame_table(
    out: PathLike, class_names: Sequence[str], results: Iterable[tuple[str, FramePredictions]]
) -> None:
    """Write each file's rows. ``results`` is consumed lazily."""
    if Path(out).suffix.lower() != ".csv":
        raise InputError(f"out must end in .csv for per-frame probabilities, got {out}")
    rows = ([name, *row] for name, predictions in results for row in predictions.iterate_rows())
    write_table(Path(out).expanduser(), ["file", "person", "frame", "seconds", *class_names], rows)


class LabelRule(NamedTuple):
    """Each class's threshold, whether it is not the background, and whether classes can overlap."""

    thresholds: np.ndarray
    is_action: np.ndarray
    is_multilabel: bool

    @classmethod
    def from_predictor(cls, predictor: ClipPredictor, threshold: float | None = None) -> LabelRule:
        check_probability(threshold=threshold or 0)
        names = predictor.class_names
        run_thresholds = predictor.thresholds
        background = normalize_name(predictor.options.background or "")
        return cls(
            np.array([run_thresholds[name] if threshold is None else threshold for name in names]),
            np.array([normalize_name(name) != background for name in names]),
            predictor.task.is_multilabel,
        )

    def select_labels(self, probabilities: np.ndarray) -> np.ndarray:
        """Return a mask of the actions that ``probabilities [..., K]`` indicate."""
        is_selected = (probabilities >= self.thresholds) & self.is_action
        if self.is_multilabel:
            return is_selected
        is_top = probabilities.argmax(axis=-1)[..., None] == np.arange(len(self.thresholds))
        return is_selected & is_top
