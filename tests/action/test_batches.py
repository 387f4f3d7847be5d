"""Training batches against clips that are transformed and collated one at a time."""

from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import Batch

import pyg_skeleton.transforms as T
from pyg_skeleton import Layout, get_recipe
from pyg_skeleton.action.batches import TrainingBatches, source
from pyg_skeleton.datasets import SkeletonDataset
from tests.support import draw_batch, needs_cuda, random_clip

CPU = torch.device("cpu")
META = torch.device("meta")
DEFAULT_STEPS = [T.Normalize(), *T.Pipeline.from_config(get_recipe().augment).steps, T.Resample(8)]
OTHER_SPATIAL_STEPS = [T.RandomDrift(), T.RandomMirror(), T.RandomDropJoints(), T.Resample(8)]

clip_shapes = st.lists(st.tuples(st.integers(1, 3), st.integers(1, 30)), min_size=1, max_size=5)


class Reverse(T.Window):
    """A subclass whose `apply` is not the frame range that it inherits."""

    def apply(self, x, score, layout):
        return x.flip(-3), score.flip(-2)


class OpCounter(TorchDispatchMode):
    """Counts the ops that are not views."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if not op.is_view or op is torch.ops.aten.lift_fresh.default:
            self.counts[op] += 1
        return op(*args, **(kwargs or {}))


def build_dataset(shapes, missing=0.0, layout="sbu", coords=3):
    clips = [
        random_clip(layout, *shape, coords, missing, y=i % 2, fps=30 + i, sample_id=f"c{i}")
        for i, shape in enumerate(shapes)
    ]
    clips = [clip for clip in clips if clip.num_persons]
    return SkeletonDataset(clips or [random_clip(layout, y=0, fps=5)])


def prepare_batches(dataset, steps, device=CPU):
    batches = TrainingBatches(dataset, steps)
    batches.prepare(device)
    return batches


def prepare_capturable_batches(dataset, steps, monkeypatch):
    """The code path of a GPU, with the buffer in CPU memory."""
    preprocess = source.preprocess_dataset
    monkeypatch.setattr(source, "preprocess_dataset", lambda *args: preprocess(*args[:2], CPU))
    return prepare_batches(dataset, steps, META)


def assert_same_data(actual, expected):
    assert set(actual.keys()) == set(expected.keys())
    for key, value in expected.items():
        if torch.is_tensor(value):
            assert_close(actual[key], value)
        else:
            assert actual[key] == value


@pytest.mark.parametrize(
    ("steps", "can_be_resident"),
    [
        ([T.Normalize(), T.Window(0.6, 0.9), T.RandomMirror(p=1), T.Resample(7)], True),
        ([T.Loop(9), T.Resample(12), T.RandomHold(), T.RandomCrop(0.2), T.Resample(5)], True),
        ([T.RandomCrop(0.1), T.RandomHold(), T.Crop(4, None), T.Window(0.7), T.Resample(3)], True),
        ([T.peers.KeepPersons(2), T.Resample(6, random=True), T.Resample(6)], True),
        ([T.Resample(6, random=True), T.Resample(4)], False),
        ([T.Normalize(), T.RandomCrop(0.5, min_frames=9), T.peers.ResizeMiddle(7, 0.8)], True),
        ([T.peers.PickFrames(7, segments=True, random=True)], True),
        ([T.Pad(12), T.peers.RandomWindow(12)], True),
        ([T.RandomCrop(), Reverse(0.5), T.Resample(4)], False),
        ([T.Resample(9), T.FillGaps(), T.Pad(12)], False),
    ],
)
@given(clip_shapes, st.sampled_from([0, 0.3, 0.99]), st.booleans())
def test_batch_equals_collated_clips(steps, can_be_resident, shapes, missing, prepare):
    dataset = build_dataset(shapes, missing)
    batches = prepare_batches(dataset, steps) if prepare else TrainingBatches(dataset, steps)
    assert batches.uses_workers != (prepare and can_be_resident)
    indices = list(range(len(dataset)))[::-1]
    for seed in range(2):  # The second batch comes from the cache.
        torch.manual_seed(seed)
        torch.rand(len(indices))  # The draw of `is_rotated`.
        expected = [T.Pipeline(steps)(dataset[index]) for index in indices]
        torch.manual_seed(seed)
        batch = draw_batch(batches, indices)
        assert_same_data(batch, Batch.from_data_list(expected))
    for actual_clip, expected_clip in zip(batch.to_data_list(), expected, strict=True):
        assert_same_data(actual_clip, expected_clip)


def test_layout_without_bones():
    dataset = build_dataset([(2, 5), (1, 3)], layout=Layout("points", ["a", "b"]), coords=2)
    expected = Batch.from_data_list([T.Resample(4)(clip) for clip in dataset])
    assert_same_data(draw_batch(prepare_batches(dataset, [T.Resample(4)]), [0, 1]), expected)


@pytest.mark.parametrize(
    "step", [T.RandomRotate(), T.RandomScale(), T.RandomDrift(), T.RandomMirror()]
)
def test_draws_differ_between_clips_and_not_between_persons(step):
    clip = random_clip("sbu", y=0)
    duplicated = clip.with_poses(*(torch.cat([tensor, tensor]) for tensor in clip.poses()))
    batches = prepare_batches(SkeletonDataset([duplicated]), [step, T.Resample(8)])
    x = draw_batch(batches, [0] * 20).x.view(20, 2, -1)
    assert_close(x[:, 0], x[:, 1])
    assert len(x.unique(dim=0)) == (2 if isinstance(step, T.RandomMirror) else 20)


def test_random_steps_are_not_cached(motions):
    class RandomShift(T.Normalize):
        def apply(self, x, score, layout):
            return x + torch.rand(()), score

    for step in RandomShift(), T.Resample(20, random=True):
        batches = prepare_batches(motions, [step, T.Resample(8)])
        assert not draw_batch(batches, [0]).x.equal(draw_batch(batches, [0]).x)


def test_dataset_over_the_memory_budget_gives_the_same_batches(motions, monkeypatch):
    resident = prepare_batches(motions, DEFAULT_STEPS)
    monkeypatch.setattr(source, "_MAX_CACHE_BYTES", 1)
    streamed = prepare_batches(motions, DEFAULT_STEPS)
    assert streamed.uses_workers and not resident.uses_workers
    torch.manual_seed(0)
    expected = draw_batch(resident, [5, 0, 9])
    torch.manual_seed(0)
    assert_same_data(draw_batch(streamed, [5, 0, 9]), expected)
    assert len(streamed._cache) == 1


@pytest.mark.parametrize("coords", [2, 3])
@pytest.mark.parametrize("steps", [DEFAULT_STEPS, OTHER_SPATIAL_STEPS])
def test_assemble_neither_synchronizes_nor_copies_from_the_host(steps, coords, monkeypatch):
    dataset = build_dataset([(1, 9), (2, 20), (3, 4)], coords=coords)
    batches = prepare_capturable_batches(dataset, steps, monkeypatch)
    inputs = batches.plan([0, 1, 1])
    assert batches.capturable and len(inputs) == 2
    expected = batches.assemble(*inputs)

    # Meta tensors have no values, so any host read or data-dependent shape raises.
    buffer = batches._resident
    buffer._x = buffer._x.to(META)
    buffer._score = buffer._score.to(META)
    inputs = [tensor.to(META) for tensor in inputs]
    batches.assemble(*inputs)
    with OpCounter() as counter:
        batch = batches.assemble(*inputs)
    for key in "x", "score", "edge_index", "edge_attr", "batch", "ptr", "y", "fps":
        assert batch[key].is_meta and batch[key].shape == expected[key].shape
    assert torch.ops.aten.lift_fresh.default not in counter.counts  # `torch.tensor`
    assert counter.counts.total() < 100


def test_random_move_does_not_copy_from_the_host():
    x = torch.empty(2, 1, 5, 3, 2, device=META)
    T.peers.RandomMove().apply(x, x[..., 0], None)
    with OpCounter() as counter:
        T.peers.RandomMove().apply(x, x[..., 0], None)
    assert torch.ops.aten.lift_fresh.default not in counter.counts


@pytest.mark.parametrize("prepare", [True, False])
def test_each_clip_is_normalized_by_its_own_image_size(prepare):
    clips = [random_clip("sbu", coords=2, y=0) for _ in range(2)]
    clips[1].image_size = (4, 2)
    steps = [T.peers.NormalizeImage((8, 8)), T.Resample(8)]
    dataset = SkeletonDataset(clips)
    batches = prepare_batches(dataset, steps) if prepare else TrainingBatches(dataset, steps)
    expected = torch.cat([clips[0].x / 4, clips[1].x / torch.tensor([2, 1])]) - 1
    assert_close(draw_batch(batches, [0, 1]).x, expected)


def test_input_shapes_depend_only_on_batch_size_and_person_count(monkeypatch):
    dataset = build_dataset([(1, 9), (3, 20), (2, 4), (2, 30)])
    batches = prepare_capturable_batches(dataset, DEFAULT_STEPS, monkeypatch)
    first, second = ([tensor.shape for tensor in batches.plan(i)] for i in ([0, 1], [2, 3]))
    assert first == second


def test_capturable_path_transforms_exactly_the_marked_clips(monkeypatch):
    clip = random_clip("sbu", persons=2, y=0)
    dataset = SkeletonDataset([clip, random_clip("sbu", persons=3, y=1)])
    batches = prepare_capturable_batches(dataset, [T.RandomTurn(0.3), T.Resample(8)], monkeypatch)
    batch = draw_batch(batches, [0] * 300)
    is_changed = (batch.x.view(300, -1) - clip.x.flatten()).abs().amax(dim=1) > 1e-4
    assert is_changed.equal(batch.is_rotated)
    assert 60 < batch.is_rotated.sum() < 120


def test_lazy_selection_reads_like_a_list():
    selection = source._LazySelection("abc", torch.tensor([2, 0]))
    assert (list(selection), len(selection), selection[1:]) == (["c", "a"], 2, ["a"])


@needs_cuda
@pytest.mark.parametrize("steps", [DEFAULT_STEPS, OTHER_SPATIAL_STEPS])
def test_cuda_graph_of_assemble_equals_eager(steps):
    dataset = build_dataset([(1, 9), (3, 20), (2, 4), (2, 30)])
    batches = prepare_batches(dataset, steps, torch.device("cuda", 0))
    inputs = [tensor.cuda() for tensor in batches.plan([0, 1])]
    batches.assemble(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        batch = batches.assemble(*inputs)
    for static, tensor in zip(inputs, batches.plan([2, 3]), strict=True):
        static.copy_(tensor)
    torch.manual_seed(0)
    graph.replay()
    torch.manual_seed(0)
    expected = batches.assemble(*inputs)
    for key in "x", "score", "edge_index", "edge_attr", "batch", "y":
        assert_close(batch[key], expected[key])
    assert list(batch.sample_id) == ["c2", "c3"]
