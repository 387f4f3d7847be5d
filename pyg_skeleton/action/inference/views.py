"""Test-time augmentation: averaging a model's predictions over temporal crops."""

from collections.abc import Iterable, Sequence

from torch import Tensor

from pyg_skeleton.action.inference.batching import BatchedModel, View
from pyg_skeleton.data import SkeletonData
from pyg_skeleton.errors import check_positive
from pyg_skeleton.limits import check_limit
from pyg_skeleton.transforms import Pipeline, PoseTransform, Window
from pyg_skeleton.transforms.peers import ToStream
from pyg_skeleton.transforms.time import LengthTransform

# The length of each temporal crop, as a fraction of the clip's.
_CROP_FRACTION = 0.85


def average_views(
    model: BatchedModel, preprocess: Pipeline, clips: Iterable[SkeletonData], view_count: int
) -> tuple[Tensor, Tensor]:
    """Return each raw clip's mean predictions over its views, and the full clip's features."""
    check_positive(views=view_count)
    check_limit("views", view_count)
    crop_count = view_count - 1
    crops = [Window(_CROP_FRACTION, (index + 0.5) / crop_count) for index in range(crop_count)]
    pipelines = [preprocess, *(insert_transforms(preprocess, [crop]) for crop in crops)]
    views = (View(clip, pipeline) for clip in clips for pipeline in pipelines)
    predictions, features = model.predict(views)
    if crops:
        predictions = predictions.unflatten(0, (-1, view_count)).mean(dim=1)
    return predictions, features[::view_count]


def insert_transforms(preprocess: Pipeline, transforms: Sequence[PoseTransform]) -> Pipeline:
    """Insert ``transforms`` before the last length transform, and before any stream conversion."""
    steps = preprocess.steps
    length_index = max(i for i, step in enumerate(steps) if isinstance(step, LengthTransform))
    stream_indices = [i for i, step in enumerate(steps) if isinstance(step, ToStream)]
    index = min([length_index, *stream_indices])
    return Pipeline([*steps[:index], *transforms, *steps[index:]])
