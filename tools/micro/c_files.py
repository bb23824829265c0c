"""The paths of a C file and its header, and the words from which their C names are made."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from ...models.settings import FilePath
from ..output.saving import check_destination

_SUFFIXES = (".c", ".cc", ".cpp", ".cxx")


def source_and_header(output: FilePath, being_read: Sequence[object]) -> tuple[Path, Path]:
    """A ValueError says why either cannot be written."""
    source = Path(output)
    if source.suffix.lower() not in _SUFFIXES:
        raise ValueError(
            f"--output names the source file to write, such as model.cc or model.c, and {output} is not .cc, .cpp or .c"
        )
    header = source.with_suffix(".h")
    check_destination(source, being_read)
    check_destination(header, being_read)
    return source, header


def name_words(path: Path) -> list[str]:
    """The runs of ASCII letters and digits in a file's name, with accents removed."""
    return re.findall("[A-Za-z0-9]+", unicodedata.normalize("NFKD", path.stem).encode("ascii", "ignore").decode())
