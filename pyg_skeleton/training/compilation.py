"""Whether a run uses ``torch.compile``."""

import logging
from functools import cache

import torch
from torch.nn import Module

from pyg_skeleton.recipes import Schedule

log = logging.getLogger(__name__)

# Samples times parameters. A measured time would let one seed give different weights.
_MIN_AUTO_WORK = 10**13


def should_compile(schedule: Schedule, model: Module, step_count: int, is_single_gpu: bool) -> bool:
    """Resolve ``schedule.compile``. ``auto`` compiles GPU runs that are long enough to repay it."""
    if schedule.compile != "auto":
        return schedule.compile
    parameter_count = sum(parameter.numel() for parameter in model.parameters())
    return is_single_gpu and step_count * schedule.batch_size * parameter_count >= _MIN_AUTO_WORK


@cache
def can_compile(device: torch.device) -> bool:
    """Compile a trivial function, to find a missing compiler before the model's state changes."""
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.zeros(2, device=device))
    except torch._dynamo.exc.TorchDynamoException as error:
        log.warning(
            "torch.compile failed, so training runs eagerly: %s", str(error).splitlines()[0]
        )
        return False
    return True
