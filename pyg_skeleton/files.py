"""File utilities: parser errors, configuration files, safe writes and directory listings."""

import csv
import json
import os
import pickle
import struct
import tokenize
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import yaml
from platformdirs import user_cache_path

from pyg_skeleton.errors import InputError, add_error_context, format_error
from pyg_skeleton.limits import check_limit, count_values

PathLike = str | os.PathLike[str]

# What a reader, built-in or registered, raises for invalid content. Anything else is a bug.
READER_ERRORS = (
    ValueError,
    LookupError,
    OverflowError,
    RecursionError,
    EOFError,
    OSError,
    csv.Error,
    pickle.UnpicklingError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)
# What third-party parsers raise for corrupt bytes. These types also indicate bugs, so catch them
# only around the library call itself.
PARSE_ERRORS = (
    *READER_ERRORS,
    TypeError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
)

RUN_CONFIG = "config.json"
RUN_WEIGHTS = "model.safetensors"
RUN_CHECKPOINT = "resume.pt"
RUN_LOG = "log.csv"
RUN_FOLDS = "fold_runs"
# What training writes after the configuration. The weights are first, so that a partly cleared
# directory never counts as finished.
RUN_OUTPUTS = (
    RUN_WEIGHTS,
    RUN_CHECKPOINT,
    RUN_LOG,
    "metrics.json",
    "trained_on.json",
    "calibration.json",
    "curves.png",
    "confusion.png",
    "metrics.png",
)

CROSS_VALIDATION_TASK = "cross_validation"

_RUN_TASKS = ("action", "reid")
_OUTPUT_TASKS = (*_RUN_TASKS, CROSS_VALIDATION_TASK)
_HEADER_BYTES = 8192
_FORMULA_PREFIXES = tuple("=+-@\t\r")
_SYSTEM_FILE_NAMES = ("thumbs.db", "desktop.ini", "__macosx")


@contextmanager
def convert_parse_errors(
    format_name: str, error_types: tuple[type[Exception], ...] = PARSE_ERRORS
) -> Iterator[None]:
    """Converts ``error_types`` to an :class:`InputError` that reports a damaged file."""
    try:
        yield
    except InputError:
        raise
    except error_types as error:
        raise InputError(f"damaged or unsupported {format_name}: {format_error(error)}") from error


def read_mapping(path: Path, lower: bool = True) -> dict[str, Any]:
    """Reads a YAML or JSON mapping. If ``lower`` is set, its keys are converted to lower case."""
    parse = json.loads if path.suffix.lower() == ".json" else yaml.safe_load
    with add_error_context(path, ValueError, yaml.YAMLError, RecursionError):
        content = parse(path.read_bytes())
        if not isinstance(content, dict):
            raise InputError("expected 'key: value' pairs")
        if parse is yaml.safe_load:
            check_limit("values", count_values(content))
    return {str(key).lower(): value for key, value in content.items()} if lower else content


def is_run_directory(directory: Path, tasks: Sequence[str] = _RUN_TASKS) -> bool:
    """Whether ``directory`` has the configuration of one of ``tasks``, and not another tool's."""
    try:
        config = read_mapping(directory / RUN_CONFIG, lower=False)
    except InputError, OSError:
        return False
    return "format_version" in config and config.get("task") in tasks


def check_output(
    output: PathLike | None, inputs: Iterable[object] = (), parameter: str = "out"
) -> None:
    """Raises :class:`InputError` if writing ``output`` would replace an input or a run's file.

    Args:
        output: The file to be written, if any.
        inputs: The inputs. A directory stands for the files below it, and an item that is not a
            path is skipped. (default: ``()``)
        parameter: The name of ``output`` in the error message. (default: ``"out"``)
    """
    if output is None:
        return
    path = Path(output).expanduser()
    remedy = f"choose another {parameter} (--{parameter})"
    if path.name.lower() in (RUN_CONFIG, *RUN_OUTPUTS) and is_run_directory(
        path.parent, _OUTPUT_TASKS
    ):
        raise InputError(f"{output} is a file of the run {path.parent}; {remedy}")
    if is_input_file(path, inputs):
        raise InputError(f"{output} is also an input; {remedy}")


def is_input_file(path: Path, inputs: Iterable[object]) -> bool:
    """Whether ``path`` exists and is one of ``inputs`` or below one, under any of its names."""
    if not path.exists():
        return False
    ancestors = [path, *path.resolve().parents]
    sources = (Path(item).expanduser() for item in inputs if isinstance(item, str | os.PathLike))
    return any(source.exists() and any(map(source.samefile, ancestors)) for source in sources)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path that replaces ``path`` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        if error.strerror and error.filename is None:  # Such as ENOSPC.
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_json(path: Path, content: Any, indent: int | None = 1) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=indent) + "\n", encoding="utf-8")


def write_table(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        csv.writer(file).writerows(map(escape_formula, row) for row in chain([header], rows))


def get_cache_directory() -> Path:
    return Path(os.environ.get("PYG_SKELETON_CACHE") or user_cache_path("pyg_skeleton"))


def read_header_bytes(path: Path) -> bytes:
    """The first 8 kB of a file, for format detection. Empty for a directory."""
    if path.is_dir():
        return b""
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def normalize_name(name: str) -> str:
    """A comparison key that ignores letter case and Unicode normalization form."""
    return unicodedata.normalize("NFKC", name).casefold()


def list_visible_files(directory: Path) -> list[Path]:
    """All files below ``directory``, sorted, excluding hidden files and file manager metadata."""
    paths = []
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        subdirectories[:] = filter(_is_visible, subdirectories)
        paths += [Path(parent, name) for name in filter(_is_visible, names)]
    return sorted(paths)


def list_data_files(directory: Path) -> list[Path]:
    """Like :func:`list_visible_files`, but without the files of runs below ``directory``."""
    paths = list_visible_files(directory)
    directories = [path.parent for path in paths if path.name == RUN_CONFIG]
    runs = [directory for directory in directories if is_run_directory(directory, _OUTPUT_TASKS)]
    return [path for path in paths if not any(map(path.is_relative_to, runs))]


def escape_formula(cell: object) -> object:
    """Prefixes an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_PREFIXES)
    return f"'{cell}" if is_formula else cell


def unescape_formula(cell: str) -> str:
    """The inverse of :func:`escape_formula`."""
    return cell[1:] if escape_formula(cell[1:]) == cell else cell


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FILE_NAMES
