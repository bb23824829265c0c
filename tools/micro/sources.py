"""A model as a C array with its header, and a self-test for the device. Both files are valid C11 and C++11."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...delegates.c import inert
from ...models.inputs import Input
from ...models.session import Session
from ...models.settings import FilePath
from .c_files import name_words, source_and_header
from .fit import MicroFit, setup_lines
from .nodes import scale_and_zero_point, scale_count
from .vectors import SelfTest, Vector, make_self_test

_FIRST_LINE = "// Written by featherlite, for TensorFlow Lite Micro.\n"
_BYTES_IN_A_LINE = 16
_LITERALS = [f"0x{byte:02x}," for byte in range(256)]
# These are templates so that the header needs none of TensorFlow Lite Micro's own headers.
_SELF_TEST = """
#ifdef __cplusplus
#include <stdint.h>
#include <string.h>
extern "C++" {{
template <typename T>
bool {name}_is_close(const void* output, const unsigned char* expected, size_t bytes, float tolerance) {{
  for (size_t k = 0; k < bytes / sizeof(T); ++k) {{
    T a = static_cast<const T*>(output)[k], b;
    memcpy(&b, expected + k * sizeof b, sizeof b);
    const float error = static_cast<float>(a) - static_cast<float>(b);
    if (!(a == b || (a != a && b != b) || (-tolerance <= error && error <= tolerance))) return false;
  }}
  return true;
}}

// Give this a new tflite::MicroInterpreter, whose tensors are not allocated yet. It returns nullptr if the test passes.
// Otherwise it returns the step that failed, and sets *invoke to the number of the invoke, counting from 0.
template <typename Interpreter>
const char* {name}_self_test(Interpreter& interpreter, int* invoke = nullptr) {{
  if (invoke) *invoke = 0;
  if (interpreter.AllocateTensors() != 0) {{
    return "AllocateTensors failed: the arena is too small, or a kernel is missing or refuses its layer";
  }}
  for (int k = 0; k < {invokes}; ++k) {{
    if (invoke) *invoke = k;
{steps}
  }}
  return nullptr;
}}
}}
#endif
"""


class _Array(NamedTuple):
    suffix: str  # of its name
    about: str
    content: bytes
    invokes: int | None = None  # the number of rows, if the array has one for each invoke


def check_source_paths(path: FilePath, sources: Sequence[object]) -> None:
    """The header's name is derived from the source's, so an existing header is replaced only if we wrote it."""
    _, header = source_and_header(path, sources)
    if header.exists() and not header.read_bytes().startswith(_FIRST_LINE.rstrip().encode()):
        raise ValueError(
            f"{header} exists, and `featherlite inspect` did not write it. Move it, or choose another --output."
        )


def write_sources(path: FilePath, session: Session, fit: MicroFit, inputs: Sequence[Input]) -> list[str]:
    """Returns the paths of the source and the header."""
    source, header = Path(path), Path(path).with_suffix(".h")
    name = "_".join(["g", *(name_words(source) or ["model"])])  # `g_` avoids keywords and leading digits
    content = bytes(session.model.content or b"")
    arrays, code = [_Array("data", "The model, for tflite::GetModel.", content)], ""
    if (fit.runs or inputs) and (test := make_self_test(session, inputs)):
        arrays += [_array("inputs", vector) for vector in test.inputs if vector.values.size]  # C has no empty arrays
        arrays += [_array("outputs", vector) for vector in test.outputs if vector.values.size]
        code = "".join(_given_frame(name, arrays[1:])) if inputs else ""
        code += _SELF_TEST.format(name=name, invokes=test.invokes, steps="\n".join(_steps(name, test)))
    declarations = "".join(_declarations(name, arrays))
    guard = f"{name.upper()}_H_"
    facts = "".join(f"{line}\n" for line in _facts(name, fit))
    body = f"{facts}\n{declarations}{code}"
    header.write_text(f"{_FIRST_LINE}#ifndef {guard}\n#define {guard}\n\n{body}\n#endif\n", "ascii")
    with source.open("w", encoding="ascii") as file:
        # It declares its arrays itself, since #include has no way to spell every file name.
        file.write(f"{_FIRST_LINE}#ifndef __cplusplus\n#include <stdalign.h>\n#endif\n\n{declarations}")
        file.writelines(_definitions(name, arrays))
    return [str(source), str(header)]


def _array(side: str, vector: Vector) -> _Array:
    tensor, values = vector.port.tensor.spec, vector.values
    facts = [inert(tensor.name), f"{tensor.type}{list(values.shape[1:])}"]
    facts += ["scale {:.9g}, zero point {}".format(*scale_and_zero_point(tensor))] * (scale_count(tensor) == 1)
    about = f"The bytes of interpreter.{side[:-1]}({vector.position}), for each invoke of the self-test"
    little_endian = np.ascontiguousarray(values, values.dtype.newbyteorder("<") if values.itemsize > 1 else None)
    return _Array(f"{side}_{vector.position}", f"{about}:\n{', '.join(facts)}.", little_endian.tobytes(), len(values))


def _given_frame(name: str, arrays: Iterable[_Array]) -> Iterator[str]:
    yield "\n// The input that you gave, and what the first Invoke gives for it.\n"
    for array in arrays:
        alias = array.suffix.replace("inputs", "input").replace("outputs", "expected")
        yield f"#define {name}_{alias} ({name}_{array.suffix}[0])\n"


def _steps(name: str, test: SelfTest) -> Iterator[str]:
    """The C++ for one invoke."""
    for position, _, values, _ in test.inputs:
        if values.size:
            row = f"{name}_inputs_{position}[k]"
            yield f"    memcpy(interpreter.input({position})->data.raw, {row}, sizeof {row});"
    yield '    if (interpreter.Invoke() != 0) return "Invoke failed";'
    for position, _, values, tolerance in test.outputs:
        if values.size:
            type = "uint8_t" if not tolerance else "float" if values.dtype.kind in "fc" else f"{values.dtype}_t"
            both = f"interpreter.output({position})->data.raw, {name}_outputs_{position}[k], {values[0].nbytes}"
            yield f"    if (!{name}_is_close<{type}>({both}, {np.float32(tolerance):e}f)) {{"
            yield f'      return "output {position} is wrong";\n    }}'


def _facts(name: str, fit: MicroFit) -> Iterator[str]:
    if fit.host:
        macro = f"#define {name.upper()}_ARENA_BYTES"
        yield "// The arena for the reference kernels or CMSIS-NN. Align it to 16 bytes."
        yield f"#ifdef __ARM_FEATURE_MVE\n{macro} {fit.helium_bytes}"
        yield f"#else\n{macro} (sizeof(void*) > 4 ? {fit.host.total} : {fit.cmsis_nn_bytes})\n#endif\n"
    yield "// What its interpreter needs:"
    yield from (f"//   {line}" for line in setup_lines(fit))


def _declarations(name: str, arrays: Iterable[_Array]) -> Iterator[str]:
    yield '#ifdef __cplusplus\nextern "C" {\n#endif\n'
    for array in arrays:
        yield f"\n{textwrap.indent(array.about, '// ')}\n"
        yield f"extern const unsigned char {name}_{array.suffix}{_bounds(array)};\n"
    yield "\n#ifdef __cplusplus\n}\n#endif\n"


def _bounds(array: _Array) -> str:
    size = len(array.content)
    return f"[{array.invokes}][{size // array.invokes}]" if array.invokes else f"[{size}]"


def _definitions(name: str, arrays: Iterable[_Array]) -> Iterator[str]:
    for array in arrays:
        yield f"\nalignas(16) const unsigned char {name}_{array.suffix}{_bounds(array)} = {{\n"
        for row in np.frombuffer(array.content, np.uint8).reshape(array.invokes or 1, -1):
            yield "  {\n" * bool(array.invokes)
            for start in range(0, len(row), _BYTES_IN_A_LINE):
                yield f"    {' '.join(map(_LITERALS.__getitem__, row[start : start + _BYTES_IN_A_LINE].tolist()))}\n"
            yield "  },\n" * bool(array.invokes)
        yield "};\n"
