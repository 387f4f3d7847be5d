"""Training, evaluation and prediction on synthetic motions."""

import logging
import tempfile
from typing import Any

from pyg_skeleton.action.evaluation import evaluate
from pyg_skeleton.action.inference.loading import load
from pyg_skeleton.action.training import train
from pyg_skeleton.datasets import SyntheticMotions
from pyg_skeleton.files import PathLike

log = logging.getLogger(__name__)


def run_demo(out: PathLike | None = None, overwrite: bool = False) -> dict[str, Any]:
    """Train on synthetic motions, evaluate on held-out subjects, and predict one of their clips.

    The run is saved only if ``out`` is set.
    """
    log.info("Generating synthetic motions. No real recording is used.")
    motions = SyntheticMotions()
    with tempfile.TemporaryDirectory() as temporary_directory:
        run = out or temporary_directory
        train(motions, run, overwrite=overwrite, steps=200)
        recognizer = load(run)
        metrics = evaluate(recognizer, motions)
    clip = motions.subset("test")[0]
    prediction = recognizer.predict(clip)
    example = {
        "sample_id": clip.sample_id,
        "truth": motions.class_names[int(clip.y)],
        "label": prediction.label,
        "probability": prediction.probability,
    }
    return {"synthetic": True, **metrics, "prediction": example}
