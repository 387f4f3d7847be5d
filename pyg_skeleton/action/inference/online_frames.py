"""Online inference of a per-frame model."""

import logging
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pyg_skeleton.action.inference.clock import FRAME_TOLERANCE, FrameClock
from pyg_skeleton.action.inference.frame_model import EPSILON, FrameModel, compute_frame_step
from pyg_skeleton.action.inference.online import KeypointReader, PersonKeypoints
from pyg_skeleton.action.inference.prediction import Prediction
from pyg_skeleton.action.inference.windows import ALL_PERSONS
from pyg_skeleton.models import Segmenter, SegmenterState
from pyg_skeleton.transforms.functional import Poses, blend_poses

log = logging.getLogger(__name__)

# The up axis, and whether the units need converting, are determined from this many frames.
_CONVENTION_FRAMES = 30


class BufferedState:
    """Like ``SegmenterState`` for any model: each step recomputes the receptive field's past."""

    def __init__(self, frame_model: FrameModel) -> None:
        self._frame_model = frame_model
        model = frame_model.model
        self._length = model.receptive_field[0] + 1
        self._keypoints = torch.zeros(0, model.layout.num_joints, 0, model.num_coords + 1)

    def select_individuals(self, indices: Sequence[int | None]) -> None:
        self._keypoints = _select_rows(self._keypoints, indices)

    def step(self, x: np.ndarray, score: np.ndarray) -> Tensor:
        frame = torch.from_numpy(np.dstack([x, score]))[:, :, None]
        keypoints = torch.cat([self._keypoints, frame], dim=2)[:, :, -self._length :]
        self._keypoints = keypoints
        model = self._frame_model.model
        return self._frame_model.run_scene(model, keypoints[..., :-1], keypoints[..., -1])[:, -1]


class FrameScorer:
    """Steps a model's state at the frame rate of its training, with one row per recent person."""

    tracks_single_person = False

    def __init__(
        self, frame_model: FrameModel, reader: KeypointReader, clock: FrameClock, per_person: bool
    ) -> None:
        model = frame_model.model
        self._state: SegmenterState | BufferedState
        if isinstance(model, Segmenter) and model.causal:
            self._state = SegmenterState(model, individual_count=0)
        else:
            log.warning(
                "The model is not causal, so each update recomputes a window that lacks its future "
                "frames; train with causal=True for a faster and more accurate stream"
            )
            self._state = BufferedState(frame_model)
        self._frame_model = frame_model
        self._reader = reader
        self._clock = clock
        self._per_person = per_person
        self._context_length: int = model.receptive_field[0]
        # The last position at which each row's person was detected.
        self._last_seen: dict[str, float] = {}
        # The last update's position, and its poses [rows, 1, V, ...].
        self._position = -math.inf
        shape = (0, 1, model.layout.num_joints)
        self._poses = torch.zeros(*shape, model.num_coords), torch.zeros(shape)
        self._next_position = 0.0  # That of the next model frame.
        self._scores: dict[str, list[float]] = {}  # The last model frame's.
        self._first_poses: list[Poses] = []
        self._needs_conversion = False

    def predict_frame(self, persons: PersonKeypoints, poses: Poses) -> dict[str, Prediction]:
        if persons and (self._needs_conversion or not self._reader.is_up_checked):
            poses = self._convert_poses(*poses)
        step = compute_frame_step(self._clock.fps, self._frame_model.fps)
        self._advance_state(self._assign_rows(list(persons), poses, step), step)

        scores = {name: self._scores[name] for name in persons if name in self._scores}
        if scores and not self._per_person:
            scores = {ALL_PERSONS: np.mean(list(scores.values()), axis=0).tolist()}
        sample_id = f"frame {round(self._position)}"
        class_names = self._frame_model.task.class_names
        return {
            name: Prediction(sample_id, dict(zip(class_names, row, strict=True)), name)
            for name, row in scores.items()
        }

    def _convert_poses(self, x: Tensor, score: Tensor) -> Poses:
        converted = self._reader.convert_poses(x, score)
        self._needs_conversion |= converted is not x
        if not self._reader.is_up_checked:
            self._first_poses.append((converted, score))
            if len(self._first_poses) >= _CONVENTION_FRAMES:
                first_x, first_score = map(torch.cat, zip(*self._first_poses, strict=True))
                self._reader.check_up_axis(first_x.transpose(0, 1), first_score.transpose(0, 1))
        return converted, score

    def _assign_rows(self, names: list[str], poses: Poses, step: float) -> Poses:
        """Add rows for new persons, drop those without effect, and return ``poses`` by row."""
        position = self._clock.position
        previous_names = list(self._last_seen)
        oldest_position = position - (self._context_length + 2) * max(step, 1)
        last_seen = self._last_seen | dict.fromkeys(names, position)
        self._last_seen = {
            name: seen for name, seen in last_seen.items() if seen >= oldest_position
        }
        row_names = list(self._last_seen)
        if row_names != previous_names:
            indices = _find_indices(row_names, previous_names)
            self._state.select_individuals(indices)
            self._poses = _select_poses(self._poses, indices)
        return (
            poses if names == row_names else _select_poses(poses, _find_indices(row_names, names))
        )

    def _advance_state(self, poses: Poses, step: float) -> None:
        """Step through the model frames up to the clock's position, which has ``poses``."""
        position = self._clock.position
        tolerance = FRAME_TOLERANCE if step == 1 else EPSILON
        # After a long pause, only the frames in the receptive field matter.
        pending_count = math.floor((position - self._next_position) / step)
        self._next_position += max(pending_count - self._context_length - 1, 0) * step
        while self._next_position <= position + tolerance:
            is_current = self._next_position >= position - tolerance
            self._step_state(poses if is_current else self._interpolate_poses(poses))
            self._next_position += step
        self._position = position
        self._poses = poses

    def _interpolate_poses(self, poses: Poses) -> Poses:
        """Return the next model frame, which lies between the last update and ``poses``."""
        interval = self._clock.position - self._position
        offset = self._next_position - self._position
        x, score = blend_poses(self._poses, poses, torch.tensor([offset / interval]))
        is_observed = min(offset, interval - offset) <= 0.5
        return x, score * (is_observed or interval <= self._clock.max_step + FRAME_TOLERANCE)

    def _step_state(self, poses: Poses) -> None:
        self._scores = {}
        if not self._last_seen:
            return
        x = poses[0].numpy()[:, 0]
        score = poses[1].numpy()[:, 0]
        rows = self._frame_model.task.activate(self._state.step(x, score)).tolist()
        is_present = score.any(axis=1).tolist()
        for name, row, is_row_present in zip(self._last_seen, rows, is_present, strict=True):
            if is_row_present:
                self._scores[name] = row


def _find_indices(names: list[str], source_names: list[str]) -> list[int | None]:
    indices = {name: index for index, name in enumerate(source_names)}
    return [indices.get(name) for name in names]


def _select_poses(poses: Poses, indices: Sequence[int | None]) -> Poses:
    return _select_rows(poses[0], indices), _select_rows(poses[1], indices)


def _select_rows(tensor: Tensor, indices: Sequence[int | None]) -> Tensor:
    """Return the rows at ``indices``, with zeros for ``None``."""
    rows = [-1 if index is None else index for index in indices]
    return torch.cat([tensor, tensor.new_zeros(1, *tensor.shape[1:])])[rows]
