import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric import EdgeIndex

from pyg_skeleton import InputError, get_layout
from pyg_skeleton.layout import repeat_edges
from pyg_skeleton.nn import PartitionGraph, STGConv
from pyg_skeleton.nn.ops.cpu import memory
from tests.support import assert_same_function, perturb_parameters


def compute_expected(conv, x, edge_index, edge_type, edge_weight):
    adjacency = x.new_zeros(conv.num_partitions, x.size(1), x.size(1))
    adjacency = adjacency.index_put((edge_type, *edge_index), edge_weight, accumulate=True)
    h = torch.einsum("pvtc,okc->pvtko", x, conv.lin.weight) + conv.bias
    return torch.einsum("kvw,pvtko->pwto", adjacency, h)


def build_random_case(nodes, edges, partitions=3, persons=2, frames=3):
    conv = perturb_parameters(STGConv(4, 5, partitions).double())
    x = torch.randn(persons, nodes, frames, 4, dtype=torch.double, requires_grad=True)
    weight = torch.randn(edges, dtype=torch.double, requires_grad=True)
    return conv, x, (torch.randint(nodes, (2, edges)), torch.randint(partitions, (edges,)), weight)


# Few edges take the sparse product, many the dense one, and a hook the messages.
@pytest.mark.parametrize("hooked", [False, True])
@given(
    st.integers(1, 20), st.integers(0, 60), st.integers(1, 4), st.integers(1, 3), st.integers(1, 4)
)
def test_every_path_agrees_with_the_compute_expected(
    hooked, nodes, edges, partitions, persons, frames
):
    torch.manual_seed(edges)
    conv, x, graph = build_random_case(nodes, edges, partitions, persons, frames)
    if hooked:
        conv.register_message_forward_hook(lambda *_: None)
    expected, inputs = compute_expected(conv, x, *graph), [x, graph[2], *conv.parameters()]
    assert_same_function(conv(x, *graph), expected, inputs)

    flat = repeat_edges(graph[0], nodes, persons), *(values.repeat(persons) for values in graph[1:])
    assert_same_function(conv(x.flatten(0, 1), *flat), expected.flatten(0, 1), inputs)
    assert_same_function(conv(x[0, :, 0], *graph), expected[0, :, 0], inputs)
    with torch.no_grad():
        assert_close(conv(x, *graph), expected)


@pytest.mark.parametrize("edges", [20, 400])
def test_large_inputs_are_chunked_with_the_same_result(monkeypatch, edges):
    monkeypatch.setattr(memory, "_MIN_CHECKPOINT_BYTES", 0)
    monkeypatch.setattr(memory, "_CHUNK_BYTES", 8000)
    conv, x, graph = build_random_case(12, edges, persons=5)
    assert_same_function(
        conv(x, *graph), compute_expected(conv, x, *graph), [x, graph[2], *conv.parameters()]
    )


def test_edge_index_class_and_defaults():
    conv, x, (edge_index, edge_type, weight) = build_random_case(9, 12, partitions=1)
    expected = compute_expected(conv, x, edge_index, edge_type, torch.ones_like(weight))
    assert_close(conv(x, EdgeIndex(edge_index)), expected)


def test_a_subclass_with_its_own_message_is_called():
    class Doubled(STGConv):
        def message(self, h, edge_index_j, edge_type, edge_weight):
            return 2 * super().message(h, edge_index_j, edge_type, edge_weight)

    conv, x, graph = build_random_case(9, 12)
    doubled = Doubled(4, 5, 3).double()
    doubled.load_state_dict(conv.state_dict())
    assert_close(doubled(x, *graph), 2 * conv(x, *graph))


def test_bad_graphs_raise_input_error():
    conv, x, (edge_index, edge_type, weight) = build_random_case(9, 12)
    for arguments, message in [
        ((edge_index + 9, edge_type), "edge_index must be between 0 and 8"),
        ((edge_index, edge_type + 3), "edge_type must be between 0 and 2"),
        ((edge_index, edge_type[1:]), "each of 12 edges"),
        ((edge_index, weight), "must be integers"),
        ((edge_index,), "edge_type is required"),
    ]:
        with pytest.raises(InputError, match=message):
            conv(x, *arguments)
    with pytest.raises(InputError, match="expected 4 channels"):
        conv(x[..., :2], edge_index, edge_type)


@pytest.mark.parametrize("mode", ["fixed", "importance", "learned", "free"])
def test_graphs_start_at_the_skeleton_and_only_dense_ones_add_edges(mode):
    skeleton = get_layout("sbu").adjacency()
    graph = PartitionGraph(skeleton, mode)
    assert graph.to_dense().equal(skeleton)
    perturbed = perturb_parameters(graph).to_dense()
    assert perturbed.equal(skeleton) == (mode == "fixed")
    assert perturbed[skeleton == 0].any() == (mode in ("learned", "free"))
