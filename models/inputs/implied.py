"""Inputs that follow from what the user gave: the tokens of a sentence, and the rate of a sound."""

import json
import os
import re
from collections.abc import Mapping, Sequence

import numpy as np

from ..files import File, naming
from ..session import Session
from .feed import Input
from .matching import find_input
from .reading import Values
from .sound import is_sound, rate_input, rate_of
from .text import Tokenizer

_LIKE_A_PATH = re.compile(r"\S*[/\\]\S*|.*\.[A-Za-z][A-Za-z0-9]{1,4}", re.DOTALL)
_ROW_OF_NUMBERS = re.compile(r"[-+]?\d[-+.,;eE\d\s]*")
_LONGEST_NAME = 40


def completed(inputs: Sequence[Input], session: Session, tokenizer: Tokenizer) -> list[Input]:
    inputs = [_tokenized(given, session, tokenizer) or given for given in inputs]
    names = [given.name if isinstance(given, File) else given for given in inputs]
    are_sounds = all(isinstance(n, str | os.PathLike) and (is_sound(os.fspath(n)) or os.path.isdir(n)) for n in names)
    if names and are_sounds and (ports := rate_input(session)):
        rate = rate_of(session, ports[0])
        session.notes.assume(f"input {ports[1].name!r} is the sample rate, and gets {rate}")
        return [*inputs, {ports[1].name: np.array(rate)}]
    return list(inputs)


def _tokenized(given: Input, session: Session, tokenizer: Tokenizer) -> Mapping[str, Values] | None:
    if isinstance(given, str) and _is_sentence(given, session):
        name, text = repr(given[:_LONGEST_NAME] + "..." * (len(given) > _LONGEST_NAME)), given
        if strings := [port for port in session.inputs if port.tensor.type == "string"]:
            return {strings[0].name: Values(name, np.array(text))} if len(strings) == 1 else None
        if not tokenizer.is_known and not (tokenizer.could_take_tokens and " " in text):
            return None
    elif tokenizer.is_known and (file := _text_file(given)):
        with naming(file.name):
            name, text = file.name, file.text()
        if _ROW_OF_NUMBERS.fullmatch(text.strip().rpartition("\n")[2]):
            return None  # a table of token numbers
    else:
        return None
    with naming(name):
        return {port.name: Values(name, values) for port, values in tokenizer.encode(text).items()}


def _is_sentence(given: str, session: Session) -> bool:
    """As opposed to a file's name, even a mistyped one, or to numbers, or to NAME=VALUE."""
    if os.path.exists(given) or _LIKE_A_PATH.fullmatch(given):
        return False
    try:
        json.loads(f"[{given}]")
    except (ValueError, RecursionError):
        return "=" not in given or find_input(given.partition("=")[0], session.inputs) is None
    return False


def _text_file(given: Input) -> File | None:
    if isinstance(given, str | os.PathLike) and os.fspath(given).lower().endswith(".txt") and os.path.isfile(given):
        return File.read(given)
    return given if isinstance(given, File) and given.suffix == ".txt" else None
