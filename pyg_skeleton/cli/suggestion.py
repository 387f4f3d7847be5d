"""The command that ranks what to label next."""

from typing import Any

from jsonargparse import ArgumentParser

import pyg_skeleton
from pyg_skeleton.cli.command import Command
from pyg_skeleton.cli.tables import format_records
from pyg_skeleton.recipes import Collecting


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", help="A classification run.")
    parser.add_argument("files", nargs="+", help="Unlabeled clips, or directories of them.")
    parser.add_argument("--out", help="A .csv manifest to fill in and to pass to train as --data.")
    parser.add_argument("--overwrite", action="store_true", help="Replace an existing --out.")
    parser.add_argument(
        "--data", help="The data that the run was trained on. Its labels are copied to --out."
    )
    parser.add_argument("--count", type=int, default=50, help="The number of suggestions.")
    parser.add_class_arguments(Collecting)


def _run_suggest(**arguments: Any) -> dict[str, Any]:
    return pyg_skeleton.suggest(**arguments)


def _format_result(result: dict[str, Any]) -> str:
    suggestions = result["suggestions"]
    summary = f"{len(suggestions)} of {result['candidates']} candidates"
    if result["out"]:
        summary += f". Saved {result['out']}: fill in its empty labels, and train on it"
    return "\n".join([format_records(suggestions), *result["notes"], summary])


COMMANDS = {
    "suggest": Command(
        "Rank the unlabeled clips that are most worth labeling next.",
        _add_arguments,
        _run_suggest,
        _format_result,
    )
}
