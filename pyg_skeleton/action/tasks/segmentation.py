"""Classification of every frame of a recording."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from torch import Tensor

from pyg_skeleton.action.tasks.classification import Classification


class Segmentation(Classification):
    """A softmax per frame, or a sigmoid per frame and class if the annotated intervals overlap.

    Args:
        class_names: The name of each output.
        is_multilabel: Whether the outputs are independent. (default: ``False``)
    """

    name = "segmentation"
    primary_metric = "frame_f1"
    is_per_frame = True

    def __init__(self, class_names: Iterable[object], is_multilabel: bool = False) -> None:
        super().__init__(class_names)
        self.is_multilabel = is_multilabel

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(config["class_names"], config["multilabel"])

    def to_config(self) -> dict[str, Any]:
        return super().to_config() | {"multilabel": self.is_multilabel}

    def activate(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid() if self.is_multilabel else outputs.softmax(dim=-1)
