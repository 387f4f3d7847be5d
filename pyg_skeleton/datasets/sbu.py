from pathlib import Path

from pyg_skeleton.datasets.dataset import SkeletonDataset
from pyg_skeleton.datasets.registry import register_dataset
from pyg_skeleton.datasets.samples import Sample

_FOLDS = {
    "1": ("s01s02", "s03s04", "s05s02", "s06s04"),
    "2": ("s02s03", "s02s07", "s03s05", "s05s03"),
    "3": ("s01s03", "s01s07", "s07s01", "s07s03"),
    "4": ("s02s01", "s02s06", "s03s02", "s03s06"),
    "5": ("s04s02", "s04s03", "s04s06", "s06s02", "s06s03"),
}


@register_dataset("sbu")
class SBU(SkeletonDataset):
    """SBU Kinect Interaction (Yun et al., CVPRW 2012). ``protocol`` is the test fold, 1 to 5."""

    layout = "sbu"
    pattern = "s*s*/*/*/skeleton_pos.txt"
    protocols = tuple(_FOLDS)
    homepage = "https://www3.cs.stonybrook.edu/~kyun/research/kinect_interaction/index.html"
    # Sources disagree on the class names, so the directory names are used.
    class_names = tuple(f"{number:02}" for number in range(1, 9))

    def describe(self, path: Path) -> Sample:
        pair, action, take = path.parts[-4:-1]
        split = "test" if pair.lower() in _FOLDS[self.protocol] else "train"
        return Sample(f"{pair}/{action}/{take}", int(action) - 1, split, pair)
