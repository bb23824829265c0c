"""An array written in C, as firmware keeps its test inputs."""

import re

import numpy as np

from ...schema import Array

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|//[^\n]*", re.DOTALL)
_ARRAY = re.compile(r"\][\w\s]{0,80}=\s*\{([^;=]*)\}\s*;")
_INTEGER = re.compile(r"([-+]?)(0x[\da-f]+|0[0-7]*|[1-9]\d*)[ul]*", re.IGNORECASE)
_TYPES = {  # the first that matches
    r"\b(float|double)": "float64",
    r"\b(uint8_t|unsigned char|byte)\b": "uint8",
    r"\b(int8_t|char|q7_t)\b": "int8",
    r"\b(uint16_t|unsigned short)\b": "uint16",
    r"\b(int16_t|short|q15_t)\b": "int16",
    r"\b(int32_t|int)\b": "int32",
}


def holds_c_array(text: str) -> bool:
    return bool(re.search(r"\][\w\s]{0,80}=\s*\{", text))


def read_c_array(text: str) -> Array:
    """Flat, and in its declared type."""
    code = _COMMENT.sub(" ", text)
    arrays = list(_ARRAY.finditer(code))
    if len(arrays) != 1:
        raise ValueError(f"it is C source with {len(arrays)} whole arrays. Keep one, as in `float x[] = {{1, 2}};`.")
    declaration = re.split(r"[;}]|#.*", code[: arrays[0].start()])[-1]
    dtype = np.dtype(next((name for words, name in _TYPES.items() if re.search(words, declaration)), "float64"))
    values = np.array([_value(item.strip()) for item in re.split(r"[,{}]", arrays[0][1]) if item.strip()], np.float64)
    return values if dtype.kind == "f" else values.astype(np.int64).astype(dtype)  # as in C, a char of 0xff is -1


def _value(item: str) -> float:
    try:
        if match := _INTEGER.fullmatch(item):
            sign, digits = match.groups()
            return float(int(sign + digits, 16 if "x" in digits.lower() else 8 if digits[0] == "0" else 10))
        return float(item.rstrip("fF"))
    except (ValueError, OverflowError):
        raise ValueError(f"its C array holds {item[:40]!r}, which is not a plain number") from None
