"""Reading a dataset's files in parallel, with a progress bar and aggregated errors."""

import multiprocessing
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

from pyg_skeleton.data import SkeletonData
from pyg_skeleton.datasets.origins import Origin
from pyg_skeleton.datasets.samples import Sample
from pyg_skeleton.datasets.store import PackedClip, pack_clip
from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.files import READER_ERRORS

_MIN_PARALLEL_JOBS = 200
_JOBS_PER_BATCH = 16
_MAX_WORKERS = 8

Clips = Iterator[tuple[Sample, SkeletonData, Origin | None]]


class Job(NamedTuple):
    """A file or archive member. ``read`` yields its clips, and adds diagnostics to the counter."""

    name: str
    read: Callable[[Counter[str]], Clips]


class _JobResult(NamedTuple):
    clips: list[PackedClip]
    diagnostics: dict[str, int]
    error_message: str | None = None


def run_jobs(
    jobs: Sequence[Job], skip_bad: bool, diagnostics: Counter[str], can_fork: bool = True
) -> Iterator[PackedClip]:
    """Yields the clips of all jobs, then raises one :class:`InputError` for the invalid files."""
    num_workers = _get_worker_count(len(jobs)) if can_fork else 0
    loader: DataLoader[Any] = DataLoader(
        jobs,  # type: ignore[arg-type]
        batch_size=_JOBS_PER_BATCH if num_workers else 1,
        num_workers=num_workers,
        collate_fn=lambda batch: list(map(_run_job, batch)),
        worker_init_fn=exit_with_parent,
        multiprocessing_context="fork" if num_workers else None,
        generator=torch.Generator(),  # Otherwise a cache miss would advance the global RNG.
    )
    errors = []
    results = chain.from_iterable(loader)
    for result in tqdm(
        results, "Reading", len(jobs), leave=False, unit="file", delay=1, disable=None
    ):
        diagnostics.update(result.diagnostics)
        if result.error_message:
            errors.append(result.error_message)
        yield from result.clips

    all_failed = len(errors) == len(jobs)
    if all_failed and len(jobs) == 1:
        raise InputError(errors[0])
    causes = {message.rpartition(": ")[2] for message in errors}
    if all_failed and len(causes) == 1:
        raise InputError(f"failed to read all {len(jobs)} files, with the same error: {errors[0]}")
    if errors and (all_failed or not skip_bad):
        raise InputError(
            f"failed to read {len(errors)} of {len(jobs)} files; fix them or set skip_bad=True "
            f"(--skip_bad): {' | '.join(errors)}"
        )
    diagnostics.update(f"invalid file skipped: {message}" for message in errors)


def exit_with_parent(worker_id: int) -> None:
    """Makes a loader's worker exit when its parent is killed, instead of blocking on a full pipe."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def wait_for_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()


def _get_worker_count(num_jobs: int) -> int:
    # Jobs are closures, which cannot be pickled for a spawned process.
    supports_fork = multiprocessing.get_all_start_methods()[0] != "spawn"
    if (
        num_jobs < _MIN_PARALLEL_JOBS
        or not supports_fork
        or multiprocessing.current_process().daemon
    ):
        return 0
    return min(os.cpu_count() or 1, _MAX_WORKERS)


def _run_job(job: Job) -> _JobResult:
    diagnostics: Counter[str] = Counter()
    try:
        with add_error_context(job.name, *READER_ERRORS):
            clips = [
                pack_clip(clip, (*sample, origin), diagnostics)
                for sample, clip, origin in job.read(diagnostics)
            ]
            if not all(clip.entry.persons for clip in clips):
                raise InputError("no person detected in any frame")
    except InputError as error:
        return _JobResult([], {}, str(error))
    return _JobResult(clips, dict(+diagnostics))
