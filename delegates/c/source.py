"""From a whole model to the text of its C file: the passes, the plan, and then each layer and the calls to them."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from ..dump import Dump
from ..ir.memory import Buffer
from ..ir.operations import Computation, Convolve, If
from ..ir.printing import path_text
from ..lowering.whole_graph import WholeModel
from ..passes import run_passes
from ..rendering.statements import Statements
from .convolutions import write_convolution
from .file import SourceFile
from .layers import Layer
from .loops import write_loops
from .memory import ALIGNMENT, BodyPlan, plan_body
from .passes import passes_for
from .schedule import Step
from .state import shift_in_place, split_off_reset, state_of
from .text import C_TYPES, array_text

_ARENA_ALIGNMENT = 16
_MOST_BYTES = 2**31 - 1  # offsets are int32


class Compiled(NamedTuple):
    """The text defines `reset` and `invoke`, which are static, and take the arena as `unsigned char *`."""

    text: str
    arena_bytes: int
    state_bytes: int  # the first part of the arena
    constant_bytes: int  # weights, biases and tables
    inputs: list[int]  # each one's offset in the arena
    outputs: list[int]
    failures: list[str]  # what `invoke` means by 1, 2 and so on


def compile_to_c(model: WholeModel) -> Compiled:
    reset, invoke = split_off_reset(model.function, model.first_values)
    reset, invoke = (run_passes(each, passes_for(model.weights), Dump(each.name)) for each in (reset, invoke))
    reset, invoke = shift_in_place(reset, invoke)
    state: dict[Buffer, list[int]] = {}
    state_bytes = 0
    for buffer in state_of((*reset.body, *invoke.body)):
        state[buffer], state_bytes = [state_bytes], state_bytes + buffer.nbytes + -buffer.nbytes % ALIGNMENT
    ends = list(dict.fromkeys([*model.inputs, *model.outputs]))
    plans = plan_body(reset.body, set()), plan_body(invoke.body, set(), ends)
    arena_bytes = max(state_bytes + max(plan.size for plan in plans), 1)
    arena_bytes += -arena_bytes % _ARENA_ALIGNMENT
    if arena_bytes > _MOST_BYTES:
        raise ValueError(f"the model would need {arena_bytes} bytes of RAM, and compiled C can address only 2 GiB")

    file = SourceFile(model, arena_bytes)
    file.add_offsets(state, 0)
    resetting, invoking = _Calls(file), _Calls(file)
    resetting.line(f"memset(arena, 0, {state_bytes});" if state_bytes else "(void)arena;")
    resetting.add_body(plans[0], state_bytes)
    invoking.add_body(plans[1], state_bytes)
    functions = [
        "\n".join(["static void reset(unsigned char *arena) {", *resetting.lines, "}"]),
        "\n".join(
            ["static int invoke(unsigned char *arena) {", *(invoking.lines or ["  (void)arena;"]), "  return 0;", "}"]
        ),
    ]
    parts = [*_kernels(file), "// ---- Weights and tables ----", *(array_text(*each) for each in file.constants)]
    parts += ["// ---- Layers ----", *file.definitions, *functions]
    inputs, outputs = ([file.offsets[buffer][0] for buffer in side] for side in (model.inputs, model.outputs))
    return Compiled("\n\n".join(parts), arena_bytes, state_bytes, file.constant_bytes, inputs, outputs, file.failures)


def _kernels(file: SourceFile) -> Iterator[str]:
    yield "#include <stdint.h>\n#include <string.h>"
    if file.kernel_files:
        size_type = "int16_t" if file.largest_size < 2**15 else "int32_t"
        yield f"typedef {C_TYPES[file.offset_type]} Offset;  // into the arena\ntypedef {size_type} Size;"
    for name in ["basics.h", *["floats.h"] * file.has_floats, *file.kernel_files]:
        yield files(__package__).joinpath("kernels", name).read_text("ascii").rstrip()


class _Calls(Statements):
    """The statements of `reset` or of `invoke`."""

    def __init__(self, file: SourceFile) -> None:
        super().__init__()
        self._file = file

    def add_body(self, plan: BodyPlan, base: int) -> None:
        self._file.add_offsets(plan.offsets, base)
        for steps in _groups(plan.steps):
            layers = list(dict.fromkeys(step.layer for step in steps))
            row = self.name("row")
            if len(layers) > 1:
                self._add_interleaved(plan, layers, steps, row)
            elif len(steps) > 1:
                with self.block(f"for (int32_t {row} = 0; {row} < {len(steps)}; {row}++)"):
                    self._add_step(plan, layers[0], row)
            else:
                self._add_step(plan, layers[0], row)

    def _add_interleaved(self, plan: BodyPlan, layers: Sequence[Layer], steps: Sequence[Step], row: str) -> None:
        numbers, turn = {layer: number for number, layer in enumerate(layers)}, self.name("turn")
        pairs = np.array([(numbers[step.layer], step.number) for step in steps])
        order = self._file.array("order", pairs.astype(np.uint8 if pairs.max() < 256 else np.uint16))
        self.line(f"// These layers take turns. `{order}` has each turn's layer, and then the row that it computes.")
        with self.block(f"for (int32_t {turn} = 0; {turn} < {len(steps)}; {turn}++)"):
            self.line(f"const int32_t {row} = {order}[2 * {turn} + 1];")
            with self.block(f"switch ({order}[2 * {turn}])"):
                for layer, number in numbers.items():
                    if isinstance(layer.operation, Computation):
                        self.line(f"case {number}: {self._call(layer, layer.operation, row)} break;")
                        continue
                    with self.block(f"case {number}:"):
                        self._add_step(plan, layer, row)
                        self.line("break;")

    def _call(self, layer: Layer, operation: Computation, row: str) -> str:
        if isinstance(operation, Convolve):
            return write_convolution(self._file, layer, operation, row)
        return write_loops(self._file, layer, operation, row)

    def _add_step(self, plan: BodyPlan, layer: Layer, row: str) -> None:
        operation = layer.operation
        if isinstance(operation, Computation):
            return self.line(self._call(layer, operation, row))
        assert layer.workspace
        (first, second), (base,) = plan.inner[layer], self._file.offsets[layer.workspace.buffer]
        if operation.condition.buffer.constant:
            condition = f"{self._file.values(operation.condition).item():d}"
        else:
            condition = f"arena[{self._file.rows(operation.condition, 0).start}]"
        self.line(f"// {path_text(operation.node).capitalize()}")
        if isinstance(operation, If):
            with self.block(f"if ({condition})"):
                self.add_body(first, base)
            with self.block("else"):
                self.add_body(second, base)
            return
        with self.block("for (;;)"):
            self.add_body(first, base)
            self.line(f"if (!{condition}) break;")
            self.add_body(second, base)


def _groups(steps: Sequence[Step]) -> Iterator[Sequence[Step]]:
    """Cuts the steps at each point where every layer that has started is finished."""
    start = unfinished = 0
    for position, (layer, number) in enumerate(steps, start=1):
        unfinished += (number == 0) - (number == layer.steps - 1)
        if not unfinished:
            yield steps[start:position]
            start = position
