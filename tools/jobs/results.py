"""The results file, which has one line for each input file, as JSON Lines or CSV. docs/batch.md describes the format.

Only whole lines count. A job that is killed while writing leaves part of a line, which the next run drops.
"""

import csv
import io
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ...system.caching import cached_property
from ..output.plain import printable
from . import format1
from .job import Job, Outcome

FORMAT = 2
ANSWERS_VERSION = 2
"""Raise this when a release changes the answer for the same model, settings and file. Resuming then reruns files."""

_COLUMNS = ("format", "job", "file", "error", "label", "number", "score", "predictions", "answers_version", "sha256")
_CSV_HEADER = ",".join(_COLUMNS).encode() + b"\n"
_FORMULA_STARTS = ("=", "+", "-", "@", "'")


class Row(NamedTuple):
    """What resuming needs to know about a stored row."""

    file: str  # as `Results.stored_name` spells it
    has_failed: bool
    answers_version: int
    sha256: str | None

    @property
    def is_migrated(self) -> bool:
        return self.answers_version == format1.ANSWERS_VERSION


class Results:
    def __init__(self, path: Path, job: Job) -> None:
        if path.suffix.lower() not in (".jsonl", ".ndjson", ".csv"):
            raise ValueError(f"--output must end in .jsonl or .csv, and is {path}")
        self._path, self._is_csv = path, path.suffix.lower() == ".csv"
        self._job, self._job_id = job, job.id()
        self._folder = path.parent.resolve()
        self._name_of_folder = lru_cache(maxsize=64)(self._resolve)  # files come a folder at a time
        self._target = target = path.resolve()  # a link to the results stays a link when they are rewritten
        self._lock_path = target.with_name(f".{target.name}.lock")
        self._draft_path = target.with_name(f".{target.name}.new")

    def name_of(self, path: str) -> str:
        """A file's name, which is the same from any working directory. It is relative if under the results' folder."""
        folder, name = os.path.split(path.rstrip("/") or path)
        return self._name_of_folder(folder) + name

    def _resolve(self, folder: str) -> str:
        absolute = Path(folder).resolve()
        name = (absolute.relative_to(self._folder) if absolute.is_relative_to(self._folder) else absolute).as_posix()
        return "" if name == "." else name.removesuffix("/") + "/"

    def stored_name(self, name: str) -> str:
        """How a row spells this name."""
        return _cell(_spell_control_characters(name)) if self._is_csv else name

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other jobs out. The lock is on a file of its own, because `resume` may replace the results file."""
        import filelock  # slow to import, and only this command needs it

        lock = filelock.FileLock(self._lock_path, blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise ValueError(
                f"another job is writing to {self._path}. Wait for it to end, or choose another --output."
            ) from None
        except OSError as error:
            raise ValueError(
                f"cannot lock {self._path} against a second job: {error.strerror}. "
                "Choose an --output in a folder that you can write to, on a file system that has locks."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def resume(self, keep: Callable[[Row], bool]) -> None:
        """Makes the file ready to append to. Rows are migrated to this format, and dropped unless `keep` says yes.

        The rows go to a draft, which replaces the file in one step. So an error or a kill leaves the file as it was.
        """
        self._path.open("ab").close()
        header = _CSV_HEADER if self._is_csv else b""
        try:
            with self._path.open("rb") as stored, self._draft_path.open("wb") as draft:
                shutil.copymode(self._target, self._draft_path)
                draft.write(header)
                has_changed = stored.read(len(header)) != header
                stored.seek(0)
                for number, line in enumerate(stored, 1):
                    if self._is_csv and number == 1:
                        self._check_header(line)
                        continue
                    kept = self._kept_line(number, line, keep)
                    draft.write(kept)
                    has_changed |= kept != line
                if has_changed:
                    draft.flush()
                    os.fsync(draft.fileno())
            if has_changed:
                self._draft_path.replace(self._target)
        finally:
            self._draft_path.unlink(missing_ok=True)

    def line_for(self, name: str, outcome: Outcome) -> bytes:
        row: dict[str, Any] = {"format": FORMAT, "job": self._job_id, "file": name, "error": outcome.error}
        origin = {"answers_version": ANSWERS_VERSION, "sha256": outcome.sha256}
        if not self._is_csv:
            return json.dumps(row | {"predictions": outcome.predictions} | origin).encode() + b"\n"
        best: dict[str, Any] = next((found for each in outcome.predictions[:1] for found in each["found"]), {})
        row |= {key: best.get(key) for key in ("label", "number", "score")}
        row |= {"file": _spell_control_characters(name), "predictions": json.dumps(outcome.predictions)} | origin
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerow(_cell(v) if isinstance(v, str) else v for v in row.values())
        return text.getvalue().encode()

    def _check_header(self, line: bytes) -> None:
        is_half_written = _CSV_HEADER.startswith(line)
        if not is_half_written and line.rstrip() not in (_CSV_HEADER.rstrip(), format1.CSV_HEADER):
            raise self._not_ours(1)

    def _kept_line(self, number: int, line: bytes, keep: Callable[[Row], bool]) -> bytes:
        """The line in today's format, or nothing if it is to be dropped."""
        if not line.endswith(b"\n"):
            starts = (b"1,j", b"2,j") if self._is_csv else (b'{"format": ',)
            if not any(line.startswith(start) or start.startswith(line) for start in starts):
                raise self._not_ours(number)
            return b""
        if not line.strip():
            return line
        version, job_id, row = self._read(number, line)
        if version == 1 and job_id in self._format1_ids:
            line = (format1.migrate_csv if self._is_csv else format1.migrate_json)(line, self._job_id)
            version, job_id, row = self._read(number, line)
        if version > FORMAT:
            raise ValueError(f"{self._path} has results in format {version}, from a later featherlite. Upgrade first.")
        if row is None or job_id != self._job_id:
            raise ValueError(
                f"{self._path} has results from another model, or other settings or labels. It was left as it is. "
                "Run the first command again to resume it, or choose another --output."
            )
        return line if keep(row) else b""

    @cached_property
    def _format1_ids(self) -> set[str]:
        return format1.possible_ids(self._job)

    def _read(self, number: int, line: bytes) -> tuple[int, str, Row | None]:
        """The line's format and job, and its row if the format is today's."""
        try:
            text = line.decode()
            if self._is_csv:  # the predictions can be longer than the csv module allows, so read from both ends
                fields = dict(zip(_COLUMNS, next(csv.reader([text[: csv.field_size_limit()]])), strict=False))
                fields |= zip(reversed(_COLUMNS), reversed(text.rstrip().rsplit(",", 2)[1:]), strict=False)
            else:
                fields = json.loads(text)
            if (version := int(fields["format"])) != FORMAT:
                return version, str(fields.get("job")), None
            answers_version = int(fields["answers_version"])
            row = Row(str(fields["file"]), bool(fields["error"]), answers_version, fields["sha256"] or None)
            return version, fields["job"], row
        except (ValueError, KeyError, TypeError, csv.Error) as error:
            raise self._not_ours(number) from error

    def _not_ours(self, number: int) -> ValueError:
        return ValueError(
            f"{self._path} exists, and its line {number} was not written by `featherlite batch`. "
            "It was left as it is; choose another --output."
        )


def _spell_control_characters(name: str) -> str:
    """A name with control characters gets `./` in front, to tell it from a name with real backslashes."""
    return name if printable(name) == name else "./" + printable(name.replace("\\", "\\\\"))


def _cell(text: str) -> str:
    """The text on one line, in a form that a spreadsheet never takes for a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
