"""Writes schema/encoding/format.py from the FlatBuffers code that comes with LiteRT. Run it after upgrading LiteRT.

    python scripts/generate_format.py

That code trusts the file and is slow, so featherlite does not read models with it. Here it is called on recorders, to
learn each field's slot, type and default.
"""

import re
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as litert

TARGET = Path(__file__).parents[1] / "schema/encoding/format.py"
_UNREAD_ENUMS = ("CustomOptionsFormat", "StablehloPrecisionConfig")
_HEAD = '''"""The enums and tables of the .tflite format, as of LiteRT {version}.

Written by scripts/generate_format.py: do not edit. It is all literals, so that it is quick to import.
"""

from typing import Any
'''


class _Recorder:
    """Stands in for a flatbuffers builder or table, and remembers the last call made on it."""

    def __init__(self) -> None:
        self.call: tuple[str, tuple[Any, ...]] = ("", ())

    def __getattr__(self, method: str) -> Callable[..., int]:
        def record(*arguments: Any) -> int:
            self.call = method, arguments
            return 1

        return record


def _field(table: str, name: str) -> tuple[Any, ...]:
    """The arguments of `layouts.Field`."""
    recorder = _Recorder()
    getattr(litert, f"{table}Add{name}")(recorder, 0)
    method, (slot, _, default) = recorder.call
    kind = method.removeprefix("Prepend").removesuffix("Slot").lower()
    if kind != "uoffsettrelative":
        return slot, kind, np.dtype(kind).type(default).item()
    reader = getattr(litert, table)()
    if not hasattr(reader, f"{name}AsNumpy"):
        return (slot,)
    reader._tab = recorder
    getattr(reader, f"{name}AsNumpy")()
    return slot, None, None, recorder.call[1][0].name


def _tables() -> dict[str, dict[str, tuple[Any, ...]]]:
    tables: dict[str, dict[str, tuple[Any, ...]]] = {}
    for function in vars(litert):
        if match := re.fullmatch(r"(\w+?)Add([A-Z]\w*)", function):
            snake_case = re.sub(r"(?<!^)(?=[A-Z])", "_", match[2]).lower()
            tables.setdefault(match[1], {})[snake_case] = _field(match[1], match[2])
    return tables


def _enums() -> dict[str, dict[int, str]]:
    """The enums that featherlite reads. The two unions of options leave out the tables that have no fields."""
    enums, tables = {}, _tables()
    for name, kind in vars(litert).items():
        members = {k: v for k, v in vars(kind).items() if not k.startswith("_")} if isinstance(kind, type) else {}
        if members and name not in _UNREAD_ENUMS and all(isinstance(code, int) for code in members.values()):
            is_union = name.startswith("BuiltinOptions")
            enums[name] = {code: member for member, code in members.items() if not is_union or member in tables}
    return enums


def _literal(declaration: str, groups: dict[str, dict[Any, Any]]) -> Iterator[str]:
    """Lines in the form that `ruff format` leaves alone."""
    yield f"{declaration} = {{"
    for name, items in sorted(groups.items()):
        yield f'    "{name}": {{'
        yield from (f"        {key!r}: {value!r},".replace("'", '"') for key, value in items.items())
        yield "    },"
    yield "}"


def source() -> str:
    lines = [
        "# An enum's or union's members, by code. Options that have no fields are left out.",
        *_literal("ENUMS: dict[str, dict[int, str]]", _enums()),
        "",
        "# A table's fields, as the arguments of layouts.Field. Tables that have no fields are left out.",
        *_literal("TABLES: dict[str, dict[str, tuple[Any, ...]]]", _tables()),
    ]
    return _HEAD.format(version=version("ai-edge-litert")) + "\n" + "\n".join(lines) + "\n"


if __name__ == "__main__":
    TARGET.write_text(source(), encoding="utf-8")
