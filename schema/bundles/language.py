"""A language model's file: a .litertlm bundle, a MediaPipe .task bundle, or a bare model."""

import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import field
from io import BytesIO
from typing import Literal, NamedTuple

from ...system.records import record
from ..encoding.protobuf import Message
from ..errors import ModelError, damaged
from ..limits import Limits, require_room_to_unpack
from ..model.content import digesting_meanwhile
from ..model.reader import is_model, read_model
from ..model.records import Model
from .foreign import listed
from .litertlm import MAIN_MODEL, SectionKind, is_litertlm, models_by_name, read_sections, short_name
from .sources import Source, errors_naming, opened, read_unpacked

EMBEDDERS = {"embeddings": "embedder", "per_layer_embeddings": "per_layer_embedder"}
"""The model that computes each of these inputs from token ids."""
Token = str | tuple[int, ...]
"""Bundles give a start or stop token as text, or as ids."""
ROLES = ("user", "assistant", "system")
"""In the order of their fields, which is the same in both kinds of bundle."""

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


@record
class LanguageBundle:
    model: Model
    embedders: Mapping[str, Model] = field(default_factory=dict)  # by the input that each computes
    unused_models: tuple[str, ...] = ()  # such as an image encoder
    tokenizer: TokenizerFile | None = None
    chat: ChatFormat = field(default_factory=ChatFormat)


def load_bundle(source: Source, limits: Limits) -> LanguageBundle:
    with opened(source, limits) as (content, path, choice):
        if not choice and is_litertlm(content):
            return _from_litertlm(content, limits)
        if not choice and (members := _task_members(content)):
            return _from_task(members, limits)
        return LanguageBundle(read_unpacked(content, path, choice, limits))


def is_bundle(source: Source) -> bool:
    """Whether this is a language model's bundle, even a damaged one.

    A pipe gives False, since reading would consume it.
    """
    if isinstance(source, str | os.PathLike) and not os.path.isfile(source):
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


def _from_litertlm(content: memoryview, limits: Limits) -> LanguageBundle:
    sections = read_sections(content, limits)
    by_kind = {section.kind: section.content for section in reversed(sections)}
    tokenizer = None
    if SectionKind.SENTENCEPIECE in by_kind:
        tokenizer = TokenizerFile("SentencePiece", by_kind[SectionKind.SENTENCEPIECE])
    elif SectionKind.ZLIB_TOKENIZER_JSON in by_kind:
        tokenizer = TokenizerFile("tokenizer.json", _inflated(by_kind[SectionKind.ZLIB_TOKENIZER_JSON], limits))
    metadata = _read_metadata(by_kind.get(SectionKind.METADATA, b""))
    chat = ChatFormat(
        start_token=_token(metadata.message(1)) if SectionKind.METADATA in by_kind else None,
        stop_tokens=tuple(filter(None, map(_token, metadata.messages(2)))),
        suppressed_tokens=tuple(metadata.message(9).numbers(1)),
        template=metadata.text(7),
        affixes=_affixes(metadata.message(3), prefix_field=1),
    )
    return _bundle(models_by_name(sections), tokenizer, chat, limits)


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
    with digesting_meanwhile(models[MAIN_MODEL]):
        main = read_model(models[MAIN_MODEL], limits)
    return LanguageBundle(
        model=main,
        embedders={made: read_model(models[name], limits) for made, name in EMBEDDERS.items() if name in models},
        unused_models=tuple(name for name in models if name not in (MAIN_MODEL, *EMBEDDERS.values())),
        tokenizer=tokenizer,
        chat=chat,
    )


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
