"""Arrays in C source, which is how firmware stores its models and its test inputs."""

import re
from collections.abc import Iterator

import numpy as np

from ..types import Array

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|//[^\n]*", re.DOTALL)
_ARRAY_START = r"\][\w\s]{0,80}=\s*\{"
_WHOLE_ARRAY = re.compile(_ARRAY_START + r"([^;=]*)\}\s*;")
_INNERMOST_BRACES = re.compile(r"\{([^{}]*+)(?:\}|\Z)")
_ITEM = re.compile(r"[^,{}\s][^,{}]*")
_INTEGER = re.compile(r"(?:\([\w ]+\)\s*)?([-+]?)(0x[\da-f]+|0[0-7]*|[1-9]\d*)[ul]*", re.IGNORECASE)
_TYPES = {  # The first pattern that matches the declaration decides.
    r"\b(float|double)": "float64",
    r"\b(uint8_t|unsigned char|byte)\b": "uint8",
    r"\b(int8_t|char|q7_t)\b": "int8",
    r"\b(uint16_t|unsigned short)\b": "uint16",
    r"\b(int16_t|short|q15_t)\b": "int16",
    r"\b(int32_t|int)\b": "int32",
}


def holds_c_array(text: str) -> bool:
    return bool(re.search(_ARRAY_START, text))


def read_c_array(text: str) -> Array:
    """Returns the only array in the source, flattened and in its declared type."""
    code = _COMMENT.sub(" ", text)
    arrays = list(_WHOLE_ARRAY.finditer(code))
    if len(arrays) != 1:
        raise ValueError(f"it is C source with {len(arrays)} whole arrays. Keep one, as in `float x[] = {{1, 2}};`.")
    declaration = re.split(r"[;}]|#.*", code[: arrays[0].start()])[-1]
    dtype = np.dtype(next((name for words, name in _TYPES.items() if re.search(words, declaration)), "float64"))
    values = np.fromiter(_numbers(arrays[0][1]), np.float64)
    return values if dtype.kind == "f" else values.astype(np.int64).astype(dtype)  # as in C, a char of 0xff is -1


def c_initializers(text: str) -> Iterator[Iterator[float]]:
    """Yields the numbers in each innermost pair of braces. An item that is not a number raises ValueError."""
    return (_numbers(braces[1]) for braces in _INNERMOST_BRACES.finditer(_COMMENT.sub(" ", text)))


def _numbers(items: str) -> Iterator[float]:
    for item in _ITEM.finditer(items):
        try:
            yield float(int(item[0], 0))  # A model has millions of items, and Python reads their usual forms quickly.
        except (ValueError, OverflowError):
            yield _number(item[0].rstrip())


def _number(item: str) -> float:
    try:
        if match := _INTEGER.fullmatch(item):
            sign, digits = match.groups()
            return float(int(sign + digits, 16 if "x" in digits.lower() else 8 if digits[0] == "0" else 10))
        return float(item.rstrip("fF"))
    except (ValueError, OverflowError):
        raise ValueError(f"its C array holds {item[:40]!r}, which is not a plain number") from None
