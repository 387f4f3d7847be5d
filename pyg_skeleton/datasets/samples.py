"""The metadata of a clip that is available without reading it, and class indexing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pyg_skeleton.data.attributes import NO_LABEL
from pyg_skeleton.errors import InputError, check_choice
from pyg_skeleton.files import normalize_name
from pyg_skeleton.io.annotations.split_names import SPLITS, parse_split
from pyg_skeleton.limits import check_limit


class Sample(NamedTuple):
    """A clip's metadata in its dataset.

    Attributes:
        sample_id: A unique name.
        label: A class name or index, or a number for each of several names. If None, the clip's own
            ``y`` is used.
        split: ``train``, ``val`` or ``test``. If no clip has one, the split is automatic.
        subject: The performer.
        recording: The recording that the clip is a segment of.
    """

    sample_id: str
    label: str | int | Mapping[str, float] | None = None
    split: str | None = None
    subject: str | int | None = None
    recording: str | None = None


def parse_sample_path(relative_path: Path, is_directory: bool = False) -> Sample:
    """Parses ``[<split>/]<class>/.../<clip>`` or ``<class>/<split>/.../<clip>``."""
    directories = relative_path.parts[:-1]
    split = parse_split(directories[0]) if directories else None
    if split:
        directories = directories[1:]
    elif len(directories) > 1:
        split = parse_split(directories[1])
    if not directories:
        raise InputError(
            "not in a class directory; use <class>/, or train/<class>/ and test/<class>/"
        )
    name = relative_path if is_directory else relative_path.with_suffix("")
    return Sample(name.as_posix(), directories[0], split)


def encode_labels(
    labels: Sequence[str | int], class_names: Sequence[str]
) -> tuple[list[int], list[str]]:
    """Each label's class index, and the class names. Names are compared case-insensitively."""
    if any(isinstance(label, Mapping) for label in labels):
        raise InputError("the labels are values by name; set task='multilabel' or 'regression'")
    class_names = class_names or _infer_class_names(labels)
    indices: dict[str | int, int] = {normalize_name(name): i for i, name in enumerate(class_names)}
    if len(indices) < len(class_names):
        raise InputError(f"class_names must be unique, got {', '.join(class_names)}")
    indices |= {i: i for i in (NO_LABEL, *range(len(class_names)))}
    encoded = []
    for label in labels:
        key = normalize_name(label) if isinstance(label, str) else label
        if key not in indices:
            raise InputError(f"label {label!r} is not in class_names: {', '.join(class_names)}")
        encoded.append(indices[key])
    return encoded, list(class_names)


def check_splits(samples: Sequence[Sample]) -> None:
    for split in {sample.split for sample in samples}:
        check_choice("split", split, SPLITS)


def check_unique_ids(samples: Sequence[Sample]) -> None:
    [(sample_id, count)] = Counter(sample.sample_id for sample in samples).most_common(1)
    if count > 1:
        raise InputError(
            f"{count} clips have the sample_id {sample_id!r}; rename or remove the duplicates"
        )


def _infer_class_names(labels: Sequence[str | int]) -> list[str]:
    spellings = {normalize_name(label): label for label in labels if isinstance(label, str)}
    num_classes = max((label for label in labels if isinstance(label, int)), default=0) + 1
    check_limit("classes", num_classes, "use consecutive class indices from 0")
    return [spellings[key] for key in sorted(spellings)] or list(map(str, range(num_classes)))
