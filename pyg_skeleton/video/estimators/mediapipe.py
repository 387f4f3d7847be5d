"""Pose estimation with MediaPipe's pose landmarker."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from pyg_skeleton.data.tracking import compute_body_size, compute_pose_distance
from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.extras import import_extra
from pyg_skeleton.recipes import Reading
from pyg_skeleton.video.estimators.base import PoseEstimator
from pyg_skeleton.video.estimators.pretrained import PersonDetector

log = logging.getLogger(__name__)

_NUM_JOINTS = 33
# A crop extends beyond its box by this fraction of the box's size on each side.
_CROP_MARGIN = 0.15
# In body sizes. Closer poses are of one person, who is in the crops of two overlapping boxes.
_MIN_POSE_DISTANCE = 0.1


class MediaPipeEstimator(PoseEstimator):
    """`BlazePose <https://arxiv.org/abs/2006.10204>`_: one person, or one per box of a detector."""

    layout = "mediapipe33"

    def __init__(self, options: Reading) -> None:
        super().__init__(options)
        if not Path(options.estimator_weights or "").is_file():
            raise InputError(
                "estimator_weights (--estimator_weights, or --weights of extract) must be a model "
                f"file such as pose_landmarker_full.task, got {options.estimator_weights!r}; "
                "download it from https://ai.google.dev/edge/mediapipe/solutions/vision/pose_landmarker"
            )
        self.mediapipe = import_extra("mediapipe", "mediapipe")
        # A stored run can select this estimator, so the notice cannot be only in the help.
        log.warning("MediaPipe sends usage metrics to Google.")
        self.detector = PersonDetector(options.detector) if options.detector else None
        self.landmarker = self._create_landmarker()
        self.timestamp_ms = -1

    def reset(self) -> None:
        if self.timestamp_ms >= 0:  # The landmarker is tracking a person of another video.
            self.landmarker.close()
            self.landmarker = self._create_landmarker()
            self.timestamp_ms = -1

    def _create_landmarker(self) -> Any:
        tasks = self.mediapipe.tasks
        modes = tasks.vision.RunningMode
        with add_error_context(self.options.estimator_weights, ValueError, RuntimeError):
            return tasks.vision.PoseLandmarker.create_from_options(
                tasks.vision.PoseLandmarkerOptions(
                    base_options=tasks.BaseOptions(model_asset_path=self.options.estimator_weights),
                    running_mode=modes.IMAGE if self.detector else modes.VIDEO,
                )
            )

    def estimate(self, image: np.ndarray, time: float) -> np.ndarray:
        if self.detector is None:
            self.timestamp_ms = max(round(1000 * time), self.timestamp_ms + 1)
            result = self.landmarker.detect_for_video(self._wrap_image(image), self.timestamp_ms)
            return _to_pixels(result, image)
        poses = [self._estimate_in_box(image, box) for box in self.detector.detect_boxes(image)]
        return _drop_duplicates(np.concatenate([np.empty((0, _NUM_JOINTS, 3)), *poses]))

    def _estimate_in_box(self, image: np.ndarray, box: np.ndarray) -> np.ndarray:
        margin = _CROP_MARGIN * (box[2:] - box[:2])
        left, top = np.maximum(box[:2] - margin, 0).astype(int)
        right, bottom = np.ceil(box[2:] + margin).astype(int)
        crop = np.ascontiguousarray(image[top:bottom, left:right])
        poses = _to_pixels(self.landmarker.detect(self._wrap_image(crop)), crop)
        poses[..., :2] += (left, top)
        return poses

    def _wrap_image(self, image: np.ndarray) -> Any:
        return self.mediapipe.Image(self.mediapipe.ImageFormat.SRGB, image)


def _drop_duplicates(poses: np.ndarray) -> np.ndarray:
    points = poses[..., :2]
    distance = compute_pose_distance(points[:, None], points)
    is_close = distance < _MIN_POSE_DISTANCE * compute_body_size(points)
    is_duplicate = np.tril(is_close, -1).any(axis=1)
    return poses[~is_duplicate]


def _to_pixels(result: Any, image: np.ndarray) -> np.ndarray:
    height, width, _ = image.shape
    poses = [
        [(joint.x * width, joint.y * height, joint.visibility) for joint in pose]
        for pose in result.pose_landmarks
    ]
    return np.reshape(poses, (-1, _NUM_JOINTS, 3))
