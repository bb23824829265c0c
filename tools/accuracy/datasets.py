"""Labelled samples from a folder for each class, or from a .npz. Each is a file that a worker can run."""

import io
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...models.files import File
from ...models.inputs.arrays import read_numpy
from ...models.inputs.folders import is_clutter
from ...models.inputs.pictures import layout_of
from ...models.session import Session
from ...schema import Array
from ..jobs.worklist import find_files
from .classes import ModelClasses

LABEL_HEADING = re.compile(
    r"((true|class|test|val)[ _]?)?(labels?|class(es)?|targets?|category|y)([ _]?(id|name|test|val))?"
)


@dataclass(frozen=True)
class Dataset:
    names: Sequence[str]  # how a person finds each sample
    classes: Sequence[int]
    load: Callable[[int], File | str]  # a sample, or its path
    matching: str  # how its classes were told
    class_names: Mapping[int, str]  # the data's own

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        given: Sequence[str],
        load: Callable[[int], File | str],
        model: ModelClasses,
        what: str,
    ) -> "Dataset":
        """`given` is each sample's class, as the data writes it."""
        if not names:
            raise ValueError("it holds no samples")
        numbers, matching = model.match(set(given), what)
        class_names = {number: name for name, number in sorted(numbers.items()) if not name[:1].isdecimal()}
        return cls(names, [numbers[name] for name in given], load, matching, class_names)

    def __iter__(self) -> Iterator[tuple[str, File | str]]:
        return ((name, self.load(number)) for number, name in enumerate(self.names))


def read_folders(folder: str, session: Session, model: ModelClasses) -> Dataset:
    """A class's folder may be a link, and may have folders of its own."""
    paths, given = [], []
    for entry in sorted(Path(folder).iterdir()):
        if entry.is_dir() and not is_clutter(entry.name):
            found = sorted(find_files(entry))
            paths += found
            given += [entry.name] * len(found)
            if not found:
                session.notes.warn(f"the folder {entry.name!r} has no files")
    if not paths:
        raise ValueError("it has no folders with files in them. Put each class's samples in a folder named for it.")
    if strays := sum(entry.is_file() and not is_clutter(entry.name) for entry in Path(folder).iterdir()):
        session.notes.warn(f"files that are in no class's folder were left out: {strays}")
    return Dataset.of(paths, given, paths.__getitem__, model, "folders")


def read_archive(file: File, session: Session, model: ModelClasses) -> Dataset:
    arrays = read_numpy(file)
    if not isinstance(arrays, dict):
        raise ValueError("it holds one array. Save the samples and their classes with numpy.savez(x=..., y=...).")
    if len(tested := {name: values for name, values in arrays.items() if "test" in name.lower()}) == 2 < len(arrays):
        session.notes.assume(f"only the arrays {' and '.join(tested)} are used")
        arrays = tested
    key = _key_of_the_classes(arrays)
    given = _as_names(arrays.pop(key), model.count)
    for name, values in arrays.items():
        if values.shape[:1] != (len(given),):
            raise ValueError(f"{name!r} has shape {list(values.shape)}, and {key!r} has {len(given)} classes")
    names = [f"{os.path.basename(file.name)}[{number}]" for number in range(len(given))]
    if len(arrays) > 1:
        return Dataset.of(names, given, lambda k: _archive_file(arrays, k), model, f"values of {key!r}")
    [samples] = arrays.values()
    save = _picture_file if _are_pictures(samples, session) else array_file
    return Dataset.of(names, given, lambda k: save(samples[k, ...]), model, f"values of {key!r}")


def _key_of_the_classes(arrays: Mapping[str, Array]) -> str:
    named = [name for name in arrays if LABEL_HEADING.fullmatch(name.lower().replace("_train", ""))]
    candidates = named or [name for name, values in arrays.items() if values.ndim == 1]
    if len(arrays) < 2 or len(candidates) != 1:
        listed = ", ".join(map(repr, arrays)) or "nothing"
        raise ValueError(f"it holds {listed}. Save the samples as x and their classes as y, with numpy.savez.")
    return candidates[0]


def _as_names(classes: Array, count: int) -> list[str]:
    """From numbers, names or one-hot rows."""
    if classes.ndim == 2 and classes.shape[1] == count > 1 and classes.dtype.kind in "biuf":
        if not (np.isin(classes, (0, 1)).all() and (classes.sum(axis=1) == 1).all()):
            raise ValueError("its rows of classes should each have a single 1 among zeros")
        classes = classes.argmax(axis=1)
    if not classes.ndim or classes.size != len(classes):
        raise ValueError(f"its classes have shape {list(classes.shape)}; give one for each sample, or rows of {count}")
    if classes.dtype.kind == "f" and (classes != np.rint(classes)).any():
        raise ValueError("its classes are not whole numbers")
    values = (classes.astype(np.int64) if classes.dtype.kind in "bf" else classes).reshape(-1).tolist()
    return [(value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip() for value in values]


def _are_pictures(samples: Array, session: Session) -> bool:
    """Bytes in the shape of pictures, for a model that takes pictures in another type."""
    port = session.inputs[0]
    is_shaped = samples.ndim == 3 or (samples.ndim == 4 and samples.shape[3] in (1, 3, 4))
    if not (samples.dtype == np.uint8 != port.tensor.dtype and is_shaped and layout_of(port)):
        return False
    session.notes.assume("the uint8 arrays are pictures; save them as float32 to have them go in as they are")
    return True


def _picture_file(pixels: Array) -> File:
    content = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).save(content, "PNG", compress_level=0)
    return File("sample.png", content.getvalue())


def array_file(values: Array) -> File:
    content = io.BytesIO()
    np.save(content, values)
    return File("sample.npy", content.getvalue())


def _archive_file(arrays: Mapping[str, Array], number: int) -> File:
    content = io.BytesIO()
    sample: dict[str, Any] = {name: values[number, ...] for name, values in arrays.items()}
    np.savez(content, **sample)
    return File("sample.npz", content.getvalue())
