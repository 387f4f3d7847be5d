"""Collective operations for runs under ``torchrun`` or ``accelerate launch``.

Each also works in a single process.
"""

import atexit
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from accelerate import PartialState
from accelerate.state import AcceleratorState, GradientState
from accelerate.utils import broadcast_object_list, gather_object, parse_flag_from_env
from torch import Tensor
from torch.nn import Module

from pyg_skeleton.errors import InputError


def get_default_device() -> torch.device:
    """Returns a GPU if one is available, except under ``accelerate launch --cpu``."""
    device = torch.accelerator.current_accelerator(check_available=True)
    if device is None or parse_flag_from_env("ACCELERATE_USE_CPU"):
        return torch.device("cpu")
    return device


def use_cpu_backend() -> bool:
    """Returns Accelerate's ``cpu`` argument.

    It is false without a launcher, where it would group a cluster's unrelated tasks.
    """
    is_launched = "LOCAL_RANK" in os.environ or parse_flag_from_env("ACCELERATE_USE_CPU")
    return is_launched and get_default_device().type == "cpu"


@atexit.register
def _wait_for_gloo_threads() -> None:
    """Gloo's threads need the interpreter to free their last tensors, and abort during shutdown.

    They cannot be joined: they outlive ``destroy_process_group``.
    """
    if use_cpu_backend():
        time.sleep(0.2)


@contextmanager
def isolate_accelerator_state() -> Iterator[None]:
    """Gives an ``Accelerator`` in the block its own settings, which are otherwise process-wide."""
    states = [AcceleratorState._shared_state, GradientState._shared_state]
    caller_states = [dict(state) for state in states]
    for state in states:
        state.clear()
    try:
        yield
    finally:
        for state, caller_state in zip(states, caller_states, strict=True):
            state.clear()
            state.update(caller_state)


def _get_state() -> PartialState:
    return PartialState(cpu=use_cpu_backend())


def get_world_size() -> int:
    return _get_state().num_processes


def get_rank() -> int:
    return _get_state().process_index


def is_main_process() -> bool:
    return get_rank() == 0


def get_shard_indices(count: int) -> range:
    """Returns this process's shard of ``range(count)``. Shard sizes differ by at most one."""
    state = _get_state()
    start = count * state.process_index // state.num_processes
    stop = count * (state.process_index + 1) // state.num_processes
    return range(start, stop)


def run_on_main_process[T](function: Callable[[], T]) -> T:
    """Calls ``function`` on the main process, and broadcasts its result or its input error."""
    if get_world_size() == 1:
        return function()
    result = error_message = None
    try:
        result = function() if is_main_process() else None
    except (InputError, OSError) as error:
        error_message = str(error)
    result, error_message = broadcast_object_list([result, error_message])
    if error_message is not None:
        raise InputError(error_message)
    return result


def all_gather_with_grad(tensor: Tensor) -> Tensor:
    """All-gathers ``tensor`` along dimension 0 in rank order.

    The local gradient is multiplied by the world size to cancel DDP's averaging.
    """
    if get_world_size() == 1:
        return tensor
    detached = tensor.detach()
    shards = [shard.to(tensor.device) for shard in gather_object([detached.cpu()])]
    if tensor.requires_grad:
        shards[get_rank()] = detached + get_world_size() * (tensor - detached)
    return torch.cat(shards)


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """Sums ``tensor`` over all processes, in place."""
    if get_world_size() > 1:
        torch.distributed.all_reduce(tensor)
    return tensor


def broadcast_buffers(model: Module) -> None:
    """Copies the main process's batch norm statistics, which differ by shard, to all processes."""
    if get_world_size() > 1:
        for buffer in model.buffers():
            if buffer.is_floating_point():
                torch.distributed.broadcast(buffer, 0)
