"""Every model against a dense implementation that shares no code with it."""

import pytest
import torch
from torch.testing import assert_close

from benchmarks.model_pairs import PUBLISHED_MODELS, build_model_pair
from pyg_skeleton import get_layout
from tests.support import build_batch_from_dense


@pytest.mark.parametrize("name", PUBLISHED_MODELS)
@pytest.mark.parametrize(
    ("widths", "clips", "frames"),
    [((16, 16, 32), 2, 9), ((64, 128, 128), 9, 45), ((64, 128), 1, 131)],
)
def test_inference_and_a_training_step_agree(name, widths, clips, frames):
    layout, x = get_layout("ntu"), torch.randn(clips, 3, frames, 25, 2)
    dense, ours = build_model_pair(name, layout, widths)
    outputs = []
    for model, inputs in (dense, x), (ours, build_batch_from_dense(x, layout)):
        with torch.no_grad():
            before = model(inputs)
        during = model.train()(inputs)
        during.logsumexp(dim=1).mean().backward()
        torch.optim.SGD(model.parameters(), lr=1).step()
        after = model(inputs).detach()
        with torch.no_grad():
            outputs.append((before, during, after, model.eval()(inputs)))
    assert (outputs[0][1] - outputs[0][2]).abs().max() > 0.02
    assert_close(*outputs, atol=2e-4, rtol=1e-4)
