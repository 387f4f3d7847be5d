"""The loop's metrics, checkpoints, callbacks, workers and trackers, on a regression problem."""

import csv
import multiprocessing
import os
import random
import sys

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from pyg_skeleton import InputError
from pyg_skeleton.recipes import Schedule
from pyg_skeleton.training import BatchSource, Callback, RunDirectory, distributed, loop
from pyg_skeleton.training.reproducibility import enable_determinism
from tests.training.support import STEPS_PER_EPOCH, Interrupt, LinearRegression, fit_regression


@pytest.fixture
def deferred_reads(monkeypatch):
    """Reads the metrics as rarely as on a GPU."""
    monkeypatch.setattr(loop, "_CPU_READ_INTERVAL", loop._GPU_READ_INTERVAL)


@pytest.fixture
def save_every_epoch(monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL_SECONDS", -1)


def read_log(path):
    with (path / "log.csv").open() as file:
        return list(csv.DictReader(file))


def test_learning_rate_schedules():
    cosine = Schedule(lr=1, warmup=0.2)
    rates = [loop.compute_learning_rate(cosine, step, 10) for step in (0, 1, 2, 6)]
    assert_close(rates, [0.5, 1.0, 1.0, 0.5])
    step_decay = Schedule(lr=1, warmup=0, lr_drops=[0.5, 0.8])
    rates = [loop.compute_learning_rate(step_decay, step, 10) for step in (4, 5, 8)]
    assert_close(rates, [1.0, 0.1, 0.01])


def test_log_has_epoch_means_with_few_host_reads(tmp_path, monkeypatch, deferred_reads):
    read_sizes = []
    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL_SECONDS", 10**6)
    monkeypatch.setattr(
        loop.distributed, "all_reduce_sum", lambda values: read_sizes.append(len(values)) or values
    )
    objective = fit_regression(tmp_path, settings={"epochs": 60})
    # The first and the last epoch are checkpointed.
    assert read_sizes == [4, 100, 100, 36]
    expected = torch.stack(objective.losses).view(60, STEPS_PER_EPOCH).mean(dim=1)
    rows = read_log(tmp_path)
    assert_close(torch.tensor([float(row["loss"]) for row in rows]), expected)
    assert [int(row["step"]) for row in rows] == list(range(4, 241, 4))


@pytest.mark.parametrize(("save_interval", "saved_epochs"), [(-1, 2), (10**6, 1)])
def test_deferred_read_names_the_diverged_step(
    tmp_path, monkeypatch, deferred_reads, save_interval, saved_epochs
):
    class Diverging(LinearRegression):
        def forward(self, batch):
            loss = super().forward(batch)["loss"]
            return {"loss": loss * (torch.inf if len(self.losses) == 10 else 1)}

    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL_SECONDS", save_interval)
    objective = Diverging()
    with pytest.raises(InputError, match="loss became inf at step 10;"):
        fit_regression(tmp_path, objective, settings={"epochs": 100})
    assert len(objective.losses) <= 110
    checkpoint = RunDirectory(tmp_path).load_checkpoint()
    assert len(checkpoint["history"]) == saved_epochs
    assert checkpoint["model"]["weight"].isfinite()


def test_non_finite_weights_with_a_finite_loss_are_not_checkpointed(tmp_path, save_every_epoch):
    objective = LinearRegression()
    objective.weight.register_hook(lambda grad: grad * torch.nan if objective.losses[7:] else grad)
    with pytest.raises(InputError, match="weights are not finite after step 8;"):
        fit_regression(tmp_path, objective)
    assert RunDirectory(tmp_path).load_checkpoint()["model"]["weight"].isfinite()


def test_callbacks_see_each_epoch_once_across_a_resume(tmp_path, deferred_reads):
    events = []

    class Recorder(Callback):
        def on_train_start(self, state):
            events.append(("start", state.epoch, state.num_epochs))

        def on_epoch_end(self, state):
            events.append(("epoch", state.epoch, state.history[-1]["step"]))

        def on_train_end(self, state):
            events.append(("end", state.objective.training, state.run.path))

    with pytest.raises(KeyboardInterrupt):
        fit_regression(tmp_path, callbacks=[Recorder(), Interrupt(1)])
    fit_regression(tmp_path, callbacks=[Recorder()])
    assert events == [
        ("start", 0, 3),
        ("epoch", 1, 4),
        ("start", 1, 3),
        ("epoch", 2, 8),
        ("epoch", 3, 12),
        ("end", False, tmp_path),
    ]
    assert not (tmp_path / "curves.png").exists()


def test_only_execution_settings_may_change_on_resume(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit_regression(tmp_path, callbacks=[Interrupt(1)])
    with pytest.raises(InputError, match=r"another lr;.* with --lr 0.1$"):
        fit_regression(tmp_path, settings={"lr": 0.2})
    resumed = fit_regression(tmp_path, settings={"workers": 1, "compile": False})
    assert len(resumed.losses) == 2 * STEPS_PER_EPOCH


@pytest.mark.parametrize("key", ["model", "optimizer", "history"])
@pytest.mark.parametrize("value", [None, 3, {"a": 1}])
def test_checkpoint_with_a_wrong_value_is_an_input_error(tmp_path, key, value):
    with pytest.raises(KeyboardInterrupt):
        fit_regression(tmp_path, callbacks=[Interrupt(1)])
    torch.save(RunDirectory(tmp_path).load_checkpoint() | {key: value}, tmp_path / "resume.pt")
    with pytest.raises(InputError, match=r"resume\.pt is damaged"):
        fit_regression(tmp_path)


class NoisySource(BatchSource):
    """Draws from all three global generators, and records which process planned each batch."""

    def __init__(self):
        self.process_ids = set()

    def plan(self, indices):
        x = torch.rand(len(indices)) + np.random.rand() + random.random()
        return x, torch.tensor(os.getpid())

    def assemble(self, x, process_id):
        self.process_ids.add(int(process_id))
        return x, 2 * x


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")
def test_workers_persist_and_a_resumed_run_equals_an_uninterrupted_one(tmp_path):
    source = NoisySource()
    children = set(multiprocessing.active_children())
    expected = fit_regression(tmp_path / "a", dataset=source, settings={"workers": 2})
    assert len(source.process_ids) == 2 and os.getpid() not in source.process_ids
    assert set(multiprocessing.active_children()) <= children
    options = {"dataset": source, "settings": {"workers": 1}}
    with pytest.raises(KeyboardInterrupt):
        fit_regression(tmp_path / "b", callbacks=[Interrupt(1)], **options)
    assert fit_regression(tmp_path / "b", **options).losses == expected.losses[STEPS_PER_EPOCH:]


def read_tensorboard_scalars(path, tag):
    events = EventAccumulator(str(path / "tracking/pyg_skeleton")).Reload().Scalars(tag)
    return [event.step for event in events], [event.value for event in events]


def test_tensorboard_matches_the_log_after_resume_and_overwrite(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL_SECONDS", 10**6)
    options = {"logger": "tensorboard", "validate": lambda: {"top1": 0.5}}
    with pytest.raises(KeyboardInterrupt):  # Epoch 2 is logged, but not checkpointed.
        fit_regression(tmp_path, callbacks=[Interrupt(2)], **options)
    fit_regression(tmp_path, **options)
    steps, losses = read_tensorboard_scalars(tmp_path, "loss")
    assert steps == [4, 8, 12]
    assert losses == pytest.approx([float(row["loss"]) for row in read_log(tmp_path)])
    assert read_tensorboard_scalars(tmp_path, "val_top1") == ([4, 8, 12], [0.5] * 3)

    fit_regression(tmp_path, overwrite=True, settings={"epochs": 1}, logger="tensorboard")
    assert len(list(tmp_path.glob("tracking/pyg_skeleton/events.*"))) == 1
    assert read_tensorboard_scalars(tmp_path, "loss")[0] == [4]


def test_unknown_or_missing_logger_is_an_input_error(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="unknown logger 'csv'"):
        fit_regression(tmp_path, logger="csv")
    for name in "wandb", "mlflow":
        monkeypatch.setitem(sys.modules, name, None)  # Marks the package as not installed.
        with pytest.raises(InputError, match=f"pip install {name}"):
            fit_regression(tmp_path, logger=name)


def test_determinism_is_enabled_without_memory_filling_and_restored():
    def get_flags():
        fills = torch.utils.deterministic.fill_uninitialized_memory
        return torch.are_deterministic_algorithms_enabled(), fills

    with enable_determinism(False):
        assert get_flags() == (False, True)
    with enable_determinism(True):
        assert get_flags() == (True, False)
    assert get_flags() == (False, True)


def test_the_callers_accelerator_is_independent_of_training(tmp_path):
    with distributed.isolate_accelerator_state():
        fit_regression(tmp_path / "before")
        accelerator = Accelerator(mixed_precision="bf16")
        fit_regression(tmp_path / "after")
        assert accelerator.mixed_precision == "bf16"
    assert (tmp_path / "after/log.csv").read_text() == (tmp_path / "before/log.csv").read_text()
