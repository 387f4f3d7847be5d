"""Every layer behaves as PyG's own do."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from pyg_skeleton import get_layout
from pyg_skeleton.nn import AGCNConv, CTRConv, DGNConv, GNNRerankConv, STGConv, TemporalConv
from tests.support import perturb_parameters

NODES = 15
EDGES, TYPES, WEIGHTS = get_layout("sbu").partition()
_order = (EDGES[1] * NODES + EDGES[0]).argsort()  # As a sparse adjacency holds them.
EDGES, TYPES, WEIGHTS = EDGES[:, _order], TYPES[_order], WEIGHTS[_order]


def call_on_partitions(layer, x, edges=EDGES):
    return layer(x, edges, TYPES if edges is EDGES else None, WEIGHTS)


def call_on_bones(layer, x, edges=EDGES):
    x, edge_attr = layer(x, edges, x[EDGES[1]] - x[EDGES[0]] / 2)
    return torch.cat([x, edge_attr])


GRAPH_LAYERS = {
    "agcn": (lambda width: AGCNConv(width, 4, NODES), call_on_partitions),
    "ctr": (lambda width: CTRConv(width, 4, NODES), call_on_partitions),
    "dgn": (lambda width: DGNConv(width, 4), call_on_bones),
    "stg": (lambda width: STGConv(width, 4, 3), call_on_partitions),
}
LAYERS = GRAPH_LAYERS | {
    "temporal": (lambda width: TemporalConv(width, 4, 3, 2, 2), lambda layer, x: layer(x)),
}
# It has no parameters and no operation that autocast applies to.
RERANK_LAYER = {
    "gnn_rerank": (
        lambda _: GNNRerankConv(),
        lambda layer, x, edges=EDGES: layer(x, edges, WEIGHTS),
    )
}


def parametrize_layers(layers):
    return pytest.mark.parametrize(("build", "call"), layers.values(), ids=layers)


every_trainable_layer = parametrize_layers(LAYERS)
every_layer = parametrize_layers(LAYERS | RERANK_LAYER)
every_graph_layer = parametrize_layers(GRAPH_LAYERS | RERANK_LAYER)


@pytest.fixture
def x():
    return torch.randn(NODES, 4, 3)


@every_trainable_layer
def test_reset_parameters_reinitializes_all_parameters(build, call):
    layer = build(3)
    states = []
    for _ in range(2):
        perturb_parameters(layer)
        with torch.random.fork_rng():
            torch.manual_seed(1)
            layer.reset_parameters()
        states.append(copy.deepcopy(layer.state_dict()))
    assert_close(*states)


@every_trainable_layer
def test_lazy_channels(build, call, x):
    sized, loaded = pickle.loads(pickle.dumps(build(-1))), build(-1)
    out = call(sized, x)
    loaded.load_state_dict(sized.state_dict())
    assert_close(call(loaded, x), out)
    build(3).load_state_dict(sized.state_dict())


@every_layer
def test_pickle_and_copy(build, call, x):
    layer = perturb_parameters(build(3))
    for duplicate in (pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer)):
        assert_close(call(duplicate, x), call(layer, x))


@every_layer
def test_gradcheck(build, call, x):
    layer = perturb_parameters(build(3).double())
    assert torch.autograd.gradcheck(
        lambda x: call(layer, x), x.double().requires_grad_(), fast_mode=True
    )


@every_trainable_layer
def test_bfloat16(build, call, x):
    layer = perturb_parameters(build(3))
    expected = call(layer, x.requires_grad_())
    with torch.autocast("cpu", torch.bfloat16):
        mixed = call(layer, x)
    for out in (mixed, call(copy.deepcopy(layer).bfloat16(), x.bfloat16())):
        assert out.dtype == torch.bfloat16
        assert_close(out.float(), expected, atol=0.08, rtol=0.03)
        assert torch.autograd.grad(out.sum(), x)[0].isfinite().all()


@every_layer
def test_compiles_without_graph_breaks(build, call, x):
    layer = perturb_parameters(build(3))
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    outs = [call(version, x.requires_grad_()) for version in (compiled, layer)]
    assert_close(*outs)
    assert_close(
        *(torch.autograd.grad(out.square().sum(), x) for out in outs), atol=1e-4, rtol=1e-4
    )


@every_graph_layer
def test_hooks_see_one_message_per_edge_and_can_change_it(build, call, x):
    layer = perturb_parameters(build(3))
    unmodified, sizes = call(layer, x), []
    handle = layer.register_message_forward_hook(lambda _, __, out: sizes.append(len(out)))
    assert_close(call(layer, x), unmodified)
    assert set(sizes) == {EDGES.size(1)}
    handle.remove()
    layer.register_message_forward_hook(lambda _, __, out: out * 0)
    assert not torch.allclose(call(layer, x), unmodified, atol=1e-2)


@every_graph_layer
def test_edge_masks_scale_messages(build, call, x):
    layer = perturb_parameters(build(3))
    unmodified, mask = call(layer, x), torch.rand(EDGES.size(1), requires_grad=True)
    set_masks(layer, mask, EDGES, apply_sigmoid=False)
    masked = call(layer, x)
    assert torch.autograd.grad(masked.sum(), mask)[0].all()
    clear_masks(layer)
    assert_close(call(layer, x), unmodified)
    layer.register_message_forward_hook(lambda _, __, out: out * mask[:, None, None])
    assert_close(call(layer, x), masked)


@every_graph_layer
@pytest.mark.parametrize("sparse_format", ["coo", "csr", "torch_sparse"])
def test_sparse_adjacency(build, call, x, sparse_format):
    adjacency = torch.sparse_coo_tensor(EDGES.flip(0), TYPES.float(), (NODES, NODES)).coalesce()
    if sparse_format == "csr":
        adjacency = adjacency.to_sparse_csr()
    elif sparse_format == "torch_sparse":
        if not WITH_TORCH_SPARSE:
            pytest.skip("torch-sparse is not installed")
        adjacency = SparseTensor.from_edge_index(EDGES, TYPES, (NODES, NODES)).t()
    layer = perturb_parameters(build(3))
    assert_close(call(layer, x, adjacency), call(layer, x))
