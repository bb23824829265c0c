"""The files that are still to do. The list is on disk, so that memory does not grow with it."""

import glob
import os
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from ...models.files import is_clutter
from ...models.settings import FilePath


def find_files(source: FilePath) -> Iterator[str]:
    """A file, the files under a folder, or those that a pattern matches. Hidden and system files are passed over.

    A broken link and a folder that cannot be listed count as files, so that each gets its error. Paths have `/`.
    """
    path = os.fspath(source)
    if os.path.isdir(path):
        os.scandir(path).close()  # if this folder cannot be listed, the whole job fails
        found = _files_under(path)
    else:
        found = iter([path]) if os.path.exists(path) else _matches(os.path.expanduser(path))
    return (each.replace(os.sep, "/") for each in found)


def _files_under(top: str) -> Iterator[str]:
    waiting = [top]
    while waiting:
        try:
            for entry in _entries(folder := waiting.pop()):
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
                elif _is_input(entry.path):
                    yield entry.path
        except OSError:
            yield folder


def _matches(pattern: str) -> Iterator[str]:
    """We expand `**` ourselves, since glob skips unreadable folders silently and follows links that loop."""
    parts = PurePath(pattern).parts
    if "**" not in parts:
        yield from (path for path in glob.iglob(pattern) if _is_input(path) and not is_clutter(os.path.basename(path)))
        return
    depth = parts.index("**")
    waiting = list(filter(os.path.isdir, glob.iglob(os.path.join(*parts[:depth])))) if depth else [""]
    reached = set(map(os.path.realpath, waiting))
    while waiting:
        try:
            for entry in _entries(folder := waiting.pop()):
                if os.path.isdir(entry.path) and (target := os.path.realpath(entry.path)) not in reached:
                    reached.add(target)
                    waiting.append(os.path.join(folder, entry.name))
        except OSError:
            yield folder
        else:
            yield from _matches(os.path.join(glob.escape(folder), *parts[depth + 1 :] or "*"))


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder or ".") as entries:
        yield from (entry for entry in entries if not is_clutter(entry.name))


def _is_input(path: str) -> bool:
    return os.path.isfile(path) or not os.path.exists(path)


class Worklist:
    """Names are stored as bytes, since a path need not be valid text."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # a temporary file, removed on closing
        self._database.execute(
            "CREATE TABLE files (name BLOB PRIMARY KEY, stored BLOB UNIQUE, path BLOB) WITHOUT ROWID"
        )

    def add(self, files: Iterable[tuple[str, str, str]]) -> None:
        """Each file is its name, that name as the results store it, and its path. A repeated name counts once."""
        rows = (tuple(map(os.fsencode, file)) for file in files)
        self._database.executemany("INSERT OR IGNORE INTO files VALUES (?, ?, ?)", rows)

    def path_of(self, stored_name: str) -> str | None:
        found = self._database.execute("SELECT path FROM files WHERE stored = ?", [os.fsencode(stored_name)]).fetchone()
        return os.fsdecode(found[0]) if found else None

    def remove(self, stored_name: str) -> None:
        self._database.execute("DELETE FROM files WHERE stored = ?", [os.fsencode(stored_name)])

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM files").fetchone()[0])

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """Each name with its path, in order of name."""
        for name, path in self._database.execute("SELECT name, path FROM files ORDER BY name"):
            yield os.fsdecode(name), os.fsdecode(path)

    def close(self) -> None:
        self._database.close()
