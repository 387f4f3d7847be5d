"""Executing a training plan."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.training_plan import TrainingPlan, TrainingRequest
from pyg_skeleton.training import Callback, PlotCurves, fit, summarize_metrics


def run_training(
    request: TrainingRequest,
    plan: TrainingPlan,
    callbacks: Sequence[Callback],
    logger: str | None,
    plot_curves: bool = True,
) -> Recognizer:
    """Train the model of ``plan``, evaluate it, and save the run."""
    run = request.run
    recognizer = plan.recognizer

    def validate() -> dict[str, float]:
        name = recognizer.task.primary_metric
        return {name: plan.evaluators["val"]()[name] or 0.0}

    with run.open_for_writing(recognizer.config, request.overwrite):
        fit(
            plan.objective,
            plan.batches,
            plan.schedule,
            run,
            request.seed,
            validate if "val" in plan.evaluators else None,
            callbacks=[PlotCurves(), *callbacks] if plot_curves else callbacks,
            logger=logger,
        )
        metrics = summarize_metrics({name: compute() for name, compute in plan.evaluators.items()})
        recognizer.calibration = plan.finalize(metrics)
        run.finish(
            recognizer.model,
            metrics=metrics,
            calibration=recognizer.calibration,
            trained_on=plan.trained_on.to_dict(),
        )
    return recognizer


def copy_request(request: TrainingRequest) -> TrainingRequest:
    """Return a request with its own modules, so that no run starts from another's weights."""
    return replace(
        request, model=copy.deepcopy(request.model), source=copy.deepcopy(request.source)
    )
