"""The options shared by all readers and datasets. A run saves them and reuses them at inference."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal, Self

from pyg_skeleton.errors import InputError, check_choice, check_positive
from pyg_skeleton.recipes.settings import check_non_negative

# Maps a role, such as "frame", to column names or zero-based positions.
ColumnMap = dict[str, int | str | list[int | str] | None]

UP_AXES = ("x", "y", "z", "-x", "-y", "-z")
SKIPPED_CHANNEL = "_"
_MODEL_OPTIONS = ("estimator_weights", "detector")
VIDEO_OPTIONS = ("estimator", *_MODEL_OPTIONS, "sample_fps")


@dataclass(frozen=True)
class Reading:
    """Options for reading a pose file into a clip.

    Args:
        min_score: Joints with a lower score are missing. Each format has its own default.
        max_persons: Maximum number of persons. Those with the highest total score are kept.
        min_track: Drop tracks with fewer frames. By default, tracks that are shorter than both 16
            frames and a tenth of the longest track.
        max_gap: Interpolate a missing joint over gaps of up to max_gap frames.
        fps: Frames per second. Overrides the file's value.
        image_size: Width and height. Overrides the file's value.
        channels: The values of each joint in an array or table without metadata, in order: x, y,
            z, s for the score, and _ for a value to skip, as in "yxs" or "xy_s".
        columns: Maps roles to a table's columns, by name or zero-based position, as in
            --columns.frame Frame --columns.label 0.
        up: The direction in the file that points up, as in --up=-y. That axis is exchanged with y,
            and negated if necessary, so that y points up in 3-D and down in 2-D.
        flip_z: Negate z after applying up. This converts between left- and right-handed axes.
        retrack: If true, ignore the file's person ids and track persons by their poses. If false,
            keep the ids. By default, evident identity swaps in arrays and tables are repaired.
        default_fps: Frames per second of files that have no frame rate.
        estimator: The pose estimator for videos: vitpose, a registered name, or mediapipe, which
            sends usage metrics to Google.
        estimator_weights: Its model: for vitpose, a directory or a Hugging Face model; for
            mediapipe, a .task file.
        detector: The estimator's person detector: a directory or a Hugging Face model.
        sample_fps: Estimate about this many frames per second of a video, and interpolate the rest.
    """

    min_score: float | None = None
    max_persons: int | None = None
    min_track: int | None = None
    max_gap: int = 0
    fps: float | None = None
    image_size: list[int] | None = None
    channels: str | None = None
    _: KW_ONLY
    columns: ColumnMap | None = None
    up: Literal["x", "y", "z", "-x", "-y", "-z"] | None = None
    flip_z: bool = False
    retrack: bool | None = None
    default_fps: float | None = None
    estimator: str | None = None
    estimator_weights: str | None = None
    detector: str | None = None
    sample_fps: float | None = None

    def __post_init__(self) -> None:
        for name in ("max_persons", "fps", "default_fps", "sample_fps"):
            if getattr(self, name) is not None:
                check_positive(**{name: getattr(self, name)})
        check_non_negative(min_score=self.min_score, min_track=self.min_track, max_gap=self.max_gap)
        if self.image_size is not None and len(self.image_size) != 2:
            raise InputError(f"image_size must be [width, height], got {self.image_size}")
        if self.channels is not None:
            _check_channels(self.channels)
        _check_column_map("columns", self.columns)
        check_choice("up", self.up, (None, *UP_AXES))
        check_choice("flip_z", self.flip_z, (True, False))
        check_choice("retrack", self.retrack, (None, True, False))
        if not isinstance(self.estimator, str | None):
            raise InputError(f"estimator must be a registered name, got {self.estimator!r}")
        for name in _MODEL_OPTIONS:
            if (source := getattr(self, name)) is not None:
                object.__setattr__(self, name, _resolve_model_source(name, source))

    def get_video_options(self) -> dict[str, Any]:
        """Return the options that determine the poses of a video."""
        return {name: getattr(self, name) for name in VIDEO_OPTIONS}

    def to_dict(self) -> dict[str, Any]:
        """Return the options as a run stores them, omitting keyword-only ones at their default."""
        options = asdict(self)
        for option in fields(self):
            if option.kw_only and options[option.name] == option.default:
                del options[option.name]
        return options

    def with_overrides(self, overrides: Mapping[str, Any]) -> Self:
        """Return a run's options for reading other files, updated by ``overrides``.

        The run's ``fps`` becomes ``default_fps``, so that a file's own frame rate has priority.
        """
        inherited = vars(self) | {"fps": None, "default_fps": self.fps or self.default_fps}
        if overrides.get("estimator", self.estimator) != self.estimator:
            overrides = {**dict.fromkeys(_MODEL_OPTIONS), **overrides}
        return self.from_options(inherited | dict(overrides))

    @classmethod
    def get_option_names(cls) -> list[str]:
        return [option.name for option in fields(cls)]

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        valid_names = cls.get_option_names()
        for name in options:
            check_choice("option", name, valid_names)
        return cls(**options)

    @classmethod
    def among(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the items of ``settings`` whose keys are fields of this class."""
        return {name: settings[name] for name in cls.get_option_names() if name in settings}


@dataclass(frozen=True)
class Collecting(Reading):
    """Options for building a dataset from files.

    Args:
        skip_bad: Skip and list unreadable files instead of raising an error.
        unit: Unit of a manifest's start and end columns, if the manifest does not specify it.
        window: Split a manifest's intervals into clips of this length: frames, or seconds as in 2.5s.
        background: Class name for the frames that no interval of a manifest covers.
        manifest_columns: Maps roles to a manifest's columns, by name or zero-based position, as in
            --manifest_columns.subject Actor. The role ignore takes a list.
        target_type: How labels are read: as one class, a set of labels, or numbers. train sets it
            from task. classification also accepts labels that look like scores or sets.
        pose_directory: The directory in which annotations are matched to pose files by name. By
            default, that of the annotations.
        behaviors: The labels to keep. In a pose table, the names of its 0/1 columns.
        annotator: The annotator whose events are used. By default, the majority by frame.
        point_duration: Duration of a point event, centered on it: frames, or seconds as in 0.5s.
            By default, 0.2s. If set, a manifest's rows without an end are point events too.
        modifiers: Append BORIS's modifiers, or the name of ELAN's tier, to each label.
        tiers: The ELAN tiers to read. By default, those without a parent.
        track_map: Maps the individuals in annotations to track names, as in
            --track_map.resident individual1. null means all individuals.
        include_unannotated: Use pose files without annotations as recordings that have no events.
    """

    skip_bad: bool = False
    unit: Literal["frames", "seconds"] | None = None
    window: int | str | None = None
    background: str | None = None
    _: KW_ONLY
    manifest_columns: ColumnMap | None = None
    target_type: Literal["classification", "multilabel", "regression"] | None = None
    pose_directory: str | None = None
    behaviors: list[str] | None = None
    annotator: str | None = None
    point_duration: int | str | None = None
    modifiers: bool = False
    tiers: list[str] | None = None
    track_map: dict[str, str | int | None] | None = None
    include_unannotated: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_column_map("manifest_columns", self.manifest_columns)
        _check_column_map("track_map", self.track_map)  # type: ignore[arg-type]
        check_choice(
            "target_type", self.target_type, (None, "classification", "multilabel", "regression")
        )
        for name in ("behaviors", "tiers"):
            names = getattr(self, name) or []
            if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
                raise InputError(f"{name} must be a list of names, got {names!r}")
        if self.pose_directory is not None:  # A run stores it as JSON.
            object.__setattr__(self, "pose_directory", os.fspath(self.pose_directory))

    def with_overrides(self, overrides: Mapping[str, Any]) -> Self:
        """Other annotations do not inherit ``pose_directory``, whose files may have the same names."""
        return super().with_overrides({"pose_directory": None, **overrides})


def _resolve_model_source(name: str, source: object) -> str:
    """A local path becomes absolute, so that a run finds it from any working directory."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{name} must be a path or a model's name, got {source!r}")
    path = Path(source).expanduser()
    return str(path.resolve() if path.exists() else source)


def _check_channels(channels: str) -> None:
    used_channels = sorted(str(channels).replace(SKIPPED_CHANNEL, ""))
    if "".join(used_channels) not in ("xy", "xyz", "sxy", "sxyz"):
        raise InputError(
            "channels must contain x and y once, z and s at most once, and _ for each skipped "
            f"value, got {channels!r}"
        )


def _check_column_map(name: str, columns: ColumnMap | None) -> None:
    if columns is None:
        return
    if not isinstance(columns, dict):
        raise InputError(f"{name} must be a dict, such as {{'frame': 0}}, got {columns!r}")
    for role, value in columns.items():
        for column in value if isinstance(value, list | tuple) else [value]:
            if isinstance(column, bool) or not isinstance(column, int | str | None):
                raise InputError(
                    f"{name}[{role!r}] must be a name, a position or a list of those, got {value!r}"
                )
