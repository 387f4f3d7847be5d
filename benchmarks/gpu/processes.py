"""One process per case. They compile at the same time, and are timed one at a time."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from threading import BrokenBarrierError

import torch

from benchmarks.gpu.commands import measure_commands
from benchmarks.gpu.steps import measure_size


def measure_case(size, barrier, lock, compiles_baseline):
    @contextmanager
    def wait_for_turn():
        barrier.wait()
        with lock:
            yield

    try:
        seconds = measure_size(size, wait_for_turn, compiles_baseline)
    except BaseException:
        barrier.abort()  # The other cases would wait forever.
        raise
    with lock:
        seconds |= measure_commands(size)
        torch.cuda.empty_cache()
    print(size, {name: round(value, 5) for name, value in seconds.items()}, file=sys.stderr)
    return seconds


def measure_cases(cases, compiles_baseline, tests):
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(cases), context) as pool:
        barrier = manager.Barrier(len(cases) + 1)
        lock = manager.Lock()
        arguments = barrier, lock, compiles_baseline
        futures = {case: pool.submit(measure_case, case, *arguments) for case in cases}
        tests.wait()
        with suppress(BrokenBarrierError):  # The failed case raises its own error below.
            barrier.wait()
        return {case: future.result() for case, future in futures.items()}
