"""Deciding from the training data whether to augment with yaw rotations."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch.nn.functional import normalize

from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.data import bone_vectors
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.models.compact_net import is_compact_model
from pyg_skeleton.transforms import Pipeline, PoseTransform, RandomTurn

log = logging.getLogger(__name__)

_MAX_SAMPLED_CLIPS = 200


def filter_yaw_transforms(
    transforms: Sequence[PoseTransform], dataset: SkeletonDataset, recognizer: Recognizer
) -> list[PoseTransform]:
    """Drop each :class:`RandomTurn` whose ``min_spread`` the preprocessed clips do not reach.

    The compact model shares no weights between left and right joints, so it keeps the mirroring.
    """

    def exceeds_min_spread(transform: RandomTurn) -> bool:
        steps = recognizer.preprocess_with([transform]).steps
        preceding_steps = Pipeline(steps[: steps.index(transform)])
        spread = compute_yaw_spread(dataset.with_transform(preceding_steps), transform.up)
        if spread and spread >= transform.min_spread:
            log.info("Yaw angles vary by %.0f degrees, so clips are rotated and mirrored", spread)
        return spread >= transform.min_spread

    selected = []
    for transform in transforms:
        if not isinstance(transform, RandomTurn) or exceeds_min_spread(transform):
            selected.append(transform)
        elif dataset.skeleton.mirror and is_compact_model(recognizer.model):
            selected.append(replace(transform, share=min(transform.share, 0.5), mirror_only=True))
    return selected


def compute_yaw_spread(dataset: SkeletonDataset, up: int) -> float:
    """Return the spread of the persons' left-right axes about the axis ``up``, in degrees.

    It is the arcsine of the RMS sine of their angles to the principal direction: 0 if all are
    parallel, and 45 if they are uniform. It is 0 for 2-D clips and layouts without mirror pairs.
    """
    if dataset.num_coords == 2 or not dataset.skeleton.mirror:
        return 0.0
    mirror_pairs = torch.tensor(dataset.skeleton.mirror).T
    lateral_axes = []
    for index in range(0, len(dataset), math.ceil(len(dataset) / _MAX_SAMPLED_CLIPS)):
        x, score = dataset[index].poses()
        vectors = bone_vectors(x.transpose(1, 2), score.transpose(1, 2) > 0, mirror_pairs)
        lateral_axes.append(vectors.sum(dim=(1, 2)))
    horizontal = normalize(torch.cat(lateral_axes))[:, [axis for axis in range(3) if axis != up]]
    second_moment = horizontal.T @ horizontal / max(len(horizontal), 1)
    min_eigenvalue = torch.linalg.eigvalsh(second_moment)[0]
    return float(min_eigenvalue.clamp(min=0).sqrt().asin().rad2deg())
