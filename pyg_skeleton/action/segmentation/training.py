"""Preparing the training of a per-frame model."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from statistics import median_low

import numpy as np

from pyg_skeleton.action.inference.convention import Convention
from pyg_skeleton.action.inference.frame_model import (
    PoseWindow,
    ResampledTracks,
    compute_frame_step,
)
from pyg_skeleton.action.inference.frame_recognizer import FrameRecognizer
from pyg_skeleton.action.segmentation.objective import SegmentationObjective, WindowBatches
from pyg_skeleton.action.segmentation.splits import split_recordings
from pyg_skeleton.action.segmentation.targets import check_interval_labels, create_targets
from pyg_skeleton.action.timeline_evaluation import evaluate_recordings
from pyg_skeleton.action.training_plan import TrainingPlan, TrainingRequest
from pyg_skeleton.action.training_record import TrainingRecord
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.datasets.segmentation import AnnotatedRecording, read_annotated_recordings
from pyg_skeleton.datasets.store import compute_digest
from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.io.read import format_diagnostics
from pyg_skeleton.models import fit_geometry
from pyg_skeleton.models.base import check_clip
from pyg_skeleton.recipes import Collecting
from pyg_skeleton.recipes.parse import get_segmentation_recipe
from pyg_skeleton.video.pose_file import add_extraction_options

log = logging.getLogger(__name__)

_DEFAULT_BACKGROUND = "background"
# The scene's geometry and the convention are measured on this many frames of each recording.
_MAX_SAMPLED_FRAMES = 500
_SMOOTHING_FRACTION = 1 / 8
_MAX_SMOOTHING_FRAMES = 8.0


def plan_segmentation_training(request: TrainingRequest) -> TrainingPlan:
    """Read and validate the recordings, and build the model and its batches."""
    recipe = get_segmentation_recipe(request.recipe, **request.overrides)
    options = _get_options(request)
    splits = split_recordings(read_training_recordings(request), request.val or 0.0)
    recordings = splits["train"]
    trained_on = request.extend_record(TrainingRecord.from_recordings(recordings))

    frame_rates = [item.tracks.fps for item in recordings if item.tracks.fps > 0]
    fps = median_low(frame_rates) if frame_rates else None
    all_tracks = [item.tracks for item in recordings]
    if source := request.source:
        fps = source.config["fps"] or fps
        all_tracks = list(map(source.create_opener(**request.options).open_tracks, all_tracks))
    resampled = [ResampledTracks(tracks, fps) for tracks in all_tracks]
    recordings = [
        replace(recording, tracks=item.tracks)
        for recording, item in zip(recordings, resampled, strict=True)
    ]
    targets = create_targets(recordings, str(options.background), recipe.sparse_labels)
    batches = WindowBatches(resampled, targets, recipe.frames)

    layout = all_tracks[0].layout
    samples = [_sample_poses(tracks) for tracks in all_tracks if len(tracks.frame)]
    poses = [(x.transpose(1, 2), score.mT) for _, x, score in samples]
    convention = Convention.from_clips(poses, layout, options.up is not None)
    arguments = {"geometry": fit_geometry(layout, [sample[1:] for sample in samples])}
    module, config = request.initialize_model(
        recipe.model if request.model is None else request.model,
        layout,
        all_tracks[0].x.shape[-1],
        targets.task,
        [arguments | {"causal": recipe.causal} | recipe.network.get_arguments()],
    )
    if recipe.causal and not module.causal:
        raise InputError("causal=True, but the model of init or model is not causal")
    paths = (item.path for item in recordings if item.path)
    config |= {
        "reading": add_extraction_options(options, paths).to_dict(),
        "preprocess": [],
        "fps": fps,
        "smoothing": _select_smoothing(recordings, fps)
        if recipe.smoothing is None
        else recipe.smoothing,
        "clips": {"persons": _count_labeled_persons(recordings)},
        "recipe": recipe.to_dict(),
        "data": {
            "name": None,
            "protocol": None,
            "val": request.val or 0.0,
            "digest": _compute_data_digest(recordings),
        },
    }
    recognizer = FrameRecognizer(module, config, request.run)
    recognizer.calibration |= {
        "convention": asdict(source.convention if source else convention),
        "recordings": [item.origin.name for item in splits["val"]],
    }
    evaluators = {
        name: partial(evaluate_recordings, recognizer, splits[name], trained_on)
        for name in ("test", "val")
        if splits[name]
    }
    objective = SegmentationObjective(module, batches)
    return TrainingPlan(
        recognizer,
        objective,
        batches,
        recipe,
        trained_on,
        evaluators,
        lambda _: recognizer.calibration,
    )


def _get_options(request: TrainingRequest) -> Collecting:
    options = Collecting.from_options(request.options)
    return replace(options, background=options.background or _DEFAULT_BACKGROUND)


def read_training_recordings(request: TrainingRequest) -> list[AnnotatedRecording]:
    """Read and validate the recordings, unless cross-validation has already done so."""
    if request.recordings is not None:
        return request.recordings
    options = _get_options(request)
    for name in ("root", "protocol"):
        if getattr(request, name) is not None:
            raise InputError(f"{name} applies to named datasets of clips, not to segmentation")
    if options.window is not None:
        raise InputError("window does not apply to segmentation; frames sets the training window")
    if not isinstance(request.data, str | os.PathLike):
        raise InputError(
            f"segmentation needs the path of annotations as data, got {type(request.data).__name__}"
        )
    layout = request.layout or (request.source.layout if request.source else None)
    annotations = read_annotated_recordings(request.data, layout, options, allow_overlap=True)
    recordings = list(annotations)
    for message in format_diagnostics(annotations.diagnostics):
        log.warning("%s", message)
    check_interval_labels(recordings)
    first = recordings[0].tracks
    for recording in recordings:
        tracks = recording.tracks
        with add_error_context(recording.origin.name):
            check_clip(first.layout, first.x.shape[-1], tracks.layout, tracks.x.shape[-1])
    return recordings


def _compute_data_digest(recordings: Sequence[AnnotatedRecording]) -> str:
    """Return a digest of the poses and the intervals, which must not change when a run resumes."""
    contents = [
        (
            item.origin.keys[-1],
            [(start, end, row.label, row.track) for start, end, row in item.spans],
        )
        for item in recordings
    ]
    return compute_digest(repr(contents))


def _select_smoothing(recordings: Sequence[AnnotatedRecording], fps: float | None) -> float:
    """Return a filter width that removes flicker, but not the intervals of the shortest class."""
    lengths = defaultdict(list)
    for recording in recordings:
        step = compute_frame_step(recording.tracks.fps, fps)
        for span in recording.spans:
            lengths[span.row.label].append(span.num_frames / step)
    return min(_SMOOTHING_FRACTION * min(map(median_low, lengths.values())), _MAX_SMOOTHING_FRAMES)


def _sample_poses(tracks: Tracks) -> PoseWindow:
    """Return evenly spaced frames among those with a person."""
    frames = np.unique(tracks.frame)
    frames = frames[:: -(-len(frames) // _MAX_SAMPLED_FRAMES)]
    rows = np.flatnonzero(np.isin(tracks.frame, frames))
    sampled = replace(
        tracks,
        x=tracks.x[rows],
        score=tracks.score[rows],
        frame=frames.searchsorted(tracks.frame.take(rows)),
        track=tracks.track[rows],
        num_frames=len(frames),
    )
    return ResampledTracks(sampled, None).extract_window(0, len(frames))


def _count_labeled_persons(recordings: Sequence[AnnotatedRecording]) -> int:
    """Return 1 if intervals name tracks, or else the median number of persons in a frame."""
    if any(span.row.track for item in recordings for span in item.spans):
        return 1
    counts = [np.unique(item.tracks.frame, return_counts=True)[1] for item in recordings]
    return int(np.median(np.concatenate(counts)))
