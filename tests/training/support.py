"""A small regression problem for testing the loop, and callbacks that observe it."""

import torch
from torch.utils.data import TensorDataset

from pyg_skeleton.recipes import Schedule
from pyg_skeleton.training import Callback, Objective, RunDirectory, fit

STEPS_PER_EPOCH = 4


class LinearRegression(Objective):
    """Records the loss of every step."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.losses = []

    def draw_batches(self, batch_size):
        return torch.randperm(STEPS_PER_EPOCH * batch_size).view(-1, batch_size).tolist()

    def forward(self, batch):
        x, y = batch
        loss = (self.weight * x - y).square().mean()
        self.losses.append(loss.detach())
        return {"loss": loss}


class Interrupt(Callback):
    """Interrupts training after `epoch` epochs, and records the epochs that ended."""

    def __init__(self, epoch=None):
        self.epoch = epoch
        self.epochs = []

    def on_epoch_end(self, state):
        self.epochs.append(state.epoch)
        if state.epoch == self.epoch:
            raise KeyboardInterrupt


def fit_regression(path, objective=None, dataset=None, overwrite=False, settings=None, **options):
    objective = objective or LinearRegression()
    x = torch.linspace(-1, 1, 2 * STEPS_PER_EPOCH)
    schedule = Schedule(**{"epochs": 3, "batch_size": 2, "lr": 0.1} | (settings or {}))
    run = RunDirectory(path)
    with run.open_for_writing({"task": "action", "recipe": vars(schedule)}, overwrite):
        fit(objective, dataset or TensorDataset(x, 2 * x), schedule, run, seed=0, **options)
    return objective


def read_weights(run_directory):
    return (run_directory / "model.safetensors").read_bytes()
