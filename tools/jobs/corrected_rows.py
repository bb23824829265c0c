"""The rows that the first release wrote for files that are now read in another way.

It knew a file by its suffix alone, and took any that it did not know for raw values. Nothing marks a row as its own,
so each check here also passes every row that is written today.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePath

from ...models.files import File
from ...models.inputs.arrays import read_raw
from ...models.inputs.folders import is_clutter
from ...models.inputs.matching import likely_state
from ...models.inputs.number_files import TABLE_SUFFIXES
from ...models.inputs.picture_files import is_more_than_its_first_picture
from ...models.inputs.pictures import is_picture
from ...models.inputs.sound import is_sound
from ...models.inputs.tables import read_table
from ...models.predictor import Predictor
from ...models.settings import FilePath, Notes
from ...schema import Array
from ..output.plain import to_json
from .job import Job, Worker
from .results import Row
from .worklist import Worklist

_READ_AS_BEFORE = (".jpg", ".jpeg", ".bmp", ".npy", ".npz", ".json")
_SOUND_REFUSAL = re.compile("does not take sound samples|nothing was given for input")
_TABLE_REFUSAL = re.compile("holds no row of numbers|Below the header")
_RAW_REFUSAL = re.compile("read as raw values it has")
_MOST_NAMED = 5


def refuse_corrected_rows(output: FilePath, rows: Iterable[Row], todo: Worklist, job: Job, notes: Notes) -> None:
    worker, named, count = Worker(job), [], 0
    for row in rows:
        if (path := todo.path_of(row.keys)) is None:
            if any(is_clutter(part) and part[0] != "." for part in PurePath(row.keys[0]).parts):
                notes.warn(f"{output} has rows for system files such as Thumbs.db, which are now passed over")
        elif reason := _correction(path, row, job, worker):
            named += [f"{path} ({reason})"] * (count < _MOST_NAMED)
            count += 1
    if count:
        more = f", and {count - len(named)} more" * (count > len(named))
        raise ValueError(
            f"{output} has results from an earlier featherlite, whose answers for some files have been corrected: "
            f"{', '.join(named)}{more}. It was left as it is; delete their rows, or choose another --output."
        )


def _correction(path: str, row: Row, job: Job, worker: Worker) -> str | None:
    if path.lower().endswith(_READ_AS_BEFORE):
        return None
    with suppress(Exception):  # whatever a file does to a decoder now, that shows nothing about its row
        if is_picture(path):
            has_one_answer = row.predictions.count('{"source": ') == 1
            return "all its frames are now run" if has_one_answer and is_more_than_its_first_picture(path) else None
        if row.error:
            return "it can now be read" if _was_refused_for_its_kind(path, row.error, job, worker.load()) else None
        return None if is_sound(path) else _misreading(job.read(path), row, worker)
    return None


def _was_refused_for_its_kind(path: str, error: str, job: Job, predictor: Predictor) -> bool:
    """And not for a fault that has been mended since. Raises if it is still refused."""
    is_table = path.lower().endswith(TABLE_SUFFIXES)
    if not (_SOUND_REFUSAL if is_sound(path) else _TABLE_REFUSAL if is_table else _RAW_REFUSAL).search(error):
        return False
    file = job.read(path)
    is_mended = _holds_a_table(file) if is_table else not is_sound(path) and _fed_as_raw(file, predictor) is not None
    return not is_mended and bool(_fed(file, predictor))


def _misreading(file: File, row: Row, worker: Worker) -> str | None:
    """Of a file that has an answer: rows of a table that were dropped as its header, or text taken for raw values."""
    predictor, is_table = worker.load(), file.suffix in TABLE_SUFFIXES
    as_raw = None if is_table else _fed_as_raw(file, predictor)
    if _holds_a_table(file) if is_table else as_raw is None:
        return None
    try:
        if _fed(file, predictor) == as_raw or is_table:
            return None
    except ValueError as error:
        return f"now an error: {str(error).removeprefix(f'{file.name}: ')}"
    found = [prediction["found"] for prediction in worker.run(file).predictions[:1]]
    return None if found and to_json(found[0]) in row.predictions else "it is no longer read as raw values"


def _holds_a_table(file: File) -> bool:
    try:
        return bool(read_table(file.text(), Notes()).size)
    except ValueError:
        return False


def _fed(given: File | Array, predictor: Predictor) -> list[bytes]:
    """What the model's inputs get for the first frame."""
    return [values.tobytes() for values in predictor.first_values([given])]


def _fed_as_raw(file: File, predictor: Predictor) -> list[bytes] | None:
    """None if the file's size does not fit."""
    session = predictor.session
    port = next(port for port in session.inputs if port not in likely_state(session.inputs, session.outputs))
    try:
        return _fed(read_raw(file, port, session.settings, Notes()), predictor)
    except ValueError:
        return None
