"""Reads labelled samples from a folder that has a folder for each class, or from a .npz."""

import io
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...models.files import File, is_clutter
from ...models.inputs.arrays import named_arrays
from ...models.inputs.blocks import Names, Values
from ...models.inputs.pictures import layout_of
from ...models.session import Session
from ...schema import Array
from .classes import ModelClasses

LABEL_HEADING = re.compile(
    r"((true|class|test|val)[ _]?)?(labels?|class(es)?|targets?|category|y)([ _]?(id|name|test|val))?"
)


@dataclass(frozen=True)
class Dataset:
    names: Sequence[str]  # how a person finds each sample. For samples that are files, these are their paths.
    classes: Array
    arrays: Mapping[str, Values]  # for samples that are rows of arrays, with an array for each input
    matching: str  # how the data's classes were matched to the model's
    class_names: Mapping[int, str]  # the data's own

    @classmethod
    def of(
        cls, names: Sequence[str], given: Sequence[str], arrays: Mapping[str, Values], model: ModelClasses, what: str
    ) -> "Dataset":
        """`given` is each sample's class, as the data writes it."""
        if not names:
            raise ValueError("it holds no samples")
        spelled = {name: unicodedata.normalize("NFC", name) for name in set(given)}  # macOS stores accents apart
        numbers, matching = model.match(set(spelled.values()), what)
        class_names = {number: name for name, number in sorted(numbers.items()) if not name[:1].isdecimal()}
        return cls(names, np.array([numbers[spelled[name]] for name in given]), arrays, matching, class_names)

    def __iter__(self) -> Iterator[tuple[str, File | str]]:
        """Each sample as a file or a path, which a worker can run."""
        if not self.arrays:
            return zip(self.names, self.names, strict=True)
        return zip(self.names, map(self.as_file, self.rows()), strict=True)

    def rows(self) -> Iterator[tuple[Array, ...]]:
        streams = [(row for part in values.parts() for row in part.values) for values in self.arrays.values()]
        return zip(*streams, strict=True)

    def as_file(self, row: tuple[Array, ...]) -> File:
        content = io.BytesIO()
        if any(values.are_pictures for values in self.arrays.values()):
            from PIL import Image

            Image.fromarray(row[0][..., 0] if row[0].shape[2:] == (1,) else row[0]).save(
                content, "PNG", compress_level=0
            )
            return File("sample.png", content.getvalue())
        sample: dict[str, Any] = dict(zip(self.arrays if len(row) > 1 else ["sample"], row, strict=True))
        np.savez(content, **sample)
        return File("sample.npz", content.getvalue())


def sample_shape(values: Values) -> tuple[int, ...]:
    return next(iter(values.parts())).values.shape[1:]


def read_folders(folder: str, session: Session, model: ModelClasses) -> Dataset:
    """A class's folder may be a link, and may have folders of its own."""
    from ..jobs.worklist import find_files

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
    return Dataset.of(paths, given, {}, model, "folders")


def read_archive(file: File, session: Session, model: ModelClasses) -> Dataset:
    arrays = {name: values for name, values in named_arrays(file, ".npz").items() if name is not None}
    if len(tested := {name: values for name, values in arrays.items() if "test" in name.lower()}) == 2 < len(arrays):
        session.notes.assume(f"only the arrays {' and '.join(tested)} are used")
        arrays = tested
    key = _key_of_the_classes(arrays)
    given = _as_names(arrays.pop(key).whole(), model.count)
    for name, values in arrays.items():
        if values.rows != len(given):
            raise ValueError(f"{name!r} has {values.rows} samples, and {key!r} has {len(given)} classes")
        if len(arrays) == 1 and _are_pictures(values, session):
            arrays[name] = values._replace(are_pictures=True)
    names = Names(lambda number: f"{os.path.basename(file.name)}[{number}]", np.arange(len(given)))
    return Dataset.of(names, given, arrays, model, f"values of {key!r}")


def _key_of_the_classes(arrays: Mapping[str, Values]) -> str:
    named = [name for name in arrays if LABEL_HEADING.fullmatch(name.lower().replace("_train", ""))]
    candidates = named or [name for name, values in arrays.items() if not sample_shape(values)]
    if len(arrays) < 2 or len(candidates) != 1:
        listed = ", ".join(map(repr, arrays)) or "one array"
        raise ValueError(f"it holds {listed}. Save the samples as x and their classes as y, with numpy.savez.")
    return candidates[0]


def _as_names(classes: Array, count: int) -> list[str]:
    """The classes as text. They may be numbers, names or one-hot rows."""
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


def _are_pictures(values: Values, session: Session) -> bool:
    """Whether they are bytes in the shape of pictures, for a model that takes pictures in another type."""
    port, samples = session.inputs[0], next(iter(values.parts())).values
    is_shaped = samples.ndim == 3 or (samples.ndim == 4 and samples.shape[3] in (1, 3, 4))
    if not (samples.dtype == np.uint8 != port.tensor.dtype and is_shaped and layout_of(port)):
        return False
    session.notes.assume("the uint8 arrays are pictures; save them as float32 to have them go in as they are")
    return True
