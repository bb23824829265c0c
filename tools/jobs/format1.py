"""Migrates results from format 1, which featherlite 0.1 wrote, to format 2. No other module knows how they differ."""

import hashlib
import json
import re
from itertools import product

from ..output.plain import printable, to_json
from .job import Job

ANSWERS_VERSION = 1
CSV_HEADER = b"format,job,file,error,label,number,score,predictions"

# The settings that went into a job's id, if they were given. Where one of the first group was left out, 0.1 guessed
# its value. A command may now need that flag, so the rows of a job that lacked it still belong to this job.
_GUESSED = ("preset", "mean", "std", "resize", "sample_rate", "hop", "shape", "dtype", "skip_rows", "task")
_NOT_GUESSED = ("signature", "reset", "top", "threshold", "registry")

_FIRST_CSV_SOURCE = re.compile(rb'"\[\{""source"": ""((?:[^"\\]|\\[^"])*)""')


def possible_ids(job: Job) -> set[str]:
    """Every id that format 1 could have given to this job. An id is a digest, so it can only be found by trying."""
    given = job.given_settings()
    choices = [[(name, given[name])] for name in _NOT_GUESSED if name in given]
    optional = [[(name, given[name]), None] for name in _GUESSED if name in given]
    # "litert" was left out of the id. It was once the default, so today's default may follow it.
    rounding = job.settings.rounding
    roundings = [("rounding", rounding)] * (rounding != "litert") + [None] * (rounding in ("litert", "auto"))
    labels = sorted(job.labels.names.items()) if job.labels else None
    model, ids = hashlib.sha256(job.model), set()
    for chosen in product(*choices, *optional, roundings):
        settings = sorted(filter(None, chosen), key=lambda pair: (pair[0] == "registry", pair[0]))
        for mark in ([], ["corrected"]):  # the ids of some models had this mark
            digest = model.copy()
            for part in (to_json([settings, labels, *mark]).encode(), job.settings.features, job.settings.vocabulary):
                digest.update(part if isinstance(part, bytes) else b"")
            ids.add("j" + digest.hexdigest()[:11])
    return ids


def migrate_json(line: bytes, job_id: str) -> bytes:
    row = json.loads(line) | {"format": 2, "job": job_id, "answers_version": ANSWERS_VERSION, "sha256": None}
    return json.dumps(row).encode() + b"\n"


def migrate_csv(line: bytes, job_id: str) -> bytes:
    cells = line.rstrip().split(b",", 2)[-1]  # from `file` to `predictions`
    # The first files had no `./` before a name with control characters. The row's source shows whether it has any.
    match = _FIRST_CSV_SOURCE.search(cells)
    source = json.loads(b'"%b"' % match[1]) if match and b"\\" in cells[: match.start()] else ""
    if printable(source) != source:
        cells = re.sub(rb'^("?)(\./)?', rb"\1./", cells)
    return b"2,%b,%b,%d,\n" % (job_id.encode(), cells, ANSWERS_VERSION)
