"""The `featherlite` and `run-model` commands. Each subcommand is a file here with a `command`, listed in app.py."""

from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """`featherlite`. Returns the exit status."""
    from .app import execute  # not at the top, because batch's worker processes import this module again

    return execute("featherlite", None, arguments)


def run_model(arguments: Sequence[str] | None = None) -> int:
    """`run-model`, the short form of `featherlite run`."""
    from .app import execute

    return execute("run-model", "run", arguments)
