"""AGCNConv and CTRConv, each against its equation written out."""

from itertools import product

import pytest
import torch

from pyg_skeleton import InputError
from pyg_skeleton.layout import repeat_edges
from pyg_skeleton.nn import AGCNConv, CTRConv
from tests.support import ODD, assert_same_function, perturb_parameters


def compute_embeddings(conv, x):
    return (
        (x @ conv.lin_embed.weight[:, 0].T + conv.lin_embed.bias)
        .unflatten(-1, (2, 3, -1))
        .unbind(-3)
    )


def compute_expected_agcn(conv, x, adjacency):
    total = (adjacency * conv.fixed + (0 if conv.offset is None else conv.offset)).expand(
        2, -1, -1, -1
    )
    if conv.lin_embed is not None:
        source, target = compute_embeddings(conv, x)
        products = torch.einsum("pvtkc,pwtkc->pkvw", source, target)
        total = total + (products / (x.size(2) * source.size(-1))).softmax(dim=2)
    return torch.einsum("pkvw,pvtc,okc->pwto", total, x, conv.lin.weight) + conv.lin.bias


def compute_expected_ctr(conv, x, adjacency):
    query, key = (embedding.mean(dim=2) for embedding in compute_embeddings(conv, x))
    relations = (query[:, :, None] - key[:, None]).tanh()
    refined = torch.einsum("pijkr,kor->pijko", relations, conv.refine_weight) + conv.refine_bias
    total = adjacency.permute(2, 1, 0)[..., None] + conv.alpha * refined
    h = torch.einsum("pjtc,okc->pjtko", x, conv.lin.weight) + conv.bias
    return torch.einsum("pijko,pjtko->pito", total, h)


SWITCHES = [flags for flags in product([True, False], repeat=3) if any(flags)]
CASES = [(AGCNConv, flags, compute_expected_agcn) for flags in SWITCHES] + [
    (CTRConv, (), compute_expected_ctr)
]


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize(("cls", "options", "oracle"), CASES)
def test_every_path_agrees_with_the_oracle(cls, options, oracle, hooked):
    conv = perturb_parameters(cls(4, 8, 6, 3, *options).double())
    if hooked:
        conv.register_message_forward_hook(lambda *_: None)
    edge_index, edge_type, weight = ODD.partition("directed")
    weight = weight.double().requires_grad_()
    adjacency = weight.new_zeros(3, 6, 6).index_put((edge_type, *edge_index), weight)
    x = torch.randn(2, 6, 5, 4, dtype=torch.double, requires_grad=True)
    expected, inputs = oracle(conv, x, adjacency), [x, weight, *conv.parameters()]
    assert_same_function(conv(x, edge_index, edge_type, weight), expected, inputs)

    flat = repeat_edges(edge_index, 6, 2), edge_type.repeat(2), weight.repeat(2)
    assert_same_function(conv(x.flatten(0, 1), *flat), expected.flatten(0, 1), inputs)
    one_frame = oracle(conv, x[:, :, :1], adjacency).flatten(0, 2)
    assert_same_function(conv(x[:, :, 0].flatten(0, 1), *flat), one_frame, inputs)


@pytest.mark.parametrize("cls", [AGCNConv, CTRConv])
def test_graphs_that_are_not_whole_persons_raise_input_error(cls):
    conv = cls(4, 8, num_nodes=6, num_partitions=1)
    with pytest.raises(InputError, match="6 nodes for each person"):
        conv(torch.randn(7, 4), torch.tensor([[0], [1]]))
    with pytest.raises(InputError, match="between persons"):
        conv(torch.randn(12, 4), torch.tensor([[0], [7]]))
