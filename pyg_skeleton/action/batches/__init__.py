"""Augmented training batches: planned on the host, and assembled on the device."""

from pyg_skeleton.action.batches.source import TrainingBatches
from pyg_skeleton.action.batches.stages import apply_train_resample

__all__ = ["TrainingBatches", "apply_train_resample"]
