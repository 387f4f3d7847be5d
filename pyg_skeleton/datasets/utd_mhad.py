from pathlib import Path

from pyg_skeleton.datasets.dataset import SkeletonDataset
from pyg_skeleton.datasets.registry import register_dataset
from pyg_skeleton.datasets.samples import Sample


@register_dataset("utd-mhad")
class UTDMHAD(SkeletonDataset):
    """UTD-MHAD (Chen, Jafari and Kehtarnavaz, ICIP 2015).

    Odd subjects are the training split, and even subjects the test split.
    """

    layout = "utd_mhad"
    pattern = "a*_s*_t*_skeleton.mat"
    protocols = ("xsub",)
    url = "https://personal.utdallas.edu/~kehtar/UTD-MAD/Skeleton.zip"
    class_names = (
        "swipe left", "swipe right", "wave", "clap", "throw", "arm cross", "basketball shoot",
        "draw x", "draw circle clockwise", "draw circle counter-clockwise", "draw triangle",
        "bowling", "boxing", "baseball swing", "tennis swing", "arm curl", "tennis serve", "push",
        "knock", "catch", "pick up and throw", "jog", "walk", "sit to stand", "stand to sit",
        "lunge", "squat",
    )  # fmt: skip

    def describe(self, path: Path) -> Sample:
        action, subject = (int(field[1:]) for field in path.stem.split("_")[:2])
        return Sample(path.stem, action - 1, "train" if subject % 2 else "test", subject)
