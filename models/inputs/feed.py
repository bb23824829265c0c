"""All of a model's inputs, run after run."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat
from pathlib import Path
from typing import TypeVar

import numpy as np

from ...schema import Array
from ..files import File
from ..session import Port
from ..settings import FilePath
from .arrays import from_json
from .fitting import random_values, zeros
from .folders import files_of, in_natural_order
from .frame import Frame
from .matching import deal, find_input, likely_state, pair_state
from .pictures import is_picture, layout_of
from .reading import CONTAINER_SUFFIXES, Reader, Values, unpack
from .video import is_video

Input = FilePath | File | Array | Mapping[str, FilePath | Array | Values]
"""A path or pattern, "NAME=PATH", numbers written as JSON, an array, or a mapping from input names to those."""


@dataclass(frozen=True)
class _Folder:
    """The files of a folder or a pattern, which all go to one input."""

    name: str  # of the first
    paths: Sequence[str]


_Source = FilePath | File | Values | _Folder  # a path is not opened until its turn comes
_Named = tuple[str | None, _Source]
_Part = TypeVar("_Part")


@dataclass(frozen=True)
class FrameSet:
    """One run's frames, by input. State inputs are left to whoever runs the model."""

    by_port: Mapping[Port, Frame]

    @property
    def main(self) -> Frame:
        """The frame that the answer is about."""
        frames = list(self.by_port.values()) or [Frame("no input", np.empty(0))]
        return next((frame for frame in frames if frame.view), frames[0])


class Feed:
    def __init__(self, reader: Reader, inputs: Sequence[Input]) -> None:
        self._reader, self._session = reader, reader.session
        ports, outputs = self._session.inputs, self._session.outputs
        self._sources = self._assign([entry for given in inputs for entry in self._entries(given)])
        unfed = [port for port in ports if port not in self._sources]
        self.state = pair_state(unfed, outputs) if inputs else likely_state(ports, outputs)
        """For each input that is state, the output that becomes its next value."""
        if inputs and (missing := [port for port in unfed if port not in self.state]):
            raise ValueError(f"nothing was given for input {missing[0]}. Add {missing[0].name}=FILE.")
        for port, output in self.state.items():
            self._session.notes.assume(f"input {port.name!r} is state: it starts at zero, then takes {output.name!r}")

    def __iter__(self) -> Iterator[FrameSet]:
        if not self._sources:
            yield self._random_frames()
            return
        streams = {port: self._frames(port) for port in self._session.inputs if port in self._sources}
        heads = {port: list(islice(stream, 2)) for port, stream in streams.items()}
        moving = {port: chain(head, streams[port]) for port, head in heads.items() if len(head) > 1}
        # An input with a single frame, such as a sample rate, holds for all frames of the others.
        still = {port: head[0] for port, head in heads.items() if port not in moving}
        for _ in repeat(None) if moving else [None]:
            frames = {port: frame for port, stream in moving.items() if (frame := next(stream, None))}
            if len(frames) < len(moving):
                if frames:
                    raise ValueError(f"input {next(iter(frames)).name!r} has more frames than the other inputs")
                return
            yield FrameSet(frames | still)

    def values(self, frames: FrameSet, state: Mapping[Port, Array] | None = None) -> list[Array]:
        """Stored values for every input, in the model's order. State that is not given is zero."""
        known = {**(state or {}), **{port: frame.values for port, frame in frames.by_port.items()}}
        return [known[port] if port in known else zeros(port) for port in self._session.inputs]

    def _frames(self, port: Port) -> Iterator[Frame]:
        sources = [
            each
            for source in self._sources[port]
            for each in (source.paths if isinstance(source, _Folder) else [source])
        ]
        done = 0
        for position, source in enumerate(sources, 1):
            for number, frame in enumerate(self._reader.frames(self._opened(source, port), port), 1):
                done += 1
                # Each file that is still to come is taken for one frame.
                total = done + max(0, frame.file_frames - number) + len(sources) - position
                if total > 1:
                    self._session.progress(done, total)
                yield frame

    def _opened(self, source: FilePath | File | Values, port: Port) -> Path | File | Values:
        if isinstance(source, File | Values):
            return source
        if os.fspath(source).lower().endswith(CONTAINER_SUFFIXES):
            return _part_for(port, port.name, list(unpack(File.read(source))), source)
        return Path(source) if is_video(os.fspath(source)) and port.tensor.type != "string" else File.read(source)

    def _random_frames(self) -> FrameSet:
        rng, ports = np.random.default_rng(0), [port for port in self._session.inputs if port not in self.state]
        if ports:
            self._session.notes.assume("no input was given, so the model runs on seeded random data")
        return FrameSet({port: Frame("random data", random_values(port, rng)) for port in ports})

    def _entries(self, given: Input) -> list[_Named]:
        if isinstance(given, Mapping):
            return [self._for_input(name, value) for name, value in given.items()]
        if isinstance(given, str) and "=" in given and not os.path.exists(given):
            return [self._for_input(*given.split("=", 1))]
        return self._contents(given)

    def _for_input(self, name: str, given: FilePath | Array | Values) -> _Named:
        port = find_input(name, self._session.inputs)
        if port is None:
            raise self._no_such_input(name)
        if isinstance(given, Values):
            return name, given
        if port.tensor.type == "string" and isinstance(given, str) and not os.path.exists(given):
            return name, Values("text", np.array(given))
        return name, _part_for(port, name, self._contents(given), given)

    def _contents(self, given: FilePath | File | Array) -> list[_Named]:
        if isinstance(given, File):
            return list(unpack(given))
        if not isinstance(given, str | os.PathLike):
            return [(None, Values("array", np.asarray(given)))]
        if not os.path.exists(given) and (values := _written_out(os.fspath(given))):
            return [(None, values)]
        if os.path.isfile(given) and not os.fspath(given).lower().endswith(CONTAINER_SUFFIXES):
            return [(None, given)]
        if (paths := files_of(os.fspath(given))) is not None:
            return [(None, self._folder(os.fspath(given), paths))]
        return list(unpack(File.read(given)))

    def _folder(self, name: str, paths: list[str]) -> _Folder:
        if not paths:
            raise ValueError(f"found no files in {name}. To search its subfolders too, use `featherlite batch`.")
        pictures = [path for path in paths if _shows_pictures(path)]
        if 0 < len(pictures) < len(paths) and any(map(layout_of, self._session.inputs)):
            other = next(path for path in paths if not _shows_pictures(path))
            self._session.notes.warn(f"only the pictures in {name} were run, and not files such as {other}")
            paths = pictures
        return _Folder(paths[0], paths)

    def _assign(self, entries: list[_Named]) -> dict[Port, list[_Source]]:
        ports = self._session.inputs
        named: dict[Port, list[_Source]] = {}
        unnamed: list[_Source] = []
        for name, source in entries:
            if name is not None and (port := find_input(name, ports)):
                named.setdefault(port, []).append(source)
            elif name is None or len(entries) == 1 or re.fullmatch(r"(arr_|in|input_?)\d+", name):  # they are in order
                unnamed.append(source)
            else:
                raise self._no_such_input(name)
        if not unnamed:
            return named
        names = [
            source.name if isinstance(source, File | Values | _Folder) else os.fspath(source) for source in unnamed
        ]
        if (
            len(names) > len(ports)
            and names == sorted(names) != in_natural_order(names)
            and all(map(os.path.isfile, names))
        ):
            self._session.notes.warn(
                "the files ran in the order given, where 10 comes before 2. For natural order, give their folder, "
                "or put the pattern in quotes."
            )
        free, state = [port for port in ports if port not in named], list(likely_state(ports, self._session.outputs))
        return named | deal(unnamed, free, state, are_pictures=all(map(_shows_pictures, names)))

    def _no_such_input(self, name: str) -> ValueError:
        names = ", ".join(repr(port.name) for port in self._session.inputs) or "none"
        return ValueError(f"the model has no input {name!r}; it has {names}")


def _shows_pictures(name: str) -> bool:
    return is_picture(name) or is_video(name)


def _part_for(port: Port, name: str, contents: Sequence[tuple[str | None, _Part]], origin: object) -> _Part:
    chosen = [part for key, part in contents if len(contents) == 1 or find_input(key or "", [port])]
    if len(chosen) != 1:
        raise ValueError(f"{origin} holds several arrays, and none is named {name!r}")
    return chosen[0]


def _written_out(text: str) -> Values | None:
    """Numbers in place of a file's name, such as 1.5 or [1,2,3]."""
    try:
        value = json.loads(f"[{text}]")
    except ValueError:
        return None
    return Values(text, from_json(value[0] if len(value) == 1 else value)) if value else None
