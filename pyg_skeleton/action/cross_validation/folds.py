"""Assigning clips or recordings to folds, so that related ones are in the same fold."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from pyg_skeleton.datasets.samples import Sample
from pyg_skeleton.datasets.splits import get_natural_sort_key, group_samples
from pyg_skeleton.errors import InputError, join_names
from pyg_skeleton.files import normalize_name

log = logging.getLogger(__name__)

_MAX_LOGGED_NAMES = 10

Folds = Literal["subject", "recording"] | int


class Item(NamedTuple):
    """A clip, or a whole recording for segmentation.

    Attributes:
        subjects: The known subjects. A recording can have several.
        keys: The digest of the coordinates, and then other keys. Items with a common key are copies
            of, or parts of, the same recording.
    """

    name: str
    recording: str
    subjects: Sequence[str]
    keys: Sequence[str]

    @property
    def subject(self) -> str:
        return " + ".join(self.subjects)


def parse_folds(folds: object) -> Folds:
    text = str(folds).strip().lower()
    if text in ("subject", "recording"):
        return "subject" if text == "subject" else "recording"
    if not text.isdecimal() or int(text) < 2:
        raise InputError(
            f"folds must be 'subject', 'recording' or an integer of at least 2, got {folds!r}"
        )
    return int(text)


def link_shared_frames(
    items: Sequence[Item],
    iterate_hashes: Callable[[int], Iterable[str]],
    iterate_sampled_hashes: Callable[[int], Iterable[str]],
) -> list[Item]:
    """Give a common key to items with common frames, such as a recording and a trimmed copy."""
    owners = {key: index for index in range(len(items)) for key in iterate_sampled_hashes(index)}
    linked_items = []
    for index, item in enumerate(items):
        indices = {owners[key] for key in iterate_hashes(index) if key in owners}
        linked_items.append(item._replace(keys=[*item.keys, *(f"frames {i}" for i in indices)]))
    return linked_items


def assign_folds(items: Sequence[Item], strata: np.ndarray, folds: Folds) -> list[list[int]]:
    """Return the indices of each fold's held-out items.

    Args:
        items: The clips or recordings.
        strata: ``[items, K]`` counts, each column of which a number of ``folds`` divides evenly.
        folds: The result of :func:`parse_folds`.
    """
    _check_subjects(items, folds)
    unit = get_group_unit(items, folds)
    groups = group_items(items, use_subjects=folds != "recording")
    merged_groups = [
        names for group in groups if len(names := list_group_names(items, group, unit)) > 1
    ]
    remark = ""
    if merged_groups:
        remark = f"; {', '.join(merged_groups[0])} share data, so they count as one"
    if len(groups) < 2:
        raise InputError(f"cross-validation needs at least 2 independent {unit}s, got 1{remark}")
    if isinstance(folds, int):
        if folds > len(groups):
            raise InputError(
                f"folds must be at most {len(groups)}, the number of independent {unit}s, "
                f"got {folds}{remark}"
            )
        # Sorting by digest is a shuffle that does not depend on file names.
        groups.sort(key=lambda group: min(items[index].keys[0] for index in group))
        return _balance_groups(groups, strata, folds)
    for names in merged_groups:
        log.warning("These %ss share data, so they are one fold: %s", unit, ", ".join(names))
    return sorted(groups, key=lambda g: get_natural_sort_key(list_group_names(items, g, unit)[0]))


def get_group_unit(items: Sequence[Item], folds: Folds) -> str:
    """Return the field of :class:`Item` by which folds are described and scores are listed."""
    has_subjects = all(item.subjects for item in items) and _count_subjects(items) > 1
    return "subject" if has_subjects and folds != "recording" else "recording"


def list_group_names(items: Sequence[Item], indices: Iterable[int], unit: str) -> list[str]:
    """Return the distinct subjects or recordings of the items at ``indices``, in natural order."""
    return list(index_items(items, indices, unit))


def format_group_names(items: Sequence[Item], indices: Iterable[int], unit: str) -> str:
    return join_names(list_group_names(items, indices, unit), _MAX_LOGGED_NAMES)


def index_items(items: Sequence[Item], indices: Iterable[int], unit: str) -> dict[str, list[int]]:
    """Return ``indices`` by subject or by recording, in natural order."""
    spellings: dict[str, str] = {}
    groups: dict[str, list[int]] = {}
    for index in indices:
        name = getattr(items[index], unit)
        groups.setdefault(spellings.setdefault(normalize_name(name), name), []).append(index)
    return {name: groups[name] for name in sorted(groups, key=get_natural_sort_key)}


def _count_subjects(items: Sequence[Item]) -> int:
    return len({normalize_name(subject) for item in items for subject in item.subjects})


def _check_subjects(items: Sequence[Item], folds: Folds) -> None:
    subject_count = _count_subjects(items)
    unknown_names = [item.name for item in items if not item.subjects]
    if folds == "subject" and (unknown_names or subject_count < 2):
        cause = "the data has only one" if subject_count else "the data has none"
        if subject_count and unknown_names:
            cause = f"{unknown_names[0]} has none"
        raise InputError(
            f"folds='subject' needs subjects, but {cause}; add a subject column to the annotations "
            "or select one (--manifest_columns.subject), or set folds (--folds) to 'recording' "
            "or a number"
        )
    if folds == "recording" and subject_count:
        recordings = index_items(items, range(len(items)), "recording").values()
        if sum(_count_subjects([items[i] for i in group]) for group in recordings) > subject_count:
            log.warning(
                "Some subjects have several recordings, so the scores are not those of new "
                "subjects; folds='subject' measures these"
            )
    elif unknown_names:
        log.info("Where the subject is unknown, one individual may be in several folds")
    elif subject_count == 1:
        log.warning("The data has one subject, so the scores are not those of new subjects")


def group_items(items: Sequence[Item], use_subjects: bool) -> list[list[int]]:
    """Return the indices of each group of items that must stay in one fold."""
    indices = []
    samples = []
    for index, item in enumerate(items):
        for subject in item.subjects if use_subjects and item.subjects else [None]:
            indices.append(index)
            samples.append(Sample(item.name, subject=subject, recording=item.recording))
    groups = group_samples(samples, [items[index].keys for index in indices])
    return [sorted({indices[row] for row in group}) for group in groups]


def _balance_groups(
    groups: Sequence[list[int]], strata: np.ndarray, fold_count: int
) -> list[list[int]]:
    """Greedily minimize the sum of the squared fractions of each stratum over the folds."""
    # The column of sizes makes every fold with a group cost more than an empty one.
    counts = np.array([[len(group), *strata[group].sum(axis=0)] for group in groups], float)
    fractions = counts / counts.sum(axis=0).clip(min=1)
    fold_fractions = np.zeros((fold_count, fractions.shape[1]))
    folds: list[list[int]] = [[] for _ in range(fold_count)]
    for index in np.argsort(-np.linalg.norm(fractions, axis=1), kind="stable"):
        fold = np.argmin(fold_fractions @ fractions[index])
        fold_fractions[fold] += fractions[index]
        folds[fold] += groups[index]
    return list(map(sorted, folds))
