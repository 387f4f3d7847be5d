"""Loading a finished run."""

import torch

from pyg_skeleton.action.inference.frame_recognizer import FrameRecognizer
from pyg_skeleton.action.inference.recognizer import Recognizer
from pyg_skeleton.action.model_factory import ModelLike, build_model
from pyg_skeleton.action.tasks import create_task
from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.files import PathLike
from pyg_skeleton.layout import Layout
from pyg_skeleton.models.registry import CUSTOM_MODEL_NAME
from pyg_skeleton.training import RunDirectory, distributed


def load(
    run: PathLike, model: ModelLike | None = None, device: str | torch.device | None = None
) -> Recognizer:
    """Load a finished run. No code from the run directory is executed.

    Args:
        run: The directory that :func:`train` wrote.
        model: For a model that is not registered, the ``model`` that was passed to :func:`train`.
            (default: ``None``, the registered model that the run names)
        device: The device of the model. (default: ``None``, a GPU if there is one)
    """
    directory = RunDirectory(run)
    config = directory.read_config("action")
    with directory.limit_parameter_memory():
        model_config = config["model"]
        if model is None and model_config["name"] == CUSTOM_MODEL_NAME:
            raise InputError("the model is not registered; in Python, call load(run, model=...)")
        task = create_task(config)
        network = build_model(
            model_config["name"] if model is None else model,
            Layout.from_dict(config["layout"]),
            model_config["num_coords"],
            task,
            model_config["members"],
            model_config.get("ensemble"),
        )
        recognizer_class = FrameRecognizer if task.is_per_frame else Recognizer
        recognizer = recognizer_class(network, config, directory)
    directory.load_weights(network)
    calibration_path = directory.get_file("calibration.json")
    if calibration_path.exists():
        with add_error_context(calibration_path, TypeError, ValueError):
            recognizer.calibration = directory.read_json(calibration_path.name)
    network.to(device or distributed.get_default_device()).eval()
    return recognizer
