"""The results file: a line for each input file, as JSON Lines or CSV. docs/batch.md describes the format.

Only whole lines count. A job that is killed while writing leaves part of one, which the next run drops.
"""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..plain import printable, to_json
from .job import Outcome

FORMAT = 1

_COLUMNS = ("format", "job", "file", "error", "label", "number", "score", "predictions")
_CSV_HEADER = ",".join(_COLUMNS).encode() + b"\n"
_JSON_START = b'{"format": '
_FIRST_ROW_BYTES = 4096  # enough to reach its job
_FORMULA_STARTS = ("=", "+", "-", "@", "'")


class Results:
    def __init__(self, path: Path, job: str) -> None:
        if path.suffix.lower() not in (".jsonl", ".ndjson", ".csv"):
            raise ValueError(f"--output must end in .jsonl or .csv, and is {path}")
        self._path, self._job, self._is_csv = path, job, path.suffix.lower() == ".csv"
        self._folder = path.parent.resolve()

    def name_of(self, path: str) -> str:
        """A file's name, the same from any working directory: relative to the results if it is beside them."""
        absolute = Path(path).parent.resolve() / Path(path).name
        return (absolute.relative_to(self._folder) if absolute.is_relative_to(self._folder) else absolute).as_posix()

    def key_of(self, name: str) -> str:
        """The name as `resume` will give it back."""
        return _cell(name) if self._is_csv else name

    def was_begun(self) -> bool:
        """Whether the first row, even a half-written one, is this job's."""
        if not self._path.is_file():
            return False
        with self._path.open("rb") as file:
            return self._job.encode() in file.read(_FIRST_ROW_BYTES)

    def resume(self) -> Iterator[tuple[str, bool]]:
        """The key of each finished file, and whether it failed. After the last, the file is fit to append to."""
        end = 0
        with self._path.open("a+b") as file:
            file.seek(0)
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
            file.truncate(end)
            file.write(_CSV_HEADER if self._is_csv and not end else b"")

    def line_for(self, name: str, outcome: Outcome) -> bytes:
        row: dict[str, Any] = {"format": FORMAT, "job": self._job, "file": name, "error": outcome.error}
        if not self._is_csv:
            return to_json(row | {"predictions": outcome.predictions}).encode() + b"\n"
        best: dict[str, Any] = next((found for each in outcome.predictions[:1] for found in each["found"]), {})
        row |= {key: best.get(key) for key in ("label", "number", "score")}
        row["predictions"] = to_json(outcome.predictions)
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerow(_cell(v) if isinstance(v, str) else v for v in row.values())
        return text.getvalue().encode()

    def _read_row(self, number: int, line: bytes) -> tuple[str, bool]:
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
                f"{self._path} has results from another model, or other settings. "
                "Run the first command again to go on with it, or choose another --output."
            )
        return key, bool(error)

    def _check_fragment(self, number: int, line: bytes) -> None:
        start = _JSON_START if not self._is_csv else _CSV_HEADER if number == 1 else f"{FORMAT},{self._job},".encode()
        if not (line.startswith(start) or start.startswith(line)):
            raise self._foreign(number)

    def _foreign(self, number: int) -> ValueError:
        return ValueError(
            f"{self._path} exists, and its line {number} was not written by `featherlite batch`. "
            "It was left as it is; choose another --output."
        )


def _cell(text: str) -> str:
    """On one line, and never taken for a formula by a spreadsheet."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
