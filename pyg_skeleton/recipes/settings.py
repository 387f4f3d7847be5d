"""The settings of a recipe. The field defaults are the default recipe."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

from pyg_skeleton.errors import InputError, check_positive, check_probability

# These types are explicit because jsonargparse imports any class that an `Any` value names.
TransformConfig = str | dict[str, dict[str, bool | int | float | list[float] | str | None] | None]
Fusion = Literal["probabilities", "logits"]
_Scalar = bool | int | float | str | None
ModelArgument = _Scalar | list[_Scalar] | list[list[_Scalar]] | dict[str, _Scalar]

DEFAULT_STEPS = 4000
COMPACT_STREAMS = ("pose", "bone", "joint_motion", "displacement", "radius", "radius_motion")
# What auto means for the compact model, and for all others.
_COMPACT_NETWORK = {"widths": None, "taps": None, "streams": list(COMPACT_STREAMS), "dropout": None}
_SMALL_NETWORK = {
    "widths": [32, 64, 64, 128],
    "taps": 5,
    "streams": ["pose", "bone", "joint_motion"],
    "dropout": 0.15,
}


def _create_list_field(*items: Any) -> Any:
    return field(default_factory=lambda: list(items))


def check_non_negative(**values: float | None) -> None:
    """Raise ``InputError`` naming the first of ``values`` that is below zero."""
    for name, value in values.items():
        if value is not None and value < 0:
            raise InputError(f"{name} must not be negative, got {value}")


def check_weights(name: str, weights: Sequence[float], count: int) -> None:
    """Raise ``InputError`` unless ``weights`` is empty, or has ``count`` positive values."""
    if len(weights) not in (0, count) or not all(0 < weight < math.inf for weight in weights):
        raise InputError(f"{name} must be {count} positive numbers, got {list(weights)}")


def set_num_frames(config: TransformConfig, num_frames: int) -> TransformConfig:
    """Return ``config`` with ``num_frames`` as the default of the argument of that name."""
    transform = {config: None} if isinstance(config, str) else config
    return {name: {"num_frames": num_frames, **(args or {})} for name, args in transform.items()}


@dataclass
class Schedule:
    """Optimization settings.

    Args:
        epochs: Number of passes over the training set. By default, enough to reach steps.
        steps: Number of optimizer steps, used if epochs is not set. By default 4000, or for the
            compact model a number that follows the size of the training set.
        batch_size: Number of samples per step, summed over all processes.
        optimizer: AdamW, or SGD with Nesterov momentum 0.9.
        lr: Peak learning rate.
        weight_decay: Weight decay, applied to all parameters.
        warmup: Fraction of the steps over which lr increases linearly.
        lr_drops: Fractions of the steps at which lr is divided by 10. If empty, cosine decay.
        precision: Training precision. auto selects bfloat16 if the hardware supports it.
        workers: Number of data loading processes.
        compile: Whether to train with torch.compile. auto compiles on a GPU if the run is long
            enough to amortize the compilation time.
        deterministic: Use deterministic GPU kernels, so that a seed reproduces a run.
    """

    epochs: int | None = None
    steps: int | None = None
    batch_size: int = 32
    optimizer: Literal["adamw", "sgd"] = "adamw"
    lr: float = 0.01
    weight_decay: float = 0.2
    warmup: float = 0.1
    lr_drops: list[float] = _create_list_field()
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    workers: int = 0
    compile: Literal["auto"] | bool = field(default="auto", kw_only=True)
    deterministic: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        if self.epochs is not None:
            check_positive(epochs=self.epochs)
        if self.steps is not None:
            check_positive(steps=self.steps)
        check_positive(batch_size=self.batch_size, lr=self.lr)
        check_probability(warmup=self.warmup)
        check_non_negative(weight_decay=self.weight_decay, workers=self.workers)


@dataclass
class Network:
    """Model arguments. A null value selects the model's default, which is its paper's.

    For the compact model, auto selects that model's default instead of the value given here.

    Args:
        widths: Output channels of each block. auto is [32, 64, 64, 128].
        strides: Temporal stride of each block.
        taps: Kernel size of the temporal convolutions. auto is 5.
        streams: Input features: joint, pose, bone, joint_motion, bone_motion, displacement, radius,
            radius_motion, score. auto is [pose, bone, joint_motion].
        strategy: Partition strategy: uniform, distance, spatial, spatial_clipped or directed.
        max_hop: Maximum graph distance between connected joints.
        dilation: Only graph distances that are multiples of dilation are connected.
        graph: Adjacency mode: fixed, importance, learned or free.
        dropout: Dropout probability after the temporal convolutions. auto is 0.15.
        person_slots: Zero-pad every clip to this number of persons.
        extra: Any other arguments of the model, such as attention, aggr or norm_per_slot. Files,
            mappings and flags can also set them directly, as in --network.attention false.
    """

    widths: list[int] | Literal["auto"] | None = "auto"
    strides: list[int] | None = None
    taps: int | Literal["auto"] | None = "auto"
    streams: list[str] | Literal["auto"] | None = "auto"
    strategy: str | None = None
    max_hop: int | None = None
    dilation: int | None = None
    graph: str | None = "learned"
    dropout: float | Literal["auto"] | None = "auto"
    person_slots: int | None = None
    extra: dict[str, ModelArgument] = field(default_factory=dict)

    def resolve_auto(self, is_compact: bool) -> Self:
        """Return a copy in which each ``auto`` is replaced by its value for the kind of model."""
        defaults: dict[str, Any] = _COMPACT_NETWORK if is_compact else _SMALL_NETWORK
        values = {name: copy(defaults[name]) for name in defaults if getattr(self, name) == "auto"}
        return replace(self, **values)

    def get_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments for the model: all settings that are not ``None``."""
        settings = asdict(self.resolve_auto(is_compact=False))
        settings |= settings.pop("extra")
        return {name: value for name, value in settings.items() if value is not None}


@dataclass
class Recipe(Schedule):
    """Model, preprocessing and training settings for skeleton models.

    Args:
        model: compact, stgcn, agcn, dgnn, stgcnpp, ctrgcn, or the name of a registered model. auto
            is compact, or stgcn if network sets widths, strides or taps.
        network: The model's arguments.
        ensemble: Train one model per entry and average their predictions. An entry is a stream,
            or several joined by +.
        frames: Number of frames that every clip is resampled to, as the last transform.
        preprocess: Transforms for both training and inference. They are saved with the model.
        augment: Training-only transforms, applied after preprocess.
        label_smoothing: Fraction of each target that is distributed uniformly over all classes.
        views: Number of temporal crops averaged at inference: the full clip, and views - 1 crops
            of 0.85 times its length.
        freeze_graph: Fraction of the epochs during which DGNN's adaptive graph is frozen. By
            default, 10 epochs.
        ensemble_weights: Relative weight of each entry of ensemble. By default, all are equal.
        fusion: Whether an ensemble averages its members' probabilities or their logits.
        resample: The last transform, which receives frames as its num_frames.
        train_resample: A transform that replaces resample in training.
    """

    model: str = "auto"
    network: Network = field(default_factory=Network)
    ensemble: list[str] = _create_list_field()
    frames: int = 20
    preprocess: list[TransformConfig] = _create_list_field("Normalize")
    augment: list[TransformConfig] = _create_list_field(
        {"RandomHold": {"max_share": 0.8}},
        {"RandomCrop": {"min_share": 0.7}},
        {"RandomJitter": {"std": 0.3, "p": 0.05}},
        {"RandomRotate": {"degrees": [30.0, 60.0, 10.0]}},
        {"RandomScale": {"amount": 0.15}},
        {"RandomDropJoints": {"p": 0.1, "per_frame": True}},
        "RandomTurn",
    )
    label_smoothing: float = 0.1
    views: int = 1
    freeze_graph: float | None = None
    ensemble_weights: list[float] = _create_list_field()
    fusion: Fusion = "probabilities"
    resample: TransformConfig = "Resample"
    train_resample: TransformConfig | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(frames=self.frames, views=self.views)
        check_probability(label_smoothing=self.label_smoothing, freeze_graph=self.freeze_graph or 0)
        check_weights("ensemble_weights", self.ensemble_weights, len(self.ensemble))

    def selects_compact(self) -> bool:
        """Return whether ``model`` means the compact model."""
        if self.model != "auto":
            return self.model.lower() == "compact"
        return self.network.widths == self.network.taps == "auto" and not self.network.strides

    def resolve_auto(self, is_compact: bool) -> Self:
        """Return a copy with the defaults of the kind of model that is trained."""
        model = "compact" if is_compact else "stgcn"
        return replace(
            self,
            model=model if self.model == "auto" else self.model,
            network=self.network.resolve_auto(is_compact),
            steps=self.steps if is_compact else self.steps or DEFAULT_STEPS,
        )

    def get_preprocess(self) -> list[TransformConfig]:
        """Return all transforms of inference: ``preprocess``, and then ``resample``."""
        return [*self.preprocess, set_num_frames(self.resample, self.frames)]

    def get_ensemble_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of :class:`~pyg_skeleton.models.Ensemble`."""
        return {"weights": self.ensemble_weights, "fusion": self.fusion}

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as a run stores them, omitting an empty ``network.extra``."""
        settings = asdict(self)
        if not self.network.extra:
            del settings["network"]["extra"]
        return settings
