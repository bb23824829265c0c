"""Chooses the reader for a file of numbers: by its name where that tells, and otherwise by its content."""

import math
import re

import numpy as np

from ...schema import Array
from ...schema.encoding.c_arrays import holds_c_array, read_c_array
from ..files import File
from ..session import Port
from ..settings import Notes, Settings
from .arrays import from_json, read_json_lines, read_numpy, read_raw
from .formats import is_text, refuse_foreign, suffix_by_content
from .tables import read_table

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_RAW_SUFFIXES = (".bin", ".raw")
_LONGEST_TEXT_BY_CHANCE = 16  # bytes


def is_stated_raw(file: File, settings: Settings) -> bool:
    """Then it is raw, whatever it looks like."""
    return file.suffix in _RAW_SUFFIXES and bool(settings.dtype)


def read_numbers(file: File, port: Port, settings: Settings, notes: Notes) -> Array:
    if is_stated_raw(file, settings):
        return read_raw(file, port, settings, notes)
    if file.suffix == ".npy" or suffix_by_content(file.content) in (".npy", ".npz"):
        return _only_array(read_numpy(file))
    refuse_foreign(file)
    if file.suffix in TABLE_SUFFIXES:
        return _from_text(file, port, settings, notes)
    return _text_or_raw(file, port, settings, notes) if is_text(file) else read_raw(file, port, settings, notes)


def _from_text(file: File, port: Port, settings: Settings, notes: Notes) -> Array:
    text = file.text()
    if re.match(r'\s*(\[\s*[-\d[]|\{\s*")', text):
        is_lines = re.search(r"[\]}][ \t]*[\r\n]\s*[\[{]", text)
        return _only_array(read_json_lines(text) if is_lines else file.json())
    if not holds_c_array(text):
        return read_table(text, notes, settings.skip_rows)
    values = read_c_array(text)
    if values.dtype != np.uint8:
        return values
    if suffix := suffix_by_content(values.tobytes()):
        raise ValueError(f"its C array holds a whole {suffix} file. Pass that file instead.")
    notes.assume("the bytes of the C array go in unchanged, as memcpy would put them")
    return read_raw(File(file.name, values.tobytes()), port, settings, notes)


def _text_or_raw(file: File, port: Port, settings: Settings, notes: Notes) -> Array:
    """For a file that holds only printable characters. So do a few raw values by chance, and some raw pixels."""
    size = math.prod(settings.shape or port.shape) * port.tensor.dtype.itemsize
    is_short = size <= _LONGEST_TEXT_BY_CHANCE
    may_be_raw = len(file.content) == size and (is_short or port.tensor.dtype.itemsize == 1)
    try:
        values = _from_text(file, port, settings, notes)
        if not may_be_raw or values.size > 1 or size == port.tensor.dtype.itemsize:
            notes.assume("the file is text, and was not read as raw values")
            return values
    except ValueError as error:
        if not may_be_raw:
            raise ValueError(f"it is text, and not raw values, but {error}") from error
    if not is_short:
        notes.warn("the file was read as raw values, though it holds only printable characters")
    return read_raw(file, port, settings, notes)


def _only_array(content: object) -> Array:
    if isinstance(content, dict):
        if len(content) != 1:
            raise ValueError(f"it holds {len(content)} named arrays. Give its name the suffix .npz, .json or .jsonl.")
        [content] = content.values()
    return content if isinstance(content, np.ndarray) else from_json(content)
