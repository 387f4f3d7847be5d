"""The ``pyg-skeleton`` command: arguments and printing only."""

from pyg_skeleton.cli.main import main

__all__ = ["main"]
