"""`featherlite chat`."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

from typer import Argument

from ...models.files import File, naming
from ..output.plain import explain
from .generating import Generation, reply_to, with_generation
from .options import with_engine_settings
from .terminal import remark


@with_generation
@with_engine_settings
def command(
    model: Annotated[str, Argument(metavar="MODEL", help="A .litertlm or .task bundle, or a .tflite language model.")],
    **settings: Any,
) -> None:
    """Hold a conversation with a language model.

    Ctrl-C ends an answer, /clear starts again, and /quit or Ctrl-D leaves.
    """
    generation = Generation.taken_from(settings)
    loaded = generation.load(model, **settings)
    messages = generation.first_messages()
    # An answer that is not read runs nothing, but finds a wrong option or a missing template before the user types.
    generation.start(loaded, [*messages, {"role": "user", "content": "Hi"}])
    is_terminal = sys.stdin.isatty()
    for line in filter(None, map(str.strip, _typed_lines() if is_terminal else _piped_lines())):
        if line in ("/quit", "/exit"):
            return
        if line == "/clear":
            messages = generation.first_messages()
            continue
        asked = [*messages, {"role": "user", "content": line}]
        try:
            reply = reply_to(loaded, asked, generation)
        except ValueError as error:
            if not is_terminal:
                raise
            remark("error", explain(error))
            remark("hint", "that message was left out; /clear starts a new conversation")
            continue
        if reply.text:
            messages = [*asked, {"role": "assistant", "content": reply.text}]


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401  (it gives `input` editing and history)
    remark("hint", "Ctrl-C ends an answer, /clear starts again, and /quit or Ctrl-D leaves")
    while True:
        print()
        try:
            yield input("> ")
        except KeyboardInterrupt:
            print()  # a press that was meant for an answer should not cost the conversation
        except EOFError:
            print()
            return


def _piped_lines() -> Iterator[str]:
    """One at a time, as the program that writes them may wait for each answer."""
    for number, line in enumerate(sys.stdin.buffer, start=1):
        with naming(f"standard input, line {number}"):
            text = File("", line).text()
        yield from re.split(r"[\r\n]", text)
