"""What readers produce. A frame is what one input gets for one run, and a block is several frames in one array."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...schema import Array
from ...system.records import record
from .pictures import View

BLOCK_BYTES = 1 << 20
"""About how much of a file is held at a time."""


class Part(NamedTuple):
    """Some consecutive rows of a long array."""

    values: Array
    lines: Array | None = None  # the line of the file that each row is on


class Values(NamedTuple):
    """An array, which may be read a part at a time. Joining the parts along their first axis gives the whole."""

    name: str
    parts: Callable[[], Iterable[Part]]
    rows: int = 0  # in all the parts together, or 0 if that is not known
    are_pictures: bool = False  # whether each row is a picture, with pixels from 0 to 255

    @classmethod
    def of(cls, name: str, array: Array) -> "Values":
        def parts() -> Iterator[Part]:
            if array.nbytes <= BLOCK_BYTES or not array.ndim:
                return iter([Part(array)])
            step = max(1, BLOCK_BYTES * len(array) // array.nbytes)
            return (Part(array[start : start + step]) for start in range(0, len(array), step))

        return cls(name, parts, len(array) if array.ndim else 1)

    def whole(self) -> Array:
        return joined(list(self.parts())).values


def joined(parts: Sequence[Part]) -> Part:
    if len(parts) == 1:
        return parts[0]
    lines = [part.lines for part in parts if part.lines is not None]
    return Part(np.concatenate([part.values for part in parts]), np.concatenate(lines) if lines else None)


class Names(Sequence[str]):
    """A name for each key. It is made only when it is read, because most frames of a long file are never shown."""

    def __init__(self, name_of: Callable[[Any], str], keys: Array) -> None:
        self._name_of, self._keys = name_of, keys

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, at: Any) -> Any:
        return Names(self._name_of, self._keys[at]) if isinstance(at, slice) else self._name_of(self._keys[at].tolist())

    def __iter__(self) -> Iterator[str]:
        return map(self._name_of, self._keys.tolist())


@record
class Block:
    values: Array  # [frames, *the input's shape], in the input's own type
    sources: Sequence[str]  # where each frame comes from, such as "speech.wav, 2.00 to 3.00 s"
    views: Sequence[View] = ()  # for pictures
    file_frames: int = 0  # about how many frames the whole file has, or 0 if that is not known
    first_real: Callable[[], Array] | None = None  # the first frame's numbers before they were quantized
    rate: int = 0  # for sound, in Hz
    row_sources: Sequence[str] = ()  # for a single frame that is a batch of several samples
    keeps_alive: object = None  # the decoded pictures, which the views refer to only weakly

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, frames: slice) -> "Block":
        return replace(self, values=self.values[frames], sources=self.sources[frames], views=self.views[frames])

    def repeated(self, count: int) -> "Block":
        """For a block of one frame, which holds while the other inputs change."""
        values = np.broadcast_to(self.values, (count, *self.values.shape[1:]))
        return replace(self, values=values, sources=[*self.sources] * count, views=[*self.views] * count)
