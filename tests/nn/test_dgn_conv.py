import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pyg_skeleton import InputError
from pyg_skeleton.layout import repeat_edges
from pyg_skeleton.nn import AdaptiveIncidence, DGNConv
from tests.support import assert_same_function, layouts

FORK = torch.tensor([[0, 1, 1], [1, 2, 3]])


def compute_expected(conv, x, e, skeleton, learned):
    """The paper's matrix form, for incidence matrices ``[2, V, E]``."""
    source, target = learned / (
        skeleton.sum(2, keepdim=True).clamp(min=1) if conv.aggr == "mean" else 1
    )
    gathered = [torch.einsum("ve,petc->pvtc", matrix, e) for matrix in (target, source)]
    weight = torch.cat(
        [conv.lin_node.weight.flatten(1), conv.lin_incident.weight.flatten(1)], dim=1
    )
    new = (torch.cat([x, *gathered], dim=-1) @ weight.T + conv.lin_node.bias).tanh()
    ends = [
        torch.einsum("ve,pvtc->petc", m, new if conv.order == "sequential" else x) for m in learned
    ]
    weight = torch.cat([conv.lin_edge.weight.flatten(1), conv.lin_ends.weight.flatten(1)], dim=1)
    return new, torch.cat([e, *ends], dim=-1) @ weight.T + conv.lin_edge.bias


@pytest.mark.parametrize(
    ("options", "nodes", "edges"),
    [
        # Joint 1 has bone 5 coming in, and bones 6 and 8 going out: 2 + 10 * 5 + 100 * 7.
        (
            {},
            [501, 752, 63, 84],
            [5 + 2 * 501 + 3 * 752, 6 + 2 * 752 + 3 * 63, 8 + 2 * 752 + 3 * 84],
        ),
        ({"order": "matrix"}, [501, 752, 63, 84], [5 + 2 + 6, 6 + 4 + 9, 8 + 4 + 12]),
        ({"aggr": "max", "order": "matrix"}, [501, 852, 63, 84], [13, 19, 24]),
    ],
)
def test_four_joints_against_computed_constants(options, nodes, edges):
    conv = DGNConv(1, 1, **options).requires_grad_(False)
    weights = {"node": [1], "incident": [10, 100], "edge": [1], "ends": [2, 3]}
    for name, values in weights.items():
        getattr(conv, f"lin_{name}").weight[0, :, 0] = torch.tensor(values)
    conv.lin_node.bias[0] = conv.lin_edge.bias[0] = 0
    out = conv(torch.tensor([[1.0], [2], [3], [4]]), FORK, torch.tensor([[5.0], [6], [8]]))
    assert [tensor.flatten().tolist() for tensor in out] == [nodes, edges]


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize("adaptive", [False, True])
@given(layouts(), st.sampled_from(["mean", "sum"]), st.sampled_from(["sequential", "matrix"]))
def test_every_path_agrees_with_the_incidence_products(hooked, adaptive, layout, aggr, order):
    conv = DGNConv(3, 4, 2, 5, aggr, order, node_act=torch.tanh).double()
    if hooked:
        conv.register_message_forward_hook(lambda *_: None)
    x = torch.randn(2, layout.num_joints, 3, 3, dtype=torch.double, requires_grad=True)
    e = torch.randn(2, layout.num_bones, 3, 2, dtype=torch.double, requires_grad=True)
    skeleton = torch.stack([layout.incidence("source"), layout.incidence("target")]).double()
    learned = (skeleton + adaptive * torch.randn_like(skeleton)).requires_grad_(adaptive)
    expected, inputs = compute_expected(conv, x, e, skeleton, learned), [x, e, *conv.parameters()]
    if adaptive:
        assert_same_function(conv(x, layout.edge_index, e, learned), expected, [learned, *inputs])
    else:
        assert_same_function(conv(x, layout.edge_index, e), expected, inputs)
        flat = conv(x.flatten(0, 1), repeat_edges(layout.edge_index, x.size(1), 2), e.flatten(0, 1))
        assert_same_function(flat, [tensor.flatten(0, 1) for tensor in expected], inputs)


def test_reordering_bones_changes_nothing():
    conv, edge_index, order = DGNConv(3, 4), torch.randint(20, (2, 30)), torch.randperm(30)
    x, e = torch.randn(20, 5, 3), torch.randn(30, 5, 3)
    nodes, edges = conv(x, edge_index, e)
    assert_close(conv(x, edge_index[:, order], e[order]), (nodes, edges[order]))
    with pytest.raises(InputError, match="30 edges"):
        conv(x, edge_index, e[1:])


def test_the_adaptive_graph_starts_at_the_skeleton_and_is_frozen_also_against_weight_decay():
    conv, graph = DGNConv(3, 4), AdaptiveIncidence(FORK, 4)
    x, e = torch.randn(4, 3), torch.randn(3, 3)
    assert_close(conv(x, FORK, e, graph()), conv(x, FORK, e))
    assert graph.weight[0, 1].tolist() == [0, 0.5, 0.5]
    optimizer = torch.optim.SGD([*conv.parameters(), graph.weight], 0.01, 0.9, weight_decay=0.5)
    for frozen in (True, False, True):
        graph.frozen, before = frozen, graph.weight.clone()
        optimizer.zero_grad(set_to_none=False)
        sum(tensor.square().sum() for tensor in conv(x, FORK, e, graph())).backward()
        optimizer.step()
        assert graph.weight.equal(before) == frozen
    assert graph.weight.all()

    graph.frozen, restored = False, AdaptiveIncidence(FORK, 4)
    restored.load_state_dict(graph.state_dict())
    assert not restored.frozen
