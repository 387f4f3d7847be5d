"""docs/api.md covers every public module and every name that one exports."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import pyg_skeleton

PACKAGE_DIRECTORY = Path(pyg_skeleton.__file__).parent
# Packages whose `__all__` serves only other modules of the library.
INTERNAL_PACKAGES = {
    "pyg_skeleton.action.batches",
    "pyg_skeleton.action.interop.importing",
    "pyg_skeleton.cli",
    "pyg_skeleton.nn.ops.cpu",
    "pyg_skeleton.nn.ops.cuda",
}


def list_public_exports():
    """``(module name, exported name, value)`` for each package that defines ``__all__``."""
    exports = []
    for path in PACKAGE_DIRECTORY.rglob("__init__.py"):
        package = ".".join(path.parent.relative_to(PACKAGE_DIRECTORY.parent).parts)
        if package not in INTERNAL_PACKAGES and "__all__" in path.read_text():
            module = import_module(package)
            exports += [(package, name, getattr(module, name)) for name in module.__all__]
    return exports


def read_automodule_directives():
    """The excluded members of each module on the page."""
    page = (Path(__file__).parents[1] / "docs/api.md").read_text()
    directives = re.findall(r"automodule:: (\S+)\n(?: +:exclude-members: (.*))?", page)
    return {module: excluded.split(", ") for module, excluded in directives}


def test_every_public_module_is_in_the_reference():
    exports = list_public_exports()
    modules = {package for package, _, _ in exports}
    modules |= {value.__name__ for _, _, value in exports if inspect.ismodule(value)}
    assert modules == set(read_automodule_directives())


def test_every_public_class_and_function_is_listed_once():
    excluded = read_automodule_directives()
    counts = {}
    for package, name, value in list_public_exports():
        if inspect.isclass(value) or inspect.isfunction(value):
            key = f"{value.__module__}.{name}"
            counts[key] = counts.get(key, 0) + (name not in excluded[package])
    assert {key: count for key, count in counts.items() if count != 1} == {}
