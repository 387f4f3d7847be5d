"""Assigning whole recordings to splits."""

import logging

from pyg_skeleton.datasets.samples import Sample
from pyg_skeleton.datasets.segmentation import AnnotatedRecording
from pyg_skeleton.datasets.splits import AUTOMATIC_TEST_FRACTION, select_holdout
from pyg_skeleton.errors import InputError
from pyg_skeleton.io.annotations.split_names import SPLITS

log = logging.getLogger(__name__)

Recordings = list[AnnotatedRecording]


def split_recordings(recordings: Recordings, val_fraction: float) -> dict[str, Recordings]:
    """Return the three splits, by the rules of clips: a subject's recordings stay together."""
    for recording in recordings:
        if recording.split is None and any(span.row.split for span in recording.spans):
            raise InputError(
                f"{recording.origin.name} has intervals in different splits, but segmentation "
                "trains on whole recordings; give all its rows one split"
            )
    splits = {
        name: [item for item in recordings if (item.split or "train") == name] for name in SPLITS
    }
    if not any(recording.split for recording in recordings):
        splits["train"], splits["test"] = _hold_out(recordings, AUTOMATIC_TEST_FRACTION)
        if not splits["test"]:
            log.warning("No recording was held out as test: each class needs two independent ones")
    if val_fraction:
        if splits["val"]:
            raise InputError(f"the dataset has its own val split; omit val, got {val_fraction}")
        splits["train"], splits["val"] = _hold_out(splits["train"], val_fraction)
        if not splits["val"]:
            log.warning("No recording was held out as val: each class needs two independent ones")
    if not splits["train"]:
        raise InputError("the dataset has no training recordings; set the split of some to train")
    _log_splits(splits)
    return splits


def _hold_out(recordings: Recordings, fraction: float) -> tuple[Recordings, Recordings]:
    """Return the remaining and the held-out recordings. Every class remains in the former."""
    samples = []
    keys = []
    for recording in recordings:
        name = recording.origin.name
        for label in sorted({span.row.label for span in recording.spans}) or [""]:
            samples.append(Sample(name, label, subject=recording.subject, recording=name))
            keys.append(recording.origin.keys[::-1])  # The digest of the coordinates comes first.
    names = {samples[index].sample_id for index in select_holdout(samples, keys, fraction)}
    return (
        [item for item in recordings if item.origin.name not in names],
        [item for item in recordings if item.origin.name in names],
    )


def _log_splits(splits: dict[str, Recordings]) -> None:
    log.info("Training recordings: %d", len(splits["train"]))
    for name in filter(splits.get, ("val", "test")):
        log.info("Recordings in %s: %s", name, ", ".join(item.origin.name for item in splits[name]))
    train_subjects = {item.subject for item in splits["train"]}
    test_subjects = {item.subject for item in splits["test"]}
    if shared := sorted(filter(None, train_subjects & test_subjects)):
        log.warning("Subjects in both train and test: %s", ", ".join(shared))
