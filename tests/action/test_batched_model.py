"""Prediction from pose tensors equals calling the model on a PyG batch."""

from dataclasses import dataclass

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch

from pyg_skeleton import InputError
from pyg_skeleton.action.inference.batching import BatchedModel, View
from pyg_skeleton.action.tasks import Classification
from pyg_skeleton.models import STGCN, Ensemble
from pyg_skeleton.transforms import Normalize, Pipeline, PoseTransform, Resample
from tests.support import perturb_parameters, random_clip


@dataclass
class HideSecondPerson(PoseTransform):
    def apply(self, x, score, layout):
        return x, score * (torch.arange(len(x)) != 1)[:, None, None]


class NegatedOutput(STGCN):
    def forward(self, data):
        return -super().forward(data)


class NegatedFeatures(STGCN):
    def forward_features(self, data):
        return -super().forward_features(data)


PIPELINE = Pipeline([Normalize(), HideSecondPerson(), Resample(6)])


def build_model(cls=STGCN, **arguments):
    return perturb_parameters(cls("h36m", 3, 4, widths=[6], **arguments)).eval()


def add_negating_hook(model):
    model.register_forward_hook(lambda module, inputs, output: -output)
    return model


def predict(model, clips):
    views = (View(clip, PIPELINE) for clip in clips)
    return BatchedModel(model, Classification("abcd")).predict(views)[0]


@pytest.fixture
def clips():
    """More clips than one batch holds, with different person counts and lengths."""
    return [random_clip(persons=1 + i % 3, frames=5 + i, missing=0.2) for i in range(34)]


def compute_expected(model, clips):
    with torch.no_grad():
        return model(Batch.from_data_list([PIPELINE(clip) for clip in clips])).softmax(dim=-1)


@pytest.mark.parametrize(
    "create_model",
    [
        build_model,
        lambda: build_model(person_slots=2, norm_per_slot=True),
        lambda: Ensemble([build_model(), build_model(streams="bone")]),
    ],
)
def test_builtin_models_are_predicted_without_a_batch(create_model, clips, monkeypatch):
    model = create_model()
    expected = compute_expected(model, clips)
    monkeypatch.delattr(Batch, "from_data_list")
    assert_close(predict(model, clips), expected)
    assert predict(model, []).shape == (0, 4)


@pytest.mark.parametrize(
    "create_model",
    [
        lambda: build_model(NegatedOutput),
        lambda: build_model(NegatedFeatures),
        lambda: add_negating_hook(build_model()),
        lambda: Ensemble([build_model(), add_negating_hook(build_model())]),
        lambda: add_negating_hook(Ensemble([build_model(), build_model()])),
        lambda: Ensemble([build_model(), build_model(person_slots=3)]),
    ],
)
def test_overrides_hooks_and_mixed_slots_are_respected(create_model, clips):
    model = create_model()
    assert_close(predict(model, clips), compute_expected(model, clips))


def test_too_many_persons_raise(clips):
    with pytest.raises(InputError, match="2 persons"):
        predict(build_model(person_slots=1), clips)


def test_global_hooks_are_respected(clips):
    model = build_model()

    def negate_output(module, inputs, output):
        return -output if module is model else None

    with torch.nn.modules.module.register_module_forward_hook(negate_output):
        torch.testing.assert_close(predict(model, clips), compute_expected(model, clips))
