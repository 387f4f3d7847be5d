"""Replacing a finished run, which stays readable until its successor is complete."""

import shutil
from pathlib import Path

from pyg_skeleton.files import RUN_CHECKPOINT, RUN_FOLDS, RUN_OUTPUTS, RUN_WEIGHTS, write_atomically

TRACKING_DIRECTORY = "tracking"


class StagingDirectory:
    """The directory in which the replacement of the run in ``run_path`` is written.

    The replacement takes effect when its weights are saved there. :meth:`commit` then copies its
    files over those of its predecessor.
    """

    def __init__(self, run_path: Path) -> None:
        self.path = run_path / ".replacement"

    @property
    def is_finished(self) -> bool:
        return (self.path / RUN_WEIGHTS).exists()

    @property
    def is_resumable(self) -> bool:
        return (self.path / RUN_CHECKPOINT).exists() and not self.is_finished

    def commit(self) -> None:
        """Moves a finished run into the run directory. It is safe to interrupt and repeat."""
        if not self.is_finished:
            return
        run_path = self.path.parent
        remove_run_outputs(run_path)
        copy_outputs(self.path, run_path, last_name=RUN_WEIGHTS)
        (self.path / RUN_CHECKPOINT).unlink(missing_ok=True)
        (self.path / RUN_WEIGHTS).unlink()
        shutil.rmtree(self.path, ignore_errors=True)


def copy_outputs(source_directory: Path, directory: Path, last_name: str) -> None:
    """Copies all files but checkpoints. ``last_name`` marks ``directory`` as finished."""
    files = filter(Path.is_file, source_directory.rglob("*"))
    for source in sorted(files, key=lambda path: path == source_directory / last_name):
        if source.name != RUN_CHECKPOINT:
            with write_atomically(directory / source.relative_to(source_directory)) as path:
                shutil.copyfile(source, path)


def remove_run_outputs(directory: Path) -> None:
    for name in (*RUN_OUTPUTS, "evaluation.png"):
        (directory / name).unlink(missing_ok=True)
    for name in (TRACKING_DIRECTORY, RUN_FOLDS):
        shutil.rmtree(directory / name, ignore_errors=True)
