"""Readers that convert pose files to :class:`~pyg_skeleton.SkeletonData`."""

from pyg_skeleton.io.read import read, register_reader
from pyg_skeleton.io.recording import Recording

__all__ = ["Recording", "read", "register_reader"]
