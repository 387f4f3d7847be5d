"""The settings of ``task="segmentation"``. The field defaults are its default recipe."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from pyg_skeleton.errors import check_positive
from pyg_skeleton.recipes.settings import Network, Schedule, check_non_negative


@dataclass
class FrameNetwork(Network):
    """The arguments of a per-frame model. All default to the model's own."""

    widths: list[int] | None = None
    taps: int | None = None
    streams: list[str] | None = None
    graph: str | None = None
    dropout: float | None = None


@dataclass
class SegmentationRecipe(Schedule):
    """Model and training settings for labeling every frame.

    Args:
        model: The encoder: compact, stgcn, agcn, dgnn, stgcnpp or ctrgcn. Or the name of a
            registered per-frame model.
        network: The model's arguments, such as widths, temporal_width, dilations and dropout.
        frames: Number of frames in a training window, before augmentation crops it.
        causal: Read no future frame, so that a stream is incremental.
        sparse_labels: Ignore unannotated frames, which are otherwise background.
        smoothing: Standard deviation, in frames, of the Gaussian filter that a timeline applies to
            the probabilities. By default, an eighth of the shortest class's median interval, up to 8.
    """

    steps: int = 2000
    batch_size: int = 16
    lr: float = 0.01
    weight_decay: float = 0.3
    precision: Literal["auto", "float32", "bfloat16"] = "float32"
    model: str = "compact"
    network: FrameNetwork = field(default_factory=FrameNetwork)
    frames: int = 240
    causal: bool = False
    sparse_labels: bool = False
    smoothing: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(frames=self.frames)
        check_non_negative(smoothing=self.smoothing)

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as a run stores them."""
        return asdict(self)
