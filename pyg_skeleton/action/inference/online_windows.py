"""Online inference of a clip model, on the window that ends with each frame."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_skeleton.action.inference.clock import FRAME_TOLERANCE, FrameClock
from pyg_skeleton.action.inference.online import KeypointReader, PersonKeypoints
from pyg_skeleton.action.inference.prediction import Prediction
from pyg_skeleton.action.inference.windows import (
    ALL_PERSONS,
    ClipPredictor,
    get_window_length,
    is_window_usable,
    prepare_window,
)
from pyg_skeleton.data import SkeletonData
from pyg_skeleton.transforms.functional import Poses, interpolate


class _Update(NamedTuple):
    position: float
    keypoints: PersonKeypoints


class WindowScorer:
    """Buffers the frames of one window, and classifies it after every update."""

    tracks_single_person = True

    def __init__(
        self,
        predictor: ClipPredictor,
        reader: KeypointReader,
        clock: FrameClock,
        per_person: bool,
        window: int | str | None,
    ) -> None:
        # An invalid window must raise here, not at the first frame.
        get_window_length(predictor, window, clock.fps)
        self._predictor = predictor
        self._reader = reader
        self._clock = clock
        self._per_person = per_person
        self._window = window
        self._updates: deque[_Update] = deque()

    def predict_frame(self, persons: PersonKeypoints, poses: Poses) -> dict[str, Prediction]:
        position = self._clock.position
        length = get_window_length(self._predictor, self._window, self._clock.fps)
        self._updates.append(_Update(position, persons))
        # The last update before the window is needed to interpolate its first frame.
        first_position = position - length + 1 + FRAME_TOLERANCE
        while len(self._updates) > 1 and self._updates[1].position <= first_position:
            self._updates.popleft()

        groups = {name: [name] for name in persons}
        if persons and not self._per_person:
            names = (name for update in self._updates for name in update.keypoints)
            groups = {ALL_PERSONS: list(dict.fromkeys(names))}
        windows = {name: self._create_window(group, length) for name, group in groups.items()}
        clips = {name: clip for name, clip in windows.items() if clip is not None}
        predictions = self._predictor.classify(clips.values())
        return {
            name: replace(prediction, sample_id=f"frame {round(position)}", person=name)
            for name, prediction in zip(clips, predictions, strict=True)
        }

    def _create_window(self, names: Sequence[str], length: int) -> SkeletonData | None:
        """Return the last ``length`` frames, or all so far, unless too few have these persons."""
        layout = self._reader.opener.layout
        absent = np.zeros((layout.num_joints, self._reader.opener.num_coords + 1), np.float32)
        keypoints = [
            [update.keypoints.get(name, absent) for update in self._updates] for name in names
        ]
        x, score = self._reader.mask_joints(np.array(keypoints))
        x, score = self._resample(x, score, length)
        is_occupied = score.any(dim=(0, 2))
        if not is_window_usable(int(is_occupied.sum()), length):
            return None
        x = self._reader.convert_poses(x, score)
        self._reader.check_up_axis(x, score)
        clip = SkeletonData.from_poses(x, score, layout)
        clip.image_size = self._reader.image_size
        return prepare_window(self._predictor, clip)

    def _resample(self, x: Tensor, score: Tensor, length: int) -> Poses:
        """Interpolate ``x [M, updates, V, C]`` at the window's frames."""
        positions = np.array([update.position for update in self._updates])
        frame_count = min(length, math.floor(positions[-1] + FRAME_TOLERANCE) + 1)
        frames = positions[-1] + np.arange(1 - frame_count, 1)
        if len(frames) == len(positions) and (abs(frames - positions) <= FRAME_TOLERANCE).all():
            return x, score
        indices = np.interp(frames, positions, np.arange(len(positions)))
        x, score = interpolate(x, score, torch.from_numpy(indices))
        previous_positions = positions.take(np.floor(indices).astype(int))
        next_positions = positions.take(np.ceil(indices).astype(int))
        is_skipped = next_positions - previous_positions <= self._clock.max_step + FRAME_TOLERANCE
        is_observed = np.minimum(frames - previous_positions, next_positions - frames) <= 0.5
        return x, score * torch.from_numpy(is_skipped | is_observed)[:, None]
