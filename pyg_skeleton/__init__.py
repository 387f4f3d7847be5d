"""Skeleton action recognition and person re-identification for PyTorch Geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

if TYPE_CHECKING:
    from pyg_skeleton.action import (
        Recognizer,
        cross_validate,
        evaluate,
        explain,
        export,
        import_checkpoint,
        load,
        suggest,
        train,
        write_report,
    )
    from pyg_skeleton.data import SkeletonData
    from pyg_skeleton.datasets import info
    from pyg_skeleton.errors import InputError
    from pyg_skeleton.io import read, register_reader
    from pyg_skeleton.layout import Layout, get_layout, register_layout
    from pyg_skeleton.recipes import Recipe, get_recipe
    from pyg_skeleton.video import extract_poses, register_estimator
    from pyg_skeleton.viz import show

__all__ = [
    "InputError",
    "Layout",
    "Recipe",
    "Recognizer",
    "SkeletonData",
    "cross_validate",
    "evaluate",
    "explain",
    "export",
    "extract_poses",
    "get_layout",
    "get_recipe",
    "import_checkpoint",
    "info",
    "load",
    "read",
    "register_estimator",
    "register_layout",
    "register_reader",
    "show",
    "suggest",
    "train",
    "write_report",
]


def __getattr__(name: str) -> Any:
    # Imports are lazy because PyG's takes seconds, and `pyg-skeleton --help` does not need it.
    if name in __all__:
        for module in (
            "errors",
            "recipes",
            "layout",
            "data",
            "video",
            "io",
            "datasets",
            "action",
            "viz",
        ):
            namespace = vars(import_module(f"{__name__}.{module}"))
            if name in namespace:
                return namespace[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
