"""The names of the dataset splits."""

import re
from collections.abc import Iterable

from pyg_skeleton.errors import InputError

SPLITS = ("train", "val", "test")
_ALIASES = {
    "training": "train",
    "testing": "test",
    **dict.fromkeys(("valid", "validation", "eval", "evaluation", "dev"), "val"),
}


def parse_split(name: str) -> str | None:
    """The canonical name of the split ``name``, or None if it is not a split."""
    stem = re.sub("[-_ ]?(set|data|split)$", "", name.lower())
    split = _ALIASES.get(stem, stem)
    return split if split in SPLITS else None


def require_split(name: str, column: str = "split") -> str:
    """Like :func:`parse_split`, but raises an error that names ``column`` instead of returning None."""
    split = parse_split(name)
    if split is None:
        raise InputError(f"{column} must be train, val or test, got {name!r}")
    return split


def check_split_names(names: Iterable[str]) -> None:
    """Raises if ``eval`` occurs beside another name of the validation split, as a test split would."""
    val_names = sorted({name.lower() for name in names if parse_split(name) == "val"})
    if len({name.startswith("eval") for name in val_names}) > 1:
        raise InputError(f"{' and '.join(val_names)} both mean val; rename one of them to test")
