"""Puts the commands together, and turns every failure into one line and an exit status."""

import importlib.metadata
import io
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated

import typer

from ..output.plain import explain
from . import batch, bench, chat, compare, compile, devices, evaluate, inspect, run, serve
from .terminal import remark

COMMANDS: Mapping[str, Callable[..., None]] = {
    "run": run.command,
    "chat": chat.command,
    "serve": serve.command,
    "inspect": inspect.command,
    "bench": bench.command,
    "compare": compare.command,
    "batch": batch.command,
    "evaluate": evaluate.command,
    "compile": compile.command,
    "devices": devices.command,
}
_HELP_OPTIONS = {"help_option_names": ["-h", "--help"]}
_FAILED, _MISUSED, _INTERRUPTED = 1, 2, 130


def execute(program: str, commands: Mapping[str, Callable[..., None]], arguments: Sequence[str] | None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may be beyond the terminal's encoding
    app = typer.Typer(add_completion=False, context_settings=_HELP_OPTIONS)
    for name, command in commands.items():
        app.command(name, context_settings=_HELP_OPTIONS)(command)
    if len(commands) > 1:
        app.callback()(_overview)
    given = list(sys.argv[1:] if arguments is None else arguments)
    try:
        # Left to find the arguments itself, Typer expands wildcards on Windows.
        return int(typer.main.get_command(app)(arguments if given else ["--help"], program, standalone_mode=False) or 0)
    except typer.TyperException as error:
        subcommand = f" {given[0]}" if len(commands) > 1 and given[0] in commands else ""
        remark("error", f"{error.format_message()} (see `{program}{subcommand} --help`)")
        return _MISUSED
    except (typer.Abort, KeyboardInterrupt):
        return _INTERRUPTED
    except Exception as error:
        if os.environ.get("FEATHERLITE_TRACEBACK"):
            raise
        remark("error", explain(error))
        return _FAILED


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"featherlite {importlib.metadata.version('featherlite')}")
        raise typer.Exit


def _overview(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Run .tflite models on your own files, and see inside them."""
