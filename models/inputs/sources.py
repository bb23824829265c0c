"""Decides what each of the user's arguments is, and which input it is for. No file is decoded here."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...schema import Array
from ..files import File, files_of, in_natural_order, naming
from ..session import Port, Session, find_port
from ..settings import Fact, FilePath, MissingOptionError, Settings
from .arrays import CONTAINER_SUFFIXES, from_json, named_arrays
from .blocks import Values
from .kinds import Kind, kind_of
from .pictures import layout_of
from .sound import rate_input, window_length
from .text import Tokenizer

Input = FilePath | File | Array | Values | Mapping[str, FilePath | Array | Values]
"""A path or pattern, "NAME=PATH", a sentence, numbers written as JSON, an array, or a mapping from input names."""

_LIKE_A_PATH = re.compile(r"\S*[/\\]\S*|.*\.[A-Za-z][A-Za-z0-9]{1,4}", re.DOTALL)
_LONGEST_NAME = 40


class Sentence(NamedTuple):
    name: str
    text: str


Source = File | Values | Sentence


class _Argument(NamedTuple):
    input_name: str | None
    sources: list[Source]  # a folder has several, which all go to one input


def kind_of_source(source: Source, settings: Settings, port: Port | None = None) -> Kind:
    """An input that takes sound gets a video's sound track. Browsers save their recordings as videos."""
    if isinstance(source, File):
        takes_sound = port and (settings.features or (window_length(port) and not layout_of(port)))
        return "sound" if (kind := kind_of(source, settings)) == "video" and takes_sound else kind
    return "picture" if isinstance(source, Values) and source.are_pictures else "numbers"


class Matcher:
    """An input that is state by its name takes a file only if it is named, or if there is a file for every input."""

    def __init__(self, session: Session, tokenizer: Tokenizer, state: Mapping[Port, Fact[Port]]) -> None:
        self._session, self._tokenizer, self._state = session, tokenizer, state

    def sources(self, inputs: Sequence[Input]) -> dict[Port, list[Source]]:
        arguments = [argument for given in inputs for argument in self._arguments(given)]
        named: dict[Port, list[Source]] = {}
        unnamed = []
        for name, sources in arguments:
            if name is not None and (port := find_port(name, self._session.inputs)):
                named.setdefault(port, []).extend(sources)
            elif name is None or len(arguments) == 1 or re.fullmatch(r"(arr_|in|input_?)\d+", name):  # in order
                unnamed.append(sources)
            else:
                raise self._no_such_input(name)
        flagged = [port for port, fact in self._state.items() if fact.source == "flag"]
        if both := next((port for port in flagged if port in named), None):
            raise ValueError(f"input {both.name!r} is state, so it takes no file. Leave out the file, or its --state.")
        return named | self._share(unnamed, [port for port in self._session.inputs if port not in (*named, *flagged)])

    def kinds(self, port: Port, sources: Sequence[Source]) -> dict[Kind, File | None]:
        """The kinds of source that an input gets, with the first file of each."""
        files = reversed(sources) if port.tensor.type != "string" else ()
        return {self.kind_of(source, port): source if isinstance(source, File) else None for source in files}

    def kind_of(self, source: Source, port: Port | None = None) -> Kind:
        with naming(source.name):
            return kind_of_source(source, self._session.settings, port)

    def _arguments(self, given: Input) -> list[_Argument]:
        if isinstance(given, Mapping):
            return [self._for_input(name, value) for name, value in given.items()]
        if isinstance(given, str) and not os.path.exists(given):
            if sentence := self._sentence(given):
                return sentence
            if "=" in given:
                return [self._for_input(*given.split("=", 1))]
        arguments = self._contents(given)
        if isinstance(first := arguments[0].sources[0], File):
            with naming(first.name):
                if self._tokenizer.text_in(first) is not None:
                    return [_Argument(port.name, arguments[0].sources) for port in self._tokenizer.ports]
        return arguments

    def _sentence(self, text: str) -> list[_Argument] | None:
        """None if the text is numbers, NAME=VALUE, a pattern, or the name of a file, even one that is missing."""
        inputs, tokenizer = self._session.inputs, self._tokenizer
        is_named = "=" in text and find_port(text.partition("=")[0], inputs)
        if is_named or _LIKE_A_PATH.fullmatch(text) or _written_numbers(text) or files_of(text):
            return None
        name = repr(text[:_LONGEST_NAME] + "..." * (len(text) > _LONGEST_NAME))
        if strings := [port for port in inputs if port.tensor.type == "string"]:
            return [_Argument(strings[0].name, [Values.of(name, np.array(text))])] if len(strings) == 1 else None
        if tokenizer.vocabulary and tokenizer.ports:
            return [_Argument(port.name, [Sentence(name, text)]) for port in tokenizer.ports]
        takes_integers = any(port.tensor.type in ("int32", "int64") for port in tokenizer.ports)
        if " " in text or (takes_integers and "=" not in text):
            raise MissingOptionError(
                f"there is no file {name}. If that is text for the model, it has no vocabulary of its own: add "
                "--vocabulary FILE for a classifier or an encoder, or add --tokenizer PATH for a language model."
            )
        return None

    def _for_input(self, name: str, given: FilePath | Array | Values) -> _Argument:
        if (port := find_port(name, self._session.inputs)) is None:
            raise self._no_such_input(name)
        if port.tensor.type == "string" and isinstance(given, str) and not os.path.exists(given):
            return _Argument(name, [Values.of("text", np.array(given))])
        contents = self._contents(given)
        return _Argument(name, contents[part_for(port, [key for key, _ in contents], given)].sources)

    def _contents(self, given: FilePath | File | Array | Values) -> list[_Argument]:
        if isinstance(given, Values):
            return [_Argument(None, [given])]
        if isinstance(given, str | os.PathLike):
            path = os.fspath(given)
            if not os.path.exists(path) and (values := _written_numbers(path)):
                return [_Argument(None, [values])]
            if (paths := files_of(path)) is not None:
                return [_Argument(None, self._folder(path, paths))]
            given = File.at(path)
        if not isinstance(given, File):
            return [_Argument(None, [Values.of("array", np.asarray(given))])]
        if given.suffix not in CONTAINER_SUFFIXES:
            return [_Argument(None, [given])]
        with naming(given.name):
            return [_Argument(name, [values]) for name, values in named_arrays(given, given.suffix).items()]

    def _folder(self, name: str, paths: list[str]) -> list[Source]:
        if not paths:
            raise ValueError(f"found no files in {name}. To search its subfolders too, use `featherlite batch`.")
        files: list[Source] = [File.at(path) for path in paths]
        others = {file: None for file in files if self.kind_of(file) not in ("picture", "video")}
        if not (0 < len(others) < len(files) and any(map(layout_of, self._session.inputs))):
            return files
        self._session.notes.warn(
            f"only the pictures in {name} were run, and not files such as {next(iter(others)).name}"
        )
        return [file for file in files if file not in others]

    def _share(self, unnamed: list[list[Source]], free: list[Port]) -> dict[Port, list[Source]]:
        """Gives one argument to each input in turn. Any more go round again, as further frames."""
        if not unnamed:
            return {}
        names = [sources[0].name for sources in unnamed]
        if len(names) > len(free) and names == sorted(names) != in_natural_order(names) and os.path.isfile(names[0]):
            self._session.notes.warn(
                "the files ran in the order given, where 10 comes before 2. For natural order, give their folder, "
                "or put the pattern in quotes."
            )
        kinds = {self.kind_of(sources[0]) for sources in unnamed} if len(free) > 1 else set()
        if are_media := bool(kinds) and kinds <= {"picture", "video"}:
            free = [port for port in free if layout_of(port)] or free
        elif are_media := kinds == {"sound"}:
            free = [port for port in free if port is not rate_input(self._session)]
        if are_media or len(unnamed) != len(free):
            free = [port for port in free if port not in self._state] or free
        if not free:
            raise ValueError("every input is given by name, so the other files have nowhere to go")
        if len(unnamed) > len(free) and len(unnamed) % len(free):
            raise MissingOptionError(
                f"{len(unnamed)} files cannot be shared between the inputs {', '.join(repr(p.name) for p in free)}. "
                "Give each as NAME=FILE, or name the inputs that are state with --state INPUT=OUTPUT."
            )
        turns = {port: unnamed[position :: len(free)] for position, port in enumerate(free[: len(unnamed)])}
        return {port: [source for sources in own for source in sources] for port, own in turns.items()}

    def _no_such_input(self, name: str) -> ValueError:
        names = ", ".join(repr(port.name) for port in self._session.inputs) or "none"
        return ValueError(f"the model has no input {name!r}; it has {names}")


def part_for(port: Port, names: Sequence[str | None], origin: object) -> int:
    """The position of the array that is for this input, among those of one file."""
    chosen = [k for k, name in enumerate(names) if len(names) == 1 or find_port(name or "", [port])]
    if len(chosen) != 1:
        raise ValueError(f"{origin} holds several arrays, and none is named {port.name!r}")
    return chosen[0]


def _written_numbers(text: str) -> Values | None:
    """Numbers in place of a file's name, such as 1.5 or [1,2,3]."""
    try:
        value = json.loads(f"[{text}]")
    except (ValueError, RecursionError):
        return None
    return Values.of(text, from_json(value[0] if len(value) == 1 else value)) if value else None
