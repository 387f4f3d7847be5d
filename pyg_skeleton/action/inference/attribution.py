"""Attributing a prediction to joints and frames, and extracting a model's learned graph."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Batch

from pyg_skeleton.action.inference.frame_attribution import Subject, select_frame
from pyg_skeleton.action.inference.frame_recognizer import FrameRecognizer
from pyg_skeleton.action.inference.inputs import ClipLike
from pyg_skeleton.action.inference.loading import load
from pyg_skeleton.action.inference.posture import measure_motion
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.tasks import Regression, Task
from pyg_skeleton.action.tasks.vector import VectorTask
from pyg_skeleton.data import SkeletonData
from pyg_skeleton.errors import InputError, check_choice
from pyg_skeleton.files import PathLike, check_output
from pyg_skeleton.models import Segmenter
from pyg_skeleton.models.blocks import GraphConvBlock
from pyg_skeleton.nn import AdaptiveIncidence, PartitionGraph
from pyg_skeleton.transforms import Pipeline
from pyg_skeleton.transforms.peers import DropEmptyFrames, KeepPersons
from pyg_skeleton.transforms.time import FrameRange, LengthTransform

log = logging.getLogger(__name__)

_INTEGRATION_STEPS = 16
# In body sizes: the motion of a posture that is held, and of one that differs only by rounding.
_MAX_POSTURE_MOTION = 0.1
_MAX_CONSTANT_MOTION = 1e-4
# The transforms that select frames and persons, and leave their coordinates unchanged.
_SELECTING_TRANSFORMS = (DropEmptyFrames, FrameRange, KeepPersons, LengthTransform)


@dataclass(frozen=True)
class Explanation:
    """The attribution of a prediction to a clip's joints and frames.

    Attributes:
        label: The explained class or regression target.
        probability: The probability of ``label``, or ``None`` for a regression target.
        clip: The preprocessed clip that the model received.
        weights: ``[M, T, V]`` non-negative attributions to ``label``, which sum to 1.
        graph: ``[source, target]`` mean absolute edge weights, or ``None`` if the model has no
            graph.
        frames: The file's frame number for each of the T frames, or ``None`` for padding.
        seconds: Likewise its timestamp, or ``None`` without a frame rate.
        value: The predicted value of a regression target, or else ``None``.
    """

    label: str
    probability: float | None
    clip: SkeletonData
    weights: Tensor
    graph: Tensor | None
    frames: Sequence[int | None] = ()
    seconds: Sequence[float | None] = ()
    value: float | None = None

    @property
    def title(self) -> str:
        """:attr:`label` with its probability or value."""
        if self.probability is None:
            return f"{self.label} = {self.value:.4g}"
        return f"{self.label} ({self.probability:.0%})"

    def draw(self, out: PathLike | None = None) -> Any:
        """Plot the clip colored by :attr:`weights`.

        Args:
            out: A ``.gif`` file for an animation, or an image file for a plot that also shows
                :attr:`weights` and :attr:`graph`. (default: ``None``, which saves nothing)
        """
        from pyg_skeleton.viz import draw_explanation  # Inference must not import matplotlib.

        times = list(zip(self.frames, self.seconds, strict=True))
        return draw_explanation(self.clip, self.weights, self.graph, self.title, out, times)


def explain(
    run: PathLike | Recognizer,
    clip: ClipLike,
    out: PathLike | None = None,
    *,
    label: str | None = None,
    frame: int | None = None,
    **options: Any,
) -> Explanation:
    """Attribute a prediction with `integrated gradients <https://arxiv.org/abs/1703.01365>`_.

    The baseline is the same persons, motionless in their first pose, so the attributions measure
    the contribution of motion. For a regression target, they are those in the direction in which
    the motion changes the value. For a clip of a held posture, the baseline is the mean pose of the
    training clips instead, so they measure the contribution of each joint's position.

    Args:
        run: A run directory or a :class:`Recognizer`.
        clip: A raw clip, file or array.
        out: A file for :meth:`Explanation.draw <pyg_skeleton.action.Explanation.draw>`.
            (default: ``None``)
        label: The class or regression target to explain. (default: ``None``, the most probable
            class, or the first target)
        frame: For a segmentation run, the file's number of the frame to explain.
            (default: ``None``, that in which ``label``, or any action, is most probable)
        **options: Fields of :class:`~pyg_skeleton.recipes.Reading` that override the run's.
    """
    check_output(out, [clip])
    recognizer = run if isinstance(run, Recognizer) else load(run)
    if label is not None:
        check_choice("label", label, recognizer.class_names)
    if isinstance(recognizer, FrameRecognizer):
        tracks = recognizer.create_opener(**options).open_tracks(clip)
        subject = select_frame(recognizer, tracks, label, frame)
    elif frame is None:
        subject = _select_clip(recognizer, recognizer.open(clip, **options), label)
    else:
        raise InputError(f"frame requires a segmentation run, got one for {recognizer.task.name}")
    attributions = _compute_attributions(subject, recognizer)
    is_regression = isinstance(recognizer.task, Regression)
    if is_regression and attributions.sum() < 0:
        attributions = -attributions
    # Jitter gets attributions of alternating sign, so only a joint's sum over time counts. That sum
    # is distributed over the frames in proportion to their positive attributions.
    joint_totals = attributions.sum(dim=1, keepdim=True).clamp(min=0)
    positive = attributions.clamp(min=0)
    weights = joint_totals * positive / positive.sum(dim=1, keepdim=True).clamp(min=1e-12)
    weights = weights / weights.sum().clamp(min=1e-12)
    graph = compute_mean_adjacency(recognizer.model)
    probability = None if is_regression else subject.output
    value = subject.output if is_regression else None
    explanation = Explanation(
        subject.label,
        probability,
        subject.clip,
        weights,
        graph,
        subject.frames,
        subject.seconds,
        value,
    )
    if out is not None:
        explanation.draw(out)
    return explanation


def _select_clip(recognizer: Recognizer, raw_clip: SkeletonData, label: str | None) -> Subject:
    prediction: Any = recognizer.classify([raw_clip], recognizer.views)[0]
    is_regression = isinstance(recognizer.task, Regression)
    if label is None:
        label = recognizer.class_names[0] if is_regression else prediction.label
    outputs = prediction.values if is_regression else prediction.scores
    clip = recognizer.preprocess(raw_clip)
    times = _trace_frames(raw_clip, recognizer.preprocess, clip.num_frames)
    return Subject(recognizer.model, clip, label, outputs[label], *times)


def _trace_frames(
    clip: SkeletonData, preprocess: Pipeline, num_frames: int
) -> tuple[list[int | None], list[float | None]]:
    """Return the frame numbers and timestamps in the raw ``clip`` of the preprocessed frames."""
    x, score = clip.poses()
    # Frame indices take the role of the coordinates.
    indices = torch.arange(float(clip.num_frames))[:, None, None].expand_as(x)
    steps = [step for step in preprocess.steps if isinstance(step, _SELECTING_TRANSFORMS)]
    indices, score, _ = Pipeline(steps).apply(indices, score, clip.layout)
    if indices.size(1) != num_frames:  # A custom transform changes the length.
        return [], []
    visible_indices = indices[..., 0].where(score > 0, -1)
    traced = visible_indices.amax(dim=(0, 2)).tolist()
    axis = clip.time_axis
    fps = float(clip.fps)
    frames = [axis.get_frame_number(round(index)) if index >= 0 else None for index in traced]
    seconds = [axis.get_seconds(index, fps) if index >= 0 and fps > 0 else None for index in traced]
    return frames, seconds


def _compute_attributions(subject: Subject, recognizer: Recognizer) -> Tensor:
    """Return the signed ``[M, T, V]`` attributions of the subject's clip to its label."""
    task = recognizer.task
    x, score = subject.clip.poses()
    is_visible = (score > 0)[..., None]
    # The clip's mean is a poor baseline: it retains enough of a raised limb to predict the label.
    first_visible_frame = is_visible.int().argmax(dim=1, keepdim=True)
    first_pose = x.take_along_dim(first_visible_frame, dim=1)
    attributions, baseline_has_label = _integrate_gradients(subject, task, first_pose)
    max_motion = _MAX_POSTURE_MOTION if baseline_has_label else _MAX_CONSTANT_MOTION
    mean_pose = recognizer.calibration.get("mean_pose")
    if mean_pose and measure_motion(x, score) < max_motion:
        log.info("The clip is motionless, so %r is attributed to its posture", subject.label)
        # The median aligns the joints that are as in the mean pose, wherever the person is.
        pose = x.new_tensor(mean_pose)
        offsets = (x - pose).where(is_visible, torch.nan)
        translation = offsets.nanmedian(dim=2, keepdim=True).values.nan_to_num()
        attributions, _ = _integrate_gradients(subject, task, pose + translation)
    elif baseline_has_label:
        log.warning(
            "Standing still is also a %r to this model, so the label is not attributable to motion",
            subject.label,
        )
    return attributions


def _integrate_gradients(subject: Subject, task: Task, baseline: Tensor) -> tuple[Tensor, bool]:
    """Return the attributions relative to ``baseline``, and whether that has the same label."""
    clip = subject.clip
    class_index = task.class_names.index(subject.label)
    x, score = clip.poses()
    displacement = (x - baseline) * (score > 0)[..., None]
    interpolated_clips = [
        clip.with_poses(x - displacement * (step + 0.5) / _INTEGRATION_STEPS, score)
        for step in range(_INTEGRATION_STEPS)
    ]
    batch = Batch.from_data_list(interpolated_clips).to(next(subject.model.parameters()).device)
    with torch.enable_grad():
        batch.x.requires_grad_()
        logits = subject.model(batch)
        # A softmax ignores the mean of the logits.
        has_softmax = not (isinstance(task, VectorTask) or task.is_multilabel)
        output = logits[:, class_index] - (logits.mean(dim=1) if has_softmax else 0)
        [gradient] = torch.autograd.grad(output.sum(), batch.x)
    baseline_has_label = has_softmax and int(logits[-1].argmax()) == class_index
    num_persons, num_frames, num_joints, _ = x.shape
    gradient = gradient.cpu().view(_INTEGRATION_STEPS, num_persons, num_joints, num_frames, -1)
    mean_gradient = gradient.mean(dim=0).transpose(1, 2)
    return (mean_gradient * displacement).sum(dim=-1), baseline_has_label


@torch.no_grad()
def compute_mean_adjacency(model: Module) -> Tensor | None:
    """Return ``[source, target]`` absolute edge weights, averaged over the blocks.

    Input-dependent terms, such as attention, are excluded.
    """
    graphs = []
    for module in model.modules():
        if isinstance(module, GraphConvBlock):
            offset = getattr(module.conv, "offset", None)
            adjacency = module.graph.to_dense() + (0 if offset is None else offset)
            graphs.append(adjacency.abs().sum(dim=0))
        elif isinstance(module, AdaptiveIncidence):
            source, target = module()
            graphs.append((source @ target.T).abs())
    if not graphs:
        return None
    adjacency = torch.stack(graphs).mean(dim=0).cpu()
    if not isinstance(model, Segmenter):
        return adjacency
    # Its graph omits the fixed landmarks.
    names = model.layout.joints
    joints = torch.tensor([names.index(name) for name in model.features.body_layout.joints])
    return torch.zeros(len(names), len(names)).index_put_((joints[:, None], joints), adjacency)


class ExplainerWrapper(Module):
    """Adapts a model and one preprocessed clip to the interface of PyG's ``Explainer``.

    Call the explainer with :attr:`x` and :attr:`edge_index`, at graph level, on raw logits.

    Args:
        model: A skeleton model or an ensemble.
        clip: The preprocessed clip to explain.

    Attributes:
        x: ``[M*V, T*C]``, the clip's coordinates, on the model's device.
        edge_index: The message passing edges of the model's layers, for one person. An edge mask
            applies to all persons and all blocks.
    """

    def __init__(self, model: Module, clip: SkeletonData) -> None:
        super().__init__()
        device = next(model.parameters()).device
        self.model = model
        self.clip = copy.copy(clip).to(device)
        self.x = self.clip.x.flatten(1)
        self.training = model.training  # The explainer restores this mode on the model.
        graphs = (module for module in model.modules() if isinstance(module, PartitionGraph))
        self.edge_index = next(graphs, clip.layout).edge_index.to(device)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        clip = copy.copy(self.clip)
        clip.x = x.view_as(clip.x)
        return self.model(clip)
