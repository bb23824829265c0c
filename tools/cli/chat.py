"""`featherlite chat`."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from ...models.files import File, naming
from ..output.plain import explain
from .generating import Generation, reply_to, with_generation
from .options import with_engine_settings
from .parser import Argument
from .terminal import counted, remark

if TYPE_CHECKING:
    from ...models.language.model import LanguageModel

_ANSWER_SHARE = 4  # old turns are dropped to leave a quarter of the context for the answer


@with_generation
@with_engine_settings
def command(
    model: Annotated[str, Argument(metavar="MODEL", help="A .litertlm or .task bundle, or a .tflite language model.")],
    **settings: Any,
) -> None:
    """Hold a conversation with a language model.

    Ctrl-C ends an answer, /clear starts again, and /quit or Ctrl-D leaves.
    When the context is full, the oldest turns are dropped.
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
        call = _unanswered_call(messages)
        answering = {"role": "tool", "tool_call_id": call["id"]} if call else {"role": "user"}
        asked = [*messages, {**answering, "content": line}]
        if _unanswered_call(asked):
            messages = asked
            continue
        try:
            asked = _without_oldest_turns(asked, loaded, generation)
            reply = reply_to(loaded, asked, generation)
        except ValueError as error:
            if not is_terminal:
                raise
            remark("error", explain(error))
            remark("hint", "that message was left out; /clear starts a new conversation")
            continue
        if reply.text or reply.tool_calls:
            calls = [{"id": f"call_{number}", **call} for number, call in enumerate(reply.tool_calls)]
            messages = [*asked, {"role": "assistant", "content": reply.text, "tool_calls": calls}]
            if calls and is_terminal:
                remark("hint", "type the result of each call on a line of its own")


def _unanswered_call(messages: list[dict[str, Any]]) -> dict[str, Any] | None:
    for results, message in enumerate(reversed(messages)):
        if message["role"] != "tool":
            return next(iter(message.get("tool_calls", [])[results:]), None)
    return None


def _without_oldest_turns(
    messages: list[dict[str, Any]], model: "LanguageModel", generation: Generation
) -> list[dict[str, Any]]:
    """A turn is a user's message and all that answers it. The system message and the last turn always stay."""
    from ...models.language.text import PromptTooLongError

    for_answer = min(model.context_length // _ANSWER_SHARE, generation.max_tokens or model.context_length)
    starts = [index for index, message in enumerate(messages) if message["role"] == "user"]
    for dropped, start in enumerate(starts):
        kept = messages[: starts[0]] + messages[start:]
        with suppress(PromptTooLongError):
            room = model.context_length - len(model.tokenize(kept, **generation.for_template))
            if room >= (0 if start == starts[-1] else for_answer):
                if dropped:
                    remark("note", f"the context is full, so the oldest {counted(dropped, 'turn')} had to be dropped")
                return kept
    return kept  # it is too long even so, which `generate` reports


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
