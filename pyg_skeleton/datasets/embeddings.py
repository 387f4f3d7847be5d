"""Embeddings of person images, and their file formats."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.files import (
    READER_ERRORS,
    PathLike,
    check_output,
    convert_parse_errors,
    read_header_bytes,
    write_atomically,
)
from pyg_skeleton.io.numpy_files import NPY_MAGIC, ZIP_MAGIC, load_npy, open_npz, read_npz_array

_LABELS = ("person", "camera", "name")


@dataclass(frozen=True, eq=False)
class Embeddings:
    """One row per image. Build it with :meth:`of` or :meth:`read`.

    Attributes:
        x: ``[N, C]`` float32.
        person: Identity labels, or None. Metrics ignore the junk identity -1.
        camera: Camera labels, or None.
        name: Image names, or None. Embedding image files sets them to the paths.
    """

    x: Tensor
    person: np.ndarray | None = None
    camera: np.ndarray | None = None
    name: np.ndarray | None = None

    @classmethod
    def of(cls, x: ArrayLike | Tensor, **labels: ArrayLike | Tensor | None) -> Embeddings:
        """Validates and converts embeddings and their labels.

        Args:
            x: Embeddings ``[N, C]``. Every row must be finite and nonzero.
            **labels: Any of ``person``, ``camera`` and ``name``, each of shape ``[N]``.
        """
        if not isinstance(x, Tensor):
            with add_error_context("x must be a numeric array", TypeError, ValueError):
                x = torch.from_numpy(np.array(x, np.float32, copy=None))
        x = x.detach().to("cpu", torch.float32).contiguous()
        if x.dim() != 2 or not x.numel():
            raise InputError(f"x must have shape [images, channels], got {list(x.shape)}")
        norms = x.norm(dim=1)
        _check_rows(~norms.isfinite(), "NaN or infinite")
        _check_rows(norms == 0, "all zero")
        arrays = {key: np.asarray(values) for key, values in labels.items() if values is not None}
        for key, values in arrays.items():
            if values.shape != (len(x),):
                raise InputError(
                    f"{key} needs one value for each of {len(x)} rows, got {values.shape}"
                )
            if values.dtype.kind in "SO":
                arrays[key] = values.astype(str)
        return cls(x, **arrays)

    @classmethod
    def read(cls, path: PathLike) -> Embeddings:
        """Reads ``.npy``, or ``.npz`` or safetensors with ``x`` and any of the labels."""
        with add_error_context(path, *READER_ERRORS):
            arrays = {key.lower(): value for key, value in _read_arrays(Path(path)).items()}
            if "x" not in arrays:
                raise InputError(
                    f"the embeddings must be called 'x'; the file has {', '.join(arrays)}"
                )
            return cls.of(arrays["x"], **{key: arrays.get(key) for key in _LABELS})

    def write(self, path: PathLike) -> None:
        """Writes ``.npz``, ``.safetensors``, or ``.npy``, which has no labels."""
        path = check_embedding_file(path)
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            if path.suffix.lower() == ".npy":
                np.save(file, self.x.numpy())
            elif path.suffix.lower() == ".npz":
                np.savez(file, x=self.x.numpy(), **self._get_labels())
            else:  # safetensors stores strings only in its metadata.
                labels = {
                    key: json.dumps(values.tolist()) for key, values in self._get_labels().items()
                }
                file.write(safetensors.torch.save({"x": self.x}, labels))

    def select(self, rows: np.ndarray) -> Embeddings:
        return Embeddings(
            self.x[rows], **{key: values[rows] for key, values in self._get_labels().items()}
        )

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, row: int) -> Tensor:
        return self.x[row]

    def _get_labels(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _LABELS if getattr(self, key) is not None}


def check_embedding_file(path: PathLike) -> Path:
    if Path(path).suffix.lower() not in (".npz", ".npy", ".safetensors"):
        raise InputError(f"{path}: the suffix must be .npz, .npy or .safetensors")
    check_output(path)
    return Path(path)


def _check_rows(is_invalid: Tensor, description: str) -> None:
    if rows := is_invalid.nonzero()[:, 0].tolist():
        summary = ", ".join(map(str, rows[:10])) + (", ..." if len(rows) > 10 else "")
        raise InputError(f"{len(rows)} embedding(s) are {description}: row {summary} (zero-based)")


def _read_arrays(path: Path) -> Mapping[str, Any]:
    header = read_header_bytes(path)
    if header.startswith(NPY_MAGIC):
        return {"x": np.array(load_npy(path))}
    if header.startswith(ZIP_MAGIC):
        with open_npz(path, is_dataset=True) as archive:
            return {key: read_npz_array(archive, key) for key in archive}
    if header[8:9] != b"{":
        raise InputError("not a .npz, .npy or safetensors file")
    error_types = (safetensors.SafetensorError, RuntimeError)
    with (
        convert_parse_errors("safetensors file", error_types),
        safetensors.safe_open(path, "pt") as file,
    ):
        metadata = file.metadata() or {}
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    return {key: json.loads(metadata[key]) for key in _LABELS if key in metadata} | tensors
