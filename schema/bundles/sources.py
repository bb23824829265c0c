"""Loads a Model from a path or from bytes."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ...system.file_copies import private_copy
from ..errors import ModelError
from ..limits import Limits, default_limits, limit_message
from ..model.reader import is_model, read_model
from ..model.records import Model
from .hub import local_path
from .litertlm import is_litertlm

_HEAD_BYTES = 4096
_PIPE_CHUNK = 1 << 20
_MOST_LAYERS = 4
Source = str | os.PathLike[str] | bytes | bytearray | memoryview


def load_model(source: Source, limits: Limits | None = None) -> Model:
    """Reads a model from its bytes or its path. The model does not depend on the file afterwards.

    The file may be gzipped, a C array, or a bundle. A path may go on into a bundle: `hands.task/detector.tflite`.
    """
    limits = limits or default_limits()
    with opened(source, limits) as (content, path, choice):
        return read_unpacked(content, path, choice, limits)


@contextmanager
def opened(source: Source, limits: Limits, is_cached: bool = False) -> Iterator[tuple[memoryview, str, str]]:
    """Yields a file's content, its path, and any path inside the bundle.

    Errors in the `with` block get the file's name.
    """
    local = local_path(source) if isinstance(source, str) else source
    with errors_naming(source):
        if isinstance(local, bytes | bytearray | memoryview):
            yield memoryview(bytes(local)), "BUNDLE_PATH", ""
        else:
            file, choice = _split_at_bundle(Path(local))
            yield _content_of(file, limits, is_cached), str(file), choice


@contextmanager
def errors_naming(source: Source) -> Iterator[None]:
    name = "" if isinstance(source, bytes | bytearray | memoryview) else f"{os.fspath(source)}: "
    try:
        yield
    except OSError as error:
        raise ModelError(f"cannot open {name}{error.strerror}") from error
    except MemoryError:
        raise ModelError(f"{name}the machine has too little memory to read this file") from None
    except ModelError as error:
        raise ModelError(f"{name}{error}") from None


def read_unpacked(content: memoryview, path: str, choice: str, limits: Limits) -> Model:
    return read_model(content if is_model(content) and not choice else _unpack(content, path, choice, limits), limits)


def _split_at_bundle(path: Path) -> tuple[Path, str]:
    bundle = None if path.exists() else next((parent for parent in path.parents if parent.is_file()), None)
    return (bundle, path.relative_to(bundle).as_posix()) if bundle else (path, "")


def _content_of(path: Path, limits: Limits, is_cached: bool) -> memoryview:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        from .foreign import describe_folder

        raise ModelError(describe_folder(path))
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode)):
        raise ModelError("this is a device, not a file. Give the path of a .tflite model.")
    with open(path, "rb") as file:
        if stat.S_ISFIFO(status.st_mode):
            return _read_pipe(file, limits)
        head = memoryview(file.read(_HEAD_BYTES))
        # A file of another kind may be huge, and its first bytes are enough to say what it is.
        return private_copy(file, is_cached) if _may_hold_a_model(head) else head


def _read_pipe(pipe: IO[bytes], limits: Limits) -> memoryview:
    content = io.BytesIO()
    while chunk := pipe.read(_PIPE_CHUNK):
        content.write(chunk)
        if content.tell() > limits.unpacked_bytes:
            raise ModelError(limit_message(limits, "unpacked_bytes", "the pipe does not end"))
    return memoryview(content.getvalue())


def _may_hold_a_model(head: memoryview) -> bool:
    if is_model(head) or is_litertlm(head):
        return True
    from .containers import may_be_container

    return may_be_container(head)


def _unpack(content: memoryview, path: str, choice: str, limits: Limits) -> memoryview:
    # Imported here, since the archive modules are slow to import and few models need them.
    from .containers import Unpacker
    from .foreign import describe_file

    unpacker, layers = Unpacker(path, choice, len(content), limits), 0
    while not is_model(content):
        inner = unpacker.unpack(content)
        if inner is None:
            raise ModelError(("once unpacked, " if layers else "") + describe_file(content, path))
        content, layers = memoryview(inner), layers + 1
        if layers > _MOST_LAYERS:
            raise ModelError(f"this archive has more than {_MOST_LAYERS} layers. If you trust it, unpack it yourself.")
    if unpacker.choice:
        raise ModelError(f"this is one model, not a bundle, so it has no {unpacker.choice!r}.")
    return content
