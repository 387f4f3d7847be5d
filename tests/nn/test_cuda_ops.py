"""The CUDA ops against the reference ops in float64: on a GPU, or else in Triton's interpreter."""

import copy
import dataclasses

import pytest
import torch
from torch.testing import assert_close

from pyg_skeleton.models import MODELS
from pyg_skeleton.nn import ChannelNorm, MultiScaleTemporalConv, ops
from pyg_skeleton.nn.ops import cuda, dispatch, interface
from pyg_skeleton.nn.ops.cuda import runtime
from tests.support import ODD, get_noise_free_arguments, perturb_parameters

interpreter = pytest.importorskip("triton.runtime.interpreter")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HALF = torch.bfloat16 if DEVICE == "cuda" else torch.float16  # The interpreter has no bfloat16.
TOLERANCES = {torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}

every_dtype = pytest.mark.parametrize("dtype", [torch.float32, HALF], ids=["float32", "half"])


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    """Selects the kernels for any input size, and records their names."""
    names = []
    import_kernel = runtime._import_kernel
    monkeypatch.setattr(runtime, "MIN_ELEMENT_COUNT", 1)
    monkeypatch.setattr(
        runtime, "_import_kernel", lambda name: names.append(name) or import_kernel(name)
    )
    if DEVICE == "cpu":
        monkeypatch.setattr(runtime, "_probe_triton", lambda device: True)
        monkeypatch.setattr(interface, "select_backend", select_cuda_backend)
        # The interpreter spends a third of its time on overflow checks whose results it discards.
        builder = interpreter.interpreter_builder
        options = dataclasses.replace(builder.options, sanitize_overflow=False)
        monkeypatch.setattr(builder, "options", options)
    return names


def select_cuda_backend(x):
    return dispatch.reference if dispatch.is_reference_forced() else cuda


def compute_relative_error(actual, expected, min_norm=1e-12):
    return (actual.double().cpu() - expected).norm() / expected.norm().clamp(min=min_norm)


def assert_matches_reference(function, tensors, dtype):
    """``tensors[0]`` has ``dtype``, as an activation under autocast. Gradients are compared too."""
    tensors = [tensors[0].to(dtype), *tensors[1:]]
    inputs = [tensor.to(DEVICE, copy=True).requires_grad_() for tensor in tensors]
    exact_inputs = [tensor.double().requires_grad_() for tensor in tensors]
    with torch.autocast(DEVICE, HALF, enabled=dtype == HALF):
        out = function(*inputs)
        with torch.no_grad():
            assert function(*inputs).equal(out)
    with ops.use_reference_ops():
        expected = function(*exact_inputs)
    grad = torch.randn(out.shape).to(out.dtype)
    actual_values = [out, *torch.autograd.grad(out, inputs, grad.to(DEVICE))]
    expected_values = [expected, *torch.autograd.grad(expected, exact_inputs, grad.double())]
    for index, (actual, exact) in enumerate(zip(actual_values, expected_values, strict=True)):
        assert actual.shape == exact.shape
        assert compute_relative_error(actual, exact) < TOLERANCES[dtype], index


def assert_module_matches_reference(module, inputs, dtype, tolerance):
    exact_module = copy.deepcopy(module).double()
    module.to(DEVICE)
    exact_inputs = [x.to(dtype).double().requires_grad_() for x in inputs]
    inputs = [x.to(DEVICE, dtype, copy=True).requires_grad_() for x in inputs]
    with torch.autocast(DEVICE, HALF, enabled=dtype == HALF):
        out = module(*inputs)
    with ops.use_reference_ops():
        expected = exact_module(*exact_inputs)
    assert compute_relative_error(out, expected) < tolerance
    grad = torch.randn(out.shape).to(out.dtype)
    grads = torch.autograd.grad(out, [*inputs, *module.parameters()], grad.to(DEVICE))
    exact_grads = torch.autograd.grad(
        expected, [*exact_inputs, *exact_module.parameters()], grad.double()
    )
    # A bias before a batch norm has a gradient of exactly 0.
    min_norm = 0.1 * max(exact.norm().item() for exact in exact_grads)
    for index, (actual, exact) in enumerate(zip(grads, exact_grads, strict=True)):
        assert compute_relative_error(actual, exact, min_norm) < 5 * tolerance, index
    for actual, exact in zip(module.buffers(), exact_module.buffers(), strict=True):
        assert compute_relative_error(actual, exact.double()) < tolerance


@pytest.mark.parametrize(
    ("num_frames", "in_channels", "out_channels", "kernel_size", "stride"),
    [
        (11, 64, 64, 9, 1),
        (13, 80, 128, 9, 2),
        (12, 9, 20, 1, 2),
        (1, 16, 16, 5, 2),
        (10, 16, 16, 3, 3),
        (5, 256, 256, 9, 1),
    ],
)
def test_temporal_conv(launches, num_frames, in_channels, out_channels, kernel_size, stride):
    x = torch.randn(3, 5, num_frames, in_channels)
    parameters = torch.randn(out_channels, kernel_size, in_channels), torch.randn(out_channels)
    assert_matches_reference(lambda *args: ops.temporal_conv(*args, stride), [x, *parameters], HALF)
    assert "convolution.sum_weight_gradient" in launches


@every_dtype
@pytest.mark.parametrize(
    ("matrix_count", "num_targets", "num_sources", "channels"),
    [(1, 25, 25, 64), (2, 7, 6, 3), (1, 35, 40, 16)],
)
def test_graph_conv(launches, dtype, matrix_count, num_targets, num_sources, channels):
    x = torch.randn(2, num_sources, 5, channels)
    adjacency = torch.randn(matrix_count, num_targets, 3, num_sources)
    tensors = [x, adjacency, torch.randn(16, 3, channels), torch.randn(3, 16)]
    assert_matches_reference(ops.graph_conv, tensors, dtype)
    assert_matches_reference(ops.graph_conv, [*tensors, torch.randn(2, num_targets, 5, 16)], dtype)
    assert "graph.multiply_node_pairs" in launches


@pytest.mark.parametrize("rows", [[0, 5, 3], [0, 5, 5]], ids=["unique", "duplicate"])
def test_to_dense(rows):
    def densify(weight):
        source, row = torch.tensor([[2, 1, 1], rows], device=weight.device)
        return ops.to_dense(
            ops.SparseAdjacency(ops.SparsityPattern(source, row, (3, 2, 4)), weight)
        )

    assert_matches_reference(densify, [torch.randn(3)], torch.float32)


@every_dtype
@pytest.mark.parametrize(("num_nodes", "channels"), [(25, 16), (34, 5)])
def test_attention_scores(launches, dtype, num_nodes, channels):
    x = torch.randn(2, num_nodes, 9, 2 * 3 * channels)
    assert_matches_reference(lambda x: ops.attention_scores(x, torch.clone, 3), [x], dtype)
    assert "graph.multiply_nodes" in launches


@every_dtype
@pytest.mark.parametrize(
    ("matrix_count", "num_nodes", "num_frames", "channels", "hidden_channels"),
    [(1, 17, 20, 16, 8), (2, 5, 3, 70, 15)],
)
def test_channelwise_graph_conv(
    launches, dtype, matrix_count, num_nodes, num_frames, channels, hidden_channels
):
    tensors = [
        torch.randn(2, num_nodes, num_frames, 16),
        torch.randn(2, num_nodes, 2, 3, hidden_channels),
        torch.randn(matrix_count, num_nodes, 3, num_nodes),
        torch.randn(3, channels, hidden_channels + 2),
        torch.randn(channels, 3, 16),
        torch.randn(3, channels),
    ]
    assert_matches_reference(ops.channelwise_graph_conv, tensors, dtype)
    assert "channelwise.build_matrices_backward" in launches


@every_dtype
@pytest.mark.parametrize(
    ("training", "relu", "has_residual", "channels"),
    [
        (True, True, True, 64),
        (True, True, False, 75),
        (True, False, True, 64),
        (False, True, False, 64),
    ],
)
def test_batch_norm(launches, dtype, training, relu, has_residual, channels):
    norm = perturb_parameters(ChannelNorm(channels, relu=relu)).train(training)
    inputs = [torch.randn(3, 5, 11, channels) + 0.5 for _ in range(1 + has_residual)]
    assert_module_matches_reference(norm, inputs, dtype, TOLERANCES[dtype])
    assert "norm.compute_input_gradient" in launches


def test_batch_norm_of_pixel_coordinates_keeps_their_variance():
    x = torch.randn(500, 64) + 5000
    variance, mean = torch.var_mean(x.double(), dim=0, correction=0)
    out = ChannelNorm(64).to(DEVICE)(x.to(DEVICE))
    assert compute_relative_error(out, (x - mean) / variance.sqrt()) < 1e-3


@pytest.mark.parametrize(
    ("kernel_size", "dilations", "stride"), [(3, (1, 2, 3, 4), 1), (5, (1, 2), 2)]
)
def test_multi_scale_conv(launches, kernel_size, dilations, stride):
    conv = perturb_parameters(MultiScaleTemporalConv(64, kernel_size, dilations, stride))
    assert_module_matches_reference(conv, [torch.randn(2, 3, 11, 64)], torch.float32, 2e-5)
    assert "pooling.pool_channel_range" in launches


def test_pooling_sends_the_gradient_to_the_first_of_equal_values():
    def pool(x):
        if dispatch.is_reference_forced():
            return torch.max_pool2d(x, (3, 1), 1, (1, 0))
        return cuda.multi_scale._PoolChannelRange.apply(x, 0, 16)

    assert_matches_reference(pool, [torch.randint(3, (2, 3, 9, 16)).float()], HALF)


class PoseCore(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model.embed_persons(x, torch.ones_like(x[..., 0]))


def build_pose_core(name):
    model = perturb_parameters(
        MODELS[name](ODD, 3, 5, widths=[16, 32], **get_noise_free_arguments(name))
    )
    if name == "dgnn":
        model.freeze_graph(False)
    model.head = torch.nn.Identity()
    return PoseCore(model)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("uses_kernels", [False, True])
def test_models(monkeypatch, launches, name, uses_kernels):
    monkeypatch.setattr(runtime, "MIN_ELEMENT_COUNT", 1 if uses_kernels else 2**21)
    core = build_pose_core(name)
    assert_module_matches_reference(
        core, [torch.randn(2, ODD.num_joints, 6, 3)], torch.float32, 1e-4
    )
    assert bool(launches) == uses_kernels


@pytest.mark.parametrize("name", MODELS)
def test_models_compile_around_the_kernels(name):
    x = torch.randn(2, ODD.num_joints, 6, 3, device=DEVICE)
    eager = build_pose_core(name).to(DEVICE)
    compiled = copy.deepcopy(eager)
    compiled.compile(fullgraph=True, backend="aot_eager")
    results = []
    for core in eager, compiled:
        with torch.autocast(DEVICE, HALF):
            out = core(x)
        grads = torch.autograd.grad(out.float().square().sum(), list(core.parameters()))
        results.append([out, torch.cat([grad.flatten() for grad in grads]), *core.buffers()])
    for actual, expected in zip(*results, strict=True):
        assert compute_relative_error(actual, expected.double().cpu()) < TOLERANCES[HALF]


def test_second_derivatives_require_the_reference_ops():
    norm = ChannelNorm(64).to(DEVICE)
    x = torch.randn(9, 64, device=DEVICE, requires_grad=True)
    with pytest.raises(RuntimeError, match="use_reference_ops"):
        torch.autograd.grad(norm(x).sum(), x, create_graph=True)
    with ops.use_reference_ops():
        (grad,) = torch.autograd.grad(norm(x).pow(3).sum(), x, create_graph=True)
    expected = torch.nn.functional.batch_norm(x, None, None, training=True).pow(3).sum()
    (expected_grad,) = torch.autograd.grad(expected, x, create_graph=True)
    assert_close(*(torch.autograd.grad(g.square().sum(), x) for g in (grad, expected_grad)))
