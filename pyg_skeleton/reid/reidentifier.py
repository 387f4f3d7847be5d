"""A trained re-identification model, and how to load it."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn import Module, Sequential
from torch.utils.data import DataLoader
from tqdm import tqdm

from pyg_skeleton.datasets import Embeddings, PersonImages
from pyg_skeleton.errors import InputError, add_error_context, check_choice
from pyg_skeleton.files import PathLike
from pyg_skeleton.models import SGGNN, Embedder, GroupShuffleWalk, TimmBackbone
from pyg_skeleton.models.backbones import restore_backbone
from pyg_skeleton.models.reid import PairModel
from pyg_skeleton.recipes.reid import check_image_size
from pyg_skeleton.training import RunDirectory, distributed

# A file of embeddings, an image or a directory of images, or either already opened.
Source = PathLike | Embeddings | PersonImages

CUSTOM = "custom"
_MODELS: dict[str, type[Embedder]] = {
    "sggnn": SGGNN,
    "walk": GroupShuffleWalk,
    "baseline": Embedder,
}
_BATCH_SIZE = 64


class Reidentifier:
    """A trained re-identification model. Create one with :func:`load`.

    Attributes:
        model: The network, in eval mode.
        config: The content of the run's ``config.json``.
        run: The run directory.
    """

    def __init__(self, model: Embedder, config: Mapping[str, Any], run: RunDirectory) -> None:
        self.model = model
        self.config = config
        self.run = run
        self.image_size: tuple[int, int] = tuple(config["image_size"])

    @property
    def metrics(self) -> dict[str, Any]:
        """The metrics computed at the end of training."""
        return self.run.read_json("metrics.json")

    @property
    def method(self) -> str | PairModel:
        """The ranking method of the run: its head, or ``"cosine"`` if it has none."""
        return self.model if isinstance(self.model, PairModel) else "cosine"

    def get_embedding_network(self) -> Module:
        """Return the module that maps images with values from 0 to 1 to embeddings."""
        if self.model.backbone is None:
            raise InputError(
                f"{self.run.path} was trained on embeddings, so it cannot embed images"
            )
        return Sequential(self.model.backbone, self.model.neck).eval()

    def compute_digest(self) -> str:
        """Hash the embedding network's weights and input size, but not its parameter names."""
        tensors = self.get_embedding_network().state_dict().values()
        arrays = (tensor.float().contiguous().numpy(force=True) for tensor in tensors)
        digests = sorted(hashlib.sha256(array.tobytes()).hexdigest() for array in arrays)
        return hashlib.sha256(repr((self.image_size, digests)).encode()).hexdigest()

    @torch.no_grad()
    def embed(self, images: PathLike | PersonImages) -> Embeddings:
        """Embed an image or a directory of images, with the labels parsed from their paths."""
        network = self.get_embedding_network()
        if not isinstance(images, PersonImages):
            images = PersonImages(images)
        images = images.resized(self.image_size)
        device = next(network.parameters()).device
        loader = DataLoader(images, _BATCH_SIZE)
        batches = tqdm(loader, "Embedding", delay=1, leave=False, disable=None)
        x = torch.cat([self.model.embed(batch.to(device) / 255).cpu() for batch in batches])
        return Embeddings.of(x, person=images.person, camera=images.camera, name=images.name)


def build_model(model_config: Mapping[str, Any], backbone: Module | None) -> Embedder:
    check_choice("model", model_config["name"], _MODELS)
    positional = model_config["channels"], backbone, model_config["num_identities"]
    with add_error_context(f"model {model_config['name']}", TypeError):
        return _MODELS[model_config["name"]](*positional, **model_config["arguments"])


def load(
    run: PathLike, backbone: Module | None = None, device: str | torch.device | None = None
) -> Reidentifier:
    """Load a re-identification run.

    Args:
        run: The directory that :func:`train` wrote.
        backbone: For a run with a custom backbone, a module of the same architecture.
            (default: ``None``)
        device: The device of the model. (default: a GPU if one is available)
    """
    directory = RunDirectory(run)
    config = directory.read_config("reid")
    with directory.limit_parameter_memory():
        backbone_config = config["backbone"]
        if backbone is None and backbone_config:
            if backbone_config["name"] == CUSTOM:
                raise InputError(
                    "the backbone is custom; in Python, pass it as load(run, backbone=...)"
                )
            backbone = restore_backbone(backbone_config)
        reidentifier = Reidentifier(build_model(config["model"], backbone), config, directory)
    directory.load_weights(reidentifier.model)
    reidentifier.model.to(device or distributed.get_default_device()).eval()
    return reidentifier


def import_backbone(
    backbone: str,
    out: PathLike,
    *,
    weights: PathLike | None = "imagenet",
    image_size: Sequence[int] | None = None,
    overwrite: bool = False,
) -> Reidentifier:
    """Save a pretrained backbone as a run, to embed images without training.

    Args:
        backbone: The ``name`` of a :class:`~pyg_skeleton.models.TimmBackbone`.
        out: The run directory.
        weights: The backbone's ``weights``. (default: ``"imagenet"``, its pretrained ones)
        image_size: The height and width that images are resized to. (default: the backbone's own)
        overwrite: Whether to replace an existing run in ``out``. (default: ``False``)
    """
    run = RunDirectory(out)
    run.check_writable(overwrite)
    run.check_inputs([weights])
    check_image_size(image_size)
    network = TimmBackbone(backbone, weights, image_size=image_size)
    model_config = {
        "name": "baseline",
        "channels": network.out_channels,
        "num_identities": 0,
        "arguments": {},
    }
    config = {
        "task": "reid",
        "model": model_config,
        "backbone": network.config,
        "image_size": network.config["image_size"],
        "recipe": {"backbone": backbone},
    }
    with run.open_for_writing(config, overwrite):
        run.finish(build_model(model_config, network), metrics={})
    return load(out)


def open_source(source: Source) -> Embeddings | PersonImages:
    if not isinstance(source, str | os.PathLike):
        return source if isinstance(source, Embeddings | PersonImages) else Embeddings.of(source)
    is_images = Path(source).is_dir() or Path(source).suffix.lower() in PersonImages.suffixes
    return PersonImages(source) if is_images else Embeddings.read(source)


def resolve_ranking_inputs(
    query: Source, gallery: Source, method: str | None, run: PathLike | Reidentifier | None
) -> tuple[Embeddings, Embeddings, str | PairModel, str]:
    """Return the query and gallery embeddings, the ranking method, and the method's name."""
    model = run if run is None or isinstance(run, Reidentifier) else load(run)
    query = load_embeddings(query, model)
    gallery = load_embeddings(gallery, model)
    if method is None and model is not None and not isinstance(model.method, str):
        return query, gallery, model.method, model.config["model"]["name"]
    method = (method or "cosine").lower()
    return query, gallery, method, method


def load_embeddings(source: Source, model: Reidentifier | None) -> Embeddings:
    samples = open_source(source)
    if isinstance(samples, Embeddings):
        return samples
    if model is None:
        raise InputError(f"{samples.name[0]} is an image; pass run (--run), a model that embeds it")
    return model.embed(samples)
