"""From a path or bytes to a Model."""

import mmap
import os

from .errors import ModelError
from .limits import Limits
from .model import Model
from .reader import read_model


def load_model(source: str | os.PathLike[str] | bytes | bytearray | memoryview, limits: Limits | None = None) -> Model:
    """Reads a model from its path, which is mapped and not copied, or from its bytes."""
    if isinstance(source, bytes | bytearray | memoryview):
        return read_model(memoryview(bytes(source)))
    try:
        with open(source, "rb") as file:
            is_empty = os.fstat(file.fileno()).st_size == 0
            content = b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return read_model(memoryview(content))
    except OSError as error:
        raise ModelError(f"cannot open {os.fspath(source)}: {error.strerror}") from error
    except ModelError as error:
        raise ModelError(f"{os.fspath(source)}: {error}") from None
