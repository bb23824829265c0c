"""A plan is one compiled partition as plain data. It holds no real address, so it can be stored and shared.

The driver executes the instructions of a plan. Each is four int64 words.

| first word | then | meaning |
|---|---|---|
| a kernel's address | words, table, rows | Calls the kernel. |
| END | status | Returns the status: DONE or FAILED. |
| CLEAR | address, count | Sets bytes to zero. |
| PARALLEL | tasks, count, helpers | Runs tasks in parallel, and waits for them all. A task is (first call, calls). |
| JUMP | target, cycles | A loop's jump back says what an iteration costs, so that the driver can pause for Ctrl-C. |
| JUMP_IF, JUMP_UNLESS | target, address | Jumps if the byte at the address is not zero, or if it is. |
"""

import json
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from ...kernels import NodePath
from ...schema import Array
from ..ir.memory import Constant, Place

NUMBER, CODE, WORDS, SCRATCH, FLAGS, FIRST_PLACE = range(6)
"""The bases that a word can be an offset from. The plan's places come next, and then its constants."""

_LENGTH_BYTES = 8
WORD = 8
INSTRUCTION_WORDS = 4
INSTRUCTION_BYTES = INSTRUCTION_WORDS * WORD
OPCODES = END, CLEAR, PARALLEL, JUMP, JUMP_IF, JUMP_UNLESS = range(6)
DONE, FAILED = range(2)

MAILBOX_BYTES = 128
"""The team's shared memory has one mailbox for the caller, and one for each worker."""


class Failure(NamedTuple):
    node: NodePath
    message: str


class Plan(NamedTuple):
    code: bytes  # the driver's `run` comes first
    serve: int  # where the workers' function is in `code`; 0 if no phase is shared between threads
    words: Array  # int64: the instructions, then tasks, the kernels' words, and their tables of row pointers
    bases: Array  # int32: what each word is relative to
    places: tuple[tuple[Place, int], ...]  # the interpreter's memory that it uses, each with its size in bytes
    constants: tuple[Constant, ...]
    scratch: Array  # int64 [block, (offset, size, first tick, last tick)]
    scratch_bytes: int
    has_loops: bool
    nodes: tuple[NodePath, ...]  # for each instruction; empty for one that is not a call
    failures: tuple[Failure, ...]  # for each flag
    fusions: tuple[tuple[NodePath, NodePath], ...] = ()  # as in `Program.fusions`


def encode_plan(plan: Plan) -> bytes:
    """The length of a JSON header, that header, and the bytes that it refers to by number.

    Layers share most of their recipes' parts, so each distinct one is written once, and named by its number.
    """
    blobs: list[bytes] = []
    recipes: dict[Constant, tuple[int, list[int]]] = {}  # each with its own number, and those of its inputs

    def blob(value: bytes | Array) -> dict[str, Any]:
        blobs.append(value if isinstance(value, bytes) else value.tobytes())
        kind = {} if isinstance(value, bytes) else {"type": value.dtype.name, "shape": value.shape}
        return {"blob": len(blobs) - 1, **kind}

    def number(recipe: Constant) -> int:
        if recipe not in recipes:
            inputs = list(map(number, recipe.inputs))
            recipes[recipe] = len(recipes), inputs
        return recipes[recipe][0]

    numbered = plan._asdict() | {"constants": list(map(number, plan.constants))}
    listed = [(each.function, each.type, each.shape, inputs, each.arguments) for each, (_, inputs) in recipes.items()]
    fields = json.dumps([listed, numbered], default=blob, separators=(",", ":"))
    header = f"[{json.dumps(list(map(len, blobs)))},{fields}]".encode()
    return b"".join([len(header).to_bytes(_LENGTH_BYTES, "little"), header, *blobs])


def decode_plan(stored: bytes) -> Plan:
    start = _LENGTH_BYTES + int.from_bytes(stored[:_LENGTH_BYTES], "little")
    sizes, (listed, numbered) = json.loads(stored[_LENGTH_BYTES:start])
    blobs = [stored[first:stop] for first, stop in pairwise(accumulate(sizes, initial=start))]

    def frozen(value: Any) -> Any:
        if type(value) is list:
            return tuple([frozen(item) if type(item) in (list, dict) else item for item in value])
        if type(value) is not dict:
            return value
        data = blobs[value["blob"]]
        return np.ndarray(value["shape"], value["type"], data) if "type" in value else data

    recipes: list[Constant] = []
    for function, type_name, shape, inputs, arguments in listed:
        recipes.append(
            Constant(function, type_name, tuple(shape), tuple([recipes[k] for k in inputs]), frozen(arguments))
        )
    fields = {name: frozen(value) for name, value in numbered.items()}
    fields["constants"] = tuple([recipes[k] for k in fields["constants"]])
    fields["failures"] = tuple([Failure(*each) for each in fields["failures"]])
    return Plan(**fields)
