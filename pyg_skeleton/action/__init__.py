"""End-to-end action recognition: train, load, predict and evaluate."""

from pyg_skeleton.action.cross_validation.run import cross_validate
from pyg_skeleton.action.evaluation import evaluate
from pyg_skeleton.action.file_prediction import predict_files
from pyg_skeleton.action.inference.attribution import ExplainerWrapper, Explanation, explain
from pyg_skeleton.action.inference.events import Event
from pyg_skeleton.action.inference.frames import FramePredictions
from pyg_skeleton.action.inference.loading import load
from pyg_skeleton.action.inference.online import Stream
from pyg_skeleton.action.inference.prediction import (
    MultilabelPrediction,
    Prediction,
    RegressionPrediction,
)
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.inference.timeline import Segment
from pyg_skeleton.action.interop.importing import import_checkpoint
from pyg_skeleton.action.interop.onnx_export import export
from pyg_skeleton.action.report.run import write_report
from pyg_skeleton.action.scoring.bouts import list_bouts, summarize_bouts
from pyg_skeleton.action.scoring.repetitions import count_repetitions
from pyg_skeleton.action.suggestion.run import suggest
from pyg_skeleton.action.training import train

__all__ = [
    "Event",
    "ExplainerWrapper",
    "Explanation",
    "FramePredictions",
    "MultilabelPrediction",
    "Prediction",
    "Recognizer",
    "RegressionPrediction",
    "Segment",
    "Stream",
    "count_repetitions",
    "cross_validate",
    "evaluate",
    "explain",
    "export",
    "import_checkpoint",
    "list_bouts",
    "load",
    "predict_files",
    "suggest",
    "summarize_bouts",
    "train",
    "write_report",
]
