from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pyg_skeleton import InputError
from pyg_skeleton.nn import ChannelNorm, TemporalConv
from pyg_skeleton.nn.ops.cpu import convolution
from pyg_skeleton.nn.ops.cpu.spectral import spectral_conv
from tests.support import assert_same_function

odd = st.integers(0, 6).map(lambda half: 2 * half + 1)


def compute_expected(conv, x):
    padding = conv.dilation * (conv.kernel_size // 2)
    padded = torch.nn.functional.pad(x, (0, 0, padding, padding))
    windows = padded.unfold(-2, 2 * padding + 1, conv.stride)[..., :: conv.dilation]
    return torch.einsum("...ck,okc->...o", windows, conv.weight) + conv.bias


@given(odd, st.integers(1, 3), st.integers(1, 3), st.integers(1, 20))
def test_direct_path(kernel_size, stride, dilation, frames):
    conv = TemporalConv(3, 4, kernel_size, stride, dilation).double()
    x = torch.randn(2, 3, frames, 3, dtype=torch.double, requires_grad=True)
    assert_same_function(conv(x), compute_expected(conv, x), [x, *conv.parameters()])
    assert_close(conv(x[0]), compute_expected(conv, x[0]))
    assert_close(conv(x[0, :, 0]), compute_expected(conv, x[0, :, :1])[:, 0])


@pytest.mark.parametrize("max_rows", [0, 1024])
@given(st.sampled_from([1, 3]), st.integers(1, 3), st.integers(1, 9), st.integers(1, 20))
def test_float32_training_by_linear_and_by_onednn(max_rows, kernel_size, stride, dilation, frames):
    conv = TemporalConv(3, 4, kernel_size, stride, dilation)
    x = torch.randn(2, 3, frames, 3, requires_grad=True)
    with patch.object(convolution, "_MAX_LINEAR_ROWS", max_rows):
        out = conv(x)
    assert_same_function(out, compute_expected(conv, x), [x, *conv.parameters()], tolerance=1e-4)


@pytest.mark.parametrize("frames", [1, 2, 9, 16, 33, 80, 81, 150, 301])
@given(odd, st.integers(1, 3))
def test_spectral_path(frames, kernel_size, stride):
    conv = TemporalConv(3, 4, kernel_size, stride).double()
    x = torch.randn(2, 3, frames, 3, dtype=torch.double, requires_grad=True)
    out = spectral_conv(x, conv.weight, conv.bias, stride)
    assert_same_function(out, compute_expected(conv, x), [x, *conv.parameters()])


@pytest.mark.parametrize("stride", [1, 2])
def test_wide_layers_take_the_spectral_path_and_follow_their_weights(monkeypatch, stride):
    calls = []
    spy = lambda *arguments: calls.append(1) or spectral_conv(*arguments)  # noqa: E731
    monkeypatch.setattr(convolution, "spectral_conv", spy)
    conv, x = (
        TemporalConv(256, 256, stride=stride),
        torch.randn(9, 25, 31, 256, requires_grad=True),
    )
    with torch.inference_mode():
        assert_close(conv(x), compute_expected(conv, x), atol=2e-5, rtol=0)
    conv.weight.data.mul_(-1)
    assert_same_function(
        conv(x), compute_expected(conv, x), [x, *conv.parameters()], tolerance=1e-3
    )
    assert len(calls) == 2


def test_a_narrow_strided_projection_of_long_clips():
    conv, x = TemporalConv(6, 12, 1, stride=2), torch.randn(6, 18, 300, 6, requires_grad=True)
    assert_same_function(
        conv(x), compute_expected(conv, x), [x, *conv.parameters()], tolerance=2e-3
    )


@pytest.mark.parametrize("compiled", [False, True])
def test_a_stride_over_one_frame_in_bfloat16(compiled):
    conv, x = TemporalConv(32, 64, 5, stride=2), torch.randn(16, 20, 1, 32)
    call = torch.compile(conv, fullgraph=True, backend="aot_eager") if compiled else conv
    with torch.autocast("cpu", torch.bfloat16):
        call(x).float().sum().backward()
    expected = torch.zeros(64, 5, 32)
    expected[:, 2] = x.sum(dim=(0, 1, 2))  # Only the center of the kernel reads the frame.
    assert_close(conv.weight.grad, expected, atol=0.5, rtol=0.02)


def test_even_kernel_size_raises_input_error():
    with pytest.raises(InputError, match="odd"):
        TemporalConv(3, 4, 4)


def test_norm_is_per_channel_and_takes_a_single_value():
    x = torch.randn(2, 3, 5, 4) * 3 + 1
    variance, mean = torch.var_mean(x, dim=(0, 1, 2), correction=0)
    assert_close(ChannelNorm(4)(x), (x - mean) / (variance + 1e-5).sqrt())
    assert_close(ChannelNorm(4)(x[0, 0, :1]), x[0, 0, :1], atol=1e-4, rtol=0)
