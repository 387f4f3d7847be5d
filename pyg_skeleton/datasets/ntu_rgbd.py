import re
from pathlib import Path

from pyg_skeleton.datasets.dataset import SkeletonDataset
from pyg_skeleton.datasets.registry import register_dataset
from pyg_skeleton.datasets.samples import Sample
from pyg_skeleton.errors import InputError

_NAME = re.compile(r"S(\d{3})C(\d{3})P(\d{3})R\d{3}A(\d{3})", re.IGNORECASE)
_TRAINING_PERFORMERS = {
    1, 2, 4, 5, 8, 9, *range(13, 20), 25, 27, 28, 31, 34, 35, 38, 45, 46, 47, 49, 50,
    *range(52, 60), 70, 74, 78, *range(80, 87), 89, *range(91, 96), 97, 98, 100, 103,
}  # fmt: skip


@register_dataset("ntu60")
class NTURGBD(SkeletonDataset):
    """NTU RGB+D (`Shahroudy et al., CVPR 2016 <https://arxiv.org/abs/1604.02808>`_).

    Reads the ``.skeleton`` files. Drops clips with no detected person, and those in the authors'
    ``*_missing_skeletons.txt`` lists if these are below ``root``. Classes are named A001, A002, etc.
    """

    layout = "ntu"
    pattern = "s*c*p*r*a*.skeleton"
    protocols: tuple[str, ...] = ("xsub", "xview")
    homepage = "https://rose1.ntu.edu.sg/dataset/actionRecognition/"
    class_names = tuple(f"A{action:03}" for action in range(1, 61))
    has_empty_clips = True

    def list_files(self) -> list[Path]:
        excluded = set()
        for path in self.root_directory.rglob("*missing_skeletons.txt"):
            excluded.update(path.read_text(encoding="latin1").upper().split())
        num_actions = len(type(self).class_names)
        candidates = [path for path in super().list_files() if _parse_name(path)[3] <= num_actions]
        paths = [path for path in candidates if path.stem.upper() not in excluded]
        self.notes["clips dropped by the missing-skeleton list"] = len(candidates) - len(paths)
        return paths

    def describe(self, path: Path) -> Sample:
        setup, camera, performer, action = _parse_name(path)
        is_training = {
            "xsub": performer in _TRAINING_PERFORMERS,
            "xview": camera != 1,
            "xset": setup % 2 == 0,
        }
        split = "train" if is_training[self.protocol] else "test"
        return Sample(path.stem, action - 1, split, performer)


@register_dataset("ntu120")
class NTURGBD120(NTURGBD):
    """NTU RGB+D 120 (`Liu et al., TPAMI 2020 <https://arxiv.org/abs/1905.04757>`_).

    ``root`` must contain the files of both archives.
    """

    protocols = ("xsub", "xset")
    class_names = tuple(f"A{action:03}" for action in range(1, 121))


def _parse_name(path: Path) -> list[int]:
    match = _NAME.fullmatch(path.stem)
    if not match:
        raise InputError(
            f"{path} is not named like S001C002P003R001A004.skeleton; rename or remove it"
        )
    return list(map(int, match.groups()))
