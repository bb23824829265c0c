"""A user's file, held in memory so that it can travel to another machine."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .settings import FilePath


@dataclass(frozen=True)
class File:
    name: str
    content: bytes

    @classmethod
    def read(cls, path: FilePath) -> "File":
        if Path(path).is_dir():
            raise ValueError(f"{path} is a folder. Name a file.")
        try:
            return cls(str(path), Path(path).read_bytes())
        except OSError as error:
            raise ValueError(f"cannot open {path}: {error.strerror}") from error

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()

    def text(self) -> str:
        try:
            return self.content.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise ValueError(f"it is not UTF-8 text (see byte {error.start}). Save it again as UTF-8.") from error

    def json(self) -> Any:
        try:
            return json.loads(self.text())
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"it is not valid JSON: {error}") from error


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Readers say what is wrong; this adds with which file."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error
