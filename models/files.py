"""A user's file, on disk or in memory, and the files of a folder."""

import glob
import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from ..system.garbage import collector_paused
from .settings import FilePath, MissingOptionError

_CLUTTER = re.compile(r"\..*|~\$.*|(eh)?thumbs(_vista)?\.db|desktop\.ini|icon\r|__macosx|@eadir", re.IGNORECASE)


def unique_keys(pairs: Sequence[tuple[Any, Any]]) -> dict[Any, Any]:
    """Parsers keep only the last value of a key that is repeated, and so would drop data."""
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r:.40} is given more than once. Keep only one.")
    return found


JSON = json.JSONDecoder(object_pairs_hook=unique_keys)


class File:
    """Without `content`, the file stays on disk and is read as it is needed. With it, it can go to another machine."""

    def __init__(self, name: str, content: bytes | None = None) -> None:
        self.name, self.suffix, self._content = name, os.path.splitext(name)[1].lower(), content
        self._path = os.path.abspath(name) if content is None else ""

    @classmethod
    def read(cls, path: FilePath) -> "File":
        """Reads the whole file now."""
        if os.path.isdir(path):
            raise ValueError(f"{path} is a folder. Name a file.")
        try:
            return cls(str(path), Path(path).read_bytes())
        except OSError as error:
            raise ValueError(f"cannot open {path}: {error.strerror}") from error

    @classmethod
    def at(cls, path: FilePath) -> "File":
        """Leaves an ordinary file on disk. A pipe can be read only once, so it is read now."""
        return cls(os.fspath(path)) if os.path.isfile(path) else cls.read(path)

    def open(self) -> IO[bytes]:
        try:
            return open(self._path, "rb") if self._content is None else io.BytesIO(self._content)
        except OSError as error:
            raise ValueError(f"it cannot be opened: {error.strerror}") from error

    @property
    def content(self) -> bytes:
        return self.start(-1) if self._content is None else self._content

    def start(self, size: int = 512) -> bytes:
        with self.open() as file:
            return file.read(size)

    def version(self) -> tuple[int, int]:
        """The size in bytes, and a number that changes when the file is written."""
        if self._content is not None:
            return len(self._content), 0
        with self.open() as file:
            status = os.fstat(file.fileno())
        return status.st_size, status.st_mtime_ns

    def text(self) -> str:
        try:
            return self.content.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise ValueError(f"it is not UTF-8 text (see byte {error.start}). Save it again as UTF-8.") from error

    def lines(self, size: int = 1 << 18) -> Iterator[list[str]]:
        """Yields the lines of text in lists of about `size` characters."""
        try:
            with io.TextIOWrapper(self.open(), "utf-8-sig") as file:
                yield from iter(lambda: file.readlines(size), [])
        except UnicodeDecodeError as error:
            raise ValueError("it is not UTF-8 text. Save it again as UTF-8.") from error

    def json(self) -> Any:
        try:
            return JSON.decode(self.text())
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"it is not valid JSON: {error}") from error


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Puts the name of a file in front of any error about its content."""
    try:
        yield
    except ValueError as error:
        kind = MissingOptionError if isinstance(error, MissingOptionError) else ValueError
        raise kind(f"{name}: {error}") from error


def import_extra(packages: str, extra: str, purpose: str) -> Any:
    """Imports the first of the packages."""
    try:
        with collector_paused():
            return import_module(packages.split()[0])
    except ImportError as error:
        raise RuntimeError(f"{purpose} needs the `{extra}` extra: pip install {packages}") from error


def is_clutter(name: str) -> bool:
    """Whether a file or folder of this name is hidden, or was put there by the system."""
    return bool(_CLUTTER.fullmatch(name))


def files_of(path: str) -> list[str] | None:
    """The files in a folder, or those that a pattern matches, in natural order. None if the path is neither."""
    if os.path.isdir(path):
        found = [os.path.join(path, name) for name in os.listdir(path)]
    elif not os.path.exists(path) and re.search(r"[*?[]", path):
        found = glob.glob(os.path.expanduser(path), recursive=True)
    else:
        return None
    return in_natural_order(each for each in found if not (is_clutter(os.path.basename(each)) or os.path.isdir(each)))


def in_natural_order(paths: Iterable[str]) -> list[str]:
    """Sorts so that frame2 comes before frame10."""

    def key(path: str) -> tuple[list[int | str], str]:
        parts = re.split(r"([0-9]+)", path.casefold())
        return [int(part) if position % 2 else part for position, part in enumerate(parts)], path

    return sorted(paths, key=key)
