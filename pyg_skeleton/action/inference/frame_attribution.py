"""Presenting one frame of a segmentation run as a clip and a clip model, for attribution."""

from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Batch

from pyg_skeleton.action.inference.frame_model import ResampledTracks
from pyg_skeleton.action.inference.frame_recognizer import FrameRecognizer
from pyg_skeleton.action.inference.frames import FramePredictions, LabelRule
from pyg_skeleton.data import SkeletonData
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.errors import InputError


class Subject(NamedTuple):
    """What is explained: the ``label`` that ``model`` predicts for ``clip``, and its ``output``."""

    model: Module
    clip: SkeletonData
    label: str
    output: float
    frames: list[int | None]
    seconds: list[float | None]


class _FrameLogits(Module):
    """Maps a batch of equally shaped clips to the logits of one person in one frame."""

    def __init__(self, model: Module, person_index: int, frame_index: int) -> None:
        super().__init__()
        self.model = model
        self.person_index = person_index
        self.frame_index = frame_index

    def forward(self, batch: Batch) -> Tensor:
        joint_count = self.model.layout.num_joints  # type: ignore[union-attr]
        x = batch.x.unflatten(0, (-1, joint_count))
        score = batch.score.unflatten(0, (-1, joint_count))
        logits = self.model(x, score, batch.batch[::joint_count])
        return logits.unflatten(0, (batch.num_graphs, -1))[:, self.person_index, self.frame_index]


def select_frame(
    recognizer: FrameRecognizer, tracks: Tracks, label: str | None, frame: int | None
) -> Subject:
    """Return the receptive field of ``frame``, or of the frame in which an action scores highest."""
    frame_model = recognizer.frame_model
    predictions = frame_model.predict_frames(tracks)
    row, column = _find_peak(recognizer, predictions, label, frame)
    recording = ResampledTracks(tracks, frame_model.fps)
    center = frame_model.find_model_frames(recording, predictions.frame_index[[row]]).item()
    first, window = frame_model.extract_context(recording, center, center + 1)
    is_present = window.score.flatten(1).any(dim=1)
    persons = window.tracks.compress(is_present.numpy()).tolist()
    x = window.x[is_present].transpose(1, 2)
    clip = SkeletonData.from_poses(x, window.score[is_present].mT, recognizer.layout)
    indices = recording.find_source_frames(first, first + clip.num_frames)
    seconds = predictions.seconds.take(indices, mode="clip")
    person_index = persons.index(predictions.person_index.item(row))
    return Subject(
        _FrameLogits(recognizer.model, person_index, center - first).eval(),
        clip,
        recognizer.class_names[column],
        predictions.values.item(row, column),
        predictions.frames.take(indices, mode="clip").tolist(),
        seconds.tolist() if tracks.fps > 0 else [None] * len(indices),
    )


def _find_peak(
    recognizer: FrameRecognizer, predictions: FramePredictions, label: str | None, frame: int | None
) -> tuple[int, int]:
    """Return the row and the column of the highest probability of ``label`` in ``frame``."""
    is_candidate = np.ones(predictions.values.shape, bool)
    if frame is not None:
        numbers = predictions.frames.take(predictions.frame_index)
        is_candidate &= (numbers == frame).reshape(-1, 1)
    if label is not None:
        is_candidate &= np.array(recognizer.class_names) == label
    elif frame is None:
        is_candidate &= LabelRule.from_predictor(recognizer).is_action
    if not is_candidate.any():
        raise InputError(
            f"no person detected in {'any frame' if frame is None else f'frame {frame}'}"
        )
    index = int(np.where(is_candidate, predictions.values, -1).argmax())
    return divmod(index, len(recognizer.class_names))
