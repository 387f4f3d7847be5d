"""The training, validation and test splits of a re-identification dataset."""

import logging
import os
from pathlib import Path

import numpy as np

from pyg_skeleton.datasets import Embeddings, Market1501, PersonImages
from pyg_skeleton.datasets.images import find_split_directory
from pyg_skeleton.datasets.store import compute_digest
from pyg_skeleton.errors import InputError, check_fraction_below_one
from pyg_skeleton.files import PathLike
from pyg_skeleton.reid.metrics import JUNK_LABEL, normalize_labels
from pyg_skeleton.reid.reidentifier import Source, open_source

log = logging.getLogger(__name__)

Samples = Embeddings | PersonImages
# The query and the gallery of each split that is evaluated, by the split's name.
EvaluationSplits = dict[str, tuple[Samples, Samples]]


def open_splits(data: Source, root: PathLike | None) -> tuple[Samples, EvaluationSplits]:
    """Return the training samples, and the ``test`` split if there is one."""
    if str(data).lower() == "market1501" and (root is not None or not Path(str(data)).exists()):
        if root is None:
            raise InputError("market1501 needs root (--root), the directory with its files")
        return Market1501(root), {"test": (Market1501(root, "query"), Market1501(root, "gallery"))}
    if root is not None:
        raise InputError(f"root is only for market1501; pass the path of {data} as data (--data)")
    if not isinstance(data, str | os.PathLike):
        return open_source(data), {}
    train_directory = find_split_directory(Path(data), "train")
    if not train_directory:
        return open_source(data), {}
    samples = PersonImages(train_directory)
    query_directory = find_split_directory(Path(data), "query")
    gallery_directory = find_split_directory(Path(data), "gallery")
    used_directories = [train_directory]
    test_split: EvaluationSplits = {}
    if query_directory and gallery_directory:
        used_directories += [query_directory, gallery_directory]
        test_split["test"] = PersonImages(query_directory), PersonImages(gallery_directory)
    for directory in sorted(set(Path(data).glob("[!.]*/")) - set(used_directories)):
        log.warning("%s is not used: only train/, and query/ with gallery/, are read", directory)
    return samples, test_split


def get_person_labels(samples: Samples) -> np.ndarray:
    if samples.person is None:
        raise InputError(
            "data has no person labels; use a directory per person, or embeddings with 'person'"
        )
    return normalize_labels(samples.person)


def split_validation_persons(samples: Samples, val: float) -> tuple[Samples, EvaluationSplits]:
    """Return the training samples without junk, and a ``val`` split of that fraction of the persons.

    Each validation person's first image from each camera is a query.
    """
    check_fraction_below_one("val", val)
    persons = get_person_labels(samples)
    names = sorted(set(persons) - {JUNK_LABEL}, key=compute_digest)
    num_val_persons = max(round(val * len(names)), 2) if val else 0
    is_val = np.isin(persons, names[:num_val_persons])
    train_samples = samples.select(np.flatnonzero(~is_val & (persons != JUNK_LABEL)))
    if not val:
        return train_samples, {}
    gallery = samples.select(np.flatnonzero(is_val))
    keys = persons[is_val]
    if gallery.camera is not None:
        keys = np.stack([keys, normalize_labels(gallery.camera)], axis=1)
    _, first_indices = np.unique(keys, return_index=True, axis=0)
    return train_samples, {"val": (gallery.select(first_indices), gallery)}
