"""The training loop, its callbacks, and the run directory that it writes."""

from pyg_skeleton.training.callbacks import Callback, PlotCurves, TrainingState
from pyg_skeleton.training.loading import BatchSource
from pyg_skeleton.training.loop import fit
from pyg_skeleton.training.objective import Objective
from pyg_skeleton.training.reproducibility import fork_seeded_rng
from pyg_skeleton.training.run import FORMAT_VERSION, RunDirectory, summarize_metrics
from pyg_skeleton.training.tracking import check_logger

__all__ = [
    "FORMAT_VERSION",
    "BatchSource",
    "Callback",
    "Objective",
    "PlotCurves",
    "RunDirectory",
    "TrainingState",
    "check_logger",
    "fit",
    "fork_seeded_rng",
    "summarize_metrics",
]
