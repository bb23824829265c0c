"""`batch`: lists the files, leaves out those whose row is up to date, and writes a row for each of the others."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from ...models.predictor import Predictor
from ...models.session import Session
from ...models.settings import FilePath, Notes, Settings
from ...system.cores import usable_cores
from ..jobs.job import MAX_FILE_MIB, Job, check_workers, sha256_of_file, typical_feed
from ..jobs.pools import cluster_pool, gather_notes, in_order, local_pool
from ..jobs.results import ANSWERS_VERSION, Results, Row
from ..jobs.worklist import Worklist, find_files
from ..output.saving import check_destination
from ..profiling.timing import Progress


@dataclass(frozen=True)
class Batch:
    output: str
    files: int
    resumed: int  # how many already had their row
    errors: int  # among all of them
    assumed: list[str]
    warnings: list[str]
    migrated: int = 0  # how many of the resumed rows come from format 1, and so could not be checked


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

    A file that already has a row runs again only if its content has changed. `workers` is the number of processes, by
    default one for each core. `cluster` is the address of a Dask scheduler to use instead. A single worker runs in
    this process unless `isolate` is set, so a file that crashes it would end your program.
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
    results = Results(Path(output), job)
    with closing(Worklist()) as todo, ExitStack() as opened:
        todo.add(_list_files(sources, results, ours=[output, *ours]))
        files = len(todo)
        if feed := typical_feed(predictor, (path for _, path in todo)):
            feed.description.require(feed.kinds)
        opened.enter_context(results.locked())
        errors, migrated = _resume(results, todo, session.notes)
        resumed = files - len(todo)
        file = opened.enter_context(open(output, "ab"))
        width = min(workers or max(1, usable_cores() // session.settings.threads), max(1, len(todo)))
        with cluster_pool(job, cluster) if cluster else local_pool(job, width, isolate) as pool:
            for done, (name, outcome) in enumerate(in_order(pool, todo), resumed + 1):
                file.write(results.line_for(name, outcome))
                file.flush()
                errors += outcome.error is not None
                gather_notes(session.notes, outcome.notes)
                if progress:
                    progress(done, files)
    notes = session.notes
    return Batch(str(output), files, resumed, errors, list(notes.assumed), list(notes.warnings), migrated)


def _resume(results: Results, todo: Worklist, notes: Notes) -> tuple[int, int]:
    """Takes the finished files off the list. Returns how many of their rows are errors, and how many are migrated."""
    errors = migrated = 0

    def keep(row: Row) -> bool:
        nonlocal errors, migrated
        if (path := todo.path_of(row.file)) is None:
            return True  # its file is not among this run's sources
        if not row.is_migrated and not _is_up_to_date(row, path):
            return False
        todo.remove(row.file)
        errors += row.has_failed
        migrated += row.is_migrated
        return True

    results.resume(keep)
    if migrated:
        notes.warn(
            f"rows kept from an earlier featherlite: {migrated}. They have answers_version 1 and no digest, so their "
            "files may have changed, and today's answers may differ. To run those files again, delete their rows."
        )
    if errors:
        notes.warn("files that failed in an earlier run were not tried again. To retry, delete their rows.")
    return errors, migrated


def _is_up_to_date(row: Row, path: str) -> bool:
    """A row has no digest if its file could not be read or crashed a worker. Such a file is tried again."""
    return row.answers_version == ANSWERS_VERSION and row.sha256 is not None and row.sha256 == sha256_of_file(path)


def _list_files(sources: Sequence[FilePath], results: Results, ours: list[object]) -> Iterator[tuple[str, str, str]]:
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
                yield name, results.stored_name(name), path
