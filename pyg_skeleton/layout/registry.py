"""Looking up layouts by name or path."""

from functools import cache
from pathlib import Path

from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.files import PathLike, read_mapping
from pyg_skeleton.layout.layout import Layout

LayoutLike = Layout | PathLike

_BUILTIN = {path.stem: path for path in sorted(Path(__file__).with_name("builtin").glob("*.yaml"))}
_registered: dict[str, Layout] = {}


def layout_names() -> list[str]:
    """The names of the built-in and registered layouts."""
    return list(_BUILTIN | _registered)


def builtin_layouts() -> list[Layout]:
    """Returns the layouts that the package includes."""
    return list(map(_load_builtin_layout, _BUILTIN))


def get_layout(layout: LayoutLike) -> Layout:
    """Resolves a :class:`Layout`, a name, or the path of a YAML or JSON layout file."""
    if isinstance(layout, Layout):
        return layout
    name = str(layout).lower()
    if name in _registered:
        return _registered[name]
    if name in _BUILTIN:
        return _load_builtin_layout(name)
    if Path(layout).is_file():
        return _read_layout_file(Path(layout))
    raise InputError(
        f"unknown layout {str(layout)!r}; expected a YAML or JSON layout file, or one of "
        + ", ".join(layout_names())
    )


def register_layout(layout: LayoutLike, overwrite: bool = False) -> Layout:
    """Registers a layout under its name, and returns it.

    Args:
        layout: A :class:`Layout`, or the path of a layout file.
        overwrite: Whether to replace a different layout of that name. (default: ``False``)
    """
    layout = get_layout(layout)
    name = layout.name.lower()
    if not overwrite and name in layout_names() and get_layout(name) != layout:
        raise InputError(f"another layout is named {name!r}; rename this one or set overwrite=True")
    _registered[name] = layout
    return layout


@cache
def _load_builtin_layout(name: str) -> Layout:
    return _read_layout_file(_BUILTIN[name])


def _read_layout_file(path: Path) -> Layout:
    content = read_mapping(path)
    with add_error_context(path):
        return Layout.from_dict(content | {"name": str(content.get("name") or path.stem)})
