"""The `featherlite` and `run-model` commands. Each subcommand is a file here with a `command`, listed in app.py."""

import atexit
import gc
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """`featherlite`. Returns the exit status."""
    return _execute("featherlite", None, arguments)


def run_model(arguments: Sequence[str] | None = None) -> int:
    """`run-model`, the short form of `featherlite run`."""
    return _execute("run-model", "run", arguments)


def _execute(program: str, name: str | None, arguments: Sequence[str] | None) -> int:
    from .app import execute  # not at the top, because batch's worker processes import this module again

    if arguments is None:  # the process ends with the command, so a last search for garbage would only delay that
        atexit.register(gc.freeze)
    return execute(program, name, arguments)
