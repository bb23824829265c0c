"""Writes what `run` found: pictures or a video with the answer drawn on, or the output arrays."""

import os
import shutil
import zipfile
from collections.abc import Iterable, Sequence, Set
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, TYPE_CHECKING

import numpy as np

from ...models.files import files_of
from ...models.settings import FilePath
from ...schema import Array

if TYPE_CHECKING:
    from PIL.Image import Image

    from ...models.predictor import Answers
    from .video_writer import VideoWriter

PICTURES = (".png", ".jpg", ".jpeg", ".webp", ".bmp")
VIDEOS = (".mp4", ".mov", ".mkv", ".webm")
ARRAYS = (".npy", ".npz")
_MOST_BYTES_IN_MEMORY = 1 << 22  # of each output; more go to a temporary file


def check_destination(path: FilePath, sources: Iterable[object]) -> None:
    """Refuses, before any work is done, a path that cannot be written or that would replace one of `sources`."""
    _check_target(Path(path), _identities(sources))


def _check_target(target: Path, being_read: Set[tuple[int, int]]) -> None:
    if not target.parent.is_dir():
        raise ValueError(f"cannot write {target}: there is no folder {target.parent}")
    if target.is_dir():
        raise ValueError(f"cannot write {target}: it is a folder")
    if target.exists() and _identity(target) in being_read:
        raise ValueError(f"{target} is also being read, and would be lost. Write to another name.")


def _identities(sources: Iterable[object]) -> set[tuple[int, int]]:
    """The device and inode of each file that these paths, folders, patterns and NAME=PATH pairs name."""
    given = [os.fspath(source) for source in sources if isinstance(source, str | os.PathLike)]
    names = filter(None, (*given, *(name.partition("=")[2] for name in given)))
    return {_identity(path) for name in names for path in files_of(name) or [name] if os.path.exists(path)}


def _identity(path: FilePath) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


class Saver:
    """With several frames, pictures are numbered from 1, and arrays gain a first axis."""

    def __init__(self, path: FilePath, output_count: int, sources: Sequence[object]) -> None:
        self._path, self._being_read = Path(path), _identities(sources)
        self._suffix = self._path.suffix.lower()
        if self._suffix not in (known := (*PICTURES, *VIDEOS, *ARRAYS)):
            raise ValueError(f"--output must end in one of {', '.join(known)}; for JSON, use --json")
        if self._suffix == ".npy" and output_count != 1:
            raise ValueError(f"the model has {output_count} outputs, and .npy holds one array. Use .npz.")
        _check_target(self._path, self._being_read)
        self.draws = self._suffix not in ARRAYS
        self._video: VideoWriter | None = None
        if self._suffix in VIDEOS:
            from . import video_writer

            self._video = video_writer.VideoWriter(self._path)
        self._stacks: dict[str, _Stack] = {}
        self._waiting: Image | None = None  # its name depends on whether another picture follows
        self._written: list[str] = []

    def add(self, answers: "Answers") -> None:
        for name, frames in () if self.draws else answers.outputs.items():
            if name not in self._stacks:
                self._stacks[name] = _Stack(name, frames, self._path.parent)
            self._stacks[name].add(frames)
        for prediction in answers.predictions() if self.draws else ():
            if self._video:
                self._video.add(prediction.draw(), prediction._view.timing if prediction._view else None)
            else:
                self._save_picture(is_numbered=True)
                self._waiting = prediction.draw()

    def close(self) -> None:
        """A video keeps its frames so far, even if the run did not finish."""
        for each in (self._video, *self._stacks.values()):
            if each:
                each.close()

    def finish(self) -> list[str]:
        """Returns the files that were written."""
        if self._suffix in PICTURES:
            self._save_picture(is_numbered=bool(self._written))
            return self._written
        if self._suffix == ".npy":
            with self._path.open("wb") as file:
                next(iter(self._stacks.values())).write(file)
        elif self._suffix == ".npz":
            with zipfile.ZipFile(self._path, "w") as archive:
                for name, stack in self._stacks.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        stack.write(member)
        return [str(self._path)]

    def _save_picture(self, is_numbered: bool) -> None:
        if self._waiting:
            path = self._path.with_stem(f"{self._path.stem}-{len(self._written) + 1:04}") if is_numbered else self._path
            _check_target(path, self._being_read)
            self._waiting.save(path)
            self._written.append(str(path))


class _Stack:
    """The frames of one output. A .npy file starts with their number, so they wait in a temporary file."""

    def __init__(self, name: str, first: Array, folder: Path) -> None:
        self._name, self._shape, self._dtype, self._count = name, first.shape[1:], first.dtype, 0
        self._file = SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY, dir=str(folder))  # noqa: SIM115
        self._strings: list[Array] = []  # these stay in memory, since the longest decides the width of them all

    def add(self, frames: Array) -> None:
        if frames.shape[1:] != self._shape:
            raise ValueError(
                f"output {self._name!r} changes shape between frames, so they cannot be stacked. Run one at a time."
            )
        self._count += len(frames)
        if self._dtype.hasobject:
            self._strings.append(frames.astype(bytes))
        else:
            self._file.write(frames.tobytes())

    def write(self, file: IO[bytes]) -> None:
        shape = (self._count, *self._shape) if self._count > 1 else self._shape
        if self._strings:
            np.save(file, np.concatenate(self._strings).reshape(shape))
            return
        header = {"descr": np.lib.format.dtype_to_descr(self._dtype), "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        self._file.seek(0)
        shutil.copyfileobj(self._file, file)

    def close(self) -> None:
        self._file.close()
