"""Numbers, arrays and names as C."""

import json
import math

import numpy as np

from ...schema import Array

C_TYPES = {
    "bool": "uint8_t",
    "int8": "int8_t",
    "uint8": "uint8_t",
    "int16": "int16_t",
    "uint16": "uint16_t",
    "int32": "int32_t",
    "uint32": "uint32_t",
    "int64": "int64_t",
    "float32": "float",
    "float64": "double",
}
_LONGEST_NAME = 80
_VALUES_IN_A_LINE = {1: 24, 2: 16, 4: 8, 8: 4}  # by their size in bytes


def inert(text: str, longest: int = _LONGEST_NAME) -> str:
    """For a `//` comment. It is ASCII on one line, has no trigraph, and ends in a quote and so never in a backslash."""
    return json.dumps(text[:longest]).replace("??", "?\\u003f").replace("\x7f", "\\u007f")


def number_text(value: float, type: str) -> str:
    """It reads back as the very same number."""
    if not type.startswith("float"):
        whole, suffix = int(value), "LL" * (type == "int64")
        # A minus sign is not part of a literal, and the lowest integer has no positive counterpart.
        return f"({whole + 1}{suffix} - 1)" if whole == -(2 ** (63 if suffix else 31)) else f"{whole}{suffix}"
    with np.errstate(over="ignore"):
        return _float_text(float(np.dtype(type).type(value)), type)


def _float_text(value: float, type: str) -> str:
    """The value must already be rounded to the type."""
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    return f"{value:.8e}f" if type == "float32" else f"{value:.16e}"


def array_text(name: str, values: Array, is_word_aligned: bool = False) -> str:
    """The definition of a constant array. One of bytes that is aligned to a word is `name.values`."""
    type, numbers, step = values.dtype.name, values.reshape(-1), _VALUES_IN_A_LINE[values.itemsize]
    is_plain = values.dtype.kind in "iu" and values.itemsize < 4
    text = _float_text if values.dtype.kind == "f" else number_text
    rows = (numbers[start : start + step].tolist() for start in range(0, len(numbers), step))
    lines = [", ".join(map(str, row) if is_plain else [text(number, type) for number in row]) for row in rows]
    body = lines[0] if len(lines) == 1 else "\n  " + ",\n  ".join(lines) + "\n"
    if is_word_aligned:
        return (
            f"static const union {{ {C_TYPES[type]} values[{values.size}]; uint32_t word; }} {name} = {{{{{body}}}}};"
        )
    return f"static const {C_TYPES[type]} {name}[{values.size}] = {{{body}}};"
