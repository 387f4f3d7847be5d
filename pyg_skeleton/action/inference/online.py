"""Online inference: classifying poses frame by frame."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pyg_skeleton.action.inference.clock import FrameClock
from pyg_skeleton.action.inference.events import Event, EventDetector
from pyg_skeleton.action.inference.frames import LabelRule
from pyg_skeleton.action.inference.inputs import InputOpener, check_option_names
from pyg_skeleton.action.inference.prediction import Prediction
from pyg_skeleton.action.inference.windows import ClipPredictor, resolve_per_person
from pyg_skeleton.data.axes import convert_axes
from pyg_skeleton.data.missing import check_magnitude, mask_missing_joints
from pyg_skeleton.data.tracking import Tracker
from pyg_skeleton.errors import InputError
from pyg_skeleton.limits import MAX_COORDINATE
from pyg_skeleton.transforms.functional import Poses

_STREAM_OPTIONS = ("min_score", "image_size", "up", "flip_z")

# The raw [V, C + 1] coordinates and scores of each detected person, by name.
PersonKeypoints = dict[str, np.ndarray]


class KeypointReader:
    """Applies the reading options of ``opener`` to a stream's raw keypoints."""

    def __init__(self, opener: InputOpener) -> None:
        self.opener = opener
        self.image_size = tuple(opener.options.image_size or ())
        self.is_up_checked = False

    def parse_keypoints(self, poses: ArrayLike | None, score: ArrayLike | None) -> np.ndarray:
        """Return the ``[persons, V, C + 1]`` coordinates and scores."""
        num_joints = self.opener.layout.num_joints
        num_coords = self.opener.num_coords
        x = np.asarray([] if poses is None else poses, np.float32)
        if x.size and (x.ndim > 3 or x.shape[-2:] != (num_joints, num_coords)):
            raise InputError(
                f"poses must have shape [persons, {num_joints}, {num_coords}], got {list(x.shape)}"
            )
        x = x.reshape(-1, num_joints, num_coords)
        shape = x.shape[:2]
        confidence = np.asarray(np.ones(shape) if score is None else score, np.float32)
        if confidence.size != math.prod(shape):
            raise InputError(f"score must have shape {list(shape)}, got {list(confidence.shape)}")
        keypoints = np.concatenate([x, confidence.reshape(*shape, 1)], axis=2)
        if (abs(keypoints) > MAX_COORDINATE).any():
            check_magnitude("poses", torch.from_numpy(keypoints))
        return keypoints

    def mask_joints(self, keypoints: np.ndarray) -> Poses:
        """Apply the missing-joint rule to ``[persons, T, V, C + 1]``."""
        min_score = self.opener.options.min_score or 0
        x = keypoints[..., :-1]
        score = keypoints[..., -1]
        is_scored = score > 0
        # The origin and the sentinels have equal x and y. Without them, the rule is a threshold,
        # which takes a fraction of the time on one frame.
        if (is_scored & (x[..., 0] == x[..., 1])).any() or math.isnan(score.sum()):
            poses = torch.from_numpy(x), torch.from_numpy(score)
            return mask_missing_joints(*poses, min_score, self.opener.layout.roots)
        is_visible = is_scored & (score >= min_score) & ~np.isnan(x.sum(axis=-1))
        masked = np.where(is_visible[..., None], keypoints, 0)
        return torch.from_numpy(masked[..., :-1]), torch.from_numpy(masked[..., -1])

    def convert_poses(self, x: Tensor, score: Tensor) -> Tensor:
        """Convert the result of :meth:`mask_joints` to the run's axes and units."""
        options = self.opener.options
        x = convert_axes(x, options.up, options.flip_z)
        return self.opener.convert_poses(x, score, self.opener.layout, self.image_size, options)

    def check_up_axis(self, x: Tensor, score: Tensor) -> None:
        """Check the first converted window. In a later one with other axes, persons are lying."""
        if not self.is_up_checked:
            self.opener.check_up_axis(x, score, self.opener.options)
            self.is_up_checked = True


class OnlineScorer(Protocol):
    """The model's half of a stream.

    Attributes:
        tracks_single_person: Whether to track persons before two have appeared at once. Otherwise
            they are one person, as in a file.
    """

    tracks_single_person: bool

    def predict_frame(self, persons: PersonKeypoints, poses: Poses) -> dict[str, Prediction]:
        """Predict the clock's frame. ``poses [M, 1, V, ...]`` are ``persons`` after masking."""


class _OnlinePredictor(ClipPredictor, Protocol):
    def create_opener(self, **options: Any) -> InputOpener: ...

    def create_scorer(
        self, reader: KeypointReader, clock: FrameClock, per_person: bool, window: int | str | None
    ) -> OnlineScorer: ...


class Stream:
    """Tracks and classifies persons frame by frame. Create one with :meth:`Recognizer.stream`.

    Attributes:
        events: The :class:`~pyg_skeleton.action.Event` list of the last :meth:`update`: the actions
            that have started or ended.
    """

    def __init__(
        self,
        recognizer: _OnlinePredictor,
        fps: float | None,
        window: int | str | None,
        per_person: bool | None,
        *,
        debounce: int | str | None = None,
        **options: Any,
    ) -> None:
        check_option_names(options, _STREAM_OPTIONS, "a stream")
        opener = recognizer.create_opener(fps=fps, **options)
        per_person = resolve_per_person(recognizer, per_person)
        self.events: list[Event] = []
        self._reader = KeypointReader(opener)
        self._clock = FrameClock(opener.options.fps or opener.options.default_fps)
        self._scorer = recognizer.create_scorer(self._reader, self._clock, per_person, window)
        self._detector = EventDetector(LabelRule.from_predictor(recognizer), self._clock, debounce)
        self._tracker = Tracker()
        self._is_tracking = self._scorer.tracks_single_person
        self._last_single_pose: tuple[int, Poses] | None = None

    def update(
        self,
        poses: ArrayLike | None,
        score: ArrayLike | None = None,
        timestamp: float | None = None,
        ids: Sequence[object] | None = None,
    ) -> dict[str, Prediction]:
        """Append a frame, predict its labels, and set :attr:`events`.

        Args:
            poses: ``[persons, V, C]`` in any person order, or ``[V, C]``. Missing joints are marked
                as in files, such as by NaN or (0, 0). ``None`` means that no person was detected.
            score: The ``[persons, V]`` confidences. (default: ``None``, all ones)
            timestamp: The time in seconds. Skipped and uneven frames are interpolated by it.
                (default: ``None``, one frame after the last)
            ids: The persons' ids. (default: ``None``, which tracks persons by their poses)

        Returns:
            A prediction for each person in this frame, or one under ``all`` for a multi-person
            model. A clip model classifies the window that ends with this frame, if the person was
            detected in at least half of it.
        """
        keypoints = self._reader.parse_keypoints(poses, score)
        if ids is not None and not len(set(ids)) == len(ids) == len(keypoints):
            raise InputError(f"ids must have {len(keypoints)} distinct values, got {list(ids)}")
        self._clock.advance(timestamp)
        predictions = self._scorer.predict_frame(*self._identify_persons(keypoints, ids))
        self.events = self._detector.update(predictions, timestamp)
        return predictions

    def flush(self) -> list[Event]:
        """End the actions in progress, as after the last frame, and return their events."""
        return self._detector.flush()

    def _identify_persons(
        self, keypoints: np.ndarray, ids: Sequence[object] | None
    ) -> tuple[PersonKeypoints, Poses]:
        """Return the raw keypoints and the masked poses of the detected persons."""
        x, score = self._reader.mask_joints(keypoints[:, None])
        is_present = score.numpy().any(axis=(1, 2)).tolist()
        poses = x, score
        if not all(is_present):
            poses = x[is_present], score[is_present]
            keypoints = keypoints[is_present]
        ids = self._track_persons(poses) if ids is None else list(compress(ids, is_present))
        return dict(zip(map(str, ids), keypoints, strict=True)), poses

    def _track_persons(self, poses: Poses) -> list[int]:
        frame = round(self._clock.position)
        person_count = poses[0].size(0)
        if not self._is_tracking and person_count < 2:
            if person_count:
                self._last_single_pose = frame, poses
            return [0] * person_count
        if not self._is_tracking and self._last_single_pose:
            self._update_tracker(*self._last_single_pose)
        self._is_tracking = True
        return self._update_tracker(frame, poses)

    def _update_tracker(self, frame: int, poses: Poses) -> list[int]:
        x, score = (tensor.numpy()[:, 0] for tensor in poses)
        return self._tracker.update(frame, np.where(score[..., None] > 0, x, np.nan))
