"""`featherlite serve`."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from ...schema import ModelError
from ...schema.bundles.language import is_bundle
from ..serving.settings import KEY_VARIABLE, ServerSettings
from .generating import CONTEXT_LENGTH_HELP, engine_arguments
from .options import OptionTable, with_engine_settings, with_options
from .parser import Argument, Option
from .terminal import remark, spinner

if TYPE_CHECKING:
    from ...models.language.embedding import Embedder
    from ...models.language.model import LanguageModel

_OPTIONS: OptionTable = {
    "Serving": {
        "host": (str, "The address to listen on. Any other than the default needs an API key.", {}),
        "port": (int, "The port to listen on. With 0, a free one is chosen.", {"min": 0, "max": 65535}),
        "api_key": (str | None, "Clients must send this key.", {"envvar": KEY_VARIABLE, "metavar": "KEY"}),
        "parallel": (int, "How many requests are answered at once.", {"min": 1}),
        "queue": (int, "How many more may wait. Further requests get status 429.", {"min": 0}),
        "max_request_bytes": (int, "A larger request gets status 413.", {"min": 1}),
    }
}


@with_options(_OPTIONS, defaults=ServerSettings)
@with_engine_settings
def command(
    models: Annotated[
        list[str],
        Argument(metavar="MODEL", help="A language model or a text encoder, as PATH or NAME=PATH."),
    ],
    tokenizers: Annotated[
        list[str] | None,
        Option("--tokenizer", metavar="[NAME=]PATH", help="The tokenizer of the model NAME, or of a bare .tflite."),
    ] = None,
    context_length: Annotated[int | None, Option(min=1, help=CONTEXT_LENGTH_HELP)] = None,
    **settings: Any,
) -> None:
    """Serve language models and text encoders over HTTP, with OpenAI's API."""
    serving = ServerSettings(**{each.name: settings.pop(each.name) for each in fields(ServerSettings)})
    try:
        from ..serving.server import listen, make_server
    except ImportError as error:
        raise ValueError(f"serving needs the `serve` extra: pip install starlette uvicorn ({error})") from None
    from ...models.language.answer import CUT_SHORT
    from ..serving.openai_api import Api

    paths = _by_name(models)
    tokenizer_of = _tokenizers_by_name(tokenizers or (), paths)
    engine = engine_arguments(**settings)
    with listen(serving) as listener:  # first, so that a port that is in use is reported at once
        with spinner("loading"):
            loaded = {
                name: _load(path, context_length, tokenizer=tokenizer_of.get(name), **engine)
                for name, path in paths.items()
            }
        host = f"[{serving.host}]" if ":" in serving.host else serving.host
        remark("note", f"serving {', '.join(loaded)} at http://{host}:{listener.getsockname()[1]}/v1")
        warnings.filterwarnings("ignore", CUT_SHORT)  # the client gets the finish_reason "length"
        make_server(Api(loaded), serving).run([listener])


def _split_name(argument: str) -> tuple[str | None, str]:
    named = None if Path(argument).exists() else re.fullmatch(r"([^=]+)=(.+)", argument)
    return (named[1], named[2]) if named else (None, argument)


def _by_name(models: Sequence[str]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for name, path in map(_split_name, models):
        if (name := name or Path(path).stem) in paths:
            raise ValueError(f"two models are named {name!r}. Name them yourself, as in first={path}")
        paths[name] = path
    return paths


def _tokenizers_by_name(tokenizers: Sequence[str], paths: dict[str, str]) -> dict[str, str]:
    by_name = {}
    for name, path in map(_split_name, tokenizers):
        names = [name] if name else [each for each in paths if len(paths) == 1 or not is_bundle(paths[each])]
        if len(names) != 1 or names[0] not in paths or names[0] in by_name:
            raise ValueError(f"give each --tokenizer as NAME={path}, with its own NAME out of {', '.join(paths)}")
        by_name[names[0]] = path
    return by_name


def _load(path: str, context_length: int | None, **arguments: Any) -> "LanguageModel | Embedder":
    from ...models.language.embedding import Embedder
    from ...models.language.model import LanguageModel

    try:
        model = LanguageModel(path, context_length=context_length, **arguments)
    except ModelError as as_language_model:
        try:
            return Embedder(path, **arguments)
        except ModelError as as_encoder:
            if str(as_encoder) == str(as_language_model):
                raise
            raise ValueError(f"as a language model: {as_language_model} As a text encoder: {as_encoder}") from None
    model.tokenize([{"role": "user", "content": "Hi"}])  # a missing tokenizer or template should fail now
    return model
