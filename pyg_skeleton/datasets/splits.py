"""Deterministic, grouped and stratified splitting of samples."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from networkx.utils import UnionFind

from pyg_skeleton.datasets.origins import get_recording_name
from pyg_skeleton.datasets.samples import Sample
from pyg_skeleton.errors import check_fraction_below_one
from pyg_skeleton.files import normalize_name

AUTOMATIC_TEST_FRACTION = 0.2

# For each sample: the digest of its coordinates, and then any keys of its recording.
Keys = Sequence[Sequence[str]]


def assign_splits(samples: Sequence[Sample], keys: Keys) -> list[Sample]:
    """Assigns ``train`` to samples without a split. If none has one, 20% are assigned ``test``."""
    test_indices = set()
    if not any(sample.split for sample in samples):
        test_indices = select_holdout(samples, keys, AUTOMATIC_TEST_FRACTION)
    return [
        sample._replace(split=sample.split or ("test" if i in test_indices else "train"))
        for i, sample in enumerate(samples)
    ]


def select_holdout(samples: Sequence[Sample], keys: Keys, fraction: float) -> set[int]:
    """The indices of about ``fraction`` of the samples.

    Groups are never divided. The selection is stratified by class as far as the groups allow, and
    leaves every class at least one sample.
    """
    check_fraction_below_one("the validation fraction", fraction)
    strata = defaultdict(list)
    for group in group_samples(samples, keys):
        labels = {samples[i].label for i in group}
        strata[labels.pop() if len(labels) == 1 else None].append(group)

    selected: set[int] = set()
    remaining = Counter(sample.label for sample in samples)
    for stratum in strata.values():
        target_count = fraction * sum(map(len, stratum))
        num_selected = 0
        # Sorting by digest is a shuffle that does not depend on file names.
        for group in sorted(stratum, key=lambda group: min(keys[i][0] for i in group)):
            label_counts = Counter(samples[i].label for i in group)
            is_first = fraction > 0 and not num_selected
            approaches_target = num_selected + len(group) / 2 < target_count
            exhausts_class = any(remaining[label] <= n for label, n in label_counts.items())
            if (is_first or approaches_target) and not exhausts_class:
                selected.update(group)
                remaining -= label_counts
                num_selected += len(group)
    return selected


def list_subjects(samples: Iterable[Sample]) -> list[str]:
    """The distinct subjects, in natural order."""
    subjects = {str(sample.subject) for sample in samples if sample.subject is not None}
    return sorted(subjects, key=get_natural_sort_key)


def get_natural_sort_key(name: str) -> tuple[str, str]:
    """A key that sorts ``s2`` before ``s10``."""
    return re.sub(r"\d+", lambda match: match[0].zfill(12), name), name


def group_samples(samples: Sequence[Sample], keys: Keys) -> list[list[int]]:
    """The connected components of samples with a common subject, recording or key."""
    subjects = [None if s.subject is None else normalize_name(str(s.subject)) for s in samples]
    has_several_subjects = len(set(subjects) - {None}) > 1
    components = UnionFind()
    for sample, subject, sample_keys in zip(samples, subjects, keys, strict=True):
        names = []
        if has_several_subjects and subject is not None:
            names.append(f"subject {subject}")
        if sample.recording is not None:
            names.append(f"recording {get_recording_name(str(sample.recording))}")
        components.union(*sample_keys, *names)
    groups = defaultdict(list)
    for i, sample_keys in enumerate(keys):
        groups[components[sample_keys[0]]].append(i)
    return list(groups.values())
