"""Starting and ending the process of a command quickly. ``main`` alone changes no global state."""

import atexit
import gc
import logging
import os
import sys
from contextlib import suppress
from importlib import import_module

from pyg_skeleton.cli.main import main

# PyG imports these if they are installed, only for its language models.
_OPTIONAL_PYG_MODULES = ("pandas", "transformers")


def run_process() -> None:
    """The entry point of ``pyg-skeleton`` and of ``python -m pyg_skeleton``."""
    status = None

    # Handlers run in reverse order, so those of all libraries that a command imports precede this.
    @atexit.register
    def skip_teardown() -> None:
        """Freeing the objects of torch and PyG one by one takes over a second."""
        if status is not None:
            logging.shutdown()
            with suppress(BrokenPipeError):
                sys.stderr.flush()
                sys.stdout.flush()
            os._exit(status)

    status = main(before_command=_import_pyg)
    sys.exit(status)


def _import_pyg() -> None:
    blocked_names = [name for name in _OPTIONAL_PYG_MODULES if name not in sys.modules]
    sys.modules.update(dict.fromkeys(blocked_names))  # type: ignore[arg-type]
    # Modules live until the process ends, so collecting garbage among them only takes time.
    gc.disable()
    import_module("torch_geometric")
    gc.freeze()
    gc.enable()
    for name in blocked_names:
        del sys.modules[name]
