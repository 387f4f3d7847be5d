"""Repeated inference on a CPU replays a trace, which must equal the eager call bitwise."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn.modules.module import register_module_forward_hook
from torch.testing import assert_close
from torch_geometric.data import Batch

from pyg_skeleton.models import DGNN, MODELS, STGCN
from pyg_skeleton.models.stem import STREAMS
from pyg_skeleton.nn import STGConv, TemporalConv
from pyg_skeleton.nn.ops import trace_cache, use_reference_ops
from pyg_skeleton.nn.ops.cpu import memory
from pyg_skeleton.nn.ops.cpu.tracing import Trace, record_trace
from tests.support import perturb_parameters, random_clip

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture
def replays(monkeypatch):
    """The traces that have been replayed, in order."""
    traces = []
    replay = Trace.__call__
    monkeypatch.setattr(
        Trace, "__call__", lambda t, *inputs: traces.append(t) or replay(t, *inputs)
    )
    return traces


def build_model(cls=STGCN, widths=(8, 16), **arguments):
    if cls.__name__ != "CompactNet":
        arguments["widths"] = widths
    return perturb_parameters(cls("ntu", 3, 5, **arguments)).eval()


@torch.no_grad()
def record_model(model, clip):
    return [model(clip) for _ in range(trace_cache._EAGER_CALLS + 1)][-1]


@torch.no_grad()
def run_eagerly(model, clip):
    return copy.deepcopy(model)(clip)


@pytest.mark.parametrize("cls", MODELS.values())
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_replay_on_another_clip_equals_the_eager_and_reference_ops(cls, mode, replays):
    model = build_model(cls, (64, 128), streams=STREAMS)  # Wide enough for spectral convolutions.
    with mode():
        record_model(model, random_clip("ntu", 2, 21))
        clip = random_clip("ntu", 2, 21, missing=0.2)
        logits = model(clip)
        assert logits.equal(run_eagerly(model, clip))
        with use_reference_ops():
            assert_close(logits, model(clip), atol=1e-4 * logits.abs().max(), rtol=0)
    assert len(replays) == 1


def run_fused_step(model):
    model.input_norm.weight.grad = torch.ones_like(model.input_norm.weight)
    torch.optim.AdamW([model.input_norm.weight], lr=0.1, fused=True).step()


def transpose_weight(model):
    weight = model.blocks[0].spatial.conv.lin.weight  # [out, 3 slots, 3 channels]
    weight.data = weight.data.mT


def replace_temporal_weight(model):
    conv = model.blocks[1].temporal.conv
    conv.weight = torch.nn.Parameter(conv.weight.detach() * 2)


def move_to_shared_memory(model):
    model.share_memory()
    model.blocks[0].spatial.graph.weight.data.mul_(2)


CHANGES = {
    "fused optimizer": run_fused_step,
    "data": lambda model: model.blocks[1].temporal.conv.weight.data.mul_(2),
    "numpy": lambda model: model.blocks[0].spatial.graph.weight.detach().numpy().fill(2),
    "buffer": lambda model: model.blocks[0].spatial.graph.edge_type.data.zero_(),
    "state": lambda model: model.load_state_dict(build_model().state_dict()),
    "assigned state": lambda model: model.load_state_dict(build_model().state_dict(), assign=True),
    "strides": transpose_weight,
    "parameter": replace_temporal_weight,
    "shared memory": move_to_shared_memory,
    "attribute": lambda model: setattr(model.blocks[1].temporal.conv, "dilation", 2),
    "submodule": lambda model: setattr(model.blocks[0].temporal, "conv", TemporalConv(8, 8).eval()),
    "mode": lambda model: model.blocks[0].spatial.norm.train(),
    "hook": lambda model: model.blocks[0].register_forward_hook(lambda _, x, out: out * 2),
    "message hook": lambda model: model.blocks[0].spatial.conv.register_message_forward_hook(
        lambda _, inputs, out: out * 2
    ),
    "method": lambda model: setattr(model.blocks[0].temporal, "forward", lambda h, x: h),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_discards_the_traces(change, replays):
    model = build_model()
    clip = random_clip("ntu")
    record_model(model, clip)
    with torch.no_grad():
        before = model(clip)
        change(model)
        after = model(clip)
    assert len(replays) == 1
    assert not after.allclose(before)
    assert_close(after, model(clip).detach(), atol=1e-4 * after.abs().max(), rtol=0)


class CountingConv(STGConv):
    call_count = 0

    def forward(self, *arguments):
        CountingConv.call_count += 1
        return super().forward(*arguments)


def test_subclasses_and_global_hooks_run_on_every_call(monkeypatch):
    monkeypatch.setattr(CountingConv, "call_count", 0)
    clip = random_clip("ntu")
    custom_model = build_model(conv=CountingConv)
    for _ in range(2):
        record_model(custom_model, clip)
    assert CountingConv.call_count == 4 * (trace_cache._EAGER_CALLS + 1)

    model = build_model()
    record_model(model, clip)
    called = []
    with register_module_forward_hook(lambda module, *_: called.append(module)), torch.no_grad():
        model(clip)
    assert model.blocks[1].temporal.conv in called


def test_chunks_replay_concurrently_and_the_features_suit_autograd(monkeypatch, replays):
    monkeypatch.setattr(memory, "_CACHED_VALUES_PER_THREAD", 1)
    model = build_model(DGNN, aggr="max", graph="fixed")
    batches = [Batch.from_data_list([random_clip("ntu", 2) for _ in range(3)]) for _ in range(4)]
    expected = [model(batch).detach() for batch in batches]
    with ThreadPoolExecutor(2) as pool:
        features = list(pool.map(torch.no_grad()(model.forward_features), batches))
    logits = [model.forward_head(each) for each in features]
    assert_close(logits, expected, atol=1e-3, rtol=1e-4)
    assert replays and logits[-1].requires_grad


def test_traces_are_bounded_not_copied_and_freed_with_the_model(monkeypatch, replays):
    monkeypatch.setattr(trace_cache, "_MAX_TRACES", 2)
    model = build_model()
    clips = [random_clip("ntu", 1, frames) for frames in (700, 4, 5, 6)]  # The first is too long.
    for clip in clips * 2:
        logits = record_model(model, clip)
    assert len(set(replays)) == 2
    assert record_model(pickle.loads(pickle.dumps(model)), clips[-1]).equal(logits)
    reference = weakref.ref(replays[0])
    replays.clear()
    del model
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.sum().item(),
        lambda x: x[x > 0],
        lambda x: x + torch.rand(4),
        lambda x: torch.zeros(4).add_(x) + x,
        lambda x: x.view(torch.int32) + 1,
        lambda x: torch.ones(4),
    ],
)
def test_a_call_that_a_replay_could_not_follow_has_no_trace(function):
    with torch.inference_mode():
        _, trace = record_trace(function, [torch.randn(4)])
    assert trace is None


def test_a_trace_follows_views_and_in_place_edits_and_keeps_its_inputs():
    def compute(x, y):
        x[:, 1:].mul_(y.T[:, :2])
        return torch.cat([x.T.max(dim=0).values, y[2]])[1:]

    _, trace = record_trace(compute, [torch.randn(2, 3), torch.randn(3, 2)])
    x = torch.randn(4, 2)[1:].T
    y = torch.randn(3, 2)
    expected = compute(x.clone(), y)
    assert trace(x, y).equal(expected)
    assert trace(x, y).equal(expected)
