"""`featherlite chat`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

from typer import Argument

from ..plain import explain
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
    for line in _lines():
        if line == "/clear":
            messages = generation.first_messages()
            continue
        asked = [*messages, {"role": "user", "content": line}]
        try:
            reply = reply_to(loaded, asked, generation)
        except ValueError as error:
            if not sys.stdin.isatty():
                raise
            remark("error", explain(error))
            remark("hint", "that message was left out; /clear starts a new conversation")
            continue
        if reply.text:
            messages = [*asked, {"role": "assistant", "content": reply.text}]


def _lines() -> Iterator[str]:
    is_terminal = sys.stdin.isatty()
    if is_terminal:
        with suppress(ImportError):
            import readline  # noqa: F401  (it gives `input` editing and history)
        remark("hint", "Ctrl-C ends an answer, /clear starts again, and /quit or Ctrl-D leaves")
    while True:
        try:
            line = input("\n> " * is_terminal).removeprefix("\ufeff").strip()
        except EOFError:
            print(end="\n" * is_terminal)
            return
        except KeyboardInterrupt:
            if not is_terminal:
                raise
            print()  # a press that was meant for an answer should not cost the conversation
            continue
        if line in ("/quit", "/exit"):
            return
        if line:
            yield line
