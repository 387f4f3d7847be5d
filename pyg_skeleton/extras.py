"""Importing the libraries of optional extras."""

from importlib import import_module
from types import ModuleType

from pyg_skeleton.errors import InputError


def import_extra(module_name: str, extra: str) -> ModuleType:
    """Imports a module, or raises an :class:`InputError` that names the extra that installs it."""
    try:
        return import_module(module_name)
    except ImportError as error:
        raise InputError(
            f"this feature requires the {extra} extra ({error}): pip install '.[{extra}]' in a "
            f"checkout, or 'pyg-skeleton[{extra}] @ git+URL' with the repository's URL"
        ) from error
