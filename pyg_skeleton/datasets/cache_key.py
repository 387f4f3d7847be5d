"""Fingerprints of everything that a cached store depends on."""

import inspect
import marshal
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pyg_skeleton.datasets.store import compute_digest
from pyg_skeleton.files import list_visible_files
from pyg_skeleton.io.read import registered_readers
from pyg_skeleton.video.extractor import fingerprint_estimator

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_READER_PACKAGES = ("io", "data", "datasets")
_SETTING_TYPES = (str, int, float, tuple, list, dict)


def fingerprint_files(paths: Iterable[Path]) -> str:
    """A digest of the metadata of the files, and of the files below any directory in ``paths``."""
    digests = []
    for path in paths:
        for file in list_visible_files(path) if path.is_dir() else filter(Path.exists, [path]):
            # The ctime changes even when a copy or an editor restores the mtime.
            stat = file.stat()
            digests.append(
                compute_digest(f"{file} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}")
            )
    return compute_digest("".join(digests))


def fingerprint_readers(dataset: Any) -> str:
    """A digest of the library's and the user's reader code, and of the dataset's settings."""
    read_clip = type(dataset).read_clip
    functions = [read_clip]
    for reader in registered_readers.values():
        functions += [reader.matches, reader.parse]
    library_digests = [
        compute_digest(path.read_bytes())
        for package in _READER_PACKAGES
        for path in sorted((_PACKAGE_DIRECTORY / package).rglob("*.py"))
    ]
    function_digests = list(map(_fingerprint_function, functions))
    settings = _get_settings(dataset, read_clip)
    estimator = fingerprint_estimator(dataset.options)
    return compute_digest(repr((library_digests, function_digests, settings, estimator)))


def _get_settings(dataset: Any, read_clip: Callable[..., Any]) -> dict[str, Any]:
    """The instance attributes, and the class attributes that ``read_clip`` references."""
    referenced = inspect.unwrap(read_clip).__code__.co_names
    settings = vars(dataset) | {
        name: getattr(dataset, name) for name in referenced if name in dir(dataset)
    }
    if "protocol" not in referenced:
        del settings["protocol"]
    return {name: value for name, value in settings.items() if isinstance(value, _SETTING_TYPES)}


def _fingerprint_function(function: Callable[..., Any]) -> list[str]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return [repr(function)]
    # Version 2 of marshal is deterministic. The bytecode covers notebooks, which have no source file.
    source = Path(code.co_filename)
    return [
        compute_digest(marshal.dumps(code, 2)),
        compute_digest(source.read_bytes()) if source.is_file() else "",
    ]
