"""Recognizing a dataset that is too small to spare a test split."""

from pyg_skeleton.datasets.dataset import SkeletonDataset

# Below this, the automatic test split has one clip per class.
_MIN_CLIPS_PER_CLASS = 10
# Ten clips per quartile.
_MIN_REGRESSION_CLIPS = 40
# Above this, the test split is large enough, and more runs take minutes.
_MAX_CLIPS = 300


def has_few_examples(dataset: SkeletonDataset) -> bool:
    """Whether ``train`` replaces the automatic split of ``dataset`` by cross-validation."""
    # Without test clips, the clips are one inseparable group, or a subset that the user selected.
    has_automatic_test = dataset.automatic_split and bool(dataset.subset("test"))
    if not has_automatic_test or len(dataset) > _MAX_CLIPS:
        return False
    if dataset.options.target_type == "regression":
        return len(dataset) < _MIN_REGRESSION_CLIPS
    targets = dataset.targets
    if targets.is_floating_point():
        clip_counts = (targets == 1).sum(dim=0)
    else:
        _, clip_counts = targets.unique(return_counts=True)
    return bool(clip_counts.median() < _MIN_CLIPS_PER_CLASS)
