"""A model as a C array with its header, and a test vector for the device. Both files are valid C11 and C++11."""

import json
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...models.inputs import Input
from ...models.predictor import Predictor
from ...models.session import Session
from ...models.settings import FilePath
from ...schema import Array, TensorSpec
from ..saving import check_destination
from .fit import MicroFit, setup_lines
from .nodes import scale_and_zero_point, scale_count

_SUFFIXES = (".cc", ".cpp", ".cxx", ".c")
_FIRST_LINE = "// Written by featherlite, for TensorFlow Lite Micro.\n"
_BYTES_IN_A_LINE = 16
_LITERALS = [f"0x{byte:02x}," for byte in range(256)]
_LONGEST_NAME = 80


class _Array(NamedTuple):
    suffix: str  # of its name
    about: str
    content: bytes


def check_source_paths(path: FilePath, sources: Sequence[object]) -> None:
    """The user did not name the header, so one of their own is never replaced."""
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise ValueError(
            f"--output names the source file to write, such as model.cc, and {path} is not .cc, .cpp or .c"
        )
    header = Path(path).with_suffix(".h")
    check_destination(path, sources)
    check_destination(header, sources)
    if header.exists() and not header.read_bytes().startswith(_FIRST_LINE.rstrip().encode()):
        raise ValueError(f"{header} exists, and featherlite did not write it. Move it, or choose another --output.")


def write_sources(path: FilePath, session: Session, fit: MicroFit, inputs: Sequence[Input]) -> list[str]:
    """With inputs, the first frame becomes a test vector. Returns the paths of the source and the header."""
    source, header = Path(path), Path(path).with_suffix(".h")
    name, content = _identifier(source.stem), bytes(session.model.content or b"")
    arrays = [_Array("data", "The model, for tflite::GetModel.", content)]
    arrays += _test_vector(session, inputs) if inputs else []
    declarations = "".join(_declarations(name, arrays))
    guard = f"{name.upper()}_H_"
    facts = "".join(f"{line}\n" for line in _facts(name, fit))
    header.write_text(f"{_FIRST_LINE}#ifndef {guard}\n#define {guard}\n\n{facts}\n{declarations}\n#endif\n", "ascii")
    with source.open("w", encoding="ascii") as file:
        # It declares its arrays itself, since #include has no way to spell every file name.
        file.write(f"{_FIRST_LINE}#ifndef __cplusplus\n#include <stdalign.h>\n#endif\n\n{declarations}")
        file.writelines(_definitions(name, arrays))
    return [str(source), str(header)]


def _identifier(stem: str) -> str:
    """The prefix keeps it clear of keywords, reserved names and leading digits."""
    words = re.findall("[A-Za-z0-9]+", unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode())
    return "_".join(["g", *(words or ["model"])])


def _test_vector(main: Session, inputs: Sequence[Input]) -> list[_Array]:
    """A device runs the first subgraph, from fresh state."""
    first = next((signature.key for signature in main.model.signatures if signature.subgraph == 0), None)
    session = Session(bytes(main.model.content or b""), replace(main.settings, rounding="micro", signature=first))
    session.notes, graph = main.notes, session.graph
    if session.signature.subgraph != 0:
        raise ValueError("TensorFlow Lite Micro runs only a model's first subgraph, and that has no signature here")
    values = Predictor(session).first_values(inputs)
    for port, given in zip(session.inputs, values, strict=True):
        if given.shape != port.shape:
            raise ValueError(f"on a device input {port} is always {list(port.shape)}, and this is {list(given.shape)}")
    arrays = [
        _vector(f"input_{k}", f"Copy this into interpreter.input({k})", port.tensor.spec, given)
        for port, given in zip(session.inputs, values, strict=True)
        for k in [graph.inputs.index(port.tensor)]
    ]
    for k, (port, result) in enumerate(zip(session.outputs, session.run(values), strict=True)):
        match = "holds about this" if result.dtype.kind in "fc" else "holds exactly this"
        about = f"After the first Invoke, interpreter.output({k}) {match}"
        arrays.append(_vector(f"expected_{k}", about, port.tensor.spec, result))
    return [array for array in arrays if array.content]  # C has no empty arrays


def _vector(suffix: str, about: str, tensor: TensorSpec, values: Array) -> _Array:
    if values.dtype.hasobject:
        raise ValueError(
            f"a test vector cannot hold {tensor.name!r}, as TensorFlow Lite Micro has no {tensor.type} tensors"
        )
    # In JSON's quotes a name is plain ASCII on one line, and cannot end with a backslash.
    facts = [json.dumps(tensor.name[:_LONGEST_NAME]), f"{tensor.type}{list(values.shape)}"]
    facts += ["scale {:.9g}, zero point {}".format(*scale_and_zero_point(tensor))] * (scale_count(tensor) == 1)
    little_endian = np.ascontiguousarray(values, values.dtype.newbyteorder("<") if values.itemsize > 1 else None)
    return _Array(suffix, f"{about}:\n{', '.join(facts)}.", little_endian.tobytes())


def _facts(name: str, fit: MicroFit) -> Iterator[str]:
    if fit.host and fit.device:
        yield "// The least arena for the reference kernels, if it is aligned to 16 bytes. Optimized kernels need more."
        yield f"#define {name.upper()}_ARENA_BYTES (sizeof(void*) > 4 ? {fit.host.total} : {fit.device.total})"
        yield ""
    yield "// What its interpreter needs:"
    yield from (f"//   {line}" for line in setup_lines(fit))


def _declarations(name: str, arrays: Iterable[_Array]) -> Iterator[str]:
    yield '#ifdef __cplusplus\nextern "C" {\n#endif\n'
    for array in arrays:
        yield f"\n{textwrap.indent(array.about, '// ')}\n"
        yield f"extern const unsigned char {name}_{array.suffix}[{len(array.content)}];\n"
    yield "\n#ifdef __cplusplus\n}\n#endif\n"


def _definitions(name: str, arrays: Iterable[_Array]) -> Iterator[str]:
    for suffix, _, content in arrays:
        yield f"\nalignas(16) const unsigned char {name}_{suffix}[{len(content)}] = {{\n"
        for start in range(0, len(content), _BYTES_IN_A_LINE):
            yield f"    {' '.join(map(_LITERALS.__getitem__, content[start : start + _BYTES_IN_A_LINE]))}\n"
        yield "};\n"
