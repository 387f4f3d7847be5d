"""Converting each clip's label or ``y`` to a class index, or to a row of targets."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_skeleton.data.attributes import NO_LABEL, get_target, is_class_index
from pyg_skeleton.datasets.samples import Sample, encode_labels
from pyg_skeleton.datasets.store import ClipStore
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import normalize_name
from pyg_skeleton.io.annotations.targets import is_missing_value
from pyg_skeleton.io.rows import is_number, parse_number
from pyg_skeleton.limits import check_limit
from pyg_skeleton.recipes import Collecting

# The text of a cell or directory, a class index or an integer score, values by column, or a `y`.
RawTarget = str | int | Mapping[str, float] | Tensor

# Fractional numbers can be classes, such as speeds, if there are at most this many and they repeat.
_MAX_NUMERIC_CLASSES = 10


def encode_targets(
    samples: Sequence[Sample], store: ClipStore, names: Sequence[str], options: Collecting
) -> tuple[list[int], Tensor, list[str]]:
    """The class indices, the targets of ``options.target_type``, and the names of the outputs."""
    labels: list[Any] = [
        entry.y if sample.label is None else sample.label
        for sample, entry in zip(samples, store.entries, strict=True)
    ]
    if options.target_type in (None, "classification"):
        indices, class_names = encode_labels(labels, names)
        return indices, torch.tensor(indices), class_names
    raw_targets = {
        sample.sample_id: _load_target(store, index) if label == NO_LABEL else label
        for index, (sample, label) in enumerate(zip(samples, labels, strict=True))
    }
    if options.target_type == "regression":
        targets, class_names = encode_numbers(raw_targets, names)
    else:
        targets, class_names = encode_label_sets(raw_targets, names, options.background)
    return [NO_LABEL] * len(labels), targets, class_names


def encode_label_sets(
    raw_targets: Mapping[str, RawTarget], class_names: Sequence[str], background: str | None
) -> tuple[Tensor, list[str]]:
    """The multi-hot ``[clips, classes]`` targets of clips by ``sample_id``, and the class names."""
    texts = {raw for raw in raw_targets.values() if isinstance(raw, str) and raw}
    if are_measurements(sorted(texts), len(raw_targets)):
        raise InputError(
            f"the labels are {len(texts)} different numbers, such as {min(texts)}; set "
            "task='regression' (--task regression), or separate a clip's labels by ';'"
        )
    # Beside another separator, a comma belongs to a name, as in "kick, left; jump".
    separators = "[;|]" if any(re.search("[;|]", text) for text in texts) else ","

    def parse_label_set(raw: str | int) -> dict[str, float]:
        if isinstance(raw, int):
            name = class_names[raw] if 0 <= raw < len(class_names) else str(raw)
            return {} if raw == NO_LABEL else {name: 1}
        names = split_label(raw, separators)
        return {name: 1 for name in names if name != background and not is_missing_value(name)}

    targets, names = _build_table(raw_targets, class_names, parse_label_set, fill_value=0)
    is_invalid = ~(targets.isnan() | (targets == 0) | (targets == 1))
    if is_invalid.any():
        row, column = is_invalid.nonzero()[0].tolist()
        raise InputError(
            f"clip {list(raw_targets)[row]} has the target {targets[row, column]:g}, expected 0 or "
            "1 for each class; for other numbers, set task='regression' (--task regression)"
        )
    return targets, names


def encode_numbers(
    raw_targets: Mapping[str, RawTarget], target_names: Sequence[str]
) -> tuple[Tensor, list[str]]:
    """The ``[clips, targets]`` values of clips by ``sample_id``, NaN if missing, and their names."""
    single_name = target_names[0] if len(target_names) == 1 else "0"

    def parse_value(raw: str | int) -> dict[str, float]:
        if raw == NO_LABEL:
            raise InputError("y is None or the integer -1; use a float, or NaN for a missing value")
        if isinstance(raw, str) and not (is_number(raw) or is_missing_value(raw)):
            raise InputError(
                f"the label {raw!r} is not a number; for class names, set task='classification' "
                "or task='multilabel' (--task)"
            )
        return {single_name: parse_number(str(raw))}

    targets, names = _build_table(raw_targets, target_names, parse_value, fill_value=math.nan)
    if targets.isinf().any():
        sample_id = list(raw_targets)[int(targets.isinf().nonzero()[0, 0])]
        raise InputError(f"clip {sample_id} has an infinite target; use NaN for a missing value")
    return targets, names


def split_label(label: str, separators: str = "[,;|]") -> list[str]:
    """The names in text such as ``walk;carry`` or ``['walk', 'carry']``."""
    if re.fullmatch(r"\[.*\]|\{.*\}", label):
        return [name.strip(" '\"") for name in label[1:-1].split(",")]
    return [name.strip() for name in re.split(separators, label)]


def are_measurements(names: Sequence[str], clip_count: int) -> bool:
    """Whether the distinct labels ``names`` are fractional numbers that rarely repeat."""
    if not all(map(is_number, names)) or all(parse_number(name).is_integer() for name in names):
        return False
    return len(names) > min(_MAX_NUMERIC_CLASSES, clip_count / 2)


def _load_target(store: ClipStore, index: int) -> RawTarget:
    y = get_target(store.load_clip(index, NO_LABEL, ""))
    return int(y) if is_class_index(y) else y


def _build_table(
    raw_targets: Mapping[str, RawTarget],
    names: Sequence[str],
    parse_label: Callable[[str | int], Mapping[str, float]],
    fill_value: float,
) -> tuple[Tensor, list[str]]:
    """A row per clip and a column per name. Without ``names``, they are those that occur."""
    rows: list[Mapping[str, float]] = []
    vector_size = len(names)
    for sample_id, raw in raw_targets.items():
        try:
            if isinstance(raw, Tensor):
                vector_size = vector_size or raw.numel()
                rows.append(_name_values(raw, names or list(map(str, range(vector_size)))))
            else:
                rows.append(raw if isinstance(raw, Mapping) else parse_label(raw))
        except InputError as error:
            raise InputError(f"clip {sample_id}: {error}") from error

    spellings = {normalize_name(name): name for row in rows for name in row}
    has_label_text = any(isinstance(raw, str | int) for raw in raw_targets.values())
    keys = sorted(spellings) if has_label_text else spellings
    names = list(names) or [spellings[key] for key in keys]
    check_limit("classes", len(names))
    columns = {normalize_name(name): column for column, name in enumerate(names)}
    if len(columns) < len(names):
        raise InputError(f"class_names must be unique, got {', '.join(names)}")
    if unknown_keys := spellings.keys() - columns.keys():
        unknown_name = spellings[min(unknown_keys)]
        raise InputError(f"{unknown_name!r} is not in class_names: {', '.join(names)}")

    targets = torch.full((len(rows), len(names)), fill_value, dtype=torch.float32)
    array = targets.numpy()
    for index, row in enumerate(rows):
        for name, value in row.items():
            array[index, columns[normalize_name(name)]] = value
    return targets, names


def _name_values(y: Tensor, names: Sequence[str]) -> dict[str, float]:
    if y.dim() > 2 or y.numel() != len(names):
        raise InputError(
            f"y has the shape {list(y.shape)}, expected [1, {len(names)}]: one value for each of "
            "class_names, or as many as the first clip has; for labels per frame, use "
            "task='segmentation'"
        )
    return dict(zip(names, y.flatten().tolist(), strict=True))
