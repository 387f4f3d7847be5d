"""The commands that create and evaluate skeleton runs. PyG's slow import is deferred."""

import os
import re
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser

import pyg_skeleton
from pyg_skeleton.cli import report
from pyg_skeleton.cli.command import (
    Command,
    add_output_arguments,
    add_training_arguments,
    get_training_result,
)
from pyg_skeleton.cli.cross_validation_report import format_cross_validation
from pyg_skeleton.recipes import Collecting, Recipe, recipe_names
from pyg_skeleton.recipes.parse import NETWORK_FIELDS


def add_dataset_options(parser: ArgumentParser) -> None:
    parser.add_argument("--root", metavar="DIR", help="The directory of a named dataset's files.")
    parser.add_argument("--protocol", help="The dataset's split protocol or fold.")
    parser.add_class_arguments(Collecting)


def _add_data_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        required=True,
        help="Class directories, a manifest, BORIS or ELAN annotations, a table with a label "
        "column, a pickle, or nw-ucla, utd-mhad, sbu, ntu60, ntu120 or kinetics.",
    )
    parser.add_argument("--val", type=float, help="The fraction of training clips to hold out.")
    add_dataset_options(parser)


def _add_train_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--split",
        help="all to train on all the data without a test split, or train. By default, train; but "
        "a dataset with few examples and no splits is trained on entirely, and cross-validated.",
    )
    _add_run_arguments(parser)


def _add_run_arguments(parser: ArgumentParser) -> None:
    _add_data_arguments(parser)
    add_output_arguments(parser)
    parser.add_argument("--layout", help="A name or file, if the clips do not determine it.")
    parser.add_argument("--recipe", help=f"A YAML file, or one of {', '.join(recipe_names())}.")
    parser.add_argument("--init", metavar="RUN", help="A run to fine-tune.")
    parser.add_argument(
        "--task", help="classification (the default), multilabel, regression or segmentation."
    )
    parser.add_argument(
        "--causal",
        action="store_true",
        help="Segmentation: read no future frame, so that a stream is incremental.",
    )
    parser.add_argument(
        "--sparse_labels",
        action="store_true",
        help="Segmentation: ignore unannotated frames, which are otherwise background.",
    )
    parser.add_argument(
        "--smoothing",
        type=float,
        help="Segmentation: the standard deviation, in frames, of a timeline's filter.",
    )
    add_training_arguments(parser)
    parser.add_class_arguments(Recipe)


def _rewrite_network_flag(token: str) -> str:
    """Rewrite a model-specific ``--network.NAME`` as ``--network.extra.NAME``."""
    match = re.match(r"--network\.(\w+)", token)
    if match and match[1] not in NETWORK_FIELDS:
        return token.replace("--network.", "--network.extra.", 1)
    return token


def _run_train(**arguments: Any) -> dict[str, Any] | None:
    return get_training_result(pyg_skeleton.train(**arguments), arguments["out"])


def _add_cross_validation_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--folds",
        help="subject (the default) or recording to hold out one at a time, or a number of folds.",
    )
    parser.add_argument("--split", help="Use only train, val or test. By default, all the data.")
    _add_run_arguments(parser)


def _run_cross_validation(**arguments: Any) -> dict[str, Any] | None:
    from pyg_skeleton.training import distributed

    result = pyg_skeleton.cross_validate(**arguments)
    return {"out": arguments["out"], **result} if distributed.is_main_process() else None


def _add_evaluate_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", help="A run directory, or several to fuse.")
    _add_data_arguments(parser)
    parser.add_argument(
        "--timeline", action="store_true", help="Evaluate detection on a manifest's recordings."
    )
    parser.add_argument(
        "--plot",
        help="An image file for the plot of the metrics. By default, evaluation.png in the run.",
    )
    parser.add_argument(
        "--views", type=int, help="The number of temporal crops to average. By default, the run's."
    )
    parser.add_argument(
        "--weights", type=list[float], help="The weight of each run, such as '[2, 2, 1, 1]'."
    )
    parser.add_argument("--fusion", help="Average the runs' probabilities (the default) or logits.")
    parser.add_argument("--split", help="train, val, test or all. By default, held-out clips.")


def _run_evaluate(**arguments: Any) -> dict[str, Any]:
    run_directory = Path(arguments["runs"][0])
    if len(arguments["runs"]) == 1 and os.access(run_directory, os.W_OK):
        arguments.setdefault("plot", run_directory / "evaluation.png")
    return pyg_skeleton.evaluate(**arguments)


def _add_import_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="From ST-GCN, 2s-AGCN, CTR-GCN, pyskl or MMAction2.")
    add_output_arguments(parser)
    parser.add_argument("--layout", help="By default, inferred from the number of joints.")
    parser.add_argument("--class_names", metavar="FILE", help="A text file with one name per line.")
    parser.add_argument(
        "--stream", default="joint", help="joint, bone, joint_motion or bone_motion."
    )
    parser.add_argument("--persons", type=int, help="The number of persons inputs were padded to.")
    parser.add_argument("--frames", type=int, help="The number of input frames.")
    parser.add_argument("--image_size", type=int, nargs=2, help="Width and height, for 2-D clips.")
    parser.add_argument("--graph", help="importance or offset, if pyskl's matrix is ambiguous.")


def _run_import(**arguments: Any) -> dict[str, Any]:
    config = pyg_skeleton.import_checkpoint(**arguments).config
    return {
        "run": arguments["out"],
        "layout": config["layout"]["name"],
        "model": config["model"]["name"],
        "classes": len(config["class_names"]),
        **config["source"],
    }


def _add_info_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", help="A recording, or anything that train accepts as --data.")
    parser.add_argument("--layout", help="A name or file, if the files do not determine it.")
    add_dataset_options(parser)


def _run_info(**arguments: Any) -> dict[str, Any]:
    return pyg_skeleton.info(**arguments)


def _run_demo(**arguments: Any) -> dict[str, Any]:
    from pyg_skeleton.action.demo import run_demo

    return run_demo(**arguments)


COMMANDS = {
    "demo": Command(
        "Train, evaluate and predict on synthetic motions.",
        lambda parser: add_output_arguments(parser, required=False),
        _run_demo,
        report.format_demo,
    ),
    "info": Command(
        "Summarize a recording or a dataset.", _add_info_arguments, _run_info, report.format_info
    ),
    "train": Command(
        "Train a model, or resume a run.",
        _add_train_arguments,
        _run_train,
        report.format_training,
        _rewrite_network_flag,
    ),
    "cross-validate": Command(
        "Train and score one run per subject, recording or fold.",
        _add_cross_validation_arguments,
        _run_cross_validation,
        format_cross_validation,
        _rewrite_network_flag,
    ),
    "evaluate": Command(
        "Evaluate a run, or several fused.",
        _add_evaluate_arguments,
        _run_evaluate,
        report.format_evaluation,
    ),
    "import": Command(
        "Convert an upstream checkpoint into a run.",
        _add_import_arguments,
        _run_import,
        report.format_import,
    ),
}
