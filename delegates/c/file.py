"""The definitions of the file being written, and the names and addresses that its layers use."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...kernels import NodePath
from ...schema import Array
from ..ir.memory import Buffer, View
from ..ir.printing import path_text
from ..lowering.whole_graph import NO_NODE, WholeModel
from .layers import row_size
from .text import inert

_MOST_IN_16_BITS = 2**16
_MOST_CONSTANT_BYTES = 64 << 20  # their text is five times as large


class Rows(NamedTuple):
    """Row y of a view is at byte `start + table[y * step]` of the arena, or without a table at `start + y * step`."""

    table: str | None
    start: int
    step: int


class SourceFile:
    def __init__(self, model: WholeModel, arena_bytes: int) -> None:
        self.model = model
        self.offset_type = "uint16" if arena_bytes <= _MOST_IN_16_BITS else "int32"
        self.offsets: dict[Buffer, Sequence[int]] = {}  # in the arena
        self.kernel_files: dict[str, None] = {}
        self.has_floats = False
        self.largest_size = 0  # among the numbers whose type is `Size`
        self.failures: list[str] = []  # each error's number is its position, counted from 1
        self.constants: list[tuple[str, Array, bool]] = []  # the arguments of `array_text`
        self.constant_bytes = 0
        self.definitions: list[str] = []
        self._arrays: dict[tuple[str, bytes, bool], str] = {}
        self._names = Counter[str]()

    def add_offsets(self, offsets: Mapping[Buffer, Sequence[int]], base: int) -> None:
        self.offsets |= {buffer: [base + offset for offset in own] for buffer, own in offsets.items()}

    def unique(self, name: str) -> str:
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}_{self._names[name]}"

    def name_for(self, node: NodePath) -> tuple[str, str]:
        """A new name for some of a node's work, and the comment that goes above it."""
        if node == NO_NODE:
            return self.unique("set_values"), "// Sets a variable, or an output that no node computes."
        op, output = self.model.describe(node)
        words = re.findall("[a-z0-9]+", op.lower())
        comment = f"// {path_text(node).capitalize()}, {'_'.join(words).upper()}" + f": {inert(output)}" * bool(output)
        return self.unique("_".join([f"node{node[0][1]}", *words])), comment

    def array(self, name: str, values: Array, is_word_aligned: bool = False) -> str:
        """A pointer to these values in flash. Equal arrays are stored once."""
        key = values.dtype.name, values.tobytes(), is_word_aligned
        if key not in self._arrays:
            name = self.unique(name)
            self._arrays[key] = f"{name}.values" if is_word_aligned else name
            self.constants.append((name, values, is_word_aligned))
            self.constant_bytes += values.nbytes
            if self.constant_bytes > _MOST_CONSTANT_BYTES:
                raise ValueError(
                    f"the model cannot be compiled: its weights take over {_MOST_CONSTANT_BYTES >> 20} MiB once they "
                    "are unpacked. Weights in int8 stay as small as they are in the file."
                )
            self.has_floats |= values.dtype.kind == "f"
        return self._arrays[key]

    def values(self, view: View) -> Array:
        return self.model.weights.values(view.as_constant())

    def rows(self, view: View, stride: int) -> Rows:
        """For a view in the arena whose rows are `stride` elements apart."""
        buffer, offsets = view.buffer, self.offsets[view.buffer]
        if len(offsets) == 1:
            return Rows(None, offsets[0] + view.offset * buffer.item_size, stride * buffer.item_size)
        row, within = divmod(view.offset, row_size(buffer))
        if len(set(offsets)) == 1:
            return Rows(None, offsets[0] + within * buffer.item_size, 0)
        table = self.array("rows", np.array(offsets, self.offset_type))
        return Rows(f"({table} + {row})" if row else table, within * buffer.item_size, stride // row_size(buffer))

    def failure(self, node: NodePath, message: str) -> int:
        self.failures.append(f"{path_text(node)}: {message}")
        return len(self.failures)
