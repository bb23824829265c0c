"""The program that renders a chat template, in a process of its own.

Jinja's sandbox keeps a template from files and from Python, but not from loops without end or strings of any size.
A process can be held to a time and a memory limit. This file imports nothing of featherlite, so that it starts quickly.

Each line of input is a JSON request, and gets one line of JSON back.
"""

import faulthandler
import json
import os
import sys
import time
from contextlib import suppress
from functools import lru_cache
from typing import Any, NoReturn

MEMORY_BYTES = 1 << 29
_LONGEST_ERROR = 300


def _refuse(message: object) -> NoReturn:
    raise ValueError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@lru_cache(maxsize=1)
def _compiled(template: str) -> Any:
    """With the settings and the helpers that Hugging Face's templates are written for."""
    from jinja2.ext import Extension, loopcontrols
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class GenerationBlock(Extension):
        """`{% generation %}` marks the assistant's words for training, and adds no text."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    extensions = [loopcontrols, GenerationBlock]
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    jinja.filters["tojson"] = _to_json
    jinja.tests["sequence"] = lambda value: isinstance(value, list | tuple)  # as in LiteRT-LM; Jinja counts strings too
    helpers = {"raise_exception": _refuse, "strftime_now": lambda form: time.strftime(form)}
    return jinja.from_string(template, {**helpers, "tools": None, "documents": None})


def _answer(template: str, variables: dict[str, Any], most_characters: int) -> dict[str, str]:
    try:
        text = _compiled(template).render(variables)
    except MemoryError:
        return {"error": f"it needs more than {MEMORY_BYTES >> 20} MiB of memory"}
    except Exception as error:
        return {"error": (str(error) or type(error).__name__)[:_LONGEST_ERROR]}
    return {"text": text[:most_characters]}


def _serve(seconds: float) -> None:
    import jinja2.sandbox  # noqa: F401  (before the clock starts)

    with suppress(ImportError, ValueError, OSError):  # Windows has no such limit, and macOS refuses it
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    with open(os.devnull, "w") as nowhere:
        for line in sys.stdin.buffer:
            # This watchdog needs no turn of the interpreter, so it also ends a long call into C.
            faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
            answer = json.dumps(_answer(**json.loads(line)))
            faulthandler.cancel_dump_traceback_later()
            print(answer, flush=True)


if __name__ == "__main__":
    sys.path[:] = sys.argv[2:]
    _serve(seconds=float(sys.argv[1]))
