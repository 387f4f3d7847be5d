"""The batch source of skeleton training."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from pyg_skeleton.action.batches.frame_buffer import (
    Clip,
    FrameBuffer,
    estimate_buffer_bytes,
    load_clip,
    preprocess_dataset,
)
from pyg_skeleton.action.batches.plan import BatchPlan, pack_plan, sample_frames, unpack_plan
from pyg_skeleton.action.batches.stages import split_stages
from pyg_skeleton.data.batch import build_batch
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.training import BatchSource
from pyg_skeleton.transforms import Pipeline, PoseTransform, Resample
from pyg_skeleton.transforms.functional import Poses

log = logging.getLogger(__name__)

_MAX_CACHE_BYTES = 2**28
_GPU_MEMORY_FRACTION = 0.25


class TrainingBatches(BatchSource):
    """Batches of ``dataset`` after ``steps``, which must give all clips the same length.

    If the preprocessed dataset fits on the device and every random step can be batched, the host
    only chooses frame indices. Otherwise it also transforms and resamples the clips, and caches up
    to 256 MB of them. :class:`Stages` says where each step runs.

    Attributes:
        rotated_fraction: The fraction of the clips to which steps that may change the label apply.
            If it is not 0, a batch marks those clips in ``is_rotated``.
    """

    def __init__(self, dataset: SkeletonDataset, steps: Sequence[PoseTransform]) -> None:
        self.dataset = dataset.with_transform(None)
        self.stages = split_stages(steps)
        self.rotated_fraction = max((step.share for step in steps if step.changes_label), default=0)
        targets = dataset.targets
        self._has_class_indices = not targets.is_floating_point()
        self._targets = (targets.int()[:, None] if self._has_class_indices else targets).numpy()
        self._sample_ids = [sample.sample_id for sample in dataset.samples]
        self._image_sizes = [tuple(entry.image_size) for entry in dataset.entries]
        self._resident: FrameBuffer | None = None
        self._min_slots = 1
        self._cache: dict[int, Clip] = {}
        self._remaining_cache_bytes = _MAX_CACHE_BYTES

    def prepare(self, device: torch.device) -> None:
        """Preprocesses the whole dataset into the memory of ``device``, if that is possible."""
        self.capturable = device.type != "cpu"
        if self.stages.per_clip or self.stages.resample is None:
            return
        pipeline = Pipeline(self.stages.fixed)
        if estimate_buffer_bytes(self.dataset, pipeline) > _get_memory_budget(device):
            log.info("The dataset is too large to keep on %s; clips are loaded per batch", device)
            return
        self._resident = FrameBuffer(preprocess_dataset(self.dataset, pipeline, device))
        self.uses_workers = False
        if self.capturable:  # A constant number of slots needs fewer CUDA graphs.
            self._min_slots = max(self._resident.num_persons.max(), 1)

    def plan(self, indices: Sequence[int]) -> Sequence[Tensor]:
        """Returns a packed :class:`BatchPlan`, and the poses too unless they are resident."""
        clip_index = np.array(indices)
        is_rotated = (torch.rand(len(indices)) < self.rotated_fraction).numpy()
        if self._resident:
            buffer = self._resident
            buffer_index = clip_index
        else:
            samples = zip(indices, is_rotated, strict=True)
            buffer = FrameBuffer([self._transform_clip(*sample) for sample in samples])
            buffer_index = np.arange(len(indices))

        lengths = buffer.num_frames[buffer_index]
        resample = self.stages.resample or Resample(int(lengths[0]))
        frames, weight, lengths = sample_frames(lengths, self.stages.ranges, resample)
        offsets = buffer.get_person_offsets(buffer_index, self._min_slots)
        # An interpolated joint is visible exactly if it is visible in one of these frames.
        if resample.blends_missing:
            source_frames = frames.reshape(len(frames), -1)
        else:
            source_frames = np.where(weight > 0.5, frames[:, 1], frames[:, 0])
        is_present = buffer.find_present_persons(offsets, source_frames)
        fps = buffer.fps[buffer_index]
        plan = BatchPlan(
            clip_index=clip_index,
            y=self._targets[clip_index],
            is_rotated=is_rotated,
            fps=fps * resample.num_frames / lengths if resample.changes_rate() else fps,
            weight=weight,
            frames=frames,
            offsets=offsets,
            person_ptr=np.append(0, is_present.sum(axis=1).cumsum()),
            person_index=np.flatnonzero(is_present),
        )
        if self._resident:
            return pack_plan(plan)
        poses = buffer.interpolate(
            torch.from_numpy(offsets),
            torch.from_numpy(frames),
            torch.from_numpy(weight),
            blend_missing=resample.blends_missing,
        )
        return *pack_plan(plan), *poses

    def assemble(self, *inputs: Tensor) -> Batch:
        clips, persons, *poses = inputs
        resample = self.stages.resample
        target_size = self._targets.shape[1]
        if self._resident and resample:
            plan = unpack_plan(clips, persons, resample.num_frames, target_size)
            x, score = self._resident.interpolate(
                plan.offsets, plan.frames, plan.weight, resample.blends_missing
            )
        else:
            x, score = poses
            plan = unpack_plan(clips, persons, x.size(2), target_size)

        layout = self.dataset.skeleton
        is_rotated = plan.is_rotated.bool()
        for step in self.stages.per_batch:
            if step.changes_label:
                x, score = self._apply_masked(step, x, score, is_rotated)
            else:
                x, score = step.apply(x, score, layout)
        return build_batch(
            x,
            score,
            layout,
            plan.person_index,
            plan.person_ptr,
            y=plan.y[:, 0].long() if self._has_class_indices else plan.y.view(torch.float32),
            fps=plan.fps,
            sample_id=_select_values(self._sample_ids, plan.clip_index),
            image_size=_select_values(self._image_sizes, plan.clip_index),
            **({"is_rotated": is_rotated} if self.rotated_fraction else {}),
        )

    def _apply_masked(self, step: PoseTransform, x: Tensor, score: Tensor, mask: Tensor) -> Poses:
        layout = self.dataset.skeleton
        if self.capturable:  # Shapes must not depend on `mask`, so every clip is transformed.
            new_x, new_score = step.apply(x, score, layout)
            mask = mask[:, None, None, None]
            return new_x.where(mask[..., None], x), new_score.where(mask, score)
        new_x, new_score = step.apply(x[mask], score[mask], layout)
        return x.index_put((mask,), new_x), score.index_put((mask,), new_score)

    def _transform_clip(self, index: int, is_rotated: bool) -> Clip:
        layout = self.dataset.skeleton
        image_size = self._image_sizes[index]
        clip = self._cache.get(index)
        if clip is None:
            x, score, fps = load_clip(self.dataset, index).transform(
                Pipeline(self.stages.fixed), layout, image_size
            )
            clip = Clip(x.contiguous(), score.contiguous(), fps)
            if self._remaining_cache_bytes > 0:
                self._cache[index] = clip
                self._remaining_cache_bytes -= clip.nbytes
        steps = [step for step in self.stages.per_clip if is_rotated or not step.changes_label]
        return clip.transform(Pipeline(steps), layout, image_size)


class _LazySelection(Sequence[Any]):
    """``values`` at an ``index`` on a device, which is read only if an item is accessed."""

    def __init__(self, values: Sequence[Any], index: Tensor) -> None:
        self._values = values
        self._index = index

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, position: Any) -> Any:
        return _select_values(self._values, self._index.cpu())[position]


def _select_values(values: Sequence[Any], index: Tensor) -> Sequence[Any]:
    return [values[i] for i in index.tolist()] if index.is_cpu else _LazySelection(values, index)


def _get_memory_budget(device: torch.device) -> float:
    if device.type == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info(device)
        return _GPU_MEMORY_FRACTION * free_bytes
    return _MAX_CACHE_BYTES
