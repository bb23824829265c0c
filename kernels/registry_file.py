"""Loads a registry from a user's Python file, for the `--registry` flag of the commands."""

import hashlib
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from .registry import Registry


class FileRegistry(Registry):
    """A registry that is pickled as its file's text, so that a worker process does not need the file."""

    def __init__(self, path: str, source: bytes) -> None:
        self._path, self.source = path, source
        self._own = _registry_in(_module_of(path, source), path)._own

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "FileRegistry":
        try:
            source = Path(path).read_bytes()
        except OSError as error:
            raise ValueError(f"--registry: cannot open {path}: {error.strerror}") from error
        if b"\0" in source:
            raise ValueError(f"--registry: {path} is not Python source in UTF-8. Save it again as UTF-8.")
        return cls(os.path.abspath(path), source)

    def __reduce__(self) -> tuple[Any, ...]:
        return FileRegistry, (self._path, self.source)


def _module_of(path: str, source: bytes) -> ModuleType:
    """Runs the file once in each process, as an import would. It can import the modules beside it."""
    name = f"featherlite_registry_{hashlib.sha256(os.fsencode(path) + source).hexdigest()[:16]}"
    if name in sys.modules:
        return sys.modules[name]
    if (folder := os.path.dirname(path)) not in sys.path:
        sys.path.append(folder)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except BaseException as error:
        del sys.modules[name]
        if isinstance(error, KeyboardInterrupt):
            raise
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        where = f"{path}, line {lines[-1]}" if lines else path  # a SyntaxError names its own line
        raise ValueError(f"--registry: {where}: {type(error).__name__}: {error}") from error
    return module


def _registry_in(module: ModuleType, path: str) -> Registry:
    found = {name: value for name, value in vars(module).items() if isinstance(value, Registry)}
    if "registry" in found:
        return found["registry"]
    if len(found) != 1:
        raise ValueError(
            f"--registry: {path} has {len(found)} registries. It should have `registry = featherlite.Registry()` at "
            "its top level, and decorate its kernels with that."
        )
    return found.popitem()[1]
