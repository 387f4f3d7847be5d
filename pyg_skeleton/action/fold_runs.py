"""The runs inside a run that was trained on all its clips, each of which held out one fold."""

import copy

from pyg_skeleton.action.inference.loading import load
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.training_record import TrainingRecord
from pyg_skeleton.datasets import SkeletonDataset
from pyg_skeleton.files import RUN_FOLDS, RUN_WEIGHTS
from pyg_skeleton.training import RunDirectory

# The `split` of metrics that were measured with fold runs.
CROSS_VALIDATED = "cross-validated"


def get_fold_run(run: RunDirectory, number: int) -> RunDirectory:
    return RunDirectory(run.get_file(RUN_FOLDS) / f"fold_{number:02}")


def load_fold_runs(recognizer: Recognizer) -> list[Recognizer]:
    """Return the finished fold runs of ``recognizer``. Most runs have none."""
    paths = sorted(recognizer.run.get_file(RUN_FOLDS).glob(f"fold_*/{RUN_WEIGHTS}"))
    device = next(recognizer.model.parameters()).device if paths else None
    # A copy of the model has the right architecture even if its class is not registered.
    fold_runs = [load(path.parent, copy.deepcopy(recognizer.model), device) for path in paths]
    for fold_run in fold_runs:
        # Its own convention, from fewer clips, could reject a clip that `recognizer` was trained on.
        fold_run.create_opener = recognizer.create_opener  # type: ignore[method-assign]
    return fold_runs


def select_predictors(
    recognizer: Recognizer, fold_runs: list[Recognizer], dataset: SkeletonDataset
) -> dict[int, Recognizer]:
    """Return, by clip index, ``recognizer`` or else a fold run that was not trained on the clip."""
    predictors: dict[int, Recognizer] = {}
    # A run that is being trained has no record yet, and only its own clips are scored.
    for candidate in [recognizer, *fold_runs] if recognizer.run.finished else fold_runs:
        is_seen = TrainingRecord.from_run(candidate.run).find_seen(dataset)
        for index in range(len(dataset)):
            if not is_seen[index]:
                predictors.setdefault(index, candidate)
    return predictors
