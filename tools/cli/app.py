"""Chooses the command, and turns every failure into a message and an exit status."""

import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from ...models.settings import MissingOptionError
from ...system.garbage import collector_paused
from ..output.plain import explain
from .parser import Exit, Parser, UsageError
from .terminal import remark, say, table

COMMANDS = ("run", "chat", "serve", "inspect", "bench", "compare", "batch", "evaluate", "compile", "devices")
_FAILED, _MISUSED, _INTERRUPTED = 1, 2, 130


def execute(program: str, name: str | None, arguments: Sequence[str] | None) -> int:
    """If `name` is None, the first argument names the command."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may be beyond the terminal's encoding
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if name is None and words[0] in COMMANDS:
            name, program, words = words[0], f"{program} {words[0]}", words[1:]
        if name is None:
            _without_a_command(words[0])
        else:
            command = _command(name)
            command(**Parser(program, command).parse(words))
        sys.stdout.flush()
    except Exit as stop:
        return stop.status
    except SystemExit as stop:  # argparse has printed the help
        return int(stop.code or 0)
    except UsageError as error:
        remark("error", f"{error} (see `{program} --help`)")
        return _MISUSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _FAILED
    except Exception as error:
        if os.environ.get("FEATHERLITE_TRACEBACK"):
            raise
        is_question = isinstance(error, MissingOptionError)
        for line in str(error).split("\n") if is_question else [explain(error)]:
            remark("" if line.startswith("  ") else "error", line)
        return _MISUSED if is_question else _FAILED
    return 0


def _command(name: str) -> Callable[..., None]:
    """Only the command that is used is imported, so that it starts sooner."""
    with collector_paused():
        command: Callable[..., None] = import_module(f"{__package__}.{name}").command
    return command


def _without_a_command(word: str) -> None:
    if word == "--version":
        from importlib.metadata import version

        say(f"featherlite {version('featherlite')}")
    elif word in ("-h", "--help"):
        print(
            "usage: featherlite COMMAND [OPTIONS] ...\n\nRun .tflite models on your own files, and see inside them.\n"
        )
        table([("", name, (_command(name).__doc__ or "").partition("\n")[0]) for name in COMMANDS], "<<<")
        print(
            "\n`featherlite COMMAND --help` lists a command's options, and `featherlite --version` prints the version."
        )
    else:
        raise UsageError(f"there is no command {word!r}; choose from {', '.join(COMMANDS)}")
