"""Lists the files, leaves out those that are done, and writes a row for each of the others."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from ...models.files import File
from ...models.predictor import Predictor
from ...models.session import Session
from ...models.settings import FilePath, Notes, Settings
from ...system.cores import usable_cores
from ..jobs.corrected_rows import refuse_corrected_rows
from ..jobs.job import MAX_FILE_MIB, Job, Outcome
from ..jobs.pools import Pending, Pool, cluster_pool, local_pool
from ..jobs.results import Results, outdated
from ..jobs.worklist import Worklist, find_files
from ..output.saving import check_destination
from ..profiling.timing import Progress

_FILES_IN_FLIGHT = 4  # for each worker, so that none waits while a row is written
_FILES_BETWEEN_RECOUNTS = 64
_MOST_NOTES = 20  # some quote a file's size or rate, so there may be no end to them


@dataclass(frozen=True)
class Batch:
    output: str
    files: int
    resumed: int  # how many already had their row
    errors: int  # among all of them
    assumed: list[str]
    warnings: list[str]


def batch(
    model: FilePath | bytes,
    *sources: FilePath,
    output: FilePath,
    workers: int | None = None,
    cluster: str | None = None,
    progress: Progress | None = None,
    max_file_mib: float = MAX_FILE_MIB,
    isolate: bool = False,
    **settings: Any,
) -> Batch:
    """Runs a model on every file in these folders or patterns, and appends a row for each to `output`.

    Files that already have a row are passed over. `workers` is the number of processes, by default one for each core.
    `cluster` is the address of a Dask scheduler to use instead. A single worker is this process itself, unless
    `isolate` is set; only then does the job outlive a file that crashes it.
    """
    check_workers(workers, cluster)
    if not max_file_mib > 0:
        raise ValueError(f"--max-file-mib must be above 0, not {max_file_mib:g}")
    session = Session(model, Settings(**settings))
    if not any(-1 in port.signature[1:] for port in session.inputs):
        session.allocate()  # a model that cannot run is one error, and not one for each file
    job = replace(Job.of(predictor := Predictor(session)), max_file_mib=max_file_mib)
    ours: list[object] = [model, session.settings.labels, session.settings.vocabulary, session.settings.features]
    check_destination(output, ours)
    _refuse_corrected(Path(output), job)
    job = _with_rounding_of(Path(output), job, session.notes)
    results = Results(Path(output), job.digest, predictor.usual_task.name)
    with closing(Worklist()) as todo, ExitStack() as opened:
        todo.add(_list_files(sources, results, ours=[output, *ours]))
        files = len(todo)
        file = opened.enter_context(results.open(session.notes))
        if job.settings.rounding != "auto":  # which the first release did not have
            refuse_corrected_rows(output, results.rows(file), todo, job, session.notes)
        errors = sum(todo.remove(keys) and has_failed for keys, has_failed in results.resume(file))
        resumed = files - len(todo)
        if errors:
            session.notes.warn("files that failed in an earlier run were not tried again. To retry, delete their rows.")
        width = min(workers or max(1, usable_cores() // session.settings.threads), max(1, len(todo)))
        with cluster_pool(job, cluster) if cluster else local_pool(job, width, isolate) as pool:
            for done, (name, outcome) in enumerate(in_order(pool, todo), resumed + 1):
                file.write(results.line_for(name, outcome))
                file.flush()
                errors += outcome.error is not None
                gather_notes(session.notes, outcome.notes)
                if progress:
                    progress(done, files)
    return Batch(str(output), files, resumed, errors, list(session.notes.assumed), list(session.notes.warnings))


def _refuse_corrected(output: Path, job: Job) -> None:
    rounding = "litert" if job.settings.rounding == "auto" else job.settings.rounding
    first = replace(job, correction=None, settings=replace(job.settings, rounding=rounding))
    if job.correction and Results(output, first.digest).was_begun():
        raise outdated(output, job.correction)


def _with_rounding_of(output: Path, job: Job, notes: Notes) -> Job:
    """Results that were begun with "litert", which once was the default, go on with it."""
    earlier = replace(job, settings=replace(job.settings, rounding="litert"))
    if job.settings.rounding != "auto" or not Results(output, earlier.digest).was_begun():
        return job
    notes.assume(f"--rounding litert, with which {output} was begun")
    return earlier


def _list_files(
    sources: Sequence[FilePath], results: Results, ours: list[object]
) -> Iterator[tuple[str, list[str], str]]:
    """`ours` are the job's own files, which may lie among the inputs."""
    if not sources:
        raise ValueError("give a folder, or a pattern such as 'photos/*.jpg'")
    passed_over = {results.name_of(os.fspath(path)) for path in ours if isinstance(path, str | os.PathLike)}
    for source in sources:
        paths = find_files(source)
        if (first := next(paths, None)) is None:
            raise ValueError(f"found no files in {source}")
        for path in chain([first], paths):
            if (name := results.name_of(path)) not in passed_over:
                yield name, results.keys_of(name), path


def check_workers(workers: int | None, cluster: str | None) -> None:
    if workers is not None and (workers < 1 or cluster):
        raise ValueError("--workers must be at least 1, and does not go with --cluster, which has its own")


def in_order(pool: Pool, todo: Iterable[tuple[str, File | str]]) -> Iterator[tuple[str, Outcome]]:
    waiting: deque[tuple[str, Pending]] = deque()
    for count, (name, path) in enumerate(todo):
        if count % _FILES_BETWEEN_RECOUNTS == 0:
            most = _FILES_IN_FLIGHT * max(1, pool.width())
        waiting.append((name, pool.submit(path)))
        while len(waiting) > most:
            oldest, wait = waiting.popleft()
            yield oldest, wait()
    yield from ((name, wait()) for name, wait in waiting)


def gather_notes(notes: Notes, more: Notes) -> None:
    for kept, new in ((notes.assumed, more.assumed), (notes.warnings, more.warnings)):
        if len(kept) < _MOST_NOTES:
            kept |= new
