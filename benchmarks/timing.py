"""Timing side by side, on machines whose speed drifts."""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import torch

_MIN_ROUNDS = 3


def time_interleaved(calls, seconds):
    """Return the median seconds of each call. After a warm-up they alternate for about ``seconds``."""
    for call in calls:
        time_call(call)
    rounds = []
    while len(rounds) < _MIN_ROUNDS or sum(map(sum, rounds)) < seconds:
        rounds.append([time_call(call) for call in calls])
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def time_call(call):
    start = time.perf_counter()
    call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def run_in_subprocess(function, *arguments, start_method="spawn"):
    """Isolate a measurement from the heap state that the previous one left."""
    with ProcessPoolExecutor(1, multiprocessing.get_context(start_method)) as pool:
        return pool.submit(function, *arguments).result()
