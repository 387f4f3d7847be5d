"""Predicting with a trained model."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import Module

from pyg_skeleton.action.inference.batching import BatchedModel, View
from pyg_skeleton.action.inference.clock import FrameClock
from pyg_skeleton.action.inference.convention import Convention
from pyg_skeleton.action.inference.frames import FramePredictions, write_frame_table
from pyg_skeleton.action.inference.inputs import (
    ClipLike,
    InputOpener,
    expand_sources,
    split_persons,
)
from pyg_skeleton.action.inference.online import (
    KeypointReader,
    OnlineScorer,
    Stream,
)
from pyg_skeleton.action.inference.online_windows import WindowScorer
from pyg_skeleton.action.inference.posture import measure_motion
from pyg_skeleton.action.inference.prediction import Prediction, create_prediction
from pyg_skeleton.action.inference.timeline import (
    Detection,
    Segment,
    detect_with_windows,
)
from pyg_skeleton.action.inference.unknown import UnknownDetector
from pyg_skeleton.action.inference.views import average_views, insert_transforms
from pyg_skeleton.action.tasks import create_task
from pyg_skeleton.action.tasks.multilabel import THRESHOLD
from pyg_skeleton.action.tasks.vector import VectorTask
from pyg_skeleton.action.training_record import TrainingRecord
from pyg_skeleton.data import SkeletonData
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.datasets.directories import iterate_input_files
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import PathLike, check_output
from pyg_skeleton.layout import Layout
from pyg_skeleton.recipes import Collecting
from pyg_skeleton.training import RunDirectory
from pyg_skeleton.transforms import Pipeline, PoseTransform


class Recognizer:
    """A trained model with its layout, reading options and preprocessing. See :func:`load`.

    Attributes:
        model: The network, in eval mode. It maps preprocessed clips to logits.
        task: The :class:`~pyg_skeleton.action.tasks.Task` that the model was trained for.
        class_names: The name of each logit.
        layout: The skeleton of the model's input.
        preprocess: The transform from a raw clip to the model's input.
        views: The number of temporal crops that are averaged, including the full clip.
        options: The options for reading files and arrays.
        convention: The ``up`` axis and the ``units`` of the training clips, or ``None`` for each.
        config: The content of the run's ``config.json``.
        run: The run directory.
    """

    def __init__(self, model: Module, config: Mapping[str, Any], run: RunDirectory) -> None:
        self.config = config
        self.run = run
        self.task = create_task(config)
        self.model = model
        self.class_names = self.task.class_names
        self.layout = Layout.from_dict(config["layout"])
        self.num_coords: int = config["num_coords"]
        self.options = Collecting.from_options(config["reading"])
        self.views: int = config.get("recipe", {}).get("views", 1)
        self.preprocess = Pipeline.from_config(config["preprocess"])
        self.calibration = {"thresholds": {}, "recordings": []}
        self._applied_options: Mapping[str, Any] | None = None

    @property
    def model(self) -> Module:
        return self._batched_model.model

    @model.setter
    def model(self, model: Module) -> None:
        self._batched_model = BatchedModel(model, self.task)

    @property
    def metrics(self) -> dict[str, Any]:
        """The metrics measured at the end of training."""
        return self.run.read_json("metrics.json")

    @property
    def trained_on(self) -> set[tuple[str, str]]:
        """The ``sample_id`` and the coordinate digest of each training clip."""
        return set(TrainingRecord.from_run(self.run).clips)

    @property
    def calibration(self) -> dict[str, Any]:
        """The content of ``calibration.json``, such as the fitted ``thresholds``."""
        return self._calibration

    @calibration.setter
    def calibration(self, content: dict[str, Any]) -> None:
        self._calibration = content
        self.convention = Convention(**content.get("convention", {}))
        statistics = content.get("unknown")
        self._detector = statistics and UnknownDetector.from_dict(statistics, self.task.num_outputs)

    @property
    def thresholds(self) -> dict[str, float]:
        """Each class's detection threshold: fitted, or else ``0.25 + 0.5 / num_classes``."""
        default = THRESHOLD if self.task.is_multilabel else 0.25 + 0.5 / len(self.class_names)
        return dict.fromkeys(self.class_names, default) | self.calibration["thresholds"]

    def predict(
        self, clips: ClipLike | Iterable[ClipLike], per_person: bool = False, **options: Any
    ) -> Any:
        """Classify raw clips in batches.

        Args:
            clips: A clip, a file, a ``[T, V, C]`` or ``[M, T, V, C]`` array, a directory of clips,
                or an iterable of those.
            per_person: Classify each person separately. (default: ``False``)
            **options: Fields of :class:`~pyg_skeleton.recipes.Reading` that override the run's.

        Returns:
            A :class:`~pyg_skeleton.action.Prediction` for one clip. A list of them for several
            clips, for a directory of clips, or with ``per_person``. A multi-label run returns
            :class:`~pyg_skeleton.action.MultilabelPrediction`, and a regression run
            :class:`~pyg_skeleton.action.RegressionPrediction`.
        """
        sources, is_single = expand_sources(clips, self.has_estimator(options))
        opened_clips = map(self.create_opener(**options).open_clip, sources)
        if not per_person:
            predictions = self.classify(opened_clips, self.views)
            return predictions[0] if is_single else predictions
        names: list[str] = []
        predictions = self.classify(split_persons(opened_clips, names), self.views)
        return [replace(p, person=name) for p, name in zip(predictions, names, strict=True)]

    def embed(self, clips: ClipLike | Iterable[ClipLike], **options: Any) -> Tensor:
        """Return ``[clips, width]`` features. Those of an ensemble's members are concatenated.

        Args:
            clips: The same input as for :meth:`predict`.
            **options: As in :meth:`predict`.
        """
        sources, _ = expand_sources(clips, self.has_estimator(options))
        opened_clips = map(self.create_opener(**options).open_clip, sources)
        return self._embed_clips(opened_clips)

    def timeline(
        self,
        recording: ClipLike | Tracks,
        window: int | str | None = None,
        stride: int | None = None,
        threshold: float | None = None,
        per_person: bool | None = None,
        keep_unknown: bool = False,
        **options: Any,
    ) -> list[Segment]:
        """Detect the actions in a long recording.

        Frames that are background, unknown, below the threshold or without a person get no segment.
        A clip model is applied as a sliding window. A segmentation run labels each frame, and has
        no ``window``, ``stride`` or unknown input.

        Args:
            recording: A raw clip, file or array.
            window: The window length in frames, or in seconds as in ``"2.5s"``.
                (default: ``None``, the median length of the training clips)
            stride: The number of frames between windows. (default: ``None``, ``window // 8``)
            threshold: The minimum probability of a label. (default: ``None``, :attr:`thresholds`)
            per_person: Detect each person's actions separately. (default: ``None``, true unless
                most training clips had several persons)
            keep_unknown: Also label stillness and unfamiliar motion. (default: ``False``)
            **options: As in :meth:`predict`.
        """
        tracks = self.create_opener(**options).open_tracks(recording)
        return self.detect(tracks, window, stride, threshold, per_person, keep_unknown).segments

    def predict_frames(
        self,
        recording: ClipLike | Tracks,
        window: int | str | None = None,
        stride: int | None = None,
        per_person: bool | None = None,
        **options: Any,
    ) -> FramePredictions:
        """Return the probability of each class for each person and frame of a recording.

        For a clip model, that is the weighted mean over the windows that contain the frame.

        Args:
            recording: A raw clip, file or array.
            window: As in :meth:`timeline`. (default: ``None``)
            stride: As in :meth:`timeline`. (default: ``None``)
            per_person: As in :meth:`timeline`. (default: ``None``)
            **options: As in :meth:`predict`.
        """
        tracks = self.create_opener(**options).open_tracks(recording)
        return self.detect(tracks, window, stride, per_person=per_person, keep_unknown=True).frames

    def timelines(
        self, files: PathLike | Iterable[PathLike], fps: float | None = None, **options: Any
    ) -> dict[str, list[Segment]]:
        """Return the :meth:`timeline` of each file, by path.

        Args:
            files: A file, a directory of files, or an iterable of those.
            fps: Overrides the files' frame rate. (default: ``None``)
            **options: The arguments of :meth:`timeline`.
        """
        paths, _ = expand_sources(files, self.has_estimator(options))
        return {str(path): self.timeline(path, fps=fps, **options) for path in paths}

    def save_frames(
        self, files: PathLike | Iterable[PathLike], out: PathLike, **options: Any
    ) -> None:
        """Write the :meth:`predict_frames` of files as one table, with a row per person and frame.

        Args:
            files: A file, a directory of files, or an iterable of those.
            out: A ``.csv`` file.
            **options: The arguments of :meth:`predict_frames`.
        """
        paths = list(map(str, expand_sources(files, self.has_estimator(options))[0]))
        check_output(out, iterate_input_files(paths))
        results = ((path, self.predict_frames(path, **options)) for path in paths)
        write_frame_table(out, self.class_names, results)

    def stream(
        self,
        fps: float | None = None,
        window: int | str | None = None,
        per_person: bool | None = None,
        *,
        debounce: int | str | None = None,
        **options: Any,
    ) -> Stream:
        """Start online inference.

        A clip model has the same windows as in :meth:`timeline`. A causal segmentation run is
        incremental, and equals :meth:`predict_frames`.

        Args:
            fps: The frame rate. (default: ``None``, the run's, or else estimated from timestamps)
            window: As in :meth:`timeline`. (default: ``None``)
            per_person: As in :meth:`timeline`. (default: ``None``)
            debounce: How long a label must be present or absent before an event is emitted, in
                frames or as in ``"0.5s"``. (default: ``None``, 0.2 s, or 5 frames without ``fps``)
            **options: ``min_score``, ``image_size``, ``up`` or ``flip_z``, as in :meth:`predict`.
        """
        return Stream(self, fps, window, per_person, debounce=debounce, **options)

    def probabilities(self, clips: Iterable[SkeletonData], views: int | None = None) -> Tensor:
        """Return ``[clips, classes]`` probabilities or regression values, computed in float32.

        Args:
            clips: Raw clips.
            views: The number of temporal crops to average: the full clip and ``views - 1`` evenly
                spaced crops. (default: ``None``, the recipe's)
        """
        opened_clips = map(self.create_opener().open_clip, clips)
        view_count = self.views if views is None else views
        return self._predict_clips(opened_clips, view_count)[0]

    def preprocess_with(self, extra: Sequence[PoseTransform]) -> Pipeline:
        """Return :attr:`preprocess` with additional transforms.

        Args:
            extra: The transforms. They are inserted before the one that fixes the length, and
                before any that converts poses to another stream.
        """
        return insert_transforms(self.preprocess, extra)

    def open(self, source: ClipLike, allow_empty: bool = False, **options: Any) -> SkeletonData:
        """Return a raw clip on the model's layout, in the convention of the training clips.

        Args:
            source: A clip, or an array or a file, which is read with the run's options.
            allow_empty: Accept a clip without any person. (default: ``False``)
            **options: As in :meth:`predict`.
        """
        return self.create_opener(**options).open_clip(source, allow_empty)

    def has_estimator(self, options: Mapping[str, Any]) -> bool:
        # Whether videos can be read with the run's options, overridden by `options`.
        return bool(options.get("estimator") or self.options.estimator)

    def create_opener(self, **options: Any) -> InputOpener:
        has_converted_clips = self._applied_options is not None
        options = {**(self._applied_options or {}), **options}
        return InputOpener(
            self.layout,
            self.num_coords,
            self.convention,
            self.options,
            options,
            has_converted_clips,
        )

    def for_converted_clips(self, options: Mapping[str, Any]) -> Recognizer:
        # A shallow copy for clips that were read with the run's options, overridden by `options`.
        recognizer = copy.copy(self)
        recognizer._applied_options = options
        return recognizer

    def classify(self, clips: Iterable[SkeletonData], views: int = 1) -> list[Prediction]:
        # Like `predict`, for clips that are already opened.
        sample_ids = []
        motions = []

        def record_metadata(clip: SkeletonData) -> SkeletonData:
            sample_ids.append(clip.sample_id)
            motions.append(measure_motion(*clip.poses()) if self._detector else 0)
            return clip

        # The clips are consumed lazily, so that only one batch of them is in memory.
        clips = map(record_metadata, clips)
        outputs, features = self._predict_clips(clips, views)
        rows = zip(sample_ids, outputs.numpy(), motions, features.numpy(), strict=True)
        return [self._create_prediction(*row) for row in rows]

    def _create_prediction(
        self, sample_id: str, output: np.ndarray, motion: float, feature: np.ndarray
    ) -> Prediction:
        reason = self._detector.find_reason(output, motion, feature) if self._detector else None
        return create_prediction(self.task, sample_id, output.tolist(), reason)

    # The methods that depend on the kind of model.

    def _predict_clips(self, clips: Iterable[SkeletonData], views: int) -> tuple[Tensor, Tensor]:
        return average_views(self._batched_model, self.preprocess, clips, views)

    def _embed_clips(self, clips: Iterable[SkeletonData]) -> Tensor:
        return self._batched_model.embed(View(clip, self.preprocess) for clip in clips)

    def detect(
        self,
        tracks: Tracks,
        window: int | str | None = None,
        stride: int | None = None,
        threshold: float | None = None,
        per_person: bool | None = None,
        keep_unknown: bool = False,
    ) -> Detection:
        # Like `timeline` and `predict_frames` in one pass, for tracks that are already opened.
        self._check_single_label("a timeline")
        return detect_with_windows(
            self, tracks, window, stride, threshold, per_person, keep_unknown
        )

    def create_scorer(
        self, reader: KeypointReader, clock: FrameClock, per_person: bool, window: int | str | None
    ) -> OnlineScorer:
        self._check_single_label("a stream")
        return WindowScorer(self, reader, clock, per_person, window)

    def _check_single_label(self, usage: str) -> None:
        if isinstance(self.task, VectorTask):
            raise InputError(
                f"{usage} requires a classification or segmentation run, got {self.task.name}; "
                "predict trimmed clips, or train with task='segmentation', whose labels may overlap"
            )

    def __repr__(self) -> str:
        return f"Recognizer({str(self.run.path)!r}, {len(self.class_names)} classes)"
