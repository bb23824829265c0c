"""Debugging aids for the compiler.

With FEATHERLITE_DUMP=FOLDER, each stage writes its result there as text. With FEATHERLITE_VERIFY=1, the function is
checked after each pass.
"""

import os
from collections.abc import Callable
from itertools import count

VARIABLE = "FEATHERLITE_DUMP"


def is_dumping() -> bool:
    return bool(os.environ.get(VARIABLE))


def is_verifying() -> bool:
    return bool(os.environ.get("FEATHERLITE_VERIFY"))


class Dump:
    """A new folder for one partition, with a numbered file for each stage."""

    def __init__(self, name: str) -> None:
        self._folder = _new_folder(os.environ[VARIABLE], name) if is_dumping() else None
        self._numbers = count()

    def write(self, stage: str, text: Callable[[], str]) -> None:
        if self._folder:
            with open(os.path.join(self._folder, f"{next(self._numbers):02}-{stage}"), "w", encoding="utf-8") as file:
                file.write(text())


def _new_folder(parent: str, name: str) -> str:
    try:
        os.makedirs(parent, exist_ok=True)
        folder = os.path.join(parent, f"{len(os.listdir(parent)):03}-{name}")
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise RuntimeError(f"{VARIABLE} names {parent!r}, where no folder can be made: {error.strerror}") from None
    return folder
