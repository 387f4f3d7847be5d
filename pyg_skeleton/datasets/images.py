"""Directories of person images."""

import copy
import re
from pathlib import Path
from typing import Self

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.utils.data import Dataset

from pyg_skeleton.datasets.image_labels import parse_image_labels
from pyg_skeleton.errors import InputError, add_error_context, check_choice
from pyg_skeleton.files import PARSE_ERRORS, PathLike, list_data_files
from pyg_skeleton.limits import check_limit

# Pillow's other formats include some that run external programs.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF")
_SPLIT_DIRECTORIES = {
    "train": ("bounding_box_train", "image_train", "bbox_train", "train"),
    "query": ("query", "image_query", "probe"),
    "gallery": ("bounding_box_test", "image_test", "gallery", "bbox_test", "test"),
}
_SPLIT_WORDS = {"train", "training", "val", "validation", "test", "testing", "query", "gallery"}


class PersonImages(Dataset[Tensor]):
    """Images as uint8 ``[3, H, W]`` tensors, with labels parsed from their paths.

    Args:
        root: One image, or a directory of ``<person>/<image>`` or ``<person>/<camera>/<image>``.
            File names like Market-1501's ``0002_c1...jpg``, MSMT17's, or ``cam1_person2...jpg``
            also give person and camera. Other images directly in ``root`` are unlabeled.
        size: The height and width that images are resized to. (default: ``(128, 64)``)

    Attributes:
        person: Each image's person, or None unless all have one. Likewise ``camera``.
        name: Each image's path.
    """

    suffixes = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")

    def __init__(self, root: PathLike, size: tuple[int, int] = (128, 64)) -> None:
        root = Path(root).expanduser()
        if not root.exists():
            raise InputError(f"{root} does not exist")
        paths = [root]
        if not root.is_file():
            paths = [p for p in list_data_files(root) if p.suffix.lower() in self.suffixes]
        if not paths:
            raise InputError(f"{root} contains no images")
        relative_paths = [Path(p.name) if p == root else p.relative_to(root) for p in paths]
        with add_error_context(root):
            _check_single_split(relative_paths)
            persons, cameras = parse_image_labels(relative_paths)
        if None in persons and any(persons):
            raise InputError(
                f"{paths[persons.index(None)]} is not in a person directory; move or remove it"
            )
        self.size = size
        self.name = np.array([str(path) for path in paths])
        self.person = None if None in persons else np.array(persons)
        self.camera = None if None in cameras else np.array(cameras)

    def resized(self, size: tuple[int, int]) -> Self:
        images = copy.copy(self)
        images.size = size
        return images

    def select(self, rows: np.ndarray) -> Self:
        selection = copy.copy(self)
        for key in ("name", "person", "camera"):
            if (values := getattr(self, key)) is not None:
                setattr(selection, key, values[rows])
        return selection

    def __len__(self) -> int:
        return len(self.name)

    def __getitem__(self, row: int) -> Tensor:
        path: str = self.name[row]
        check_limit("pixels per side", max(self.size))
        image = open_image(path).resize(self.size[::-1], Image.Resampling.BILINEAR)
        pixels = np.array(image)
        return torch.from_numpy(pixels).permute(2, 0, 1)


class Market1501(PersonImages):
    """Market-1501 (Zheng et al., ICCV 2015), without the junk images of person -1.

    Args:
        root: The extracted archive, or its parent directory.
        split: ``train``, ``query`` or ``gallery``. (default: ``"train"``)
        size: The height and width that images are resized to. (default: ``(128, 64)``)
    """

    def __init__(
        self, root: PathLike, split: str = "train", size: tuple[int, int] = (128, 64)
    ) -> None:
        check_choice("split", split, _SPLIT_DIRECTORIES)
        root = Path(root).expanduser()
        candidates = (
            find_split_directory(path, split) for path in [root, *sorted(root.glob("Market*"))]
        )
        directory = next(filter(None, candidates), None)
        if directory is None:
            raise InputError(
                f"{root} has no {_SPLIT_DIRECTORIES[split][0]} directory; download "
                "Market-1501-v15.09.15.zip from its authors and extract it there"
            )
        super().__init__(directory, size)
        rows = np.flatnonzero(self.person != "-1")
        vars(self).update(vars(self.select(rows)))


def find_split_directory(root: Path, split: str) -> Path | None:
    """The subdirectory of ``root`` for ``train``, ``query`` or ``gallery``, or None."""
    directories = {path.name.lower(): path for path in root.glob("*/")}
    names = _SPLIT_DIRECTORIES[split]
    return next((directories[name] for name in names if name in directories), None)


def open_image(path: PathLike) -> Image.Image:
    with (
        add_error_context(path, *PARSE_ERRORS, Image.DecompressionBombError),
        Image.open(path, formats=_FORMATS) as image,
    ):
        return ImageOps.exif_transpose(image).convert("RGB")


def _check_single_split(relative_paths: list[Path]) -> None:
    """Raises if the top-level directories, which would become persons, are named like splits."""
    for name in sorted({path.parts[0] for path in relative_paths if len(path.parts) > 1}):
        if _SPLIT_WORDS.intersection(re.findall("[a-z]+", name.lower())):
            raise InputError(
                f"{name}/ is a split, not a person; pass the directory of one split or, to train, "
                "name them train/, query/ and gallery/"
            )
