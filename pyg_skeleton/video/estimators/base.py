"""The interface of a pose estimator."""

from abc import ABC, abstractmethod

import numpy as np

from pyg_skeleton.layout import LayoutLike
from pyg_skeleton.recipes import Reading


class PoseEstimator(ABC):
    """Estimates the 2-D poses in each frame of a video. Tracking is not its responsibility.

    Args:
        options: The reading options, of which ``estimator_weights`` and ``detector`` are for the
            estimator. They may come from a stored run, so they must never be executed or unpickled.

    Attributes:
        layout: The skeleton of the poses.
        version: Cached poses are extracted again when this changes.
    """

    layout: LayoutLike
    version = 1

    def __init__(self, options: Reading) -> None:
        self.options = options

    def reset(self) -> None:  # noqa: B027
        """Called before each video. An estimator that has state between frames clears it."""

    @abstractmethod
    def estimate(self, image: np.ndarray, time: float) -> np.ndarray:
        """Returns ``[persons, joints, 3]``: x and y in pixels, and a score between 0 and 1.

        Args:
            image: A uint8 RGB array ``[H, W, 3]``.
            time: The frame's timestamp in seconds, which increases within a video.
        """
