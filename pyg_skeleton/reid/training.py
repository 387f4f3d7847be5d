"""Training a re-identification model into a run directory."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.utils.data import StackDataset, default_collate

from pyg_skeleton.datasets import Embeddings
from pyg_skeleton.datasets.store import compute_digest
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import PathLike
from pyg_skeleton.models import Embedder, TimmBackbone
from pyg_skeleton.models.reid import PairModel
from pyg_skeleton.recipes import RecipeLike, ReIDRecipe, get_reid_recipe
from pyg_skeleton.recipes.reid import DEFAULT_IMAGE_SIZE
from pyg_skeleton.reid.evaluation import evaluate
from pyg_skeleton.reid.objective import ReIDObjective
from pyg_skeleton.reid.reidentifier import CUSTOM, Reidentifier, Source, build_model
from pyg_skeleton.reid.sampler import IdentitySampler
from pyg_skeleton.reid.splits import (
    EvaluationSplits,
    Samples,
    get_person_labels,
    open_splits,
    split_validation_persons,
)
from pyg_skeleton.training import (
    Callback,
    PlotCurves,
    RunDirectory,
    check_logger,
    distributed,
    fit,
    fork_seeded_rng,
    summarize_metrics,
)

log = logging.getLogger(__name__)


def train(
    data: Source,
    out: PathLike,
    *,
    root: PathLike | None = None,
    val: float = 0.0,
    backbone: str | Module | None = None,
    recipe: RecipeLike = None,
    seed: int = 0,
    overwrite: bool = False,
    callbacks: Sequence[Callback] = (),
    logger: str | None = None,
    **settings: Any,
) -> Reidentifier:
    """Train a backbone and a head on images, or a head on embeddings. An unfinished run is resumed.

    Args:
        data: ``market1501``, labeled embeddings, or a directory with a subdirectory per person. If
            those are in ``train/``, the ``query/`` and ``gallery/`` next to it are evaluated after
            the last epoch.
        out: The run directory.
        root: The directory of Market-1501. (default: ``None``)
        val: The fraction of the persons held out for validation. (default: ``0.0``)
        backbone: The ``name`` of a :class:`~pyg_skeleton.models.TimmBackbone`, or any module that
            maps images with values from 0 to 1 to embeddings. (default: the recipe's)
        recipe: A name, a YAML file, a mapping or a :class:`~pyg_skeleton.recipes.ReIDRecipe`.
            (default: the default recipe for images or for embeddings)
        seed: Determines the initial weights, the batches and the augmentation. (default: ``0``)
        overwrite: Whether to replace an existing run in ``out``. (default: ``False``)
        callbacks: :class:`~pyg_skeleton.training.Callback` objects, which the loop calls at the
            start, after each epoch and at the end. (default: ``()``)
        logger: An experiment tracker: ``"tensorboard"``, ``"wandb"`` or ``"mlflow"``.
            (default: ``None``)
        **settings: Overrides of the recipe, such as ``model="walk"``.
    """
    check_logger(logger)
    run = RunDirectory(out)
    distributed.run_on_main_process(lambda: run.check_writable(overwrite))
    samples, test_split = open_splits(data, root)
    is_embeddings = isinstance(samples, Embeddings)
    if isinstance(backbone, str):
        settings["backbone"] = backbone
    recipe = get_reid_recipe(recipe, is_embeddings, **settings)
    if is_embeddings and (recipe.model == "baseline" or backbone is not None):
        raise InputError(
            "embeddings have no backbone to train; omit backbone, and set model to sggnn or walk"
        )
    samples, val_split = split_validation_persons(samples, val)
    person_names, person_ids = np.unique(get_person_labels(samples), return_inverse=True)
    log.info("Training on %d images of %d persons", len(person_ids), len(person_names))

    network = None
    backbone_config = None
    image_size = recipe.image_size or DEFAULT_IMAGE_SIZE
    if not isinstance(samples, Embeddings):
        with fork_seeded_rng(seed):
            network, backbone_config = _build_backbone(backbone, recipe)
        image_size = backbone_config.get("image_size", image_size)
        samples = samples.resized((image_size[0], image_size[1]))
    dataset = StackDataset(samples, torch.from_numpy(person_ids))  # type: ignore[arg-type]
    persons_per_batch = recipe.batch_size // recipe.images_per_person
    sampler = IdentitySampler(person_ids, persons_per_batch, recipe.images_per_person)
    with fork_seeded_rng(seed):
        inputs, person = default_collate([dataset[index] for index in next(iter(sampler))])
        model, model_config = _initialize_model(recipe, network, len(person_names), inputs, person)
    config = {
        "task": "reid",
        "model": model_config,
        "backbone": backbone_config,
        "image_size": image_size,
        "recipe": asdict(recipe),
        "seed": seed,
        "data": {"val": val, "digest": _compute_fingerprint(samples, person_ids)},
    }
    reidentifier = Reidentifier(model, config, run)
    objective = ReIDObjective(model, sampler, recipe)
    callbacks = [*callbacks, PlotCurves()]
    with run.open_for_writing(config, overwrite):
        fit(objective, dataset, recipe, run, seed, callbacks=callbacks, logger=logger)
        run.finish(model, metrics=_evaluate_splits(reidentifier, test_split | val_split))
    return reidentifier


def _build_backbone(
    backbone: str | Module | None, recipe: ReIDRecipe
) -> tuple[Module, dict[str, Any]]:
    if isinstance(backbone, Module):
        return backbone, {"name": CUSTOM}
    network = TimmBackbone(
        recipe.backbone, recipe.weights, recipe.last_stride, image_size=recipe.image_size
    )
    return network, network.config


@torch.no_grad()
def _initialize_model(
    recipe: ReIDRecipe, backbone: Module | None, num_persons: int, inputs: Tensor, person: Tensor
) -> tuple[Embedder, dict[str, Any]]:
    """Return a new model, sized and calibrated on the batch ``inputs``, and its configuration."""
    channels = inputs.size(1)
    if backbone is not None:
        inputs = inputs / 255
        channels = backbone.eval()(inputs[:2]).size(1)
    arguments = {key: value for key, value in asdict(recipe.head).items() if value is not None}
    config = {
        "name": recipe.model,
        "channels": channels,
        "num_identities": 0 if backbone is None else num_persons,
        "arguments": arguments,
    }
    model = build_model(config, backbone).train()
    if isinstance(model, PairModel):
        model.calibrate(model.embed(inputs), person)
    return model, config


def _compute_fingerprint(samples: Samples, person_ids: np.ndarray) -> str:
    if isinstance(samples, Embeddings):
        samples_digest = compute_digest(samples.x.numpy().tobytes())
    else:
        samples_digest = compute_digest(repr([Path(name).name for name in samples.name]))
    return compute_digest(samples_digest + compute_digest(person_ids.tobytes()))


def _evaluate_splits(reidentifier: Reidentifier, splits: EvaluationSplits) -> dict[str, Any]:
    results = {}
    for split, (query, gallery) in splits.items():
        try:
            query = _embed_distributed(reidentifier, query)
            gallery = _embed_distributed(reidentifier, gallery)
            evaluate_split = partial(evaluate, query, gallery, run=reidentifier)
            results[split] = distributed.run_on_main_process(evaluate_split)
        except InputError as error:  # A failed evaluation must not discard the trained weights.
            log.warning("The %s split was not evaluated: %s", split, error)
    return summarize_metrics(results)


def _embed_distributed(reidentifier: Reidentifier, samples: Samples) -> Embeddings:
    if isinstance(samples, Embeddings):
        return samples
    shard = np.array(distributed.get_shard_indices(len(samples)), int)
    x = torch.empty(0, reidentifier.model.channels)
    try:
        if len(shard):
            x = reidentifier.embed(samples.select(shard)).x
    finally:  # The other processes block in this collective, even if an image here is unreadable.
        x = distributed.all_gather_with_grad(x)
    if len(x) < len(samples):
        raise InputError("another process could not embed its images")
    return Embeddings.of(x, person=samples.person, camera=samples.camera, name=samples.name)
