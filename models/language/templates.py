"""Renders a Jinja chat template in the process that `sandbox.py` runs, since a template is untrusted code."""

import json
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from .tokenizers import TEXT_EXTRA

SECONDS = 5.0
_WITHOUT = "To go without the template, pass raw=True (--raw)"


class TemplateError(ValueError):
    """The template raised an error on the values that it was given."""


class Template:
    """The process starts at the first use. It ends when the template takes too long, or when this is dropped."""

    def __init__(self, source: str) -> None:
        self._source = source
        # Both go by process id, because a forked child must not use its parent's.
        self._idle: dict[int, _Sandbox] = {}
        self._locks: dict[int, threading.Lock] = {}

    def render(self, variables: Mapping[str, object], most_characters: int) -> str:
        """The text is cut after `most_characters`. Threads take turns."""
        request = json.dumps({"template": self._source, "variables": variables, "most_characters": most_characters})
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            answer = json.loads(self._ask(request))
        if "error" in answer:
            raise TemplateError(f"the model's chat template failed: {answer['error']}. {_WITHOUT}.")
        return str(answer["text"])

    def _ask(self, request: str) -> bytes:
        sandbox = self._idle.pop(os.getpid(), None)
        if sandbox is None or sandbox.has_ended:
            sandbox = _Sandbox()
        try:
            line = sandbox.ask(request)
        except BaseException:
            sandbox.stop()
            raise
        self._idle[os.getpid()] = sandbox
        return line


class _Sandbox:
    def __init__(self) -> None:
        if find_spec("jinja2") is None:
            raise RuntimeError(f"the model's chat template needs {TEXT_EXTRA}")
        program = str(Path(__file__).with_name("sandbox.py"))
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", program, str(SECONDS), *filter(None, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # out of the reach of Ctrl-C
            )
        except OSError as error:
            raise RuntimeError(f"cannot start a process for the model's chat template: {error}. {_WITHOUT}.") from error
        self.stop = weakref.finalize(self, _stop, self._process, os.getpid())

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def ask(self, request: str) -> bytes:
        assert self._process.stdin and self._process.stdout
        with suppress(OSError):  # it has ended, which reading shows
            self._process.stdin.write(request.encode() + b"\n")
            self._process.stdin.flush()
        line = self._process.stdout.readline()
        if not line.endswith(b"\n"):
            raise ValueError(f"the model's chat template gave no text within {SECONDS:g} seconds. {_WITHOUT}.")
        return line


def _stop(process: "subprocess.Popen[bytes]", parent: int) -> None:
    if os.getpid() == parent:
        with suppress(OSError), process:
            process.kill()
