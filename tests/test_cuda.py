"""A GPU gives the results of the CPU. The other tests also train on a GPU if there is one."""

import copy
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch
from torch_geometric.explain import Explainer, GNNExplainer

from pyg_skeleton import InputError, load, train
from pyg_skeleton.action import ExplainerWrapper
from pyg_skeleton.models import MODELS, STGCN
from pyg_skeleton.nn import STGConv
from pyg_skeleton.training import step
from pyg_skeleton.training.cuda_graphs import GraphCache
from tests.support import (
    TINY,
    get_noise_free_arguments,
    needs_cuda,
    perturb_parameters,
    random_clip,
)

pytestmark = needs_cuda


def assert_same_on_both(module, *inputs):
    """Outputs and the gradients of all weights, in float64."""
    results = []
    for device in "cpu", "cuda":
        moved = copy.deepcopy(module).to(device, torch.double)
        out = moved(*(each.to(device) for each in inputs))
        grads = torch.autograd.grad(out.sin().sum(), moved.parameters(), materialize_grads=True)
        results.append((out, grads))
    assert_close(*results, check_device=False, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("training", [False, True])
def test_models(name, training):
    model = MODELS[name]("ntu", 3, 5, widths=[24, 24, 48], **get_noise_free_arguments(name))
    model = perturb_parameters(model).train(training)
    clips = [random_clip("ntu", persons, 20, missing=0.1) for persons in (2, 1, 3)]
    assert_same_on_both(model, Batch.from_data_list(clips))


def test_a_graph_too_large_for_the_dense_product():
    edge_index, edge_type = torch.randint(900, (2, 3000)), torch.randint(3, (3000,))
    x, weight = torch.randn(900, 4, 5).double(), torch.rand(3000).double()
    assert_same_on_both(STGConv(5, 6, 3), x, edge_index, edge_type, weight)


@pytest.mark.parametrize("name", MODELS)
def test_a_resumed_run_equals_an_uninterrupted_one_and_predicts_as_on_a_cpu(
    motions, tmp_path, monkeypatch, name
):
    start_epoch = step.TrainingStep.start_epoch
    epochs = itertools.count()

    def interrupt_second(self):
        if next(epochs):
            raise KeyboardInterrupt
        start_epoch(self)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(step.TrainingStep, "start_epoch", interrupt_second)
        train(motions, tmp_path / "resumed", model=name, epochs=4)
    resumed, whole = (
        train(motions, tmp_path / run, model=name, epochs=4) for run in ("resumed", "whole")
    )
    assert next(whole.model.parameters()).is_cuda
    assert not torch.are_deterministic_algorithms_enabled()
    assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)
    on_cpu = load(tmp_path / "whole", device="cpu")
    assert_close(whole.embed(motions), on_cpu.embed(motions), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_graph_replay_gives_the_eager_weights(tmp_path, monkeypatch, name, optimizer):
    """The person count varies, and DGNN unfreezes its graph halfway."""
    clips = [random_clip("sbu", 1 + i % 3, 20 + i, y=i % 2, sample_id=str(i)) for i in range(40)]
    settings = TINY | {"epochs": 8, "batch_size": 4, "freeze_graph": 0.5, "optimizer": optimizer}
    replayed_graphs = []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(
        torch.cuda.CUDAGraph, "replay", lambda graph: replayed_graphs.append(graph) or replay(graph)
    )
    replayed = train(clips, tmp_path / "replayed", model=name, **settings)
    assert len(set(replayed_graphs)) > 2 and len(replayed_graphs) > 30
    monkeypatch.setattr(step, "is_replayable", lambda module: False)
    eager = train(clips, tmp_path / "eager", model=name, **settings)
    assert_close(replayed.model.state_dict(), eager.model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("name", MODELS)
def test_replayed_predictions_follow_the_input_and_the_model(motions, tmp_path, name):
    train(motions, tmp_path, model=name, **TINY)
    on_gpu, on_cpu = load(tmp_path), load(tmp_path, device="cpu")
    changes = [
        lambda model: None,
        lambda model: model.head.weight.data.mul_(2),
        lambda model: setattr(model.head.weight, "data", -model.head.weight.data),
        lambda model: model.head.register_forward_hook(lambda module, inputs, out: out.flip(1)),
    ]
    for index, change in enumerate(changes):
        change(on_gpu.model)
        change(on_cpu.model)
        for clip in motions[:5]:
            expected = on_cpu.probabilities([clip])
            assert_close(on_gpu.probabilities([clip]), expected, atol=1e-4, rtol=1e-4)
        assert bool(on_gpu._batched_model._graphs._graphs) == (index < 3)


def test_concurrent_predictions_do_not_mix(trained, motions):
    recognizer = copy.deepcopy(trained)
    clips = list(motions[:40])
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda clip: recognizer.probabilities([clip]), clips))
    assert_close(torch.cat(rows), trained.probabilities(clips), atol=1e-4, rtol=1e-4)


def test_a_function_that_synchronizes_is_never_captured():
    graphs = GraphCache(torch.device("cuda"))
    for value in range(5):
        assert graphs.run(lambda x: x * x.item(), [torch.tensor(float(value))]) == value**2
    assert len(graphs) == 0


def test_a_diverging_run_stops(motions, tmp_path):
    with pytest.raises(InputError, match="lr"):
        train(motions, tmp_path, **TINY | {"lr": 1e30, "epochs": 20})


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("person_slots", [None, 2])
def test_a_warm_pass_does_not_synchronize(name, person_slots):
    model = MODELS[name]("ntu", 3, 5, widths=[12, 24], person_slots=person_slots).cuda()
    batch = Batch.from_data_list([random_clip("ntu", persons) for persons in (2, 1)]).cuda()
    model(batch).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        model(batch).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_an_edited_edge_index_is_validated_again():
    conv = STGConv(2, 2).cuda()
    x, edge_index = torch.randn(3, 2).cuda(), torch.tensor([[0], [1]]).cuda()
    conv(x, edge_index)
    edge_index += 2
    with pytest.raises(InputError, match="edge_index must be between"):
        conv(x, edge_index)


def test_a_seed_decides_the_weights_of_a_model_that_scatters(motions, tmp_path):
    class Scattering(STGCN):
        def embed_persons(self, x, score):
            rows = self.blocks(self.input_norm(self.streams(x, score))).flatten(1, 2)
            into_one = rows.new_zeros(rows.size(1), dtype=torch.long)
            return torch.zeros_like(rows[:, :1]).index_add(1, into_one, rows)[:, 0] / rows.size(1)

    first, second = (
        train(motions, tmp_path / run, model=Scattering, **TINY).model.state_dict() for run in "ab"
    )
    assert_close(first, second, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["stgcn", "dgnn"])
def test_an_explainer_takes_a_clip_from_the_cpu(name):
    model, clip = MODELS[name]("ntu", 3, 5, widths=[12]).eval(), random_clip("ntu")
    expected = model(clip)
    wrapper = ExplainerWrapper(model.cuda(), clip)
    task = {"mode": "multiclass_classification", "task_level": "graph", "return_type": "raw"}
    explainer = Explainer(wrapper, GNNExplainer(epochs=2), "model", task, "object", "object")
    assert_close(explainer(wrapper.x, wrapper.edge_index).prediction.cpu(), expected)
    assert clip.x.is_cpu
