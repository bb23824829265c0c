"""Runs code in a fresh Python, for what can crash, hang, or only happen once in a process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path


def python(*arguments, **environment):
    search = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": search} | environment
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=120)


def output_of(code, **environment):
    """What the code prints. It must end well."""
    done = python("-c", textwrap.dedent(code), **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
