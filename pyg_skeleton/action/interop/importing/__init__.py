"""Converting the checkpoints of upstream repositories into runs."""

from pyg_skeleton.action.interop.importing.importer import import_checkpoint

__all__ = ["import_checkpoint"]
