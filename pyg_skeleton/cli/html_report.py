"""The command that writes an HTML report."""

from typing import Any

from jsonargparse import ArgumentParser

import pyg_skeleton
from pyg_skeleton.cli.action import add_dataset_options
from pyg_skeleton.cli.command import Command


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="The directory of a run or of a cross-validation.")
    parser.add_argument("--data", required=True, help="The labeled data, as for evaluate.")
    parser.add_argument(
        "--out", required=True, help="The .html file. Videos below its directory are linked."
    )
    parser.add_argument("--split", help="train, val, test or all. By default, the held-out data.")
    parser.add_argument(
        "--timeline", action="store_true", help="Show a manifest's whole recordings, not its clips."
    )
    add_dataset_options(parser)


def _run_report(**arguments: Any) -> dict[str, Any]:
    return pyg_skeleton.write_report(**arguments)


def _format_result(result: dict[str, Any]) -> str:
    videos = f", linked videos: {result['videos']}" if result["videos"] else ""
    summary = f"Saved {result['out']} ({result['bytes'] / 1e6:.1f} MB{videos})"
    return "\n".join([*result["notes"], summary])


COMMANDS = {
    "report": Command(
        "Write an HTML file with the metrics, in which errors can be played.",
        _add_arguments,
        _run_report,
        _format_result,
    )
}
