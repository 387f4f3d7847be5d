from pathlib import Path

from pyg_skeleton.datasets.dataset import SkeletonDataset
from pyg_skeleton.datasets.registry import register_dataset
from pyg_skeleton.datasets.samples import Sample


@register_dataset("nw-ucla")
class NWUCLA(SkeletonDataset):
    """Northwestern-UCLA (Wang et al., CVPR 2014). Views 1 and 2 are for training, view 3 for testing."""

    layout = "nw_ucla"
    pattern = "a*_s*_e*_v*.json"
    protocols = ("xview",)
    known_hash = "md5:6db59b046f5110fa644774afb2a906d2"
    url = "https://www.dropbox.com/s/10pcm4pksjy6mkq/all_sqe.zip?dl=1"
    class_names = (
        "pick up with one hand",
        "pick up with two hands",
        "drop trash",
        "walk around",
        "sit down",
        "stand up",
        "donning",
        "doffing",
        "throw",
        "carry",
    )

    def describe(self, path: Path) -> Sample:
        _, subject, _, view = path.stem.lower().split("_")
        return Sample(path.stem, split="test" if view == "v03" else "train", subject=subject)
