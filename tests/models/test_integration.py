"""The models under PyTorch's own tools: SyncBatchNorm, export, Inductor and dispatch modes."""

import copy
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import Batch

from benchmarks.model_pairs import PUBLISHED_MODELS
from pyg_skeleton.models import MODELS, STGCN
from pyg_skeleton.nn import ChannelNorm, ops
from tests.support import get_noise_free_arguments, perturb_parameters, random_clip

every_model = pytest.mark.parametrize("name", MODELS)
with_and_without_slots = pytest.mark.parametrize("person_slots", [None, 3])


def build_model(name, widths=(8, 16), **arguments):
    arguments |= get_noise_free_arguments(name)
    model = MODELS[name]("sbu", 3, 5, widths=widths, streams=["pose", "bone_motion"], **arguments)
    if name == "dgnn":
        model.freeze_graph(False)
    return perturb_parameters(model)


@pytest.fixture
def batch():
    return Batch.from_data_list([random_clip("sbu", count, missing=0.1) for count in (2, 1, 3)])


class HostReadCounter(TorchDispatchMode):
    """Records the operators whose Python result or output shape depends on tensor values."""

    def __init__(self):
        super().__init__()
        self.reads = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        reads = bool(tags & set(function.tags)) or function is torch.ops.aten.aminmax.default
        if function is torch.ops.aten.index.Tensor:  # Its shape is dynamic only with a mask.
            reads = any(index is not None and index.dtype == torch.bool for index in args[1])
        if reads:
            self.reads.append(function)
        return function(*args, **(kwargs or {}))


@every_model
@with_and_without_slots
def test_only_the_first_pass_reads_tensor_values(name, person_slots, batch):
    model = build_model(name, person_slots=person_slots)
    reads = []
    for _ in range(2):
        with HostReadCounter() as counter:
            model(batch).sum().backward()
        reads.append(counter.reads)
    assert reads[0] and not reads[1]


@every_model
def test_reference_ops_give_the_same_gradients(name, batch):
    model = build_model(name).double()
    grads = torch.autograd.grad(model(batch).square().sum(), model.parameters())
    with ops.use_reference_ops(), torch.profiler.profile() as profile:
        expected = torch.autograd.grad(model(batch).square().sum(), model.parameters())
    assert_close(grads, expected)
    assert not any("embedding_bag" in event.name for event in profile.events())


@every_model
@pytest.mark.parametrize("training", [False, True])
def test_sync_batch_norm_replaces_every_norm_and_keeps_the_function(name, training, batch):
    model = build_model(name).train(training)
    converted = torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model))
    assert not any(isinstance(module, torch.nn.BatchNorm1d) for module in converted.modules())
    assert_close(converted(batch), model(batch))
    assert_close(converted.state_dict(), model.state_dict())


def test_a_channel_norm_has_the_state_of_torchs_and_survives_conversion():
    expected_norm = perturb_parameters(torch.nn.BatchNorm1d(4, momentum=0.5))
    norm = ChannelNorm(4)
    norm.momentum = 0.5
    norm.load_state_dict(expected_norm.state_dict())
    norm = torch.nn.SyncBatchNorm.convert_sync_batchnorm(norm)
    x = torch.randn(3, 4, 4)  # The frames could be taken for channels.
    assert_close(norm(x), expected_norm(x.mT).mT)
    assert_close(norm.state_dict(), expected_norm.state_dict())


class PoseCore(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, score, clip_index):
        return self.model.forward_poses(x, score, clip_index, 3)


@every_model
@with_and_without_slots
def test_export(name, person_slots, batch):
    model = build_model(name, person_slots=person_slots).eval()
    poses = batch.x.unflatten(0, (6, 15)), batch.score.unflatten(0, (6, 15))
    inputs = model.prepare_poses(*poses, [2, 1, 3])[:3]
    program = torch.export.export(PoseCore(model), inputs)
    assert_close(program.module()(*inputs), model(batch), atol=1e-4, rtol=1e-4)


@every_model
def test_models_compile_to_one_graph(name, batch):
    """Only ST-GCN uses Inductor, whose C++ build takes about 15 seconds per model."""
    uses_inductor = name == "stgcn"
    model = build_model(name, widths=[8], person_slots=3 if uses_inductor else None).eval()
    backend = "inductor" if uses_inductor else "aot_eager"
    torch.compiler.reset()
    with torch.no_grad():
        out = torch.compile(model, fullgraph=True, backend=backend)(batch)
        assert_close(out, model(batch), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", PUBLISHED_MODELS)
def test_unpooled_features_average_to_the_embedding(name):
    model, clip = build_model(name).eval(), random_clip("sbu", persons=2, frames=8)
    features = model.forward_unpooled(clip)
    assert features.shape == (2, 15, 4, model.head.in_features)
    assert_close(features.mean(dim=(0, 1, 2))[None], model.forward_features(clip))


def test_a_compiled_model_rejects_more_persons_than_slots(batch):
    model = STGCN("sbu", 3, 5, widths=[8], person_slots=2)
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match="more persons than person_slots"):
        torch.compile(model, fullgraph=True, backend="eager")(batch)


def test_importing_allocates_no_large_block():
    """Freeing one would raise glibc's mmap threshold for the whole process."""
    code = """
import torch, torch_geometric
with torch.profiler.profile(profile_memory=True) as profile:
    import pyg_skeleton.models
print(max((event.cpu_memory_usage for event in profile.events()), default=0))
"""
    assert int(subprocess.check_output([sys.executable, "-c", code])) < 2**17
