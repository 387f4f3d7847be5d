from pathlib import Path

from pyg_skeleton.datasets.dataset import SkeletonDataset
from pyg_skeleton.datasets.registry import register_dataset
from pyg_skeleton.datasets.samples import Sample
from pyg_skeleton.errors import add_error_context
from pyg_skeleton.files import read_mapping
from pyg_skeleton.io.validation import get_field


@register_dataset("kinetics")
class KineticsSkeleton(SkeletonDataset):
    """Kinetics-skeleton (`Yan, Xiong and Lin, AAAI 2018 <https://arxiv.org/abs/1801.07455>`_).

    ``kinetics_train/`` is the training split, and ``kinetics_val/`` the test split. Class names are
    read from ``kinetics_*_label.json``. Clips with no detected person are dropped, and
    ``max_persons`` defaults to 2.
    """

    layout = "openpose18"
    pattern = "kinetics_*/*.json"
    protocols = ("standard",)
    homepage = "https://github.com/yysijie/st-gcn"
    has_empty_clips = True
    default_options = {"max_persons": 2}  # noqa: RUF012

    def list_files(self) -> list[Path]:
        names: dict[int, str] = {}
        for path in self.root_directory.rglob("kinetics_*_label.json"):
            with add_error_context(path):
                for record in read_mapping(path, lower=False).values():
                    if name := get_field(record, "label", str, ""):
                        names[get_field(record, "label_index", int)] = name
        self.class_names = [names.get(y, str(y)) for y in range(max(names, default=-1) + 1)]
        return [path for path in super().list_files() if not path.name.endswith("_label.json")]

    def describe(self, path: Path) -> Sample:
        return Sample(path.stem, split="train" if "train" in path.parent.name.lower() else "test")
