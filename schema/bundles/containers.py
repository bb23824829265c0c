"""Unpacks models from gzip, ZIP, tar and .litertlm files, and from C source."""

import gzip
import io
import struct
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any, NamedTuple

from ..encoding.c_arrays import c_initializers
from ..errors import ModelError, damaged
from ..limits import ALWAYS_UNPACKED, Limits, require_room_to_unpack
from ..model.reader import is_model
from .foreign import describe_bundle, listed
from .litertlm import is_litertlm, models_by_name, read_sections, short_name

_CHUNK = 1 << 20
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the name and of the extra field


class _Member(NamedTuple):
    size: int
    open: Callable[[], IO[bytes] | None]


class Unpacker:
    """Unpacks one container at a time. `choice` is the path of a model inside a bundle, if the user gave one."""

    def __init__(self, path: str, choice: str, packed_size: int, limits: Limits) -> None:
        self._path, self.choice, self._packed_size, self._limits = path, choice, packed_size, limits

    def unpack(self, content: memoryview) -> bytes | memoryview | None:
        """Returns the container's content, or None if this is not a container."""
        if is_litertlm(content):
            return self._from_views(models_by_name(read_sections(content, self._limits)))
        if _is_zip(content) and (members := language_task_members(content)):
            self.choice = short_name(self.choice)  # so that a member's own name serves too
            return self._from_views({short_name(name): data for name, data in members.items() if is_model(data)})
        with _reading_archive():
            if _is_gzip(content):
                return self._from_gzip(content)
            if _is_zip(content):
                return self._from_bundle(_zip_members(content))
            if _is_tar(content):
                return self._from_bundle(_tar_members(content))
        return _from_c_source(content) if _is_text(content) else None

    def _from_gzip(self, content: memoryview) -> bytes:
        stated_size = int.from_bytes(content[-4:], "little")
        with gzip.open(_Reader(content)) as stream:
            unpacked = io.BytesIO()
            while chunk := stream.read(_CHUNK):
                size = unpacked.tell() + len(chunk)
                # The stated size lets us refuse a huge file early. In a small file that was cut short, it is wrong.
                self._require_room(max(size, stated_size) if size > ALWAYS_UNPACKED else size)
                if size > max(stated_size, ALWAYS_UNPACKED):
                    raise ModelError("this .gz file holds more than it states. If you trust it, unpack it yourself.")
                unpacked.write(chunk)
        return unpacked.getvalue()

    def _from_bundle(self, members: dict[str, _Member]) -> bytes:
        models = [name for name, member in members.items() if _may_hold_a_model(name, member)]
        if not models:
            raise ModelError(describe_bundle(list(members)))
        member = members[self._choose(models)]
        self._require_room(member.size)
        return _read(member, member.size)

    def _from_views(self, models: dict[str, memoryview]) -> memoryview:
        if not models:
            raise ModelError(describe_bundle([]))
        return models[self._choose(list(models))]

    def _choose(self, models: list[str]) -> str:
        chosen = [name for name in models if f"{self.choice}/".startswith(f"{name}/")] if self.choice else models
        if len(chosen) != 1:
            lack = f"has no {self.choice!r}, but" if self.choice else f"holds {len(models)} models:"
            example = f"{self._path}/{models[0]}"
            raise ModelError(f"this bundle {lack} {listed(models)}. Choose one by adding it to the path: {example!r}.")
        self._path, self.choice = f"{self._path}/{chosen[0]}", self.choice[len(chosen[0]) + 1 :]
        return chosen[0]

    def _require_room(self, size: int) -> None:
        require_room_to_unpack(self._limits, self._packed_size, size, f"it unpacks to {size} bytes or more")


def may_be_container(head: memoryview) -> bool:
    """Whether `Unpacker` might find something in a file that starts with these 4,096 bytes."""
    return is_litertlm(head) or _is_zip(head) or _is_gzip(head) or _is_tar(head) or _is_text(head)


def language_task_entries(archive: IO[bytes] | io.RawIOBase) -> list[zipfile.ZipInfo]:
    """The entries of a ZIP, if it is a MediaPipe bundle of a language model. Such a bundle is never compressed."""
    with _reading_archive():
        infos = zipfile.ZipFile(archive).infolist()
    is_mappable = all(info.compress_type == zipfile.ZIP_STORED and not info.flag_bits & 1 for info in infos)
    return infos if is_mappable and any(info.filename == "TF_LITE_PREFILL_DECODE" for info in infos) else []


def language_task_members(content: memoryview) -> dict[str, memoryview]:
    """The content of each entry of `language_task_entries`, by name. Nothing is copied."""
    with _reading_archive():
        return {info.filename: _stored_member(content, info) for info in language_task_entries(_Reader(content))}


def _stored_member(content: memoryview, info: zipfile.ZipInfo) -> memoryview:
    start = (
        info.header_offset + _ZIP_LOCAL_HEADER.size + sum(_ZIP_LOCAL_HEADER.unpack_from(content, info.header_offset))
    )
    if info.header_offset < 0 or start + info.file_size > len(content):
        raise zipfile.BadZipFile("a member lies outside the file")
    return content[start : start + info.file_size]


@contextmanager
def _reading_archive() -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # on a damaged archive, the standard library fails in many ways
        raise ModelError(f"this archive is damaged or cut short ({error!r}). Download it again.") from error


class _Reader(io.RawIOBase):
    """A file over memory, without the copy that BytesIO makes."""

    def __init__(self, content: memoryview) -> None:
        self._content, self._position = content, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._content))[whence]
        if position < 0:
            raise OSError("a position before the start")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        data = bytes(self._content[self._position : None if size < 0 else self._position + size])
        self._position += len(data)
        return data


def _is_gzip(content: memoryview) -> bool:
    return bytes(content[:2]) == b"\x1f\x8b"


def _is_tar(content: memoryview) -> bool:
    return bytes(content[257:262]) == b"ustar"


def _is_text(content: memoryview) -> bool:
    return 0 not in content[:4096]


def _is_zip(content: memoryview) -> bool:
    """MediaPipe pads the front of a .task file, to align what is inside."""
    return bytes(content[:12]).lstrip(b"\0").startswith((b"PK\3\4", b"PK\5\6"))


def _zip_members(content: memoryview) -> dict[str, _Member]:
    archive = zipfile.ZipFile(_Reader(content))

    def member(info: zipfile.ZipInfo) -> _Member:
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or info.flag_bits & 1:
            # zipfile puts no bound on what the other methods produce.
            raise ModelError("this ZIP is encrypted, or uses a method other than deflate. Unpack it yourself.")
        return _Member(info.file_size, lambda: archive.open(info))

    return {info.filename: member(info) for info in archive.infolist() if not info.filename.endswith("/")}


def _tar_members(content: memoryview) -> dict[str, _Member]:
    file: Any = _Reader(content)
    archive = tarfile.TarFile(fileobj=file)

    def member(info: tarfile.TarInfo) -> _Member:
        return _Member(info.size, lambda: archive.extractfile(info))

    members, position = {}, -1
    for info in archive:
        if info.offset <= position or info.size < 0:  # older versions of Python would loop forever
            raise tarfile.ReadError("its members overlap")
        position = info.offset
        if info.isfile():
            members[info.name.removeprefix("./")] = member(info)
    return members


def _read(member: _Member, size: int) -> bytes:
    stream = member.open()
    return stream.read(size) if stream else b""


def _may_hold_a_model(name: str, member: _Member) -> bool:
    head = memoryview(_read(member, 12))
    is_nested = name.endswith((".task", ".zip", ".tflite.gz")) and (_is_zip(head) or _is_gzip(head))
    return is_model(head) or is_nested


def _from_c_source(content: memoryview) -> bytes | None:
    """Returns the first array that starts with a model's identifier."""
    for numbers in c_initializers(str(content, "latin-1")):
        values, head = (int(number) & 0xFF for number in numbers), b""
        try:
            head = bytes(islice(values, 8))
            if is_model(memoryview(head)):
                return head + bytes(values)
        except (ValueError, OverflowError) as error:
            if head:  # Otherwise these braces hold something other than a model.
                raise damaged(str(error)) from None
    return None
