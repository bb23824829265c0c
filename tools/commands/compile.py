"""`compile`: a model as one file of C, with its header."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...delegates.c import compile_to_c
from ...delegates.lowering.whole_graph import WholeModel
from ...interpreter import lower_whole_model
from ...models.session import Port, Session
from ...models.settings import FilePath, Notes, Settings
from ...models.state import find_state
from ..micro.c_files import source_and_header
from ..micro.compiled import FIRST_LINE, name_of, source_and_header_texts
from ..micro.fit import fit_micro
from ..micro.vectors import make_self_test
from ..output.plain import explain

if TYPE_CHECKING:
    from ...models.inputs import Input

_MOST_FILE_BYTES = 64 << 20  # its source would be five times as large
_MOST_TESTED_BYTES = 1 << 20  # of one invoke's inputs and outputs; the self-test's source is some 20 times as large


@dataclass(frozen=True)
class Compilation:
    """The sizes are in bytes. They leave out the stack, and the code, whose size depends on the C compiler."""

    written: list[str]  # the source and its header
    name: str  # the prefix of the C functions
    arena_bytes: int
    state_bytes: int  # the part of the arena that lasts between invokes
    constant_bytes: int  # weights, biases and tables, without the self-test's
    micro_arena_bytes: int | None  # what TensorFlow Lite Micro needs with CMSIS-NN; None if it refuses the model
    file_bytes: int  # the model's file, all of which TensorFlow Lite Micro keeps in flash
    assumed: list[str]
    warnings: list[str]


def compile(model: FilePath | bytes, output: FilePath, *inputs: "Input", **settings: Any) -> Compilation:
    """Writes the model as C99 that needs no library and no heap, to `output` and a header beside it.

    The self-test's first invoke takes `inputs`. If the model cannot be compiled, a ValueError names the node and the
    reason, and nothing is written.
    """
    if settings.get("signature") is not None or settings.get("registry") is not None:
        raise ValueError("compile takes no signature and no registry: it compiles the first subgraph's built-in ops")
    source, header = _paths(output, [model, *inputs, settings.get("features")])
    chosen = Settings(**settings)
    session = Session(model, replace(chosen, backend="reference"))  # it never runs, so it need not wait for LLVM
    session.notes = Notes()  # drops the note about which signature `run` would choose
    if (file_bytes := len(session.model.content or b"")) > _MOST_FILE_BYTES:
        raise ValueError(f"the model has {file_bytes} bytes, and compile takes at most {_MOST_FILE_BYTES >> 20} MiB")
    whole = _lowered(session)
    compiled, name = compile_to_c(whole), name_of(source)
    test = None
    if inputs or sum(each.nbytes for each in (*whole.input_tensors, *whole.output_tensors)) <= _MOST_TESTED_BYTES:
        test = make_self_test(session, inputs, chosen)
    else:
        session.notes.warn(
            f"no self-test was written, as the inputs and outputs take over {_MOST_TESTED_BYTES >> 20} MiB. "
            "To have one anyway, give an input after the model."
        )
    if name != source.stem:
        session.notes.assume(f"the C functions start with {name}_, after the file's name")
    _note_differences_from_run(session)
    micro_arena_bytes = fit_micro(session.model).cmsis_nn_bytes
    texts = source_and_header_texts(name, whole, compiled, chosen.rounding, test)
    _write_both((source, header), texts)
    return Compilation(
        written=[str(source), str(header)],
        name=name,
        arena_bytes=compiled.arena_bytes,
        state_bytes=compiled.state_bytes,
        constant_bytes=compiled.constant_bytes,
        micro_arena_bytes=micro_arena_bytes,
        file_bytes=file_bytes,
        assumed=list(session.notes.assumed),
        warnings=list(session.notes.warnings),
    )


def _paths(output: FilePath, being_read: Sequence[object]) -> tuple[Path, Path]:
    paths = source_and_header(output, being_read)
    for path in paths:
        if path.exists() and not (path.is_file() and path.read_bytes().startswith(FIRST_LINE.encode())):
            raise ValueError(
                f"{path} exists, and `featherlite compile` did not write it. Move it, or choose another --output."
            )
    return paths


def _write_both(paths: Sequence[Path], texts: Sequence[str]) -> None:
    """The old files stay as they are until both new ones are whole, as the disk may fill up."""
    targets = [path.resolve() for path in paths]  # a link keeps pointing to its file
    unfinished = [target.with_name(f".featherlite-{os.urandom(8).hex()}") for target in targets]
    try:
        for path, text in zip(unfinished, texts, strict=True):
            path.write_text(text, "ascii")
        for path, target in zip(unfinished, targets, strict=True):
            path.replace(target)
    finally:
        for path in unfinished:
            path.unlink(missing_ok=True)


def _lowered(session: Session) -> WholeModel:
    """A file stores each size that can vary as 1, which is too small for many models. The error then says so."""
    try:
        return lower_whole_model(session.model, session.settings.rounding)
    except (RuntimeError, ValueError) as error:
        graph = session.model.subgraphs[0]
        for tensor in (graph.tensors[index] for index in graph.inputs):
            if -1 in (tensor.shape_signature or ())[1:]:
                raise ValueError(
                    f"{explain(error)}\nInput {tensor.name!r} can be resized, but compile uses the file's shape, "
                    f"{list(tensor.shape)}. For another size, convert the model again with a fixed shape."
                ) from error
        raise


def _note_differences_from_run(session: Session) -> None:
    graph = session.model.subgraphs[0]
    for tensor in (graph.tensors[index] for index in graph.inputs):
        if -1 in (tensor.shape_signature or ()):
            session.notes.assume(f"compiled code never resizes, so input {tensor.name!r} is {list(tensor.shape)}")
    if len(session.model.signatures) > 1:
        first = next((repr(each.key) for each in session.model.signatures if each.subgraph == 0), "its first subgraph")
        session.notes.warn(f"the model has several signatures, and only {first} was compiled")
    if session.signature.subgraph == 0:
        for given, output in find_state(session).items():
            session.notes.warn(_how_to_carry_over(session, output.value, given))


def _how_to_carry_over(session: Session, output: Port, given: Port) -> str:
    """It describes what `run` does, which starts from a real zero and converts between quantizations."""
    source, target = session.outputs.index(output), session.executor.inputs.index(given.tensor)
    zero_point = given.tensor.zero_point if given.quantization else 0
    start = f"fill it with its zero point, {zero_point}, at the start" if zero_point else "start it at zero"
    step = f"copy output {source} to input {target}"
    if not output.stores_like(given):
        step = f"convert output {source} to the type, scale and zero point of input {target}"
    return (
        f"compiled code does not carry {given.name!r} over. Your firmware must {start}, and {step} after each invoke."
    )
