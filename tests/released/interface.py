"""Describes the documented interface of the importable release: names, parameters and CLI flags."""

import inspect
import io
import re
from annotationlib import Format
from contextlib import redirect_stdout, suppress
from importlib import import_module
from pkgutil import resolve_name

from pyg_skeleton.cli import main

# The modules in the API reference of 0.4.0.
_SUBPACKAGES = "nn models transforms datasets data io action reid viz recipes".split()  # noqa: SIM905
MODULES = ["pyg_skeleton", *(f"pyg_skeleton.{name}" for name in _SUBPACKAGES)]


def list_documented_names():
    """``module:name`` for each export, and ``module:Class.member`` for each documented member."""
    names = []
    for module in MODULES:
        for export in import_module(module).__all__:
            name = f"{module}:{export}"
            names.append(name)
            if inspect.isclass(value := resolve_name(name)):
                names += [f"{name}.{member}" for member in _list_documented_members(value)]
    return names


def _list_documented_members(cls):
    return [
        name
        for name, member in vars(cls).items()
        if not name.startswith("_") and hasattr(member, "__get__") and member.__doc__
        if not type(member).__name__.startswith("_tuplegetter")
    ]


def get_signature(value):
    """The signature of a class or function, or None for a constant or a property."""
    with suppress(TypeError, ValueError):
        # A class's own signature can be that of a generic `__new__`.
        has_init = inspect.isclass(value) and inspect.isfunction(value.__init__)
        function = value.__init__ if has_init else value
        signature = inspect.signature(function, annotation_format=Format.STRING)
        return signature.replace(
            parameters=[p for p in signature.parameters.values() if p.name != "self"]
        )
    return None


def describe_name(name):
    """The parameters of a callable by kind, and the documented attributes of a class."""
    value = resolve_name(name)
    signature = get_signature(value)
    parameters = list(signature.parameters.values()) if signature else []
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return {
        "positional": [p.name for p in named if p.kind is not p.KEYWORD_ONLY],
        "optional": [p.name for p in named if p.default is not p.empty],
        "named": [p.name for p in named],
        "attributes": _list_attributes(value) if inspect.isclass(value) else [],
    }


def _list_attributes(cls):
    """The fields of a named tuple, and the entries of the docstrings' ``Attributes:`` sections."""
    attributes = list(getattr(cls, "_fields", ()))
    for base in cls.__mro__:
        if base.__module__.startswith("pyg_skeleton"):
            section = inspect.cleandoc(base.__doc__ or "").partition("Attributes:\n")[2]
            attributes += re.findall(r"^    (\w+)", section.partition("\n\n")[0], re.MULTILINE)
    return attributes


def list_cli_flags(command=()):
    """``"command --flag"`` for each flag in the help of ``command`` and of its subcommands."""
    with redirect_stdout(io.StringIO()) as stdout, suppress(SystemExit):
        main([*command, "--help"])
    help_text = stdout.getvalue()
    subcommands = re.findall(r"^  (\S+)", help_text.partition("\ncommands:\n")[2], re.MULTILINE)
    if subcommands:
        return [flag for name in subcommands for flag in list_cli_flags([*command, name])]
    usage = help_text.partition("\n\n")[0]
    return [" ".join([*command, flag]) for flag in re.findall(r"--[\w.-]+", usage)]
