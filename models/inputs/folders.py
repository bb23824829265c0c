"""A folder or a pattern, as the files of successive frames."""

import glob
import os
import re
from collections.abc import Iterable

_CLUTTER = re.compile(r"\..*|~\$.*|(eh)?thumbs(_vista)?\.db|desktop\.ini|icon\r|__macosx|@eadir", re.IGNORECASE)


def is_clutter(name: str) -> bool:
    """Whether a file or folder of this name is hidden, or was put there by the system."""
    return bool(_CLUTTER.fullmatch(name))


def files_of(path: str) -> list[str] | None:
    """Those in a folder, or that a pattern matches, in natural order. None if the path is neither."""
    if os.path.isdir(path):
        found = [os.path.join(path, name) for name in os.listdir(path)]
    elif not os.path.exists(path) and re.search(r"[*?[]", path):
        found = glob.glob(os.path.expanduser(path), recursive=True)
    else:
        return None
    return in_natural_order(each for each in found if not (is_clutter(os.path.basename(each)) or os.path.isdir(each)))


def in_natural_order(paths: Iterable[str]) -> list[str]:
    """frame2 comes before frame10."""

    def key(path: str) -> tuple[list[int | str], str]:
        parts = re.split(r"([0-9]+)", path.casefold())
        return [int(part) if position % 2 else part for position, part in enumerate(parts)], path

    return sorted(paths, key=key)
