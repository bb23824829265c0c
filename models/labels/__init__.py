"""Names for class numbers, from a file or packed in the model, and lined up with the model's classes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ...schema.metadata.standard import packed_file, packed_names
from ..files import File, naming
from ..session import Session
from ..settings import Notes
from .documents import from_document, parse_label_map, parse_literal, parse_yaml
from .tables import NAME_HEADING, Names, from_lines, from_table

_BACKGROUND = re.compile(r"|\?\?\?|_*background_*|dummy", re.IGNORECASE)
_IMAGENET_CLASSES = 1000


@dataclass(frozen=True)
class Labels(Names):
    source: str = ""

    def for_classes(self, count: int, notes: Notes) -> Mapping[int, str]:
        """The names, lined up with a model that has `count` classes. It is an error if they do not fit."""
        names, size = self.names, max(self.names) + 1
        written = [name for name in names.values() if name]
        if self.doubtful_header and len(names) < count:
            raise ValueError(
                f"{self.source} names {len(names)} of {count} classes, and {self.doubtful_header[:40]!r} was taken for "
                "its header. If that is a label, give it its class number."
            )
        if size == count:
            return names
        if not self.is_numbered and len(written) == count:
            return dict(enumerate(written))  # the blank lines were only spacing
        mismatch = f"{self.source} has {len(names)} labels for {count} classes"
        if size == count + 1 and 0 not in names:
            notes.assume(f"{self.source} counts from 1, and the model from 0")
            return _shifted(names, -1)
        if len(self.whole_lines) == count:
            return dict(enumerate(self.whole_lines))  # the numbers do not count the classes, so they are in the names
        if size == count + 1 and not self.is_numbered and NAME_HEADING.fullmatch(names[0]):
            notes.assume(f"{mismatch}, so its first line is a heading")
            return _shifted(names, -1)
        if size == count + 1 and (count == _IMAGENET_CLASSES or _BACKGROUND.fullmatch(names[0])):
            notes.assume(f"{mismatch}, so its first is a background class that the model lacks")
            return _shifted(names, -1)
        if size == count - 1 == _IMAGENET_CLASSES:
            notes.assume(f"{mismatch}, so class 0 is the background")
            return {0: "background", **_shifted(names, 1)}
        if self.is_numbered:
            mismatch = f"{self.source} numbers its labels {min(names)} to {size - 1}, and there are {count} classes"
        raise ValueError(f"{mismatch}. Give one label for each class, with ??? for a class that has no name.")


def read_labels(file: File) -> Labels:
    with naming(file.name):
        found = _read_names(file)
        if not any(found.names.values()):
            raise ValueError("it holds no labels")
        return Labels(**vars(found), source=file.name)


def _read_names(file: File) -> Names:
    """The content decides the format where it can, because label files of every kind are saved as .txt."""
    text = file.text()
    if file.suffix == ".json":
        return from_document(file.json())
    if file.suffix in (".yaml", ".yml") or re.search(r"^names ?:[ \t]*([\[{#\r]|$)", text, re.MULTILINE):
        return from_document(parse_yaml(text))
    if file.suffix == ".pbtxt" or re.search(r"^[ \t]*item\s{0,9}:? ?\{", text, re.MULTILINE):
        return from_document(parse_label_map(text))
    if literal := re.match(r"""\s*(?:\w+ ?= ?)?(?=\{\s*["'\d]|[\[(]\s*["'{])""", text):
        is_json = not literal[0].strip() and re.match(r'\s*(\{\s*"|\[\s*["{])', text)
        return from_document(file.json() if is_json else parse_literal(text[literal.end() :]))
    return from_table(text) if file.suffix in (".csv", ".tsv") else from_lines(text)


def packed_labels(session: Session) -> Labels | None:
    """The label file that the metadata names, or else a packed file that is named like one, or the only text file."""
    if session.settings.ignore_metadata:
        return None
    names = [port.metadata.label_file for port in session.outputs if port.metadata.label_file]
    packed = [name for name in packed_names(session.model) if name.lower().endswith((".txt", ".json", ".csv"))]
    pattern = "label|class|names|categor" + "|meta" * bool(session.export)
    names += [name for name in packed if re.search(pattern, name, re.IGNORECASE)]
    if len(packed) == 1 and re.fullmatch(r"(?!.*(vocab|readme|licen|meta|calib)).*\.txt", packed[0], re.IGNORECASE):
        names += packed
    return read_labels(File(names[0], packed_file(session.model, names[0]))) if names else None


def _shifted(names: Mapping[int, str], by: int) -> dict[int, str]:
    return {number + by: name for number, name in names.items() if number + by >= 0}
