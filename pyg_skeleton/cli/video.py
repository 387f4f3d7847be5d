"""The command that extracts poses from videos."""

from typing import Any

from jsonargparse import ArgumentParser

import pyg_skeleton
from pyg_skeleton.cli.command import Command


def _add_extract_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("videos", nargs="+", help="Videos, or directories of them.")
    parser.add_argument("--out", required=True, metavar="DIR", help="The directory of pose files.")
    parser.add_argument(
        "--estimator", help="Required: vitpose, or mediapipe, which sends usage metrics to Google."
    )
    parser.add_argument(
        "--weights",
        help="For vitpose, a directory or a Hugging Face model. For mediapipe, a .task file.",
    )
    parser.add_argument(
        "--detector",
        help="A person detector: a directory or a Hugging Face model. By default, vitpose uses "
        "RT-DETR, and mediapipe finds only one person.",
    )
    parser.add_argument(
        "--sample_fps", type=float, help="Estimate about this many frames per second, not all."
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="Replace files from other videos or settings."
    )


def _run_extract(out: str, **arguments: Any) -> dict[str, Any]:
    paths = pyg_skeleton.extract_poses(output_directory=out, **arguments)
    return {"out": out, "files": list(map(str, paths))}


COMMANDS = {
    "extract": Command(
        "Estimate the poses in videos, and write pose files.",
        _add_extract_arguments,
        _run_extract,
        lambda result: f"Pose files in {result['out']}: {len(result['files'])}",
    )
}
