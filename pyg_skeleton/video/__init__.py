"""Video decoding and pose estimation."""

from pyg_skeleton.video.estimators.base import PoseEstimator
from pyg_skeleton.video.estimators.registry import register_estimator
from pyg_skeleton.video.extraction import extract_poses

__all__ = ["PoseEstimator", "extract_poses", "register_estimator"]
