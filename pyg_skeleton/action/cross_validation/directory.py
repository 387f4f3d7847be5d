"""The output directory of a cross-validation: its settings, its folds' runs and its results."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from pyg_skeleton.errors import InputError
from pyg_skeleton.files import (
    CROSS_VALIDATION_TASK,
    RUN_CHECKPOINT,
    RUN_CONFIG,
    RUN_WEIGHTS,
    PathLike,
    is_run_directory,
    list_visible_files,
    write_json,
)
from pyg_skeleton.training import RunDirectory, distributed
from pyg_skeleton.training.run import FORMAT_VERSION
from pyg_skeleton.training.staging import StagingDirectory, copy_outputs, remove_run_outputs

# It is written last, and marks the cross-validation as finished.
METRICS_FILE = "metrics.json"

_RESULT_FILES = (
    METRICS_FILE,
    "scores.csv",
    "scores.png",
    "predictions.csv",
    "predictions.png",
    "bouts.csv",
    "summary.csv",
)
_FOLD_NAME = re.compile(r"fold_\d+")


class CrossValidationDirectory:
    """The files of one cross-validation. Only the main process of a distributed run writes them.

    Attributes:
        output_path: Where new files are written. A finished cross-validation stays in ``path``
            until its replacement is complete.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self._staging_path = StagingDirectory(self.path).path
        is_finished = any((p / METRICS_FILE).exists() for p in (self.path, self._staging_path))
        self.output_path = self._staging_path if is_finished else self.path

    def get_fold_run(self, number: int) -> RunDirectory:
        # Subjects' names may be any text, so they are never part of a path.
        return RunDirectory(self.output_path / f"fold_{number:02}")

    def check_writable(self, overwrite: bool) -> None:
        is_cross_validation = is_run_directory(self.path, [CROSS_VALIDATION_TASK])
        if self.path.is_file() or (list_visible_files(self.path) and not is_cross_validation):
            raise InputError(
                f"{self.path} contains something other than a cross-validation; "
                "choose another out (--out)"
            )
        if (self.path / METRICS_FILE).exists() and not overwrite:
            raise InputError(
                f"{self.path} contains a finished cross-validation; choose another out (--out), "
                "or set overwrite=True (--overwrite)"
            )

    @contextmanager
    def open_for_writing(self, config: Mapping[str, Any], overwrite: bool) -> Iterator[None]:
        """Lock the directory. Unfinished folds are kept if they have the same ``config``."""
        config = {"format_version": FORMAT_VERSION, **config, "task": CROSS_VALIDATION_TASK}
        config = json.loads(json.dumps(config))
        with ExitStack() as stack:
            distributed.run_on_main_process(lambda: self._initialize(config, overwrite, stack))
            yield
            distributed.run_on_main_process(self._commit_replacement)

    def _initialize(self, config: Mapping[str, Any], overwrite: bool, stack: ExitStack) -> None:
        run = RunDirectory(self.path)
        stack.enter_context(run.acquire_lock())
        self._commit_replacement()
        self.check_writable(overwrite)
        path = self.output_path
        if any(file.name in (RUN_WEIGHTS, RUN_CHECKPOINT) for file in path.glob("fold_*/*")):
            # The command that started a replacement had overwrite=True, and repeating it resumes.
            with suppress(InputError) if overwrite else nullcontext():
                run.check_resumable(path / RUN_CONFIG, config)
                if path == self._staging_path or not overwrite:
                    return
        path.mkdir(exist_ok=True)
        _remove_outputs(path)
        write_json(path / RUN_CONFIG, config)

    def _commit_replacement(self) -> None:
        """Copy a finished replacement over its predecessor. It is safe to interrupt and repeat."""
        if (self._staging_path / METRICS_FILE).exists():
            _remove_outputs(self.path)
            copy_outputs(self._staging_path, self.path, last_name=METRICS_FILE)
            (self._staging_path / METRICS_FILE).unlink()
            shutil.rmtree(self._staging_path, ignore_errors=True)


def _remove_outputs(directory: Path) -> None:
    """Delete what a cross-validation wrote, and no other file."""
    for name in _RESULT_FILES:
        (directory / name).unlink(missing_ok=True)
    for path in list(directory.iterdir()):
        if _FOLD_NAME.fullmatch(path.name) and is_run_directory(path):
            shutil.rmtree(StagingDirectory(path).path, ignore_errors=True)
            remove_run_outputs(path)
            # With a user's files, the directory must remain a run, or training would refuse it.
            if {file.name for file in path.iterdir()} <= {RUN_CONFIG, ".lock"}:
                shutil.rmtree(path)
