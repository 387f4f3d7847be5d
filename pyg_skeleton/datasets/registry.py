"""Looking up datasets by name or path."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pyg_skeleton.data import SkeletonData
from pyg_skeleton.datasets.dataset import SkeletonDataset
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import PathLike
from pyg_skeleton.layout import LayoutLike

DataLike = SkeletonDataset | PathLike | Iterable[SkeletonData]

_registered: dict[str, type[SkeletonDataset]] = {}


def register_dataset[Class: type[SkeletonDataset]](name: str) -> Callable[[Class], Class]:
    """A class decorator that registers a dataset under ``name`` for ``train`` and ``evaluate``."""

    def register(cls: Class) -> Class:
        cls.name = name.lower()
        _registered[cls.name] = cls
        return cls

    return register


def get_dataset_class(data: DataLike, root: PathLike | None) -> type[SkeletonDataset]:
    """The class that :func:`open_dataset` would use."""
    if isinstance(data, str) and (root is not None or not Path(data).exists()):
        return _registered.get(data.lower(), SkeletonDataset)
    return type(data) if isinstance(data, SkeletonDataset) else SkeletonDataset


def open_dataset(
    data: DataLike,
    root: PathLike | None = None,
    layout: LayoutLike | None = None,
    protocol: str | int | None = None,
    **options: Any,
) -> SkeletonDataset:
    """Opens a dataset.

    Args:
        data: A registered name, a path, an iterable of clips, or an open dataset.
        root: The directory of a registered dataset. (default: ``None``)
        layout: As in :class:`SkeletonDataset`. (default: ``None``)
        protocol: The evaluation protocol. (default: the dataset's first)
        **options: The fields of :class:`~pyg_skeleton.recipes.Collecting`.
    """
    if isinstance(data, SkeletonDataset):
        if protocol is not None and str(protocol).lower() != data.protocol:
            raise InputError(
                f"the dataset was opened with protocol {data.protocol}, not {protocol}"
            )
        target_type = options.pop("target_type", data.options.target_type)
        if options:
            raise InputError(
                f"the dataset is already open; pass {next(iter(options))} when opening it"
            )
        return data.with_target_type(target_type)
    cls = get_dataset_class(data, root)
    if cls is not SkeletonDataset:
        return cls(root, layout, protocol=protocol, **options)
    if root is not None or (isinstance(data, str) and not Path(data).expanduser().exists()):
        raise InputError(
            f"unknown dataset {str(data)!r}; expected a directory of clips, a manifest, or one of "
            + ", ".join(_registered)
        )
    return SkeletonDataset(data, layout, protocol=protocol, **options)
