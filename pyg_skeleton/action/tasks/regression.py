"""Regression of one or several numbers per clip."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import median_low
from typing import Any, ClassVar, Self

from torch import Tensor
from torch.nn import Module
from torch.nn.functional import smooth_l1_loss

from pyg_skeleton.action.tasks.base import format_plot_title
from pyg_skeleton.action.tasks.metrics import average_defined, compute_spearman
from pyg_skeleton.action.tasks.vector import VectorTask, average_known
from pyg_skeleton.data.constants import get_constant
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import PathLike
from pyg_skeleton.models.ensemble import Fusion, fuse_probabilities
from pyg_skeleton.models.stem import InputFeatures
from pyg_skeleton.recipes import Recipe
from pyg_skeleton.transforms import EncodeDuration, Normalize, Pipeline, Scale

log = logging.getLogger(__name__)

# The loss is quadratic up to this many standard deviations, and linear beyond.
_HUBER_DELTA = 0.25
_ERROR_KEYS = ("mae", "rmse", "spearman", "baseline_mae", "baseline_rmse")


class Regression(VectorTask):
    """Numbers per clip: standardized outputs, trained with the Huber loss.

    Args:
        class_names: The name of each target.
        mean: Each target's mean on the training clips. (default: ``None``, zeros)
        std: Its standard deviation. (default: ``None``, ones)
    """

    name = "regression"
    prediction_name = "values"
    primary_metric = "mae"
    absent_target = math.nan
    # Nothing here changes a clip's size, speed, duration or sides, on which a score may depend.
    recipe_defaults: ClassVar[Mapping[str, Any]] = {
        "model": "stgcn",
        "preprocess": ["Center", EncodeDuration.__name__],
        "augment": [
            {"RandomRotate": {"degrees": [5.0, 25.0, 5.0]}},
            {"RandomDropJoints": {"p": 0.05, "per_frame": True}},
        ],
        "frames": 32,
        "steps": 2000,
    }

    def __init__(
        self,
        class_names: Iterable[object],
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
    ) -> None:
        super().__init__(class_names)
        self.mean = tuple(map(float, [0] * self.num_outputs if mean is None else mean))
        self.std = tuple(map(float, [1] * self.num_outputs if std is None else std))
        has_valid_lengths = len(self.mean) == len(self.std) == self.num_outputs
        if not (has_valid_lengths and all(map(math.isfinite, self.mean + self.std))):
            raise InputError(f"target_mean and target_std must be {self.num_outputs} numbers each")

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(config["class_names"], config["target_mean"], config["target_std"])

    def to_config(self) -> dict[str, Any]:
        return super().to_config() | {"target_mean": list(self.mean), "target_std": list(self.std)}

    def check_target_type(self, targets: Tensor) -> None:
        if set(targets[~targets.isnan()].tolist()) == {0, 1}:
            task = "multilabel" if self.num_outputs > 1 else "classification"
            raise InputError(f"all targets are 0 or 1; set task={task!r} (--task {task})")

    def check_training_targets(self, targets: Tensor) -> None:
        for name, column in zip(self.class_names, targets.T, strict=True):
            values = column[~column.isnan()].unique().tolist()
            if len(values) < 2:
                raise InputError(
                    f"the target {name!r} must have two different values in the training clips, "
                    f"got {values}"
                )

    def fit(self, dataset: SkeletonDataset, recipe: Recipe) -> Recipe:
        targets = self.get_targets(dataset).double()
        mean = targets.nanmean(dim=0)
        std = (targets - mean).square().nanmean(dim=0).sqrt()
        self.mean = tuple(mean.tolist())
        self.std = tuple(std.tolist())
        return _connect_duration(recipe, dataset)

    def check_preprocessing(self, preprocess: Pipeline, model: Module) -> None:
        step_types = set(map(type, preprocess.steps))
        stems = [module for module in model.modules() if isinstance(module, InputFeatures)]
        if step_types & {Normalize, Scale}:
            log.warning("preprocess removes body size, so targets cannot depend on it")
        if EncodeDuration not in step_types or any("score" not in stem.streams for stem in stems):
            log.warning(
                "Without EncodeDuration in preprocess and score in network.streams, the model "
                "receives no duration, so targets cannot depend on it or on speed"
            )

    def compute_loss(self, outputs: Tensor, targets: Tensor, recipe: Recipe) -> Tensor:
        mean, std = self._get_statistics(outputs)
        standardized = ((targets - mean) / std).nan_to_num()
        losses = smooth_l1_loss(outputs, standardized, reduction="none", beta=_HUBER_DELTA)
        return average_known(losses, targets)

    def activate(self, outputs: Tensor) -> Tensor:
        mean, std = self._get_statistics(outputs)
        return outputs * std + mean

    def fuse(self, member_outputs: Tensor, weights: Sequence[float] = ()) -> Tensor:
        return fuse_probabilities(member_outputs, weights)

    def fuse_predictions(
        self, run_predictions: Tensor, weights: Sequence[float] | None, fusion: Fusion
    ) -> Tensor:
        if fusion != "probabilities":
            raise InputError(f"regression runs are always averaged; omit fusion, got {fusion!r}")
        return self.fuse(run_predictions, weights or ())

    def compute_batch_metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"mae": average_known((self.activate(outputs) - targets).abs(), targets)}

    def compute_metrics(self, predictions: Tensor, targets: Tensor) -> dict[str, Any]:
        rows = self.compute_class_metrics(predictions, targets, self.class_names)["per_target"]
        means = {key: average_defined(row[key] for row in rows) for key in _ERROR_KEYS}
        return {"clips": len(targets), **means}

    def compute_class_metrics(
        self, predictions: Tensor, targets: Tensor, class_names: Sequence[str]
    ) -> dict[str, Any]:
        columns = self.select_known_values(predictions, targets)
        rows = [
            {
                "target": name,
                "clips": len(expected),
                **_compute_errors(predicted - expected),
                "spearman": compute_spearman(predicted, expected),
                **_compute_errors(mean - expected, "baseline_"),
                "training_mean": mean,
                "expected": expected.tolist(),
                "predicted": predicted.tolist(),
            }
            for name, mean, (predicted, expected) in zip(
                class_names, self.mean, columns, strict=True
            )
        ]
        return {"per_target": rows}

    def replace_baselines(self, metrics: dict[str, Any], means: Tensor, targets: Tensor) -> None:
        """Set the baseline errors in ``metrics`` to those of each clip's own training ``means``."""
        baseline = self.compute_metrics(means, targets)
        baseline_rows = self.compute_class_metrics(means, targets, self.class_names)["per_target"]
        row_pairs = zip(metrics["per_target"], baseline_rows, strict=True)
        for row, baseline_row in [(metrics, baseline), *row_pairs]:
            row |= {f"baseline_{key}": baseline_row[key] for key in ("mae", "rmse")}

    def plot_metrics(self, metrics: Mapping[str, Any], path: PathLike) -> None:
        from pyg_skeleton.viz import draw_regression  # Inference must not import matplotlib.

        draw_regression(metrics["per_target"], path, format_plot_title(metrics))

    def _get_statistics(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        mean = get_constant(self.mean, outputs.dtype, outputs.device)
        return mean, get_constant(self.std, outputs.dtype, outputs.device)


def _compute_errors(residuals: Tensor, prefix: str = "") -> dict[str, float | None]:
    errors = {"mae": residuals.abs().mean(), "rmse": residuals.square().mean().sqrt()}
    return {prefix + key: float(error) if len(residuals) else None for key, error in errors.items()}


def _connect_duration(recipe: Recipe, dataset: SkeletonDataset) -> Recipe:
    """Give ``EncodeDuration`` the clips' frame rate, and every model the stream that it writes."""
    name = EncodeDuration.__name__
    if not any(name in ([step] if isinstance(step, str) else step) for step in recipe.preprocess):
        return recipe
    frame_rates = [entry.fps for entry in dataset.entries if entry.fps]
    fitted_step: Any = {name: {"fps": median_low(frame_rates) if frame_rates else None}}

    def add_score_stream(streams: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*streams, "score"]))

    streams = recipe.network.streams and add_score_stream(recipe.network.streams)
    return replace(
        recipe,
        preprocess=[fitted_step if step == name else step for step in recipe.preprocess],
        network=replace(recipe.network, streams=streams),
        ensemble=["+".join(add_score_stream(entry.split("+"))) for entry in recipe.ensemble],
    )
