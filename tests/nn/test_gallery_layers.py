"""SGGNNConv, RandomWalk and PairScore, against their dense equations and PyG's contract."""

import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode
from torch.nn import Module, ModuleList, SyncBatchNorm
from torch.nn.functional import normalize
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import Batch, Data
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.nn import HeteroConv, to_hetero

from pyg_skeleton import InputError
from pyg_skeleton.data import ProbeGalleryData
from pyg_skeleton.models import SGGNN, GroupShuffleWalk
from pyg_skeleton.nn import PairScore, RandomWalk, SGGNNConv
from pyg_skeleton.nn.ops import use_reference_ops
from tests.support import assert_same_function, perturb_parameters

equal_sizes = st.builds(lambda size, count: [size] * count, st.integers(1, 5), st.integers(1, 3))
graph_sizes = equal_sizes | st.lists(st.integers(1, 5), min_size=1, max_size=3)
LAYERS = {
    "sggnn": (SGGNNConv, {"channels": 3, "alpha": 0.8, "num_rounds": 2}),
    "limit": (RandomWalk, {"alpha": 0.7}),
    "steps": (RandomWalk, {"alpha": 0.9, "steps": 3}),
}
for_each_layer = pytest.mark.parametrize("name", LAYERS)


def build_layer(name, mixin=None, **kwargs):
    """The layer in float64 and eval mode, or its subclass with the methods of ``mixin``."""
    cls, arguments = LAYERS[name]
    if mixin:
        cls = type(cls.__name__ + mixin.__name__, (mixin, cls), {})
    return perturb_parameters(cls(**arguments, **kwargs).double()).eval()


def sample_graphs(sizes, density=1.0):
    """A batch of graphs with self-loops and unsorted edges."""
    batch = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    is_edge = (batch[:, None] == batch) & (torch.rand(len(batch), len(batch)) <= density)
    edges = is_edge.nonzero()
    edge_index = edges[torch.randperm(len(edges))].t()
    x = torch.randn(len(batch), 3, dtype=torch.double, requires_grad=True)
    scores = torch.randn(len(edges), dtype=torch.double, requires_grad=True)
    return x, edge_index, scores, batch


def call_layer(layer, x, edge_index, scores, batch):
    if isinstance(layer, RandomWalk):
        return layer(x, edge_index, scores, batch)
    return layer(x, edge_index, scores)


def call_dense_form(layer, x, edge_index, scores, size):
    source, target = edge_index
    matrices = x.new_zeros(len(x), size).index_put((target, source % size), scores)
    return layer(x.view(-1, size, 3), None, matrices.view(-1, size, size)).flatten(0, 1)


def compute_expected(layer, x, edge_index, scores, mask=1, aggregate=torch.matmul):
    """The layer's equation with one dense transition matrix, iterated rather than solved."""
    source, target = edge_index
    zeros = x.new_zeros(len(x), len(x))
    w = zeros.index_put((target, source), scores.exp() * (source != target))
    is_isolated = w.sum(dim=1, keepdim=True) == 0
    w = w / (w.sum(dim=1, keepdim=True) + is_isolated)
    w = w * zeros.index_put((target, source), mask * torch.ones_like(scores))
    out = x
    if isinstance(layer, SGGNNConv):
        for _ in range(layer.num_rounds):
            updated = (1 - layer.alpha) * out + layer.alpha * aggregate(w, layer.mlp(out))
            out = torch.where(is_isolated, out, updated)
        return out
    for _ in range(layer.steps or 100):
        out = layer.alpha * torch.where(is_isolated, out, aggregate(w, out)) + (1 - layer.alpha) * x
    return out


@pytest.mark.parametrize("hooked", [False, True])
@for_each_layer
@given(graph_sizes, st.sampled_from([1.0, 0.6]))
def test_every_path_computes_the_equation(name, hooked, sizes, density):
    torch.manual_seed(sum(sizes))
    layer = build_layer(name)
    x, edge_index, scores, batch = sample_graphs(sizes, density)
    if hooked:
        layer.register_message_forward_hook(lambda *_: None)
    expected = compute_expected(layer, x, edge_index, scores)
    inputs = [x, scores, *layer.parameters()]
    assert_same_function(call_layer(layer, x, edge_index, scores, batch), expected, inputs)
    if density == 1 and len(set(sizes)) == 1:
        out = call_dense_form(layer, x, edge_index, scores, sizes[0])
        assert_same_function(out, expected, inputs)


@for_each_layer
def test_masks_sparse_input_pickling_and_gradcheck(name):
    layer = pickle.loads(pickle.dumps(build_layer(name)))
    x, edge_index, scores, batch = sample_graphs([3, 3])
    assert torch.autograd.gradcheck(
        lambda x, scores: call_layer(layer, x, edge_index, scores, batch), (x, scores)
    )
    adjacency = torch.sparse_coo_tensor(edge_index.flip(0), scores.detach(), (6, 6))
    expected = compute_expected(layer, x, edge_index, scores)
    assert_close(call_layer(layer, x, adjacency, None, batch), expected)
    mask = torch.rand_like(scores)
    set_masks(layer, mask, edge_index, apply_sigmoid=False)
    expected = compute_expected(layer, x, edge_index, scores, mask)
    assert_close(call_layer(layer, x, edge_index, scores, batch), expected)


class TanhMessages:
    def message(self, x_j, edge_weight):
        return edge_weight[:, None] * x_j.tanh()


class NegatedSum:
    def aggregate(self, inputs, index, dim_size):
        return inputs.new_zeros(dim_size, inputs.size(1)).index_add(0, index, -inputs)


class SineUpdate:
    def update(self, inputs):
        return inputs.sin()


@for_each_layer
@pytest.mark.parametrize(
    ("mixin", "aggregate"),
    [
        (TanhMessages, lambda w, x: w @ x.tanh()),
        (NegatedSum, lambda w, x: -w @ x),
        (SineUpdate, lambda w, x: (w @ x).sin()),
    ],
    ids=["message", "aggregate", "update"],
)
def test_a_subclass_method_is_called_in_both_forms(name, mixin, aggregate):
    layer = build_layer(name, mixin)
    x, edge_index, scores, batch = sample_graphs([4, 4])
    expected = compute_expected(layer, x, edge_index, scores, aggregate=aggregate)
    assert_close(call_layer(layer, x, edge_index, scores, batch), expected)
    assert_close(call_dense_form(layer, x, edge_index, scores, 4), expected)


@for_each_layer
def test_aggr_and_flow_reach_message_passing(name):
    layer = build_layer(name, aggr="max", flow="target_to_source")
    x, edge_index, scores, batch = sample_graphs([4, 3])

    def aggregate(w, x):
        is_same_graph = (batch[:, None] == batch)[..., None]
        return (w[..., None] * x).masked_fill(~is_same_graph, -torch.inf).amax(dim=1)

    expected = compute_expected(layer, x, edge_index, scores, aggregate=aggregate)
    assert_close(call_layer(layer, x, edge_index.flip(0), scores, batch), expected)


class SingleLayer(Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, edge_index, edge_weight):
        return self.conv(x, edge_index, edge_weight)


@for_each_layer
def test_bipartite_input_equals_the_union_graph(name):
    layer = build_layer(name)
    x = torch.randn(7, 3, dtype=torch.double)
    x_source, x_target = x.split([4, 3])
    edge_index = torch.tensor([[0, 1, 3, 1, 2], [0, 0, 0, 1, 1]])  # (0, 0) is not a self-loop.
    scores = torch.randn(5, dtype=torch.double)
    union_edges = edge_index + torch.tensor([[0], [4]])
    expected = compute_expected(layer, x, union_edges, scores)[4:]
    assert_close(layer((x_source, x_target), edge_index, scores), expected)

    reversed_layer = build_layer(name, flow="target_to_source")
    reversed_layer.load_state_dict(layer.state_dict())
    assert_close(reversed_layer((x_target, x_source), edge_index.flip(0), scores), expected)

    relations = [("a", "to", "b"), ("a", "to", "a")]
    graphs = dict.fromkeys(relations, edge_index), dict.fromkeys(relations, scores)
    inputs = {"a": x_source, "b": x_target}, *graphs
    assert_close(HeteroConv(dict.fromkeys(relations, layer))(*inputs)["b"], expected)
    converted = to_hetero(SingleLayer(layer), (["a", "b"], relations))
    converted.conv.a__to__b.load_state_dict(layer.state_dict())
    assert_close(converted.eval()(*inputs)["b"], expected)


@for_each_layer
def test_invalid_indices_and_shapes_raise(name):
    layer = build_layer(name)
    x, edge_index, scores, _ = sample_graphs([3])
    for inputs, message in [
        ((x, edge_index + 1, scores), "edge_index must be between 0 and 2, got 3"),
        ((x, edge_index - 1, scores), "got -1"),
        (((x, x[:2]), edge_index, scores), "between 0 and 1, got 2"),
        ((x, edge_index, scores[1:]), "one value for each of 9 edges"),
        ((x[None], None, scores), r"edge_weight \[graphs, K, K\]"),
        (((x[None], x[None] + 1), None, scores.view(1, 3, 3)), "requires edge_index"),
    ]:
        with pytest.raises(InputError, match=message):
            layer(*inputs)


def test_the_walk_accepts_one_value_per_node_and_validates_batch():
    x, edge_index, scores, batch = sample_graphs([2, 3])
    walk = RandomWalk()
    assert_close(walk(x[:, 0], edge_index, scores, batch), walk(x, edge_index, scores)[:, 0])
    with pytest.raises(InputError, match="between graphs"):
        walk(x, edge_index, scores, torch.tensor([0, 1, 1, 1, 1]))
    with pytest.raises(InputError, match="sorted"):
        walk(x, edge_index, scores, 1 - batch)


def test_pair_scores_start_as_the_cosine_and_need_no_pair_features():
    pair = PairScore(8, groups=2, temperature=5).eval()
    x = normalize(torch.randn(2, 6, 8), dim=-1)
    assert_close(pair.among(x).mean(dim=-1), 5 * (x @ x.mT - 1), atol=1e-4, rtol=0)
    perturb_parameters(pair)
    expected = pair(pair.features((x[:, :, None] - x[:, None]).square()))
    assert_close(pair.among(x), expected, atol=1e-4, rtol=0)


class Heads(Module):
    """Both models, and so all three layers, behind one tensor-only call."""

    def __init__(self):
        super().__init__()
        options = {"temperature": 2.0}
        walks = [GroupShuffleWalk(4, groups=1, steps=steps, **options) for steps in (None, 2)]
        self.models = perturb_parameters(ModuleList([SGGNN(4, **options), *walks]))


class DenseHeads(Heads):
    @staticmethod
    def sample_inputs(sizes):
        embeddings = normalize(torch.randn(len(sizes), max(sizes) + 1, 4), dim=-1)
        return embeddings[:, 0].clone(), embeddings[:, 1:].clone()

    def forward(self, probe, gallery):
        return torch.stack([model.rescore(probe, gallery) for model in self.models])


class EdgeHeads(Heads):
    @staticmethod
    def sample_inputs(sizes):
        search = ProbeGalleryData.from_search
        graphs = [next(search(torch.randn(1, 4), torch.randn(size, 4))) for size in sizes]
        data = Batch.from_data_list(graphs)
        return data.x, data.embedding, data.edge_index, data.batch

    def forward(self, x, embedding, edge_index, batch):
        data = Data(x=x, embedding=embedding, edge_index=edge_index, batch=batch)
        return torch.stack([model(data) for model in self.models])


for_each_form = pytest.mark.parametrize("cls", [DenseHeads, EdgeHeads])


@pytest.mark.parametrize(("cls", "backend"), [(DenseHeads, "aot_eager"), (EdgeHeads, "inductor")])
def test_heads_compile_to_one_graph(cls, backend):
    heads = cls().eval()
    inputs = cls.sample_inputs([3, 4, 1])
    inputs[0].requires_grad_()
    inputs[1].requires_grad_()
    outputs = torch.compile(heads, fullgraph=True, backend=backend)(*inputs), heads(*inputs)
    assert_close(*outputs, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(out.square().sum(), inputs[:2]) for out in outputs]
    assert_close(*gradients, atol=1e-3, rtol=1e-3)


@for_each_form
def test_export_generalizes_to_other_graph_sizes(cls):
    heads = cls().eval()
    inputs = cls.sample_inputs([3, 5, 2])
    shapes = [[torch.export.Dim.AUTO] * tensor.dim() for tensor in inputs]
    exported = torch.export.export(heads, inputs, dynamic_shapes=shapes).module()
    inputs = cls.sample_inputs([6, 1, 3, 4])
    assert_close(exported(*inputs), heads(*inputs), atol=1e-4, rtol=1e-4)
    if cls is EdgeHeads:
        x, embedding, edge_index, batch = inputs
        with pytest.raises(RuntimeError, match="edge_index is out of range"):
            exported(x, embedding, edge_index - 1, batch)


def test_the_dense_form_reads_no_tensor_value():
    operators = set()

    class RecordOperators(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            operators.add(func.overloadpacket)
            return func(*args, **(kwargs or {}))

    heads = DenseHeads()
    probe, gallery = DenseHeads.sample_inputs([5, 5])
    # Fake tensors have no values, so reading one on the host raises.
    with FakeTensorMode(allow_non_fake_inputs=True) as mode, use_reference_ops(), RecordOperators():
        gallery = mode.from_tensor(gallery.requires_grad_())
        torch.autograd.grad(heads(probe, gallery).sum(), gallery)
    assert torch.ops.aten._linalg_solve_ex in operators
    assert torch.ops.aten._linalg_check_errors not in operators  # It reads the solver's status.


@for_each_form
def test_sync_batch_norm_conversion_preserves_the_function(cls):
    heads = cls()
    converted = SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(heads))
    assert any(isinstance(module, SyncBatchNorm) for module in converted.modules())
    inputs = cls.sample_inputs([3, 4])
    for training in (True, False):
        assert_close(converted.train(training)(*inputs), heads.train(training)(*inputs))
