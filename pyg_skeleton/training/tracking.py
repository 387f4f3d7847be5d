"""Experiment tracking through Accelerate's trackers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from importlib.util import find_spec

from accelerate import Accelerator

from pyg_skeleton.errors import InputError, check_choice
from pyg_skeleton.recipes import Schedule
from pyg_skeleton.training.run import RunDirectory

# Each is also the name of its package.
LOGGERS = ("tensorboard", "wandb", "mlflow")


def check_logger(logger: str | None) -> None:
    """Raises :class:`~pyg_skeleton.InputError` if ``logger`` is unknown or not installed."""
    if logger is None:
        return
    check_choice("logger", logger, LOGGERS)
    if find_spec(logger) is None:  # Accelerate would skip the tracker silently.
        raise InputError(f"logger={logger!r} requires the {logger} package: pip install {logger}")


@contextmanager
def open_trackers(
    accelerator: Accelerator, run: RunDirectory, schedule: Schedule, step: int
) -> Iterator[None]:
    """Starts the trackers of ``accelerator`` after ``step`` completed steps, and closes them."""
    hyperparameters = {
        name: value if isinstance(value, int | float) else str(value)
        for name, value in asdict(schedule).items()
    }
    options = {
        "tensorboard": {"purge_step": step + 1},  # Hides events later than the checkpoint.
        "wandb": {"name": run.path.name, "dir": run.tracking_directory},
        "mlflow": {"run_name": run.path.name},
    }
    accelerator.init_trackers("pyg_skeleton", hyperparameters, options)
    with ExitStack() as stack:
        # `end_training` would also destroy the process group, which evaluation still needs.
        for tracker in accelerator.trackers:
            stack.callback(tracker.finish)
        yield
