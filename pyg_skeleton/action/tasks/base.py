"""The interface through which training, evaluation, inference and export use a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from torch import Tensor
from torch.nn import Module

from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import PathLike
from pyg_skeleton.models import SkeletonModel
from pyg_skeleton.models.ensemble import Fusion, fuse_probabilities
from pyg_skeleton.recipes import Recipe
from pyg_skeleton.transforms import Pipeline


class Task(ABC):
    """What a model predicts, and how that is trained and evaluated.

    ``outputs`` are a model's raw results, such as logits, and ``predictions`` are the outputs after
    :meth:`activate`. Both have the shape ``[clips, ..., num_outputs]``. :meth:`compute_loss`,
    :meth:`compute_batch_metrics`, :meth:`fuse` and :meth:`activate` run inside CUDA graphs and the
    ONNX graph, so they must not transfer data between host and device.

    Args:
        class_names: The name of each output.

    Attributes:
        name: The task's name in ``config.json``.
        prediction_name: The name of the ONNX graph's output.
        primary_metric: The key of :meth:`compute_metrics` that is logged during validation.
        is_per_frame: Whether the model labels every frame of a recording, rather than a clip.
        is_multilabel: Whether several classes can be present at once.
        recipe_defaults: The settings that replace the default recipe's.
        plot_file: The name in a run of the image from :meth:`plot_metrics`.
    """

    name: ClassVar[str]
    prediction_name: ClassVar[str]
    primary_metric: ClassVar[str]
    is_per_frame: ClassVar[bool] = False
    is_multilabel = False
    recipe_defaults: ClassVar[Mapping[str, Any]] = {}
    plot_file: ClassVar[str] = "confusion.png"

    def __init__(self, class_names: Iterable[object]) -> None:
        self.class_names = list(map(str, class_names))

    @classmethod
    def get_dataset_options(cls) -> dict[str, Any]:
        """Return the options with which a dataset has this task's kind of targets."""
        return {}

    @classmethod
    def from_dataset(cls, dataset: SkeletonDataset) -> Self:
        """Return the task for the targets of ``dataset``."""
        return cls(dataset.class_names)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Return the task that :meth:`to_config` saved."""
        return cls(config["class_names"])

    def to_config(self) -> dict[str, Any]:
        """Return the task's entries of ``config.json``."""
        return {"task": "action", "action_task": self.name, "class_names": self.class_names}

    @property
    def num_outputs(self) -> int:
        """The output size of the head."""
        return len(self.class_names)

    # Targets

    @abstractmethod
    def get_targets(self, dataset: SkeletonDataset) -> Tensor:
        """Return the targets of ``dataset``. Raise ``InputError`` if they do not fit the task."""

    @abstractmethod
    def check_training_targets(self, targets: Tensor) -> None:
        """Raise ``InputError`` if a model cannot be trained on ``targets``."""

    @abstractmethod
    def align_targets(self, dataset: SkeletonDataset) -> tuple[Tensor, list[str]]:
        """Return the targets of any ``dataset`` in the order of the outputs, and their names.

        The names are :attr:`class_names`, followed by those that only ``dataset`` has.
        """

    def fit(self, dataset: SkeletonDataset, recipe: Recipe) -> Recipe:
        """Measure what the task needs of the training clips, and return the recipe to train with."""
        return recipe

    def get_sampling_weights(self, targets: Tensor) -> Tensor | None:
        """Return each training clip's sampling weight, or ``None`` to shuffle uniformly."""
        return None

    def check_preprocessing(self, preprocess: Pipeline, model: Module) -> None:
        """Log what the targets may depend on, but ``model`` does not receive."""
        return

    # Head

    def check_head(self, model: Module) -> None:
        """Raise ``InputError`` if the head of ``model`` does not fit the task."""
        if isinstance(model, SkeletonModel) and model.num_classes != self.num_outputs:
            raise InputError(
                f"the model has num_classes={model.num_classes}, but the dataset has "
                f"{self.num_outputs} classes"
            )

    def reset_head(self, model: Module) -> None:
        """Replace the head of ``model`` with a newly initialized one for this task."""
        reset_classifier = getattr(model, "reset_classifier", None)
        if not callable(reset_classifier):
            raise InputError("the model needs a reset_classifier method to learn new classes")
        reset_classifier(self.num_outputs)

    # Loss

    @abstractmethod
    def compute_loss(self, outputs: Tensor, targets: Tensor, recipe: Recipe) -> Tensor:
        """Return the scalar mean loss of one model on a batch."""

    def create_label_adaptation(self) -> Module | None:
        """Return a trainable ``module(outputs, is_rotated)`` that precedes the loss, if any.

        It accounts for targets that a yaw rotation or a mirroring changes.
        """
        return None

    # Activation

    @abstractmethod
    def activate(self, outputs: Tensor) -> Tensor:
        """Convert outputs to predictions."""

    @abstractmethod
    def fuse(self, member_outputs: Tensor, weights: Sequence[float] = ()) -> Tensor:
        """Reduce ``[members, clips, ...]`` to the outputs of the members' mean prediction.

        ``weights`` has each member's relative weight, or is empty for equal weights.
        """

    def fuse_predictions(
        self, run_predictions: Tensor, weights: Sequence[float] | None, fusion: Fusion
    ) -> Tensor:
        """Reduce the ``[runs, clips, ...]`` predictions of several runs to one prediction."""
        return fuse_probabilities(run_predictions, weights, fusion)

    # Metrics

    @abstractmethod
    def compute_batch_metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Return the scalar metrics that are logged for a training batch."""

    @abstractmethod
    def compute_metrics(self, predictions: Tensor, targets: Tensor) -> dict[str, Any]:
        """Return the summary metrics of a split."""

    @abstractmethod
    def compute_class_metrics(
        self, predictions: Tensor, targets: Tensor, class_names: Sequence[str]
    ) -> dict[str, Any]:
        """Return the metrics of each of the ``class_names`` from :meth:`align_targets`."""

    @abstractmethod
    def plot_metrics(self, metrics: Mapping[str, Any], path: PathLike) -> None:
        """Save a plot of the result of ``evaluate`` to ``path``."""


def format_plot_title(metrics: Mapping[str, Any]) -> str:
    """Return a title that says which clips ``metrics`` describe."""
    overlap = f", {metrics['overlap']} trained on" if metrics["overlap"] else ""
    clips = (
        f", {metrics['clips']} clips" if "clips" in metrics else ""
    )  # A task may not count them.
    return f"{metrics['split'].capitalize()}{clips}{overlap}"
