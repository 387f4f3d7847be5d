"""Parsing the command line, and reporting invalid input in one line."""

import json
import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence

from jsonargparse import ArgumentError, ArgumentParser

import pyg_skeleton
from pyg_skeleton.cli import action, html_report, inference, reid, suggestion, video
from pyg_skeleton.cli.command import Command, Group
from pyg_skeleton.errors import InputError

_COMMANDS = Group(
    pyg_skeleton.__doc__,
    {
        **video.COMMANDS,
        **action.COMMANDS,
        **inference.COMMANDS,
        **suggestion.COMMANDS,
        **html_report.COMMANDS,
        "reid": reid.COMMANDS,
    },
)


def main(
    argv: Sequence[str] | None = None, before_command: Callable[[], None] = lambda: None
) -> int:
    """Run a command and return its exit status. ``before_command`` is called after parsing."""
    tokens = list(sys.argv[1:] if argv is None else argv)
    log = logging.getLogger("pyg_skeleton")
    handler = logging.StreamHandler()
    # In a distributed run, only rank 0 logs progress.
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING)
    log.addHandler(handler)
    warnings.filterwarnings("ignore", "`torch.jit.script")  # Raised inside PyG.
    try:
        _run_command(tokens, before_command)
    except BrokenPipeError:  # The reader of the output, such as `head`, has exited.
        return 141
    except (InputError, ArgumentError, OSError) as error:
        print("pyg-skeleton: error:", *str(error).split(), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("pyg-skeleton: interrupted", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
    return 0


def _attach_negative_axes(tokens: list[str]) -> list[str]:
    """Rewrite ``--up -y`` as ``--up=-y``, since the parser would take ``-y`` for a flag."""
    result: list[str] = []
    for token in tokens:
        if result[-1:] == ["--up"]:
            result[-1] += f"={token}"
        else:
            result.append(token)
    return result


def _run_command(tokens: list[str], before_command: Callable[[], None]) -> None:
    command: Command | Group = _COMMANDS
    prog = "pyg-skeleton"
    while isinstance(command, Group):
        if tokens[:1] == ["--version"]:
            return print(pyg_skeleton.__version__)
        if not tokens or tokens[0] in ("-h", "--help"):
            return print(command.format_help(prog))
        prog = f"{prog} {tokens[0]}"
        command = command.get_command(tokens.pop(0))

    parser = ArgumentParser(prog=prog, description=command.summary, exit_on_error=False)
    command.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    # Only explicit arguments are forwarded, so that the Python functions define all defaults.
    tokens = list(map(command.rewrite_token, _attach_negative_axes(tokens)))
    arguments = parser.parse_args(tokens, defaults=False).as_dict()
    as_json = arguments.pop("json", False)
    before_command()
    result = command.run(**arguments)
    if result is not None:
        print(json.dumps(result) if as_json else command.format_result(result))
