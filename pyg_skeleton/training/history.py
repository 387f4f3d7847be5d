"""Per-epoch metrics, collected without synchronizing with the device on every step."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_skeleton.errors import InputError
from pyg_skeleton.training import distributed

Row = dict[str, float]

DIVERGENCE_REMEDY = "lower lr (--lr) or normalize the data"


class _PendingStep(NamedTuple):
    names: list[str]
    values: Tensor
    lr: float
    fraction: float


class MetricHistory:
    """Buffers each step's metrics on the device, and averages them into one row per epoch.

    Args:
        rows: The rows of the epochs that a checkpoint has completed.
        steps_per_epoch: The number of steps in a row.
        read_interval: The maximum number of buffered steps.
        on_row: Called with each new row.
    """

    def __init__(
        self,
        rows: list[Row],
        steps_per_epoch: int,
        read_interval: int,
        on_row: Callable[[Row], object],
    ) -> None:
        self._rows = rows
        self._steps_per_epoch = steps_per_epoch
        self._read_interval = read_interval
        self._on_row = on_row
        self._step = len(rows) * steps_per_epoch
        self._pending: list[_PendingStep] = []
        self._means: Row = defaultdict(float)

    def record_step(self, metrics: Mapping[str, Tensor], lr: float, fraction: float) -> None:
        """Buffers the metrics of this process's ``fraction`` of a batch, with one kernel."""
        values = torch.stack(list(metrics.values()))
        self._pending.append(_PendingStep(list(metrics), values, lr, fraction))
        if len(self._pending) >= self._read_interval:
            self.read_rows()

    def read_rows(self) -> list[Row]:
        """Reads the buffered steps in one transfer, and returns the rows of all completed epochs.

        Raises:
            InputError: If the loss of a buffered step is not finite.
        """
        if not self._pending:
            return self._rows
        pending = self._pending
        self._pending = []
        values = torch.stack([step.values for step in pending])
        fractions = values.new_tensor([[step.fraction] for step in pending])
        batch_values = distributed.all_reduce_sum(values * fractions).tolist()
        for step, step_values in zip(pending, batch_values, strict=True):
            self._accumulate_step(dict(zip(step.names, step_values, strict=True)), step.lr)
        return self._rows

    def _accumulate_step(self, metrics: Row, lr: float) -> None:
        self._step += 1
        if not math.isfinite(metrics["loss"]):
            raise InputError(
                f"the loss became {metrics['loss']} at step {self._step}; {DIVERGENCE_REMEDY}"
            )
        for name, value in metrics.items():
            self._means[name] += value / self._steps_per_epoch
        if self._step % self._steps_per_epoch == 0:
            row = {"epoch": len(self._rows) + 1, "step": self._step, "lr": lr, **self._means}
            self._means.clear()
            self._rows.append(row)
            self._on_row(row)
