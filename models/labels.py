"""Names for class numbers, from a text, CSV or JSON file."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..schema.metadata import packed_file, packed_names
from .files import File, naming
from .rows import read_rows
from .session import Port, Session
from .settings import Notes

_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;]\s*|\.?\s+|$)(.*)")
_WHOLE = re.compile(r"\d{1,9}(\.0+)?")
_NAME_HEADING = re.compile(r"((class|display|label|category)[ _]?)?names?|labels?", re.IGNORECASE)
_UNUSED = ("", "???")
_BACKGROUND = re.compile(r"|\?\?\?|_*background_*|dummy", re.IGNORECASE)
_IMAGENET_CLASSES = 1000


@dataclass(frozen=True)
class Labels:
    source: str
    names: Mapping[int, str]
    is_numbered: bool  # by the file itself, and not by counting its lines

    def for_classes(self, count: int, notes: Notes) -> Mapping[int, str]:
        """The names, lined up with a model that has `count` classes."""
        names, size = self.names, max(self.names) + 1
        written = [name for name in names.values() if name]
        if size == count:
            return names
        if not self.is_numbered and len(written) == count:
            return dict(enumerate(written))  # the blank lines were only spacing
        mismatch = f"{self.source} has {len(names)} labels for {count} classes"
        if size == count + 1 and 0 not in names:
            notes.assume(f"{self.source} counts from 1, and the model from 0")
            return _shifted(names, -1)
        if size == count + 1 and (count == _IMAGENET_CLASSES or _BACKGROUND.fullmatch(names[0])):
            notes.assume(f"{mismatch}, so its first is a background class that the model lacks")
            return _shifted(names, -1)
        if size == count - 1 == _IMAGENET_CLASSES:
            notes.assume(f"{mismatch}, so class 0 is the background")
            return {0: "background", **_shifted(names, 1)}
        notes.warn(f"{mismatch}, so the names may be wrong")
        return names


def read_labels(file: File) -> Labels:
    with naming(file.name):
        text = file.text()
        if file.suffix == ".json" or re.match(r'\s*(\{\s*"|\[\s*")', text):
            names, is_numbered = _from_json(file.json())
        elif text.startswith("{'"):  # a Python dictionary, as Ultralytics packs
            names, is_numbered = _from_json(_literal(text))
        elif file.suffix in (".csv", ".tsv"):
            names, is_numbered = _from_table([row.cells for row in read_rows(text, ";\t,")])
        else:
            names, is_numbered = _from_lines([line.strip() for line in text.rstrip().splitlines()])
        if not any(names.values()):
            raise ValueError("it holds no labels")
        return Labels(file.name, names, is_numbered)


def packed_labels(session: Session, outputs: list[Port]) -> Labels | None:
    """The label file that the metadata names or, without that, the one packed file that looks the part."""
    names = [port.metadata.label_file for port in outputs if port.metadata.label_file]
    packed = [name for name in packed_names(session.model) if name.lower().endswith((".txt", ".json", ".csv"))]
    names += [name for name in packed if re.search("label|class|meta", name, re.IGNORECASE)]
    names += [name for name in packed if len(packed) == 1 and not re.search("vocab|readme|licen", name, re.IGNORECASE)]
    if not names:
        return None
    try:
        labels = read_labels(File(names[0], packed_file(session.model, names[0])))
    except ValueError as error:
        session.notes.warn(f"the model's own labels were left out: {error}")
        return None
    session.notes.assume(f"labels from {names[0]}, packed in the model")
    return labels


def _shifted(names: Mapping[int, str], by: int) -> dict[int, str]:
    return {number + by: name for number, name in names.items() if number + by >= 0}


def _from_table(rows: list[list[str]]) -> tuple[dict[int, str], bool]:
    """The header tells which column has the names. Without one, it is the last."""
    start = next((k + 1 for k, row in enumerate(rows) if any(map(_NAME_HEADING.fullmatch, row))), 0)
    headings, rows = rows[start - 1] if start else [], rows[start:]
    width = max(map(len, [headings, *rows]))
    columns = [[row[k] if k < len(row) else "" for row in rows] for k in range(width)]
    if len(rows) == 1 and not start and not _WHOLE.fullmatch(rows[0][0]):
        return dict(enumerate(rows[0])), False
    named = [k for k, heading in enumerate(headings) if _NAME_HEADING.fullmatch(heading)]
    names = columns.pop(named[-1] if named else -1) if columns else []
    for column in columns:
        if all(map(_WHOLE.fullmatch, column)):
            return {int(float(number)): name for number, name in zip(column, names, strict=True)}, True
    return dict(enumerate(names)), False


def _from_lines(lines: list[str]) -> tuple[dict[int, str], bool]:
    matches = [_NUMBERED.fullmatch(line) for line in lines if line not in _UNUSED]
    numbered = {int(match[1]): match[2] for match in matches if match}
    # Names may start with a number too: "20 mph", "30 mph", or "1 euro", "2 euro".
    if numbered and len(numbered) == len(matches) and min(numbered) <= 1 < len({*numbered.values()}):
        return numbered, True
    return dict(enumerate(lines)), False


def _from_json(value: Any) -> tuple[dict[int, str], bool]:
    if isinstance(value, dict):
        value = next(
            (value[k] for k in ("names", "id2label", "labels") if isinstance(value.get(k), dict | list)), value
        )
    if isinstance(value, list):
        return dict(enumerate(map(_name, value))), False
    if isinstance(value, dict) and all(isinstance(number, int) and number >= 0 for number in value.values()):
        return {number: name for name, number in value.items()}, True
    if isinstance(value, dict) and all(str(key).isdecimal() for key in value):
        return {int(key): _name(name) for key, name in value.items()}, True
    raise ValueError('labels in JSON are a list of names, or a map such as {"0": "cat"} or {"cat": 0}')


def _name(value: Any) -> str:
    if isinstance(value, list) and value:
        value = value[-1]  # Keras lists a WordNet id, and then the name
    if isinstance(value, dict | list):
        raise ValueError(f"a label should be text, and one is {str(value)[:40]}")
    return "" if value is None else str(value).strip()


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError("it starts like a dictionary, and is not one") from error
