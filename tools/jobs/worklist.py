"""The files that are still to do. The list is on disk, so that memory does not grow with it."""

import glob
import os
import sqlite3
from collections.abc import Iterable, Iterator

from ...models.inputs.folders import is_clutter
from ...models.settings import FilePath


def find_files(source: FilePath) -> Iterator[str]:
    """A file, the files under a folder, or those that a pattern matches. Hidden and system files are passed over."""
    path = os.fspath(source)
    if os.path.isdir(path):
        yield from _files_under(path)
    elif os.path.exists(path):
        yield path
    else:
        matches = filter(os.path.isfile, glob.iglob(os.path.expanduser(path), recursive=True))
        yield from (match for match in matches if not is_clutter(os.path.basename(match)))


def _files_under(folder: str) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from _files_under(entry.path)
            elif entry.is_file() or not os.path.exists(entry.path):  # a broken link gets its error row
                yield entry.path


class Worklist:
    """Names are stored as bytes, since a path need not be valid text."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # a temporary file, removed on closing
        self._database.execute("CREATE TABLE files (name BLOB PRIMARY KEY, key BLOB, path BLOB) WITHOUT ROWID")
        self._database.execute("CREATE INDEX by_key ON files (key)")

    def add(self, files: Iterable[tuple[str, str, str]]) -> None:
        """Each is a name, a key and a path. A name that comes twice counts once."""
        rows = (tuple(map(os.fsencode, file)) for file in files)
        self._database.executemany("INSERT OR IGNORE INTO files VALUES (?, ?, ?)", rows)

    def remove(self, key: str) -> bool:
        return self._database.execute("DELETE FROM files WHERE key = ?", [os.fsencode(key)]).rowcount > 0

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM files").fetchone()[0])

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """Each name with its path, in order of name."""
        for name, path in self._database.execute("SELECT name, path FROM files ORDER BY name"):
            yield os.fsdecode(name), os.fsdecode(path)

    def close(self) -> None:
        self._database.close()
