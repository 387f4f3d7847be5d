"""The ``MessagePassing`` contract, which every graph layer keeps as PyG's ``GCNConv`` does."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.nn import GCNConv, HeteroConv, to_hetero

from pyg_skeleton import InputError
from pyg_skeleton.nn import AGCNConv, CTRConv, DGNConv, RandomWalk, SGGNNConv, STGConv
from tests.support import perturb_parameters

NODE_COUNT = 6
EDGE_INDEX = torch.tensor([[0, 1, 2, 3, 4, 5, 0, 2, 4], [1, 2, 3, 4, 5, 0, 3, 1, 1]])
EDGE_TYPE = torch.arange(9) % 2
EDGE_WEIGHT = torch.linspace(0.5, 1.5, 9)
EDGE_ATTR = torch.linspace(-3, 3, 9 * 4).sin().view(9, 4)


class Case(NamedTuple):
    cls: type
    arguments: tuple
    edge_inputs: tuple
    options: dict = {}  # noqa: RUF012
    select_output: Callable = lambda out: out

    def build(self, cls=None, **options):
        torch.manual_seed(0)
        layer = (cls or self.cls)(*self.arguments, **self.options | options)
        return perturb_parameters(layer).eval()

    def call(self, layer, x, edge_index=EDGE_INDEX):
        return self.select_output(layer(x, edge_index, *self.edge_inputs))


BIPARTITE_CASES = {
    "stg": Case(STGConv, (4, 4, 2), (EDGE_TYPE, EDGE_WEIGHT)),
    "agcn": Case(AGCNConv, (4, 4, NODE_COUNT, 2), (EDGE_TYPE, EDGE_WEIGHT)),
    "ctr": Case(CTRConv, (4, 4, NODE_COUNT, 2), (EDGE_TYPE, EDGE_WEIGHT)),
    "dgn": Case(DGNConv, (4, 4), (EDGE_ATTR,), select_output=lambda out: out[0]),
}
CASES = BIPARTITE_CASES | {
    "gcn": Case(GCNConv, (4, 4), (EDGE_WEIGHT,), {"normalize": False}),
    "sggnn": Case(SGGNNConv, (4,), (EDGE_WEIGHT,)),
    "walk": Case(RandomWalk, (0.5, 2), (EDGE_WEIGHT,)),
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@pytest.fixture
def x():
    return torch.randn(NODE_COUNT, 4)


def double_messages(layer):
    layer.register_message_forward_hook(lambda module, inputs, out: 2 * out)
    return layer


def define_subclass(cls, method):
    """Each doubles the aggregated messages. PyG keys its generated code by the class's name."""

    def update(self, inputs):
        return 2 * inputs

    def aggregate(self, inputs, index, ptr=None, dim_size=None):
        return 2 * cls.aggregate(self, inputs, index, ptr, dim_size)

    def message(self, *args, **kwargs):
        return 2 * cls.message(self, *args, **kwargs)

    message.__wrapped__ = cls.message
    methods = {"update": update, "aggregate": aggregate, "message": message}
    return type(
        f"{cls.__name__}_{method}", (cls,), {method: methods[method], "__module__": __name__}
    )


@every_case
@pytest.mark.parametrize("method", ["message", "aggregate", "update"])
def test_overridden_methods_are_called(case, method, x):
    expected = case.call(double_messages(case.build()), x)
    assert not torch.allclose(expected, case.call(case.build(), x), atol=1e-3)
    assert_close(case.call(case.build(define_subclass(case.cls, method)), x), expected)


@pytest.mark.parametrize("case", BIPARTITE_CASES.values(), ids=BIPARTITE_CASES)
def test_a_subclass_of_an_instantiated_layer_applies_edge_masks(case, x):
    expected = case.call(double_messages(case.build()), x)
    layer = case.build(type(f"Masked{case.cls.__name__}", (case.cls,), {"__module__": __name__}))
    set_masks(layer, torch.full((9,), 2.0), EDGE_INDEX, apply_sigmoid=False)
    assert_close(case.call(layer, x), expected)


@every_case
def test_aggr_reaches_message_passing(case, x):
    def take_maximum(module, inputs, out):
        messages, index = recorded[-1], inputs[0]["index"]
        rows = [messages[index == node].amax(dim=0) for node in range(NODE_COUNT)]
        return torch.stack(rows)

    recorded = []
    oracle = case.build()
    oracle.register_message_forward_hook(lambda module, inputs, out: recorded.append(out))
    oracle.register_aggregate_forward_hook(take_maximum)
    assert_close(case.call(case.build(aggr="max"), x), case.call(oracle, x))


@every_case
def test_flow_reverses_the_edges(case, x):
    reversed_layer = case.build(flow="target_to_source")
    assert_close(case.call(reversed_layer, x, EDGE_INDEX.flip(0)), case.call(case.build(), x))


@every_case
def test_export_and_compile_give_the_eager_result(case, x):
    layer = case.build()
    inputs = x, EDGE_INDEX, *case.edge_inputs
    assert_close(torch.export.export(layer, inputs).module()(*inputs), layer(*inputs))
    torch.compiler.reset()
    assert_close(torch.compile(layer, fullgraph=True, backend="aot_eager")(*inputs), layer(*inputs))


@pytest.mark.parametrize("case", BIPARTITE_CASES.values(), ids=BIPARTITE_CASES)
def test_invalid_indices_fail_after_valid_ones_and_when_compiled(case, x):
    layer, edge_index = case.build(), EDGE_INDEX.clone()
    case.call(layer, x, edge_index)
    edge_index.data[0, 0] = NODE_COUNT
    with pytest.raises(InputError, match="edge_index must be between 0 and 5, got 6"):
        case.call(layer, x, edge_index)
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match="edge_index is out of range"):
        case.call(torch.compile(layer, fullgraph=True, backend="aot_eager"), x, edge_index)


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize("name", ["stg", "dgn"])
def test_bipartite_input_equals_the_union_graph(name, hooked):
    case = CASES[name]
    layer = double_messages(case.build()) if hooked else case.build()
    x_source, x_target = torch.randn(8, 4), torch.randn(7, 4)
    union = case.call(layer, torch.cat([x_source, x_target]), EDGE_INDEX + torch.tensor([[0], [8]]))
    assert_close(case.call(layer, (x_source, x_target)), union[8:])


@pytest.mark.parametrize("name", ["agcn", "ctr"])
def test_bipartite_targets_enter_only_their_own_row_of_a_learned_graph(name, x):
    case = CASES[name]
    layer = case.build()
    x_target = x.clone()
    x_target[2] += 1
    changes = (case.call(layer, (x, x_target)) - case.call(layer, x)).abs().amax(dim=1)
    assert (changes > 1e-5).tolist() == [node == 2 for node in range(NODE_COUNT)]


@pytest.mark.parametrize("name", BIPARTITE_CASES)
def test_hetero_conv(name, x):
    case, relation = CASES[name], ("a", "to", "b")
    layer, x_dict = case.build(), {"a": x, "b": x.flip(0)}
    edge_dicts = [{relation: values} for values in (EDGE_INDEX, *case.edge_inputs)]
    out = HeteroConv({relation: layer})(x_dict, *edge_dicts)
    assert_close(case.select_output(out["b"]), case.call(layer, (x, x.flip(0))))


class PartitionedNetwork(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, edge_index, edge_type, edge_weight):
        return self.conv(x, edge_index, edge_type, edge_weight).relu()


@pytest.mark.parametrize("name", ["stg", "agcn", "ctr"])
def test_to_hetero(name, x):
    case = CASES[name]
    relations = [("a", "to", "a"), ("a", "to", "b"), ("b", "to", "b")]
    model = to_hetero(PartitionedNetwork(case.build()), (["a", "b"], relations))
    edge_dicts = [dict.fromkeys(relations, values) for values in (EDGE_INDEX, *case.edge_inputs)]
    out = model({"a": x, "b": -x}, *edge_dicts)
    expected = case.call(model.conv["a__to__b"], (x, -x)) + case.call(model.conv["b__to__b"], -x)
    assert_close(out["b"], expected.relu())


@every_case
def test_sync_batch_norm_conversion_keeps_the_function(case, x):
    layer = case.build()
    converted = torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(layer))
    assert_close(case.call(converted, x), case.call(layer, x))
