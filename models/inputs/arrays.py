"""Reads files of numbers: .npy, .npz, JSON, JSON Lines, C arrays and raw values. Tables are passed on to `tables`."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import IO, Any

import numpy as np

from ...schema import Array
from ..files import JSON, File
from ..session import Port
from ..settings import Notes, Settings
from .blocks import BLOCK_BYTES, Part, Values
from .kinds import is_stated_raw, is_text, refuse_foreign, suffix_by_content
from .tables import read_table

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
CONTAINER_SUFFIXES = (".npz", ".json", ".jsonl", ".ndjson")
"""These files may hold an array for each input, under that input's name."""
_LONGEST_TEXT_BY_CHANCE = 16  # bytes
_Opener = Callable[[], AbstractContextManager[IO[bytes]]]


def named_arrays(file: File, suffix: str) -> dict[str | None, Values]:
    """The arrays in a file of the format that `suffix` names. An array with no name is under None."""
    found: dict[str | None, Values]
    if suffix in (".jsonl", ".ndjson"):
        first = next((value for lines in _json_lines(file) for value in lines.values()), None)
        keys = first if isinstance(first, dict) else [None]
        found = {key: Values(file.name, partial(_json_line_parts, file, key)) for key in keys}
    elif suffix == ".json":
        items = content.items() if isinstance(content := file.json(), dict) else [(None, content)]
        found = {key: Values.of(file.name, from_json(value)) for key, value in items}
    elif file.start(6) == b"\x93NUMPY":
        found = {None: _npy(file.name, file.open)}
    else:
        import zipfile

        @contextmanager
        def member(name: str) -> Iterator[IO[bytes]]:
            with file.open() as stream, zipfile.ZipFile(stream) as archive, archive.open(name) as opened:
                yield opened

        with _reading_numpy(), file.open() as stream, zipfile.ZipFile(stream) as archive:
            names = archive.namelist()
        found = {name.removesuffix(".npy"): _npy(file.name, partial(member, name)) for name in names}
    if not found:
        raise ValueError("it holds no arrays")
    return found


@contextmanager
def _reading_numpy() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a header is parsed as Python source, so a damaged one can fail in any way
        raise ValueError("it is damaged, or not plain arrays from one call of numpy.save or numpy.savez") from error


def _require_end(stream: IO[bytes]) -> None:
    """Calling numpy.save again on an open file adds an array that numpy.load would not see."""
    if stream.read(1):
        raise ValueError("more follows the array")


def _npy(name: str, opener: _Opener) -> Values:
    """Pickled objects are refused, because loading them runs code."""
    with _reading_numpy(), opener() as stream:
        is_first_version = np.lib.format.read_magic(stream) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        (shape, is_transposed, dtype), start = read_header(stream), stream.tell()
        if dtype.hasobject or is_transposed or math.prod(shape) * dtype.itemsize <= BLOCK_BYTES:
            stream.seek(0)
            whole = np.lib.format.read_array(stream, allow_pickle=False)
            _require_end(stream)
            return Values.of(name, whole)

    def parts() -> Iterator[Part]:
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        step = max(1, BLOCK_BYTES // row_bytes)
        with _reading_numpy(), opener() as stream:
            stream.read(start)
            for count in (min(step, shape[0] - done) for done in range(0, shape[0], step)):
                yield Part(np.frombuffer(stream.read(count * row_bytes), dtype).reshape(count, *shape[1:]))
            _require_end(stream)

    return Values(name, parts, shape[0] if shape else 1)


def _json_lines(file: File) -> Iterator[dict[int, Any]]:
    """Yields the values of some lines at a time, by the numbers of their lines."""
    number, first = 0, None
    for lines in file.lines():
        values = {}
        for number, line in enumerate(lines, number + 1):  # noqa: B020
            if not line.strip():
                continue
            try:
                values[number] = JSON.decode(line)
            except (ValueError, RecursionError) as error:
                raise ValueError(f"line {number} is not valid JSON: {getattr(error, 'msg', error)}") from error
            if (outline := _outline(values[number])) != (first := first or outline):
                raise ValueError(f"line {number} has {outline}, and the first has {first}")
        yield values


def _json_line_parts(file: File, key: str | None) -> Iterator[Part]:
    for lines in filter(None, _json_lines(file)):
        yield Part(from_json([value if key is None else value[key] for value in lines.values()]), np.array([*lines]))


def _outline(value: Any) -> str:
    if isinstance(value, dict):
        return f"the keys {', '.join(sorted(value))}"
    return f"a list of {len(value)}" if isinstance(value, list) else "a single value"


def from_json(value: Any) -> Array:
    try:
        array = np.array(value)
    except ValueError as error:
        raise ValueError("its lists differ in length, so they do not form an array") from error
    if array.dtype.hasobject:
        odd = next((item for item in array.flat if np.array(item).dtype.hasobject), "numbers that are too large")
        raise ValueError(f"it should hold nested lists of numbers, and holds {'null' if odd is None else odd!s:.40}")
    return array


def read_numbers(file: File, port: Port, settings: Settings, notes: Notes) -> Values:
    """Chooses the reader by the file's name where that tells the format, and otherwise by its content."""
    if is_stated_raw(file, settings):
        return _raw(file, port, settings, notes)
    start = file.start(1 << 16)
    if file.suffix == ".npy" or suffix_by_content(start) in (".npy", ".npz"):
        return _only_array(file, ".npz")
    refuse_foreign(start)
    if file.suffix in TABLE_SUFFIXES:
        return _from_text(file, start, port, settings, notes)
    if not is_text(file.content):
        return _raw(file, port, settings, notes)
    # A few raw values may be printable by chance, and so may the raw pixels of a grey picture.
    size = math.prod(settings.shape or port.shape) * port.tensor.dtype.itemsize
    is_short = size <= _LONGEST_TEXT_BY_CHANCE
    may_be_raw = file.version()[0] == size and (is_short or port.tensor.dtype.itemsize == 1)
    try:
        values = _from_text(file, start, port, settings, notes)
        if next(iter(values.parts())).values.size > 1 or not may_be_raw or size == port.tensor.dtype.itemsize:
            notes.assume("the file is text, and was not read as raw values")
            return values
    except ValueError as error:
        if not may_be_raw:
            raise type(error)(f"it is text, and not raw values, but {error}") from error
    if not is_short:
        notes.warn("the file was read as raw values, though it holds only printable characters")
    return _raw(file, port, settings, notes)


def _from_text(file: File, start: bytes, port: Port, settings: Settings, notes: Notes) -> Values:
    text = start.decode("utf-8-sig", "replace")
    if re.match(r'\s*(\[\s*[-\d[]|\{\s*")', text):
        return _only_array(file, ".jsonl" if re.search(r"[\]}][ \t]*[\r\n]\s*[\[{]", text) else ".json")
    if "{" in text:
        from ...schema.encoding.c_arrays import holds_c_array, read_c_array

        if holds_c_array(text):
            if (values := read_c_array(file.text().replace("\r", "\n"))).dtype != np.uint8:
                return Values.of(file.name, values)
            if suffix := suffix_by_content(values.tobytes()):
                raise ValueError(f"its C array holds a whole {suffix} file. Pass that file instead.")
            notes.assume("the bytes of the C array go in unchanged, as memcpy would put them")
            return _raw(File(file.name, values.tobytes()), port, settings, notes)
    rows = text.count("\n") * file.version()[0] // max(1, len(start))  # an estimate, for the progress bar
    return Values(file.name, partial(read_table, file, notes, settings.skip_rows, math.prod(port.shape) == 1), rows)


def _only_array(file: File, suffix: str) -> Values:
    if len(arrays := named_arrays(file, suffix)) != 1:
        raise ValueError(f"it holds {len(arrays)} named arrays. Give its name the suffix .npz, .json or .jsonl.")
    return next(iter(arrays.values()))


def _raw(file: File, port: Port, settings: Settings, notes: Notes) -> Values:
    """Little-endian values with no header. By default they fill the input once, in its own type or in float32."""
    shape = tuple(settings.shape or port.shape)
    count, size = math.prod(shape), file.version()[0]
    dtype = named_dtype(settings.dtype) if settings.dtype else port.tensor.dtype
    if not settings.dtype and dtype.itemsize != 4 and size == 4 * count:
        notes.assume("the raw file holds float32, going by its size (--dtype)")
        dtype = np.dtype(np.float32)
    needed = abs(count) * dtype.itemsize
    if not size or not needed or (size % needed if count < 0 else size != needed):
        raise ValueError(
            f"read as raw values it has {size} bytes, and {dtype}{list(shape)} takes {needed}. Describe it with "
            "--shape and --dtype, or name it for what it is: .png, .jpg, .wav, .csv, .json, .npy or .npz."
        )
    return Values.of(file.name, reshaped(np.frombuffer(file.content, dtype), shape))


def reshaped(values: Array, shape: Sequence[int] | None) -> Array:
    try:
        return values.reshape(shape) if shape else values
    except ValueError as error:
        raise ValueError(f"its {values.size} values cannot take the --shape {list(shape or ())}") from error


def named_dtype(name: str) -> np.dtype[Any]:
    with suppress(TypeError, ValueError, SyntaxError):
        if (dtype := np.dtype(name)).kind in "biufc":
            return dtype
    raise ValueError(f"--dtype {name} is not a NumPy type of number, such as float32, uint8 or int16")
