"""Training, evaluation, inference and export use only the task's definitions."""

import onnxruntime
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot
from torch.testing import assert_close
from torch_geometric.data import Batch

from pyg_skeleton import Recipe, evaluate, export, load, train
from pyg_skeleton.action.objective import TaskObjective
from pyg_skeleton.action.tasks import TASKS, Classification
from pyg_skeleton.models import STGCN, Ensemble
from pyg_skeleton.training import Callback
from tests.support import TINY, random_clip


class OneVsRest(Classification):
    """Independent sigmoids, so that a softmax outside the task would change the results."""

    name = "one_vs_rest"
    prediction_name = "sigmoids"
    primary_metric = "mean_score"

    def compute_loss(self, outputs, targets, recipe):
        return binary_cross_entropy_with_logits(outputs, one_hot(targets, self.num_outputs).float())

    def create_label_adaptation(self):
        return None

    def activate(self, outputs):
        return outputs.sigmoid()

    def fuse(self, member_outputs):
        return member_outputs.sigmoid().mean(dim=0).logit()

    def compute_metrics(self, predictions, targets):
        return {"mean_score": predictions.mean().item()}


def test_another_task_determines_loss_activation_fusion_and_metrics(motions, tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, OneVsRest.name, OneVsRest)
    train(
        motions, tmp_path / "run", task=OneVsRest.name, ensemble=["joint", "bone"], val=0.2, **TINY
    )
    recognizer = load(tmp_path / "run", device="cpu")
    clips = motions.subset("test")
    batch = Batch.from_data_list([recognizer.preprocess(clip) for clip in clips])
    expected = sum(member(batch).sigmoid() for member in recognizer.model.members).detach() / 2

    assert_close(recognizer.probabilities(clips), expected)
    assert evaluate(recognizer, motions)["mean_score"] == pytest.approx(
        float(expected.mean()), abs=1e-5
    )
    assert "val_mean_score" in (tmp_path / "run/log.csv").read_text()

    export(recognizer, tmp_path / "model.onnx")
    x, score = clips[0].poses()
    inputs = {"keypoints": x[None].numpy(), "score": score[None].numpy()}
    [actual] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["sigmoids"], inputs)
    assert_close(torch.from_numpy(actual), expected[:1], atol=1e-4, rtol=0)


@pytest.mark.parametrize("task_class", [Classification, OneVsRest])
def test_objective_sums_the_task_loss_over_ensemble_members(task_class):
    members = [STGCN("h36m", 3, 3, widths=[4]) for _ in range(2)]
    batch = Batch.from_data_list([random_clip(y=label) for label in (0, 2, 1, 2)])
    objective = TaskObjective(
        Ensemble(members), batch.y, Recipe(label_smoothing=0.3), task_class("abc")
    )
    logits = torch.stack([member(batch) for member in members])
    is_target = one_hot(batch.y, 3)
    if task_class is Classification:
        losses = -((0.7 * is_target + 0.1) * logits.log_softmax(dim=-1)).sum(dim=-1)
    else:
        losses = -(logits * (2 * is_target - 1)).sigmoid().log().mean(dim=-1)
    assert_close(objective(batch)["loss"], losses.mean(dim=1).sum())


def test_objective_forward_does_not_read_tensor_values():
    """Fake tensors have no values, so any read by the host raises."""
    task = Classification("abc")
    model = torch.nn.Identity()
    model.forward = lambda batch: batch.x
    objective = TaskObjective(
        model, torch.arange(3), Recipe(), task, task.create_label_adaptation()
    )
    batch = Batch(
        x=torch.randn(3, 3), y=torch.arange(3), is_rotated=torch.ones(3, dtype=torch.bool)
    )
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        values = objective(batch.apply(mode.from_tensor))
    assert {name: value.shape for name, value in values.items()} == {"loss": (), "top1": ()}


def test_train_notifies_modules_and_callbacks_of_each_epoch(motions, tmp_path):
    events = []

    class ScheduledModel(STGCN):
        def start_epoch(self, epoch, epochs, freeze_fraction):
            events.append(("start", epoch, epochs, freeze_fraction))

    class RecordEpochs(Callback):
        def on_epoch_end(self, state):
            events.append(("end", state.epoch))

    callbacks = [RecordEpochs()]
    train(motions, tmp_path, model=ScheduledModel, freeze_graph=0.5, callbacks=callbacks, **TINY)
    assert events == [("start", 0, 2, 0.5), ("end", 1), ("start", 1, 2, 0.5), ("end", 2)]
    assert (tmp_path / "curves.png").exists()
