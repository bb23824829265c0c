"""Writes what `run` found: pictures or a video with the answer drawn on, or the output arrays."""

import os
import zipfile
from collections.abc import Iterable, Sequence, Set
from pathlib import Path

import numpy as np

from ...models.inputs.folders import files_of
from ...models.predictor import Prediction
from ...models.settings import FilePath
from ...schema import Array
from .video_writer import SUFFIXES as VIDEOS
from .video_writer import VideoWriter

_PICTURES = (".png", ".jpg", ".jpeg", ".webp", ".bmp")
_ARRAYS = (".npy", ".npz")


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
        if self._suffix not in (known := (*_PICTURES, *VIDEOS, *_ARRAYS)):
            raise ValueError(f"--output must end in one of {', '.join(known)}; for JSON, use --json")
        if self._suffix == ".npy" and output_count != 1:
            raise ValueError(f"the model has {output_count} outputs, and .npy holds one array. Use .npz.")
        _check_target(self._path, self._being_read)
        self._video = VideoWriter(self._path) if self._suffix in VIDEOS else None
        self._arrays: dict[str, list[Array]] = {}
        self._waiting: Prediction | None = None  # its name depends on whether another follows
        self._written: list[str] = []

    def add(self, prediction: Prediction) -> None:
        if self._video:
            self._video.add(prediction.draw(), prediction._view.timing if prediction._view else None)
            return
        if self._suffix in _ARRAYS:
            for name, values in prediction.outputs.items():
                self._arrays.setdefault(name, []).append(values.astype(bytes) if values.dtype.hasobject else values)
            return
        self._draw(is_numbered=True)
        self._waiting = prediction

    def close(self) -> None:
        """Keeps a video's frames so far, even if the run did not finish."""
        if self._video:
            self._video.close()

    def finish(self) -> list[str]:
        """The files that were written."""
        if self._video:
            return [str(self._path)]
        if self._suffix in _PICTURES:
            self._draw(is_numbered=bool(self._written))
            return self._written
        arrays = {name: _stacked(name, frames) for name, frames in self._arrays.items()}
        if self._suffix == ".npy":
            with self._path.open("wb") as file:
                np.save(file, next(iter(arrays.values())))
        else:
            with zipfile.ZipFile(self._path, "w") as archive:  # numpy.savez would take some names for its own arguments
                for name, values in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, values)
        return [str(self._path)]

    def _draw(self, is_numbered: bool) -> None:
        if self._waiting:
            path = self._path.with_stem(f"{self._path.stem}-{len(self._written) + 1:04}") if is_numbered else self._path
            _check_target(path, self._being_read)
            self._waiting.draw().save(path)
            self._written.append(str(path))


def _stacked(name: str, frames: list[Array]) -> Array:
    if len({frame.shape for frame in frames}) > 1:
        raise ValueError(f"output {name!r} changes shape between frames, so they cannot be stacked. Run one at a time.")
    return np.stack(frames) if len(frames) > 1 else frames[0]
