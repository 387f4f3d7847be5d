"""The batched model call behind every prediction."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Batch

from pyg_skeleton.action.inference.replay import InferenceGraphs
from pyg_skeleton.action.tasks import Task
from pyg_skeleton.data import SkeletonData
from pyg_skeleton.models import Ensemble, SkeletonModel
from pyg_skeleton.models.base import check_clip
from pyg_skeleton.models.ensemble import get_ensemble_members
from pyg_skeleton.nn.ops.hooks import has_hooks
from pyg_skeleton.transforms import Pipeline

_BATCH_SIZE = 32
_CLIP_KEYS = frozenset(SkeletonData.__annotations__)


class View(NamedTuple):
    """A raw clip, and the pipeline that turns it into the model's input."""

    clip: SkeletonData
    pipeline: Pipeline


class BatchedModel:
    """Preprocesses clips and runs ``model`` on them in batches, in eval mode and without autocast.

    Building a PyG ``Batch`` takes longer than a small model on a GPU. So a model that would only
    unpack it again receives pose tensors, through :meth:`predict_poses`.
    """

    def __init__(self, model: Module, task: Task) -> None:
        self.model = model
        self.task = task
        self._graphs = InferenceGraphs(model)

    def predict(self, views: Iterable[View]) -> tuple[Tensor, Tensor]:
        """Return the task's ``[views, outputs]`` predictions and the features, on the CPU.

        The features have a width of 0 for a model that must be called on a batch.
        """
        call = self._predict_from_poses if self._accepts_poses() else self._predict_from_batch
        results = self._map_batches(call, views)
        num_outputs = self.task.num_outputs
        rows = torch.cat(results).float() if results else torch.empty(0, num_outputs)
        return rows[:, :num_outputs], rows[:, num_outputs:]

    def embed(self, views: Iterable[View]) -> Tensor:
        """Return the concatenated ``[views, width]`` features of all members, on the CPU."""
        return torch.cat(self._map_batches(self._embed_from_batch, views))

    def predict_poses(self, x: Tensor, score: Tensor, clip_index: Tensor, num_clips: int) -> Tensor:
        """Return each clip's predictions and features as one row, using device operations only."""
        model: Any = self.model
        members: list[Any] = get_ensemble_members(model)
        features = [member.embed_poses(x, score, clip_index, num_clips) for member in members]
        outputs = [member.forward_head(f) for member, f in zip(members, features, strict=True)]
        fused = (
            model.fuse_outputs(torch.stack(outputs)) if isinstance(model, Ensemble) else outputs[0]
        )
        return torch.cat([self.task.activate(fused), *features], dim=1)

    def _map_batches(
        self, call: Callable[[Sequence[View], torch.device], Tensor], views: Iterable[View]
    ) -> list[Tensor]:
        if self.model.training:
            self.model.eval()
        device = next(self.model.parameters()).device
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            return [call(chunk, device).cpu() for chunk in batched(views, _BATCH_SIZE)]  # noqa: B911

    def _accepts_poses(self) -> bool:
        """Return whether :meth:`predict_poses` is equivalent to calling the model on a batch."""
        if isinstance(self.model, Ensemble) and _is_customized(self.model, Ensemble, "forward"):
            return False
        members = get_ensemble_members(self.model)
        return all(
            isinstance(member, SkeletonModel)
            and not _is_customized(member, SkeletonModel, "forward", "forward_features")
            and member.person_slots == members[0].person_slots
            for member in members
        )

    def _predict_from_poses(self, views: Sequence[View], device: torch.device) -> Tensor:
        members: list[Any] = get_ensemble_members(self.model)
        xs, scores = zip(*map(_preprocess_poses, views), strict=True)
        for member in members:
            check_clip(member.layout, member.num_coords, views[0].clip.layout, xs[0].size(-1))
        person_counts = [x.size(0) for x in xs]
        *inputs, num_clips = members[0].prepare_poses(
            torch.cat(xs), torch.cat(scores), person_counts
        )
        predict = partial(self.predict_poses, num_clips=num_clips)
        return self._graphs.run(predict, inputs, num_clips, device)

    def _predict_from_batch(self, views: Sequence[View], device: torch.device) -> Tensor:
        return self.task.activate(self.model(_collate_views(views).to(device)))

    def _embed_from_batch(self, views: Sequence[View], device: torch.device) -> Tensor:
        batch = _collate_views(views).to(device)
        members: list[Any] = get_ensemble_members(self.model)
        return torch.cat([member.forward_features(batch) for member in members], dim=-1)


def _is_customized(module: Module, base: type[Module], *method_names: str) -> bool:
    """Return whether ``module`` has hooks, or overrides one of the methods of ``base``."""
    return has_hooks(module) or any(
        name in vars(module) or getattr(type(module), name) is not getattr(base, name)
        for name in method_names
    )


def _preprocess_poses(view: View) -> tuple[Tensor, Tensor]:
    """Return the ``x [P, V, T, C]`` and ``score [P, V, T]`` that the preprocessed clip would hold."""
    clip = view.clip
    x, score, _ = view.pipeline.apply(*clip.poses(), clip.layout, clip.image_size, float(clip.fps))
    is_visible = score > 0
    if not is_visible.all():
        is_present = is_visible.flatten(1).any(dim=1)
        x = torch.where(is_visible[..., None], x, 0)[is_present]
        score = score[is_present]
    return x.transpose(1, 2).contiguous(), score.transpose(1, 2).contiguous()


def _collate_views(views: Sequence[View]) -> Batch:
    clips = [pipeline(clip) for clip, pipeline in views]
    # Collation fails on attributes that only some clips have.
    extra_keys = {key for clip in clips for key in clip.keys()} - _CLIP_KEYS  # noqa: SIM118
    return Batch.from_data_list(clips, exclude_keys=list(extra_keys))
