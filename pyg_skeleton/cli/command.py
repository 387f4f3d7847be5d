"""Subcommands, and the arguments and results that several of them share."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jsonargparse import ArgumentParser

from pyg_skeleton.errors import check_choice


class Command(NamedTuple):
    """A subcommand.

    Attributes:
        summary: One line of help.
        add_arguments: Adds the command's arguments to a parser.
        run: Takes the parsed arguments, and returns a result or ``None``.
        format_result: Converts the result to text.
        rewrite_token: Maps each command line token before parsing.
    """

    summary: str
    add_arguments: Callable[[ArgumentParser], None]
    run: Callable[..., dict[str, Any] | None]
    format_result: Callable[[dict[str, Any]], str]
    rewrite_token: Callable[[str], str] = str


class Group(NamedTuple):
    """Subcommands under one name. Only the selected one's parser is built, so help is fast."""

    summary: str
    commands: Mapping[str, Command | Group]

    def get_command(self, name: str) -> Command | Group:
        check_choice("command", name, self.commands)
        return self.commands[name]

    def format_help(self, prog: str) -> str:
        width = max(map(len, self.commands)) + 2
        rows = "\n".join(f"  {name:<{width}}{item.summary}" for name, item in self.commands.items())
        return f"usage: {prog} COMMAND [--help] ...\n\n{self.summary}\n\ncommands:\n{rows}"


def add_output_arguments(parser: ArgumentParser, required: bool = True) -> None:
    parser.add_argument("--out", required=required, metavar="RUN", help="The run directory.")
    parser.add_argument("--overwrite", action="store_true", help="Replace an existing run.")


def add_training_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="The random seed.")
    parser.add_argument("--logger", help="An experiment tracker: tensorboard, wandb or mlflow.")


def get_training_result(model: Any, out: str) -> dict[str, Any] | None:
    """Return the result of a training command, or ``None`` except in the main process."""
    from pyg_skeleton.training import distributed

    return {"run": out, **model.metrics} if distributed.is_main_process() else None
