"""A language model's file: a .litertlm bundle, a MediaPipe .task bundle, or a bare model."""

import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from io import BytesIO
from typing import Literal, NamedTuple

from ...system.records import record
from ..encoding.protobuf import Message
from ..errors import ModelError, damaged
from ..limits import Limits, require_room_to_unpack
from ..model.reader import is_model, read_model
from ..model.records import Model
from .executor import ExecutorMetadata, read_executor_metadata
from .foreign import listed
from .hub import local_path
from .litertlm import MAIN_MODEL, Section, SectionKind, is_litertlm, models_by_name, read_sections, short_name
from .sources import Source, errors_naming, opened, read_unpacked

EMBEDDERS = {"embeddings": "embedder", "per_layer_embeddings": "per_layer_embedder"}
"""The model that computes each of these inputs from token ids."""
Token = str | tuple[int, ...]
"""Bundles give a start or stop token as text, or as ids."""
ROLES = ("user", "assistant", "system")
"""In the order of their fields, which is the same in both kinds of bundle."""

_TEXT_ENCODER = "text_encoder"
_MODEL_TYPES = {2: "gemma3n", 3: "function_gemma", 4: "gemma3", 5: "qwen3", 7: "qwen2p5", 8: "gemma4"}  # by field
_QWEN_CALL_FIELDS = {"start": 1, "end": 2}
_GEMMA_CALL_FIELDS = {"start": 5, "end": 6, "quote": 10, "response_start": 12}
_CALL_FIELDS = {3: _GEMMA_CALL_FIELDS, 5: _QWEN_CALL_FIELDS, 7: _QWEN_CALL_FIELDS, 8: _GEMMA_CALL_FIELDS}
_BYTES_TO_UNICODE = 1
_SIZE_BYTES = 8
_ZIP_MARK_WITHIN = 12  # bytes; MediaPipe pads the front of a .task file
_LARGEST_METADATA = 1 << 20


class TokenizerFile(NamedTuple):
    format: Literal["tokenizer.json", "SentencePiece"]
    content: bytes | memoryview
    maps_bytes: bool = False  # whether SentencePiece sees each byte as a character, as GPT-2 does
    name: str = "the bundle's tokenizer"  # for errors


class Affixes(NamedTuple):
    """The text that goes before and after a message."""

    prefix: str
    suffix: str


class Channel(NamedTuple):
    """The markers around a thought. If `end` is empty, the thought lasts to the end of the answer."""

    start: str
    end: str


@record
class ChatFormat:
    """How a conversation is written for the model, and how an answer ends."""

    start_token: Token | None = None  # empty if there is none, and None to leave it to the tokenizer
    stop_tokens: tuple[Token, ...] = ()
    suppressed_tokens: tuple[int, ...] = ()  # never generated
    template: str = ""  # in Jinja
    token_names: Mapping[str, str] = field(default_factory=dict)  # the template's variables, such as `eos_token`
    affixes: Mapping[str, Affixes] = field(default_factory=dict)  # by role; older bundles have these instead
    preamble: str = ""  # goes before the first message, with affixes
    model_type: str | None = "generic"  # LiteRT-LM's `llm_model_type`; None if a .litertlm bundle states none
    thought_channels: tuple[Channel, ...] = ()
    call_markers: Mapping[str, str] = field(default_factory=dict)  # those that differ from the model type's usual ones
    template_writes_calls: bool = False  # whether FunctionGemma's template takes tools and calls as plain JSON values


@record
class LanguageBundle:
    model: Model
    embedders: Mapping[str, Model] = field(default_factory=dict)  # by the input that each computes
    unused_models: tuple[str, ...] = ()  # such as an image encoder
    tokenizer: TokenizerFile | None = None
    chat: ChatFormat = field(default_factory=ChatFormat)
    executor: ExecutorMetadata = field(default_factory=ExecutorMetadata)


@record
class EncoderBundle:
    """A model that turns a text into one vector."""

    model: Model
    embedders: Mapping[str, Model] = field(default_factory=dict)  # by the input that each computes
    tokenizer: TokenizerFile | None = None
    frame: tuple[Token, Token] | None = None  # what goes before and after a text; None leaves it to the tokenizer


class EncoderBundleError(ModelError):
    """A bundle that was opened to generate text can only embed it."""


def load_bundle(
    source: Source, limits: Limits, is_cached: bool = False, on_tokenizer: Callable[[TokenizerFile], None] | None = None
) -> LanguageBundle:
    """With `is_cached`, the disk cache keeps a copy of the file, which makes the next load quicker.

    `on_tokenizer` gets a .litertlm bundle's tokenizer before the models are read, so that it can load meanwhile.
    """
    with opened(source, limits, is_cached) as (content, path, choice):
        if not choice and (members := _task_members(content)):
            return _from_task(members, limits)
        if choice or not is_litertlm(content):
            return LanguageBundle(read_unpacked(content, path, choice, limits))
        sections = read_sections(content, limits)
        models = models_by_name(sections)
        if MAIN_MODEL in models or _TEXT_ENCODER not in models:
            if (tokenizer := _tokenizer(sections, limits)) and on_tokenizer:
                on_tokenizer(tokenizer)
            return _from_litertlm(sections, tokenizer, limits)
    raise EncoderBundleError(
        f"this bundle has a text encoder, which makes embeddings and cannot generate text. Use featherlite.Embedder, "
        f"or open the graph itself as {f'{path}/{_TEXT_ENCODER}'!r}."
    )


def load_encoder(source: Source, limits: Limits) -> EncoderBundle:
    with opened(source, limits) as (content, path, choice):
        if choice or not is_litertlm(content):
            return EncoderBundle(read_unpacked(content, path, choice, limits))
        sections = read_sections(content, limits)
        models = models_by_name(sections)
        if _TEXT_ENCODER not in models:
            raise ModelError(f"this bundle has no {_TEXT_ENCODER!r} model; it has {listed(list(models)) or 'none'}.")
        metadata = _read_metadata(_first(sections, SectionKind.EMBEDDING_METADATA) or b"")
        frame, embedders = (_token(metadata.message(2)), _token(metadata.message(3))), _embedders(models, limits)
        return EncoderBundle(
            model=read_model(models[_TEXT_ENCODER], limits),
            embedders=embedders,
            tokenizer=_tokenizer(sections, limits),
            # LiteRT-LM adds only the stated tokens. It needs an embedder, so other bundles follow their tokenizer.
            frame=frame if any(frame) or embedders else None,
        )


def is_bundle(source: Source) -> bool:
    """Whether this is a language model's bundle, even a damaged one.

    A pipe gives False, since reading would consume it.
    """
    if isinstance(source, str | os.PathLike) and not os.path.isfile(source := local_path(source)):
        return False
    with (
        errors_naming(source),
        open(source, "rb") if isinstance(source, str | os.PathLike) else BytesIO(source) as file,
    ):
        head = memoryview(file.read(_ZIP_MARK_WITHIN))
        if not _may_be_task(head):
            return is_litertlm(head)
        from .containers import language_task_entries  # slow to import

        return bool(language_task_entries(file))


def main_model_of(source: str | os.PathLike[str] | bytes, bundle: LanguageBundle) -> str | bytes:
    """What to give `Interpreter` for the model that has prefill and decode."""
    return bytes(bundle.model.content or b"") if isinstance(source, bytes) else os.path.join(source, MAIN_MODEL)


def _from_litertlm(sections: Sequence[Section], tokenizer: TokenizerFile | None, limits: Limits) -> LanguageBundle:
    stated = _first(sections, SectionKind.METADATA)
    metadata = _read_metadata(stated or b"")
    type_field = next((number for number in _MODEL_TYPES if number in metadata.message(6)), 0)
    settings = metadata.message(6).message(type_field)
    markers = {name: settings.text(number) for name, number in _CALL_FIELDS.get(type_field, {}).items()}
    chat = ChatFormat(
        start_token=None if stated is None else _token(metadata.message(1)),
        stop_tokens=tuple(filter(None, map(_token, metadata.messages(2)))),
        suppressed_tokens=tuple(metadata.message(9).numbers(1)),
        template=metadata.text(7),
        affixes=_affixes(metadata.message(3), prefix_field=1),
        model_type=_MODEL_TYPES.get(type_field, "generic") if 6 in metadata else None,
        thought_channels=tuple(
            Channel(channel.text(2), channel.text(3))
            for channel in metadata.messages(8)
            if channel.text(2).strip() and (channel.text(1) == "thought" or any(channel.numbers(4)))
        ),
        call_markers={name: marker for name, marker in markers.items() if marker},
        template_writes_calls=any(settings.numbers(13)),
    )
    executor = read_executor_metadata(Message(_first(sections, SectionKind.EXECUTOR_METADATA) or b""), metadata)
    return replace(_bundle(models_by_name(sections), tokenizer, chat, limits), executor=executor)


def _first(sections: Sequence[Section], kind: SectionKind) -> memoryview | None:
    return next((section.content for section in sections if section.kind == kind), None)


def _tokenizer(sections: Sequence[Section], limits: Limits) -> TokenizerFile | None:
    if (content := _first(sections, SectionKind.SENTENCEPIECE)) is not None:
        return TokenizerFile("SentencePiece", content)
    if (content := _first(sections, SectionKind.ZLIB_TOKENIZER_JSON)) is not None:
        return TokenizerFile("tokenizer.json", _inflated(content, limits))
    return None


def _may_be_task(content: memoryview) -> bool:
    return not is_model(content) and b"PK\3\4" in bytes(content[:_ZIP_MARK_WITHIN])


def _task_members(content: memoryview) -> dict[str, memoryview]:
    if not _may_be_task(content):
        return {}
    from .containers import language_task_members  # slow to import

    return language_task_members(content)


def _from_task(members: Mapping[str, memoryview], limits: Limits) -> LanguageBundle:
    metadata = _read_metadata(members.get("METADATA", b""))
    tokenizer = None
    if "TOKENIZER_MODEL" in members:
        maps_bytes = _BYTES_TO_UNICODE in metadata.numbers(7)
        tokenizer = TokenizerFile("SentencePiece", members["TOKENIZER_MODEL"], maps_bytes)
    older_template = metadata.message(8)  # for the user's turn alone, whose suffix opens the answer
    user = Affixes(older_template.text(2), older_template.text(3))
    affixes = _affixes(metadata.message(17), prefix_field=2) or ({"user": user} if any(user) else {})
    stop_tokens = tuple(filter(None, metadata.texts(5)))
    if "user" in affixes and "assistant" not in affixes:
        affixes["assistant"] = Affixes("", _end_of_turn(affixes["user"].suffix, stop_tokens))
    chat = ChatFormat(
        start_token=metadata.text(6) or tuple(metadata.numbers(4)),
        stop_tokens=stop_tokens,
        affixes=affixes,
        preamble=older_template.text(1),
    )
    models = {short_name(name): data for name, data in members.items() if is_model(data)}
    return _bundle(models, tokenizer, chat, limits)


def _end_of_turn(user_suffix: str, stop_tokens: Sequence[str]) -> str:
    """A stop token that closes the user's turn closes the assistant's too, with the white space after it."""
    for token in stop_tokens:
        if user_suffix.startswith(token):
            start_of_answer = user_suffix.removeprefix(token).lstrip()
            return user_suffix.removesuffix(start_of_answer)
    return ""


def _bundle(
    models: Mapping[str, memoryview], tokenizer: TokenizerFile | None, chat: ChatFormat, limits: Limits
) -> LanguageBundle:
    if MAIN_MODEL not in models:
        raise ModelError(
            f"this bundle has no {MAIN_MODEL!r} model, which is the one that generates text on a CPU; it has "
            f"{listed(list(models)) or 'none'}. Use a bundle that was exported for the CPU."
        )
    return LanguageBundle(
        model=read_model(models[MAIN_MODEL], limits),
        embedders=_embedders(models, limits),
        unused_models=tuple(name for name in models if name not in (MAIN_MODEL, *EMBEDDERS.values())),
        tokenizer=tokenizer,
        chat=chat,
    )


def _embedders(models: Mapping[str, memoryview], limits: Limits) -> dict[str, Model]:
    return {made: read_model(models[name], limits) for made, name in EMBEDDERS.items() if name in models}


def _token(union: Message) -> Token:
    return union.text(2) or tuple(union.message(1).numbers(1))


def _affixes(templates: Message, prefix_field: int) -> dict[str, Affixes]:
    messages = {role: templates.message(number) for number, role in enumerate(ROLES, start=1)}
    stated = {role: Affixes(each.text(prefix_field), each.text(prefix_field + 1)) for role, each in messages.items()}
    return {role: affixes for role, affixes in stated.items() if any(affixes)}


def _inflated(section: memoryview, limits: Limits) -> bytes:
    """The section starts with the size that it unpacks to."""
    size = int.from_bytes(section[:_SIZE_BYTES], "little")
    require_room_to_unpack(limits, len(section), size, f"its tokenizer unpacks to {size} bytes")
    stream = zlib.decompressobj()
    try:
        content = stream.decompress(section[_SIZE_BYTES:], size + 1)
    except zlib.error as error:
        raise damaged(f"its tokenizer cannot be unpacked ({error})") from None
    if len(content) != size or not stream.eof:
        raise damaged(f"its tokenizer does not unpack to the {size} bytes that it states")
    return content


def _read_metadata(content: bytes | memoryview) -> Message:
    if len(content) > _LARGEST_METADATA:
        raise ModelError(f"its metadata has {len(content)} bytes, and at most {_LARGEST_METADATA} are read")
    return Message(content)
