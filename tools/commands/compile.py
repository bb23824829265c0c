"""`compile`: a model as one file of C, with its header."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...delegates.c import compile_to_c
from ...interpreter import lower_whole_model
from ...models.inputs import Input
from ...models.session import Session
from ...models.settings import FilePath, Notes, Settings
from ..micro.compiled import FIRST_LINE, header_text, name_of, source_text
from ..micro.fit import fit_micro
from ..micro.vectors import SelfTest, make_self_test
from ..output.plain import explain
from ..output.saving import check_destination

_SUFFIXES = (".c", ".cc", ".cpp", ".cxx")
_MOST_FILE_BYTES = 64 << 20  # its source would be five times as large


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


def compile(model: FilePath | bytes, output: FilePath, *inputs: Input, **settings: Any) -> Compilation:
    """Writes the model as C99 that needs no library and no heap, to `output` and a header beside it.

    The self-test's first invoke takes `inputs`. If the model cannot be compiled, a ValueError names the node and the
    reason, and nothing is written.
    """
    if settings.get("signature") is not None or settings.get("registry") is not None:
        raise ValueError("compile takes no signature and no registry: it compiles the first subgraph's built-in ops")
    source, header = _paths(output, [model, *inputs, settings.get("features")])
    session = Session(model, Settings(**settings))
    session.notes = Notes()  # without the signature that a run would choose, as the first subgraph is what is compiled
    rounding = session.settings.rounding
    if (file_bytes := len(session.model.content or b"")) > _MOST_FILE_BYTES:
        raise ValueError(f"the model has {file_bytes} bytes, and compile takes at most {_MOST_FILE_BYTES >> 20} MiB")
    whole = lower_whole_model(session.model, rounding)
    compiled, name = compile_to_c(whole), name_of(source)
    test = _self_test(session, inputs)
    _note_fixed_choices(session)
    micro_arena_bytes = fit_micro(session.model).cmsis_nn_bytes
    texts = {
        source: source_text(name, compiled, rounding, test),
        header: header_text(name, compiled, whole.input_tensors, whole.output_tensors, has_test=bool(test)),
    }
    for path, text in texts.items():
        path.write_text(text, "ascii")
    return Compilation(
        written=list(map(str, texts)),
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
    source = Path(output)
    if source.suffix.lower() not in _SUFFIXES:
        raise ValueError(
            f"--output names the source file to write, such as model.c, and {output} is not .c, .cc or .cpp"
        )
    paths = source, source.with_suffix(".h")
    for path in paths:
        check_destination(path, being_read)
        if path.exists() and not (path.is_file() and path.read_bytes().startswith(FIRST_LINE.encode())):
            raise ValueError(
                f"{path} exists, and `featherlite compile` did not write it. Move it, or choose another --output."
            )
    return paths


def _self_test(session: Session, inputs: Sequence[Input]) -> SelfTest | None:
    """Unless the user gave an input for it, a model that cannot be tested is still written."""
    try:
        return make_self_test(session, inputs, session.settings.rounding)
    except (RuntimeError, ValueError) as error:
        if inputs:
            raise
        session.notes.warn(f"no self-test was written, as the model failed on generated inputs: {explain(error)}")
        return None


def _note_fixed_choices(session: Session) -> None:
    graph = session.model.subgraphs[0]
    for tensor in (graph.tensors[index] for index in graph.inputs):
        if -1 in (tensor.shape_signature or ()):
            session.notes.assume(f"compiled code never resizes, so input {tensor.name!r} is {list(tensor.shape)}")
    if len(session.model.signatures) > 1:
        session.notes.warn("the model has several signatures, and only its first subgraph was compiled")
