"""`featherlite batch`."""

from typing import Annotated, Any

from ..commands.batch import batch
from ..jobs.job import MAX_FILE_MIB
from .options import AsJson, Model, with_settings
from .parser import Argument, Exit, Option
from .terminal import counted, progress_bar, remark, say, show_json, show_notes

_SOME_FAILED = 3  # the exit status


@with_settings(decoding=True)
def command(
    model: Model,
    sources: Annotated[list[str], Argument(metavar="SOURCE", help="Folders, files, or patterns like 'a/**/*.jpg'.")],
    output: Annotated[
        str, Option("--output", "-o", metavar="FILE", help="The .jsonl or .csv file to write or resume.")
    ],
    workers: Annotated[int | None, Option(help="How many processes to use. Default: one for each core.")] = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")] = None,
    max_file_mib: Annotated[float, Option(help="A larger file is not read, and gets an error row.")] = MAX_FILE_MIB,
    as_json: AsJson = False,
    **settings: Any,
) -> None:
    """Run a model on many files, with a row for each.

    After an interruption, the same command resumes. A bad file gets an error row, and makes the exit status 3.
    """
    try:
        with progress_bar("running") as progress:
            result = batch(
                model,
                *sources,
                output=output,
                workers=workers,
                cluster=cluster,
                progress=progress,
                max_file_mib=max_file_mib,
                isolate=True,
                **settings,
            )
    except KeyboardInterrupt:
        remark("hint", f"stopped; {output} keeps the finished rows, and the same command resumes the job")
        raise
    if as_json:
        show_json(result)
    else:
        earlier = f" ({result.resumed} from an earlier run)" * bool(result.resumed)
        say(f"{result.output}: {counted(result.files, 'file')}{earlier}, {result.errors} with errors")
        show_notes(result)
    if result.errors:
        raise Exit(_SOME_FAILED)
