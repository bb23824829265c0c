"""Arrays from .npy, .npz, JSON, JSON Lines and raw files."""

import io
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...schema import Array
from ..files import File
from ..session import Port
from ..settings import Notes, Settings


def read_numpy(file: File) -> Array | dict[str, Array]:
    """One array from .npy, or named ones from .npz. Pickles are refused, since loading one runs code."""
    try:
        loaded = np.load(io.BytesIO(file.content), allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else {name: np.asarray(loaded[name]) for name in loaded.files}
    except Exception as error:  # a header is parsed as Python source, so a damaged one can fail in any way
        raise ValueError("it is damaged, or not plain arrays saved by numpy.save or numpy.savez") from error


def read_json_lines(text: str) -> Any:
    """As one document with a frame for each line: a list or, if the lines are objects, a list for each key."""
    lines: dict[int, Any] = {}
    for number, line in enumerate(text.splitlines(), 1):
        try:
            lines |= {number: json.loads(line)} if line.strip() else {}
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"line {number} is not valid JSON: {getattr(error, 'msg', error)}") from error
    first = next(iter(lines.values()), None)
    for number, value in lines.items():
        if _outline(value) != _outline(first):
            raise ValueError(f"line {number} has {_outline(value)}, and the first has {_outline(first)}")
    values = list(lines.values())
    return {key: [value[key] for value in values] for key in first} if isinstance(first, dict) else values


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
        odd = next(item for item in array.flat if not isinstance(item, float) and not _is_int64(item))
        raise ValueError(f"it should hold nested lists of numbers, and holds {'null' if odd is None else odd!s:.40}")
    return array


def _is_int64(item: object) -> bool:
    return isinstance(item, int) and abs(item) < 2**63


def read_raw(file: File, port: Port, settings: Settings, notes: Notes) -> Array:
    """Little-endian values with no header: by default one input's worth, in its own type or else in float32."""
    shape = tuple(settings.shape or port.shape)
    count, size = math.prod(shape), len(file.content)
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
    return reshaped(np.frombuffer(file.content, dtype), shape)


def reshaped(values: Array, shape: Sequence[int] | None) -> Array:
    try:
        return values.reshape(shape) if shape else values
    except ValueError as error:
        raise ValueError(f"its {values.size} values cannot take the --shape {list(shape or ())}") from error


def named_dtype(name: str) -> np.dtype[Any]:
    try:
        if (dtype := np.dtype(name)).kind in "biufc":
            return dtype
    except (TypeError, ValueError, SyntaxError):
        pass
    raise ValueError(f"--dtype {name} is not a NumPy type of number, such as float32, uint8 or int16")
