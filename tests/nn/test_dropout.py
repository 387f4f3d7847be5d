import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, chisquare

from pyg_skeleton.nn.dropout import FastDropout


@pytest.mark.parametrize("p", [0.15, 0.5, 0.8])
def test_neighbors_are_dropped_independently_at_the_rate(p):
    torch.manual_seed(0)
    # Five neighbors span two random numbers, and start at each index within one.
    dropped = (FastDropout(p)(torch.ones(200_000, 5)) == 0).sum(dim=1)
    expected = binom.pmf(range(6), 5, p) * len(dropped)
    assert chisquare(dropped.bincount(minlength=6), expected).pvalue > 1e-3


@given(
    st.lists(st.integers(0, 7), max_size=4),
    st.floats(0, 0.999),
    st.sampled_from([torch.float32, torch.float64, torch.bfloat16]),
)
def test_retained_values_and_their_gradients_are_scaled_as_torch_scales_them(shape, p, dtype):
    torch.manual_seed(0)
    x = (torch.rand(shape, dtype=dtype) + 1).requires_grad_()
    out = FastDropout(p)(x)
    out.sum().backward()
    factor = torch.dropout(torch.ones(100_000, dtype=dtype), p, train=True).max() * (out != 0)
    torch.testing.assert_close(out, x * factor)
    torch.testing.assert_close(x.grad, factor)


def test_the_seed_fixes_the_masks_and_each_call_has_its_own():
    def draw_two_masks():
        torch.manual_seed(0)
        return torch.stack([FastDropout(0.5)(torch.ones(100)) for _ in range(2)])

    first, second = masks = draw_two_masks()
    assert torch.equal(masks, draw_two_masks())
    assert not torch.equal(first, second)


def test_evaluation_drops_nothing():
    x = torch.randn(100)
    assert torch.equal(FastDropout(0.5).eval()(x), x)
