"""Applying the options that an ambiguity error prints, as a user who pastes them would."""

import contextlib
import io
import json
import re
import shlex

import pytest

from pyg_skeleton import InputError, info, read
from pyg_skeleton.cli.main import main

_READING = re.compile(r"for ([^;]*?), set ([^;]*?) \((--[^;]*)\)")


def get_printed_options(path, layout=None):
    """The keyword arguments of each reading, after checking that its flags are equivalent."""
    with pytest.raises(InputError) as error:
        read(path, layout)
    readings = {
        description: eval(f"dict({keywords})")
        for description, keywords, _ in _READING.findall(str(error.value))
    }
    command = ["info", str(path), "--json", *(["--layout", layout] if layout else [])]
    status, _, message = run_command(command)
    assert status == 2
    flags = {description: flags for description, _, flags in _READING.findall(message)}
    assert flags.keys() == readings.keys()
    for description, options in readings.items():
        status, output, message = run_command(command + shlex.split(flags[description]))
        assert status == 0, message
        assert output.strip() == json.dumps(info(path, **{"layout": layout} | options))
    return readings


def read_as_printed(path, layout, description):
    """Reads ``path`` with the first printed reading whose description contains ``description``."""
    readings = get_printed_options(path, layout)
    options = next(options for key, options in readings.items() if description in key)
    return read(path, **{"layout": layout} | options)


def run_command(arguments):
    """The exit status, standard output and standard error of the command line."""
    with (
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
    ):
        status = main(arguments)
    return status, stdout.getvalue(), stderr.getvalue()
