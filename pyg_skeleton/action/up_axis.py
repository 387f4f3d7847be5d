"""Making training independent of the data's up axis."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyg_skeleton.action.inference.convention import Convention, measure_body_size_range
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.recipes import Recipe
from pyg_skeleton.training import RunDirectory
from pyg_skeleton.transforms import (
    Align,
    EncodeDuration,
    Mirror,
    Normalize,
    Pipeline,
    PoseTransform,
    RandomMirror,
    RandomRotate,
    RandomTurn,
    Rotate,
    Scale,
)
from pyg_skeleton.transforms.peers import Affine, AlignTorso
from pyg_skeleton.transforms.up_axis import ChangeUpAxis

log = logging.getLogger(__name__)

_MAX_SAMPLED_CLIPS = 200


def adapt_preprocessing(
    preprocess: list[Any],
    dataset: SkeletonDataset,
    recipe: Recipe,
    source: Recognizer | None,
    run: RunDirectory,
    overwrite: bool,
) -> tuple[list[Any], Convention]:
    """Return ``preprocess`` with any conversion of the up axis, and the convention of ``dataset``.

    Args:
        preprocess: The steps of the recipe, or of ``source``.
        dataset: The training clips.
        recipe: Provides the augmentations.
        source: The run that is fine-tuned, if any.
        run: The directory to train into.
        overwrite: Whether an unfinished run in it is replaced rather than resumed.
    """
    convention = measure_convention(dataset, preprocess)
    if source:
        adapted = _replace_conversion(source, convention.up)
    else:
        adapted = _add_conversion(preprocess, convention.up, recipe)
    if adapted == preprocess:
        return preprocess, convention
    # A checkpoint that was trained without the conversion must continue without it.
    has_checkpoint = not overwrite and run.get_file("resume.pt").exists()
    if has_checkpoint and run.read_json("config.json").get("preprocess") == preprocess:
        return preprocess, convention
    log.info("The data's up axis is %s, and is converted; set up if that is wrong", convention.up)
    return adapted, convention


def measure_convention(dataset: SkeletonDataset, preprocess: Sequence[Any]) -> Convention:
    """Return the convention of the training clips, for a run with the steps ``preprocess``."""
    indices = select_evenly(len(dataset), _MAX_SAMPLED_CLIPS)
    clips = [dataset.load_poses(index)[:2] for index in indices]
    convention = Convention.from_clips(clips, dataset.skeleton, dataset.options.up is not None)
    steps = Pipeline.from_config(preprocess).steps
    step_types = set(map(type, steps))
    # The preprocessing of regression passes durations and sizes to the model in the data's units.
    if EncodeDuration in step_types and not step_types & {Normalize, Scale}:
        samples = dataset.samples
        names = [samples[index].sample_id for index in indices]
        convention = replace(convention, body_size_range=measure_body_size_range(clips, names))
    # Two unconstrained alignments determine the orientation, so any up axis is valid input.
    alignment_count = sum(isinstance(step, Align) and step.about is None for step in steps)
    if alignment_count >= 2 or any(isinstance(step, AlignTorso) for step in steps):
        return replace(convention, up=None)
    return convention


def select_evenly(size: int, max_count: int) -> list[int]:
    """Return up to ``max_count`` evenly spaced indices below ``size``."""
    count = min(size, max_count)
    return [index * size // count for index in range(count)]


def _add_conversion(preprocess: list[Any], up: str | None, recipe: Recipe) -> list[Any]:
    """Prepend a conversion to y up, if the recipe assumes that and does not set axes itself."""
    # The augmentations are symmetric in the sign of y.
    if up in (None, "y", "-y"):
        return preprocess
    steps = Pipeline.from_config([*preprocess, *recipe.augment]).steps
    if not any(isinstance(step, RandomRotate | RandomTurn | RandomMirror) for step in steps):
        return preprocess
    if any(map(_sets_axes, steps)):
        log.info("The data's up axis is %s; it is kept, since the recipe sets axes itself", up)
        return preprocess
    return [_create_conversion_config(up, "y"), *preprocess]


def _replace_conversion(source: Recognizer, up: str | None) -> list[Any]:
    """Return the preprocessing of ``source``, adapted to data whose up direction is ``up``."""
    preprocess = source.config["preprocess"]
    target = source.convention.up
    if up is None or target in (None, up):
        return preprocess
    if isinstance(first_step := source.preprocess.steps[0], ChangeUpAxis):
        target = first_step.target
        preprocess = preprocess[1:]
    return preprocess if up == target else [_create_conversion_config(up, target), *preprocess]


def _create_conversion_config(source: str, target: str | None) -> dict[str, Any]:
    return {ChangeUpAxis.__name__: {"source": source, "target": target}}


def _sets_axes(step: PoseTransform) -> bool:
    """Return whether the arguments of ``step`` refer to the axes of the user's data."""
    if not type(step).__module__.startswith("pyg_skeleton."):
        return True
    if isinstance(step, RandomRotate):
        default_steps = Pipeline.from_config(Recipe().augment).steps
        return isinstance(step.degrees, Sequence) and step not in default_steps
    if isinstance(step, RandomTurn):
        return step.up != RandomTurn.up
    if isinstance(step, RandomMirror):
        return step.axis != RandomMirror.axis
    return isinstance(step, Affine | Align | AlignTorso | ChangeUpAxis | Mirror | Rotate)
