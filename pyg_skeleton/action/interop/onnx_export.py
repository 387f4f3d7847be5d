"""Exporting a run, with its preprocessing, as one ONNX file."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, ModuleList
from torch_geometric.data import Batch

from pyg_skeleton.action.inference.loading import load
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.data import SkeletonData
from pyg_skeleton.data.axes import convert_axes
from pyg_skeleton.data.missing import mask_missing_joints
from pyg_skeleton.data.tracks import Tracks
from pyg_skeleton.errors import InputError
from pyg_skeleton.files import PathLike, check_output
from pyg_skeleton.layout import Layout
from pyg_skeleton.models import Ensemble, Segmenter, SkeletonModel
from pyg_skeleton.models.ensemble import get_ensemble_members
from pyg_skeleton.recipes import Reading
from pyg_skeleton.training.onnx_file import check_onnx_extra, trace_to_onnx, write_onnx
from pyg_skeleton.transforms import Pipeline, PoseTransform
from pyg_skeleton.transforms.functional import Poses

_INPUT_NAMES = ("keypoints", "score")
_AXIS_NAMES = ("clips", "persons", "frames")
# The sizes of those axes. They differ, so that validation detects a size that tracing has fixed.
_TRACING_SIZES = (2, 2, 23)
_VALIDATION_SIZES = (3, 1, 37)


@dataclass
class _ReadPoses:
    """The reading of raw values, or only the masking of values that are partly preprocessed."""

    options: Reading
    is_raw: bool

    def apply(self, x: Tensor, score: Tensor, layout: Layout) -> Poses:
        if not self.is_raw:
            return mask_missing_joints(x, score, has_sentinels=False)
        x, score = mask_missing_joints(x, score, self.options.min_score or 0, layout.roots)
        return convert_axes(x, self.options.up, self.options.flip_z), score


class _ExportedModel(Module):
    """Maps ``keypoints [clips, persons, T, V, C]`` and ``score`` to the task's predictions."""

    def __init__(
        self, recognizer: Recognizer, transforms: Sequence[PoseTransform | _ReadPoses]
    ) -> None:
        super().__init__()
        model = recognizer.model
        self.members: Any = ModuleList(get_ensemble_members(model))
        self.fuse = model.fuse_outputs if isinstance(model, Ensemble) else itemgetter(0)
        self.recognizer = recognizer
        self.task = recognizer.task
        self.layout = recognizer.layout
        self.transforms = transforms

    def forward(self, keypoints: Tensor, score: Tensor) -> Tensor:
        x = keypoints
        for transform in self.transforms:
            x, score = transform.apply(x, score, self.layout)
        x = torch.where(score[..., None] > 0, x, 0)
        num_clips, num_persons = x.shape[:2]
        clip_index = torch.arange(num_clips)[:, None].expand(-1, num_persons).flatten()
        x = x.transpose(2, 3).flatten(0, 1)
        score = score.transpose(2, 3).flatten(0, 1)
        return self.predict_poses(x, score, clip_index, num_clips)

    def predict_poses(self, x: Tensor, score: Tensor, clip_index: Tensor, num_clips: int) -> Tensor:
        outputs = [member.forward_poses(x, score, clip_index, num_clips) for member in self.members]
        return self.task.activate(self.fuse(torch.stack(outputs)))

    def predict_reference(self, clips: Sequence[SkeletonData]) -> Tensor:
        """Return the expected output for preprocessed ``clips``, by the library's own inference."""
        return self.task.activate(self.recognizer.model(Batch.from_data_list(clips)))


class _ExportedFrameModel(_ExportedModel):
    """Returns ``[clips, persons, T, classes]``, with 0 where a person is absent."""

    def predict_poses(self, x: Tensor, score: Tensor, clip_index: Tensor, num_clips: int) -> Tensor:
        predictions = self.task.activate(self.members[0](x, score, clip_index))
        is_present = score.amax(dim=1)[..., None] > 0
        return torch.where(is_present, predictions, 0).unflatten(0, (num_clips, -1))

    def predict_reference(self, clips: Sequence[SkeletonData]) -> Tensor:
        all_tracks = map(Tracks.from_clip, clips)
        results = (self.recognizer.detect(tracks, per_person=True).frames for tracks in all_tracks)
        return torch.stack([torch.from_numpy(item.probabilities) for item in results]).nan_to_num()


def export(run: PathLike | Recognizer, out: PathLike) -> dict[str, Any]:
    """Export a run to ONNX.

    The file is written only if ONNX Runtime matches PyTorch on other sizes than the traced ones.

    Args:
        run: A run directory or a :class:`Recognizer`.
        out: The ``.onnx`` file to write.

    Shapes:
        - **input:** raw ``keypoints [clips, persons, frames, V, C]``, with missing joints marked
          as in files, and their ``score [clips, persons, frames, V]``
        - **output:** ``probabilities [clips, classes]``, or a regression run's ``values``. A
          segmentation run has ``probabilities [clips, persons, frames, classes]``, which are 0
          where a person is absent

    Returns:
        The file's metadata, and the maximum absolute ``difference`` from PyTorch. ``not_included``
        lists the transforms to apply beforehand. ``persons`` and ``frames`` are the sizes of static
        axes, and ``None`` for dynamic ones.
    """
    check_output(out)
    check_onnx_extra()
    recognizer = run if isinstance(run, Recognizer) else load(run, device="cpu")
    members = get_ensemble_members(recognizer.model.eval())
    if not all(isinstance(member, SkeletonModel | Segmenter) for member in members):
        raise InputError("only subclasses of SkeletonModel and Segmenter can be exported")
    steps = recognizer.preprocess.steps
    excluded_count = max((i + 1 for i, step in enumerate(steps) if not step.exportable), default=0)
    excluded = Pipeline(steps[:excluded_count])
    included = Pipeline(steps[excluded_count:])
    read_poses = _ReadPoses(recognizer.options, is_raw=not excluded_count)

    tracing_inputs = _stack_poses(_create_random_clips(recognizer, excluded, *_TRACING_SIZES))
    validation_clips = _create_random_clips(recognizer, excluded, *_VALIDATION_SIZES)
    validation_inputs = _stack_poses(validation_clips)
    traced_shape = tracing_inputs[0].shape
    dynamic_axes = {
        axis: name
        for axis, name in enumerate(_AXIS_NAMES)
        if traced_shape[axis] != validation_inputs[0].size(axis)
    }
    reading = recognizer.config["reading"]
    metadata = {
        "class_names": recognizer.class_names,
        "layout": recognizer.layout.to_dict(),
        "not_included": recognizer.config["preprocess"][:excluded_count],
        "reading": {key: value for key, value in reading.items() if value is not None},
        "persons": None if 1 in dynamic_axes else traced_shape[1],
        "frames": None if 2 in dynamic_axes else traced_shape[2],
    }
    module_class = _ExportedModel
    if recognizer.task.is_per_frame:
        module_class = _ExportedFrameModel
        metadata |= {"fps": recognizer.config["fps"], "receptive_field": members[0].receptive_field}
    module = module_class(recognizer, [read_poses, *included.steps]).cpu().eval()
    model = trace_to_onnx(
        module,
        tracing_inputs,
        metadata,
        dynamic_shapes=[dynamic_axes, dynamic_axes],
        input_names=_INPUT_NAMES,
        output_names=[recognizer.task.prediction_name],
        # The optimizer removes the addition of an epsilon, which per-frame features rely on.
        optimize=not recognizer.task.is_per_frame,
    )
    read_clips = (c.with_poses(*read_poses.apply(*c.poses(), c.layout)) for c in validation_clips)
    with torch.no_grad():
        expected = module.predict_reference(list(map(included, read_clips)))
    return metadata | {"difference": write_onnx(model, out, validation_inputs, expected)}


def _create_random_clips(
    recognizer: Recognizer, pipeline: Pipeline, num_clips: int, num_persons: int, num_frames: int
) -> list[SkeletonData]:
    """Return random clips with missing joints, transformed by ``pipeline``."""
    person_slots = getattr(get_ensemble_members(recognizer.model)[0], "person_slots", None)
    shape = (person_slots or num_persons, num_frames, recognizer.layout.num_joints)
    generator = torch.Generator().manual_seed(num_frames)
    clips = []
    for _ in range(num_clips):
        x = torch.randn(*shape, recognizer.num_coords, generator=generator)
        score = torch.rand(shape, generator=generator)
        clips.append(pipeline(SkeletonData.from_poses(x, score * (score > 0.1), recognizer.layout)))
    return clips


def _stack_poses(clips: Sequence[SkeletonData]) -> tuple[Tensor, Tensor]:
    xs, scores = zip(*(clip.poses() for clip in clips), strict=True)
    return torch.stack(xs).contiguous(), torch.stack(scores).contiguous()
