"""The results file: a line for each input file, as JSON Lines or CSV. docs/batch.md describes the format.

Only whole lines count. A job that is killed while writing leaves part of one, which the next run drops.
"""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ...models.settings import Notes
from ..output.plain import printable, to_json
from .job import Outcome
from .locking import try_lock

FORMAT = 1

_COLUMNS = ("format", "job", "file", "error", "label", "number", "score", "predictions")
_CSV_HEADER = ",".join(_COLUMNS).encode() + b"\n"
_JSON_START = b'{"format": '
_TASK = re.compile(rb'"task"{1,2}: "{1,2}([\w-]+)"{1,2}, "{1,2}found"')  # CSV doubles the quotes
_FIRST_ROW_BYTES = 4096  # enough to reach its job
_FIRST_SOURCE = re.compile(r'\[\{"source": ("(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-f]{4})*")')
_BARE = "\0"  # marks the key of a name with control characters, as the first release spelled it
_FORMULA_STARTS = ("=", "+", "-", "@", "'")


class Row(NamedTuple):
    keys: list[str]  # those that its file may have
    error: str | None
    predictions: str  # as JSON, of which a long CSV cell gives only the start


class Results:
    def __init__(self, path: Path, job: str, task: str | None = None) -> None:
        """With `task`, rows that were decoded as another are refused."""
        if path.suffix.lower() not in (".jsonl", ".ndjson", ".csv"):
            raise ValueError(f"--output must end in .jsonl or .csv, and is {path}")
        self._path, self._job, self._is_csv = path, job, path.suffix.lower() == ".csv"
        self._task = task
        self._folder = path.parent.resolve()

    def name_of(self, path: str) -> str:
        """A file's name, the same from any working directory: relative to the results if it is beside them."""
        absolute = Path(path).parent.resolve() / Path(path).name
        return (absolute.relative_to(self._folder) if absolute.is_relative_to(self._folder) else absolute).as_posix()

    def keys_of(self, name: str) -> list[str]:
        """What `resume` may give back for this file."""
        if not self._is_csv:
            return [name]
        return [_cell(_spelled(name)), *([_BARE + _cell(name)] if printable(name) != name else [])]

    def was_begun(self) -> bool:
        """Whether the first row, even a half-written one, is this job's."""
        if not self._path.is_file():
            return False
        with self._path.open("rb") as file:
            return self._job.encode() in file.read(_FIRST_ROW_BYTES)

    @contextmanager
    def open(self, notes: Notes) -> Iterator[BinaryIO]:
        """For reading and appending, by this job alone."""
        with self._path.open("a+b") as file:
            try:
                if not try_lock(file):
                    raise ValueError(
                        f"another job is writing to {self._path}. Wait for it to end, or choose another --output."
                    )
            except OSError as error:
                notes.warn(f"{self._path} cannot be locked ({error.strerror}), so do not run a second job into it")
            yield file

    def rows(self, file: BinaryIO) -> Iterator[Row]:
        """Changes nothing. After the last, `file` stands at the end of its whole lines."""
        end = file.seek(0)
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                self._check_fragment(number, line)
                break
            if self._is_csv and number == 1:
                if line.rstrip() != _CSV_HEADER.rstrip():
                    raise self._foreign(number)
            elif line.strip():
                yield self._read_row(number, line)
            end += len(line)
        file.seek(end)

    def resume(self, file: BinaryIO) -> Iterator[tuple[list[str], bool]]:
        """For each row, its file's possible keys and whether it failed. After the last, `file` is fit to append to."""
        yield from ((row.keys, bool(row.error)) for row in self.rows(file))
        end = file.truncate()
        file.write(_CSV_HEADER if self._is_csv and not end else b"")

    def line_for(self, name: str, outcome: Outcome) -> bytes:
        row: dict[str, Any] = {"format": FORMAT, "job": self._job, "file": name, "error": outcome.error}
        if not self._is_csv:
            return to_json(row | {"predictions": outcome.predictions}).encode() + b"\n"
        best: dict[str, Any] = next((found for each in outcome.predictions[:1] for found in each["found"]), {})
        row |= {key: best.get(key) for key in ("label", "number", "score")}
        row |= {"file": _spelled(name), "predictions": to_json(outcome.predictions)}
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerow(_cell(v) if isinstance(v, str) else v for v in row.values())
        return text.getvalue().encode()

    def _read_row(self, number: int, line: bytes) -> Row:
        try:
            if self._is_csv:  # the rest is not needed, and can be longer than the csv module allows
                row = dict(zip(_COLUMNS, next(csv.reader([line.decode()[: csv.field_size_limit()]])), strict=False))
            else:
                row = json.loads(line)
            version = int(row["format"])
            job, key, error = (row["job"], str(row["file"]), row["error"]) if version == FORMAT else ("", "", "")
        except (ValueError, KeyError, TypeError, csv.Error) as fault:
            raise self._foreign(number) from fault
        if version != FORMAT:
            raise ValueError(
                f"{self._path} has results in format {version}, from a later featherlite. Upgrade to go on."
            )
        if job != self._job:
            raise ValueError(
                f"{self._path} has results from another model, or other settings, or labels "
                "that an earlier featherlite read otherwise. "
                "Run the first command again to go on with it, or choose another --output."
            )
        # Any task falls back to a summary where the values contradict it.
        if self._task and (match := _TASK.search(line)) and (task := match[1].decode()) not in (self._task, "summary"):
            raise outdated(self._path, f"the outputs are no longer taken for {task}")
        predictions = row.get("predictions", "") if self._is_csv else line.decode().partition('"predictions": ')[2]
        return Row(_possible_keys(key, predictions) if self._is_csv else [key], error or None, predictions)

    def _check_fragment(self, number: int, line: bytes) -> None:
        start = _JSON_START if not self._is_csv else _CSV_HEADER if number == 1 else f"{FORMAT},{self._job},".encode()
        if not (line.startswith(start) or start.startswith(line)):
            raise self._foreign(number)

    def _foreign(self, number: int) -> ValueError:
        return ValueError(
            f"{self._path} exists, and its line {number} was not written by `featherlite batch`. "
            "It was left as it is; choose another --output."
        )


def outdated(path: Path, reason: str) -> ValueError:
    return ValueError(
        f"{path} has results from an earlier featherlite, whose answers for this model have been corrected: {reason}. "
        "It was left as it is; choose another --output to run every file again."
    )


def _spelled(name: str) -> str:
    """A name with control characters gets a `./` that no other has, to tell it from one with real backslashes."""
    return name if printable(name) == name else "./" + printable(name.replace("\\", "\\\\"))


def _possible_keys(cell: str, predictions: str) -> list[str]:
    """The first release wrote no `./`, so a backslash in its rows has two meanings. A row's `source` tells which."""
    if "\\" not in cell:
        return [cell]
    if (source := _FIRST_SOURCE.match(predictions)) is None:
        return [cell, _BARE + cell]
    return [_BARE + cell, cell] if printable(path := json.loads(source[1])) != path else [cell]


def _cell(text: str) -> str:
    """On one line, and never taken for a formula by a spreadsheet."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
