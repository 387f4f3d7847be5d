"""Recognizing labels that belong to another task than single-label classification."""

from collections import Counter
from collections.abc import Sequence

from pyg_skeleton.data.attributes import NO_LABEL, get_target, is_class_index
from pyg_skeleton.datasets.dataset import SkeletonDataset
from pyg_skeleton.datasets.sources import ARCHIVE_FORMAT
from pyg_skeleton.datasets.targets import are_measurements, split_label
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import normalize_name
from pyg_skeleton.io.rows import is_number, parse_number

# Integers are scores if there are this many, and this fraction of them occur at most twice.
_MIN_DISTINCT_SCORES = 6
_MIN_RARE_FRACTION = 1 / 3
_OVERRIDE_HINT = "or, if each label is one class, target_type='classification' (--target_type)"


def check_single_label(dataset: SkeletonDataset) -> None:
    """Raises :class:`InputError`, naming the task, unless the labels look like class names."""
    target_type = dataset.options.target_type
    if target_type not in (None, "classification"):
        raise InputError(f"target_type={target_type!r} requires task={target_type!r} (--task)")
    if NO_LABEL in dataset.labels:
        _check_target(dataset, dataset.labels.index(NO_LABEL))
    if target_type:
        return
    counts = Counter(dataset.class_names[label] for label in dataset.labels if label != NO_LABEL)
    names = list(counts)
    # An archive or a registered dataset defines its integer labels as class indices.
    can_be_scores = not dataset.name and dataset.format != ARCHIVE_FORMAT
    if are_measurements(names, len(dataset)) or (can_be_scores and _are_integer_scores(counts)):
        raise InputError(
            f"the labels ({', '.join(names[:3])}, ...) are {len(names)} different numbers in "
            f"{len(dataset)} clips; set task='regression' (--task regression) {_OVERRIDE_HINT}"
        )
    if label_set := _find_label_set(dataset.class_names):
        raise InputError(
            f"the label {label_set!r} lists several classes, which is multi-label classification; "
            f"set task='multilabel' (--task multilabel) {_OVERRIDE_HINT}"
        )


def _check_target(dataset: SkeletonDataset, index: int) -> None:
    clip = dataset.with_transform(None)[index]
    y = get_target(clip)
    if is_class_index(y):
        return
    description = task = "regression"
    if y.numel() > 1 and set(y.unique().tolist()) <= {0, 1}:
        description = "multi-label classification"
        task = "multilabel"
    hint = ""
    if y.shape[1:2] == (clip.num_frames,):
        hint = ", or task='segmentation' with annotated recordings for labels per frame"
    raise InputError(
        f"clip {clip.sample_id} has a {y.dtype} y of shape {list(y.shape)}, which is a target of "
        f"{description}; set task={task!r}{hint}"
    )


def _are_integer_scores(counts: Counter[str]) -> bool:
    """Class indices are consecutive from 0 or 1, or else each has many clips or equally many."""
    if len(counts) < _MIN_DISTINCT_SCORES or not all(map(is_number, counts)):
        return False
    values = sorted(map(parse_number, counts))
    is_consecutive = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    is_balanced = min(counts.values()) == max(counts.values()) > 1
    rare_count = sum(count <= 2 for count in counts.values())
    return not (is_consecutive or is_balanced) and rare_count >= _MIN_RARE_FRACTION * len(counts)


def _find_label_set(names: Sequence[str]) -> str | None:
    """A name that lists classes. A comma alone, as in "kick, left", is not enough evidence."""
    positions: dict[str, set[int]] = {}
    items_by_name = {
        name: split_label(normalize_name(name)) for name in names if not is_number(name)
    }
    single_labels = {items[0] for items in items_by_name.values() if len(items) == 1}
    for name, items in items_by_name.items():
        for position, item in enumerate(items if len(items) > 1 else []):
            positions.setdefault(item, set()).add(position)
            if item in single_labels or len(positions[item]) > 1:
                return name
    return None
