"""Predicting with a per-frame model."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor
from torch.nn import Module

from pyg_skeleton.action.inference.clock import FrameClock
from pyg_skeleton.action.inference.frame_model import FrameModel, compute_frame_step
from pyg_skeleton.action.inference.frames import LabelRule
from pyg_skeleton.action.inference.online import (
    KeypointReader,
    OnlineScorer,
)
from pyg_skeleton.action.inference.online_frames import FrameScorer
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.inference.timeline import (
    Detection,
    find_frame_segments,
)
from pyg_skeleton.action.inference.windows import resolve_per_person
from pyg_skeleton.action.tasks.multilabel import THRESHOLD
from pyg_skeleton.data import SkeletonData
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.errors import InputError
from pyg_skeleton.recipes.settings import check_non_negative
from pyg_skeleton.training import RunDirectory


class FrameRecognizer(Recognizer):
    """The recognizer of a segmentation run. Its result for a clip is the mean over the frames."""

    def __init__(self, model: Module, config: Mapping[str, Any], run: RunDirectory) -> None:
        super().__init__(model, config, run)
        self._fps = None if config["fps"] is None else float(config["fps"])
        self._smoothing = float(config["smoothing"])
        check_non_negative(fps=self._fps, smoothing=self._smoothing)

    @property
    def frame_model(self) -> FrameModel:
        return FrameModel(self.model, self.task, self._fps)

    @property
    def thresholds(self) -> dict[str, float]:
        """0.5 for a multi-label head. A softmax selects its most probable class, so it has 0."""
        return dict.fromkeys(self.class_names, THRESHOLD if self.task.is_multilabel else 0.0)

    def _predict_clips(self, clips: Iterable[SkeletonData], views: int) -> tuple[Tensor, Tensor]:
        predictions = self.frame_model.average_clips(clips)
        return predictions, predictions[:, :0]

    def _embed_clips(self, clips: Iterable[SkeletonData]) -> Tensor:
        return self.frame_model.average_clips(clips, embed=True)

    def detect(
        self,
        tracks: Tracks,
        window: int | str | None = None,
        stride: int | None = None,
        threshold: float | None = None,
        per_person: bool | None = None,
        keep_unknown: bool = False,
    ) -> Detection:
        _reject_window(window=window, stride=stride)
        rule = LabelRule.from_predictor(self, threshold)
        frames = self.frame_model.predict_frames(tracks)
        if not resolve_per_person(self, per_person):
            frames = frames.pool_persons()
        sigma = self._smoothing * compute_frame_step(tracks.fps, self._fps)
        return Detection(find_frame_segments(frames.smooth(sigma), rule, tracks), frames)

    def create_scorer(
        self, reader: KeypointReader, clock: FrameClock, per_person: bool, window: int | str | None
    ) -> OnlineScorer:
        _reject_window(window=window)
        return FrameScorer(self.frame_model, reader, clock, per_person)


def _reject_window(**settings: object) -> None:
    for name, value in settings.items():
        if value is not None:
            raise InputError(
                f"{name} does not apply to a segmentation run, which labels each frame"
            )
