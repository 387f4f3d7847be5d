"""One optimizer step, compiled and replayed as a CUDA graph where that is faster."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.nn import Module

from pyg_skeleton.nn.ops.cuda.runtime import IS_EXPERIMENTAL_ENABLED
from pyg_skeleton.nn.ops.snapshot import ModuleSnapshot, is_replayable
from pyg_skeleton.recipes import Schedule
from pyg_skeleton.training.compilation import can_compile, should_compile
from pyg_skeleton.training.cuda_graphs import (
    GraphCache,
    send_to_device,
)
from pyg_skeleton.training.objective import Objective

log = logging.getLogger(__name__)


class TrainingStep:
    """Batch assembly, the forward and backward passes, and the optimizer update.

    Args:
        objective: The objective, already on ``accelerator.device``.
        schedule: The optimizer's settings, the precision and ``compile``.
        accelerator: Wraps the objective for distributed training.
        assemble: Builds the objective's batch from the input tensors, on the device.
        step_count: The number of steps in the whole run.
        capturable: Whether ``assemble`` can be captured in a CUDA graph. (default: ``False``)
    """

    def __init__(
        self,
        objective: Objective,
        schedule: Schedule,
        accelerator: Accelerator,
        assemble: Callable[..., Any],
        step_count: int,
        capturable: bool = False,
    ) -> None:
        self.objective = objective
        self.accelerator = accelerator
        self.assemble = assemble
        self.device = accelerator.device
        self.bfloat16 = uses_bfloat16(schedule.precision, self.device)
        is_single_gpu = self.device.type == "cuda" and accelerator.num_processes == 1
        is_single_gpu &= IS_EXPERIMENTAL_ENABLED
        self.capturable = capturable and is_single_gpu
        self.graphs: GraphCache | None = None
        self._snapshot: ModuleSnapshot | None = None

        # A graph reads the learning rate from device memory.
        self._lr = torch.tensor(schedule.lr, device=self.device) if self.capturable else None
        optimizer = build_optimizer(objective, schedule, self.capturable)
        self.module, self.optimizer = accelerator.prepare(objective, optimizer)
        if should_compile(schedule, objective, step_count, is_single_gpu) and can_compile(
            self.device
        ):
            log.info("Compiling the model; set compile=False to skip that")
            self.module = torch.compile(self.module)

    def start_epoch(self) -> None:
        """Discard the graphs if the objective has changed, for example by unfreezing a layer."""
        if self.capturable and not (self._snapshot and self._snapshot.is_current()):
            self._snapshot = ModuleSnapshot(self.objective)
            self.graphs = GraphCache(self.device) if is_replayable(self.objective) else None

    def __call__(self, inputs: Sequence[Tensor], lr: float, fraction: float) -> dict[str, Tensor]:
        """Train on ``inputs``, the CPU tensors of this process's ``fraction`` of a batch.

        Returns:
            The objective's metrics as float32 scalars on the device, valid until the next call.
        """
        if self._lr is not None:
            self._lr.fill_(lr)
        self.optimizer.param_groups[0]["lr"] = lr if self._lr is None else self._lr
        train_batch = partial(self._train_batch, fraction)
        if self.graphs is not None:
            return self.graphs.run(train_batch, inputs, key=fraction)
        return train_batch(*(send_to_device(tensor, self.device) for tensor in inputs))

    def state_dict(self) -> dict[str, Any]:
        """Return the optimizer state, as ``resume.pt`` stores it."""
        return self.optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load the state but keep this optimizer's options, which depend on the device."""
        (options,) = self.optimizer.state_dict()["param_groups"]
        (saved_options,) = state["param_groups"]
        groups = [options | {"params": saved_options["params"]}]
        self.optimizer.load_state_dict(state | {"param_groups": groups})
        _initialize_momentum(self.optimizer)

    def _train_batch(self, fraction: float, *inputs: Tensor) -> dict[str, Tensor]:
        batch = self.assemble(*inputs)
        self.optimizer.zero_grad()
        # Accelerate's autocast would stay on the model during evaluation.
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            metrics = self.module(batch)
        self.accelerator.backward(metrics["loss"] * self.objective.get_loss_scale(fraction))
        self.optimizer.step()
        return {name: value.detach().float() for name, value in metrics.items()}


def build_optimizer(
    model: Module, schedule: Schedule, capturable: bool = False
) -> torch.optim.Optimizer:
    """A ``capturable`` optimizer takes its learning rate as a tensor on the device."""
    options: dict[str, Any] = {"lr": schedule.lr, "weight_decay": schedule.weight_decay}
    if schedule.optimizer == "adamw":
        return torch.optim.AdamW(model.parameters(), fused=True, capturable=capturable, **options)
    fused = capturable or None
    optimizer = torch.optim.SGD(
        model.parameters(), momentum=0.9, nesterov=True, fused=fused, **options
    )
    _initialize_momentum(optimizer)
    return optimizer


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    """Resolve ``precision``. ``auto`` selects bfloat16 where ``device`` supports it natively."""
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _initialize_momentum(optimizer: torch.optim.Optimizer) -> None:
    """Fused SGD fails when only some parameters have a buffer, as after unfreezing a layer."""
    (group,) = optimizer.param_groups
    if group["fused"] and "momentum" in group:
        for parameter in group["params"]:
            optimizer.state[parameter].setdefault("momentum_buffer", torch.zeros_like(parameter))
