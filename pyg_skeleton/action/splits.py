"""Selecting the clips to train and to evaluate on."""

import logging
from collections.abc import Mapping

from pyg_skeleton.action.training_record import TrainingRecord, get_clip_fingerprints
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.datasets.splits import list_subjects
from pyg_skeleton.errors import InputError, check_choice
from pyg_skeleton.io.annotations.split_names import SPLITS

log = logging.getLogger(__name__)


def split_dataset(dataset: SkeletonDataset, val_fraction: float) -> dict[str, SkeletonDataset]:
    """Return the three splits, with ``val_fraction`` of the training clips held out as ``val``."""
    splits = {name: dataset.with_transform(None).subset(name) for name in SPLITS}
    if val_fraction:
        if splits["val"]:
            raise InputError(f"the dataset has its own val split; omit val, got {val_fraction}")
        splits["train"], splits["val"] = splits["train"].hold_out(val_fraction)
    return splits


def log_splits(dataset: SkeletonDataset, splits: Mapping[str, SkeletonDataset]) -> None:
    """Log the size and the subjects of each split."""
    test_count = len(splits["test"])
    if dataset.automatic_split and test_count:
        log.info("The dataset has no splits, so %d clips were held out as test", test_count)
    elif dataset.automatic_split:
        log.warning(
            "No clips were held out as test: each class needs two independent subjects or recordings"
        )
    sizes = [f"{len(split)} {name}" for name, split in splits.items() if split]
    log.info("Clips: %s", ", ".join(sizes))
    subjects = {name: list_subjects(split.samples) for name, split in splits.items()}
    for name in filter(subjects.get, subjects):
        log.info("Subjects in %s: %s", name, ", ".join(subjects[name]))
    if test_count and not any(subjects.values()):
        log.info("The clips have no subjects, so one person may be in several splits")
    if shared := [subject for subject in subjects["test"] if subject in subjects["train"]]:
        log.warning("Subjects in both train and test: %s", ", ".join(shared))


def select_split(
    dataset: SkeletonDataset, split: str | None, val_fraction: float, trained_on: TrainingRecord
) -> tuple[str, SkeletonDataset]:
    """Return the name and the clips of the split to evaluate."""
    if split is None and (dataset.automatic_split or not dataset.subset("test")):
        splits = split_dataset(dataset, 0)
        training_clips = set(get_clip_fingerprints(splits["train"]))
        is_same_dataset = trained_on.clips and trained_on.clips <= training_clips
        if is_same_dataset and splits["test"] and not any(trained_on.find_seen(splits["test"])):
            return "test", splits["test"]
        is_seen = trained_on.find_seen(dataset)
        unseen_indices = [i for i in range(len(dataset)) if not is_seen[i]]
        if 0 < len(unseen_indices) < len(dataset):
            return "held-out", dataset.index_select(unseen_indices)
        split = "all"
    split = split or "test"
    check_choice("split", split, (*SPLITS, "all"))
    if split == "all":
        return split, dataset
    splits = split_dataset(dataset, 0 if dataset.subset("val") else val_fraction)
    if not splits[split]:
        raise InputError(f"the dataset has no {split} clips; choose another split")
    return split, splits[split]
