"""Results as JSON, and text from a model or a file made safe to show."""

import json
import math
import re
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

# Control characters, line separators, marks that turn the text's direction, and bytes that were not valid text.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(value: Any) -> Any:
    """Converts to JSON's types. A dataclass keeps the fields that its repr shows. NaN and infinity become None."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, (list, tuple)):
        return list(map(plain, value))
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    kind: Any = type(value)
    return {name: plain(getattr(value, name)) for name in _shown_fields(kind)} if is_dataclass(value) else value


@cache
def _shown_fields(kind: Any) -> list[str]:
    return [field.name for field in fields(kind) if field.repr]


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(plain(value), indent=indent, allow_nan=False)


def printable(text: str) -> str:
    """The text with line breaks, terminal escapes and other control characters written as escape sequences."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """As `printable`, but line feeds and tabs stay."""
    return re.sub(r"[^\n\t]+", lambda match: printable(match[0]), text)


def explain(error: BaseException) -> str:
    """The error as one line for the user. An unexpected type of error also shows its type's name."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    is_ours = isinstance(error, ValueError | RuntimeError | OSError)
    return " ".join(str(error).splitlines()) if is_ours else f"{type(error).__name__}: {error}"
