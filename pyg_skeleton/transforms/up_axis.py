"""Converting a clip's up axis as a preprocessing step."""

from dataclasses import dataclass

from torch import Tensor

from pyg_skeleton.data.axes import convert_up_axis
from pyg_skeleton.errors import check_choice
from pyg_skeleton.layout import Layout
from pyg_skeleton.recipes.reading import UP_AXES
from pyg_skeleton.transforms.base import PoseTransform
from pyg_skeleton.transforms.functional import Poses


@dataclass
class ChangeUpAxis(PoseTransform):
    """Exchanges and negates axes, as the reading option ``up`` does.

    Args:
        source: The input's up direction, such as ``z`` or ``-y``.
        target: The output's. (default: ``"y"``)
    """

    source: str
    target: str = "y"

    exportable = True

    def __post_init__(self) -> None:
        check_choice("source", self.source, UP_AXES)
        check_choice("target", self.target, UP_AXES)

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> Poses:
        return convert_up_axis(x, self.source, self.target), score
