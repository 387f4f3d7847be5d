"""Seeding and deterministic algorithms."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.utils.deterministic

from pyg_skeleton.errors import InputError


def derive_seed(seed: int, *keys: int) -> int:
    """Returns an independent 32-bit seed for each combination of ``seed`` and ``keys``."""
    if seed < 0:
        raise InputError(f"seed must not be negative, got {seed}")
    return int(np.random.SeedSequence([1 + len(keys), seed, *keys]).generate_state(1)[0])


@contextmanager
def fork_seeded_rng(seed: int, *keys: int) -> Iterator[None]:
    """Seeds PyTorch from ``seed`` and ``keys`` inside the block, then restores its generators."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(derive_seed(seed, *keys))
        yield


@contextmanager
def enable_determinism(enabled: bool) -> Iterator[None]:
    """Selects deterministic algorithms inside the block, if ``enabled``."""
    flags: Any = torch.utils.deterministic  # Its properties are added at run time.
    previous_mode = torch.get_deterministic_debug_mode()
    previous_fill = flags.fill_uninitialized_memory
    if enabled:
        # An op without a deterministic kernel warns, unless the caller has asked for errors.
        torch.set_deterministic_debug_mode(max(previous_mode, 1))
        # Filling costs one kernel for every allocated tensor.
        flags.fill_uninitialized_memory = False
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(previous_mode)
        flags.fill_uninitialized_memory = previous_fill
