"""Inference caches transformed weights and expanded indices. Neither may ever be stale."""

import copy
import gc
import pickle

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch

from pyg_skeleton import get_layout
from pyg_skeleton.models import MODELS, STGCN
from pyg_skeleton.nn import STGConv, TemporalConv
from pyg_skeleton.nn.ops import sparse_sum
from pyg_skeleton.nn.ops.cpu import memory, packed_weights
from tests.support import perturb_parameters, random_clip


def run_fused_step(model, clip):
    model.train()(clip).square().sum().backward()
    torch.optim.AdamW(model.parameters(), lr=0.01, fused=True).step()


def load_other_weights(model, clip, assign=False):
    model.load_state_dict(perturb_parameters(copy.deepcopy(model)).state_dict(), assign=assign)


def round_to_bfloat16(model, clip):
    model.to(torch.bfloat16).to(torch.float32)


@torch.no_grad()
def edit_in_place(model, clip):
    for parameter in model.blocks.parameters():
        parameter.mul_(1.1)


def reorder_data(model, clip):
    for module in model.modules():
        if isinstance(module, TemporalConv):
            module.weight.data.copy_(module.weight.data.flip(1))


def update_statistics(model, clip):
    with torch.no_grad():
        model.train()(clip)


@pytest.mark.parametrize("cls", MODELS.values())
def test_inference_follows_every_change_of_the_weights(cls):
    model, clip = cls("ntu", 3, 5, widths=[128, 128]), random_clip("ntu", 2, 20)
    assign = lambda *arguments: load_other_weights(*arguments, assign=True)  # noqa: E731
    with torch.inference_mode():
        before = model.eval()(clip)
    changes = (
        run_fused_step,
        round_to_bfloat16,
        edit_in_place,
        reorder_data,
        update_statistics,
        load_other_weights,
    )
    for change in *changes, assign:
        change(model, clip)
        with torch.inference_mode():
            after = model.eval()(clip)
        assert not after.equal(before), change
        # With gradients on, nothing is cached.
        assert_close(after, model(clip).detach(), atol=2e-5 * after.abs().max(), rtol=0)
        before = after


@pytest.mark.skipif(
    not torch.backends.mkldnn.is_available(), reason="weights are prepacked for oneDNN"
)
def test_cached_weights_are_reused_and_freed_with_their_layer():
    gc.collect()
    conv, x, initial_count = (
        TemporalConv(64, 64),
        torch.randn(25, 40, 64),
        len(packed_weights._cache),
    )
    with torch.no_grad():
        first = conv(x)
        cached = packed_weights._cache[conv.weight]
        assert_close(conv(x), first)
        assert packed_weights._cache[conv.weight] is cached
        assert_close(pickle.loads(pickle.dumps(conv))(x), first)
        for frames in 9, 100, 3:  # Other lengths take other transforms.
            other = torch.randn(50, frames, 64)
            assert_close(conv(other), copy.deepcopy(conv).double()(other.double()).float())
    del conv
    gc.collect()
    assert len(packed_weights._cache) == initial_count


@pytest.mark.skipif(
    not torch.backends.mkldnn.is_available(), reason="weights are prepacked for oneDNN"
)
@pytest.mark.parametrize("kernel_size", [1, 9])
@torch.no_grad()
def test_weights_are_packed_once_per_input_shape(monkeypatch, kernel_size):
    conv, packed_shapes, input_shapes = TemporalConv(64, 64, kernel_size), [], []
    pack, apply = (
        torch.ops.mkldnn._reorder_convolution_weight,
        torch.ops.mkldnn._convolution_pointwise,
    )
    monkeypatch.setattr(
        torch.ops.mkldnn,
        "_reorder_convolution_weight",
        lambda *args: packed_shapes.append(tuple(args[-1])) or pack(*args),
    )
    monkeypatch.setattr(
        torch.ops.mkldnn,
        "_convolution_pointwise",
        lambda *args: input_shapes.append(tuple(args[0].shape)) or apply(*args),
    )
    for persons in [*range(1, 9)] * 2:
        conv(torch.randn(persons, 25, 32, 64))
    assert len(packed_shapes) == 8 and input_shapes == packed_shapes * 2
    _, by_shape = packed_weights._cache[conv.weight]
    assert (
        len(set(map(id, by_shape.values()))) <= 4
    )  # Shapes with one layout share one packed weight.


def test_indices_follow_an_edited_graph_and_the_cache_is_bounded():
    conv, (edges, edge_type, weight) = STGConv(2, 3, 3), get_layout("ntu").partition()
    for frames in range(1, 40):
        x = torch.randn(1 + frames % 3, 25, frames // 2 + 1, 2)
        edges.data[0] = edges[0].roll(frames % 2)
        messages = torch.einsum("petc,oec->peto", x[:, edges[0]], conv.lin.weight[:, edge_type])
        expected = x.new_zeros(*x.shape[:3], 3).index_add(
            1, edges[1], weight[:, None, None] * messages
        )
        with torch.inference_mode():
            assert_close(conv(x, edges, edge_type, weight), expected)
        conv(x, edges, edge_type, weight.requires_grad_()).sum().backward()
    assert 0 < sparse_sum._build_cached.cache_info().currsize <= 16


@pytest.mark.parametrize("slots", [{}, {"person_slots": 2, "norm_per_slot": True}])
def test_inference_in_chunks_equals_the_whole_batch_which_hooks_see(monkeypatch, slots):
    monkeypatch.setattr(memory, "_CACHED_VALUES_PER_THREAD", 1)
    model = perturb_parameters(STGCN("sbu", 3, 5, widths=[8, 16], **slots)).eval()
    batch = Batch.from_data_list([random_clip("sbu", 2) for _ in range(3)])
    expected, sizes, embed = model(batch), [], model.embed_persons
    monkeypatch.setattr(model, "embed_persons", lambda x, s: sizes.append(len(x)) or embed(x, s))
    with torch.no_grad():
        assert_close(model(batch), expected, atol=1e-4, rtol=1e-4)
        assert set(sizes) == {slots.get("person_slots", 1)}
        model.blocks[0].register_forward_hook(lambda *_: None)
        model(batch)
    assert sizes[-1] == 6
