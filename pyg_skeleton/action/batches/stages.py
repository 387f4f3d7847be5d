"""Dividing a list of transforms by where and how often each runs."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple, TypeGuard

from pyg_skeleton.recipes import Recipe
from pyg_skeleton.recipes.settings import set_num_frames
from pyg_skeleton.transforms import Pipeline, PoseTransform, Resample
from pyg_skeleton.transforms.time import FrameRange, FrameSampler


class Stages(NamedTuple):
    """The transforms of a training pipeline, in the order of execution.

    Attributes:
        fixed: The deterministic prefix. It runs once per clip, and its result is cached.
        per_clip: Steps that cannot be batched. They run on the host whenever a clip is sampled.
        ranges: Steps that only select frames. They are composed into one index map.
        resample: The final resampling, if there is one.
        per_batch: The spatial steps just before ``resample``. They run after it, on the device.
    """

    fixed: list[PoseTransform]
    per_clip: list[PoseTransform]
    ranges: list[FrameRange]
    resample: FrameSampler | None
    per_batch: list[PoseTransform]


def apply_train_resample(steps: Sequence[PoseTransform], recipe: Recipe) -> list[PoseTransform]:
    """Replaces the last of ``steps`` by ``recipe.train_resample``, if it is ``recipe.resample``.

    It is another transform if the preprocessing comes from a run that is being fine-tuned.
    """
    configs = recipe.resample, recipe.train_resample or recipe.resample
    pipeline = Pipeline.from_config(set_num_frames(config, recipe.frames) for config in configs)
    resample, train_resample = pipeline.steps
    return [*steps[:-1], train_resample if steps[-1] == resample else steps[-1]]


def split_stages(steps: Sequence[PoseTransform]) -> Stages:
    remaining = list(steps)
    resample = None
    per_batch: list[PoseTransform] = []
    if _is_frame_sampler(last := remaining[-1]):
        resample = last
        remaining.pop()
        while remaining and remaining[-1].per_batch:
            per_batch.insert(0, remaining.pop())
        # After `Resample(n, random=True)`, the final `Resample(n)` is the identity.
        is_linear = isinstance(resample, Resample) and not resample.random
        previous = remaining[-1] if remaining and is_linear else None
        if _is_frame_sampler(previous) and previous.num_frames == resample.num_frames:
            resample = previous
            remaining.pop()

    fixed = list(takewhile(lambda step: step.is_fixed(), remaining))
    remaining = remaining[len(fixed) :]
    ranges = [step for step in remaining if _is_frame_range(step)]
    if resample and len(ranges) == len(remaining):
        return Stages(fixed, [], ranges, resample, per_batch)
    return Stages(fixed, remaining, [], resample, per_batch)


# A subclass that overrides `apply` may do anything, so `isinstance` is not enough.
def _is_frame_sampler(step: PoseTransform | None) -> TypeGuard[FrameSampler]:
    return isinstance(step, FrameSampler) and type(step).apply is FrameSampler.apply


def _is_frame_range(step: PoseTransform) -> TypeGuard[FrameRange]:
    return isinstance(step, FrameRange) and type(step).apply is FrameRange.apply
