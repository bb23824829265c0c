"""The public side of a compiled model: its header, the functions that the header declares, and the self-test."""

import math
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ...delegates.c import C_TYPES, Compiled, array_text, inert, number_text
from ...delegates.lowering.whole_graph import WholeModel
from ...kernels import Tensor
from ...schema import Array
from .c_files import name_words
from .nodes import scale_and_zero_point, scale_count
from .vectors import SelfTest, Vector

FIRST_LINE = "// Written by `featherlite compile`, which replaces this file if it is run again."
_LONGEST_MESSAGE = 240
_FUNCTIONS = """\
// Every function takes the arena: {macro}_ARENA_BYTES bytes, aligned to 16, that the caller owns. It holds the inputs,
// the outputs and any state, so two arenas are two independent copies of the model.

// Call this first. Call it again to clear the model's state, and after an error. It may overwrite inputs and outputs.
void {name}_reset(void *arena);

// Where to write an input, or NULL if there is no such input. Write it before every invoke, which may overwrite it.
void *{name}_input(void *arena, int index);

// Where to read an output, or NULL if there is no such output.
// {lifetime}
const void *{name}_output(void *arena, int index);

// Runs the model once. It returns 0{errors}
int {name}_invoke(void *arena);
"""
_SELF_TEST = """
// Runs the model on stored inputs, and then resets it. It returns 0 if the outputs are those of featherlite's
// interpreter, and otherwise the number of the first invoke that was wrong, counting from 1.
int {name}_self_test(void *arena);
"""
_RENAMING = """\
// The source defines these names only if it was written with this header. If the linker cannot find one, then the two
// files are from different models, and the arena may have the wrong size. Take both from the same run.
"""
_CHECKED_FUNCTION = """\
// The header gives {function} this name, so that a program with another model's header fails to link.
{result} {function}{suffix}(void *arena) {{
{body}
}}

#ifndef {function}  // for callers without the header
{result} {function}(void *arena) {{ {returns}{function}{suffix}(arena); }}
#endif"""
_RESET_BODY = "  reset((unsigned char *)arena);\n  FENCE(arena);"
_INVOKE_BODY = "  const int error = invoke((unsigned char *)arena);\n  FENCE(arena);\n  return error;"
_IS_CLOSE = """\
static int is_close_{type}(const void *output, const {c_type} *expected, int32_t count, float tolerance) {{
  for (int32_t k = 0; k < count; k++) {{
    const {c_type} a = ((const {c_type} *)output)[k], b = expected[k];
    const float error = (float)a - (float)b;
    if (!(a == b || {both_nan}(-tolerance <= error && error <= tolerance))) return 0;
  }}
  return 1;
}}"""


def name_of(path: Path) -> str:
    """The prefix of the C names, from the file's name. A checksum stands for any letters that C cannot spell."""
    words, stem = name_words(path), unicodedata.normalize("NFKD", path.stem)
    is_incomplete = not words or any(letter.isalnum() and not letter.isascii() for letter in stem)
    start = [] if words and words[0][0].isalpha() else ["model"]
    return "_".join(start + words + [_checksum(stem)] * is_incomplete)


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='surrogatepass')):08x}"


def source_and_header_texts(
    name: str, model: WholeModel, compiled: Compiled, rounding: str, test: SelfTest | None
) -> tuple[str, str]:
    """The source does not include the header, since #include has no way to spell every file name.

    So the linker checks that they belong together, through the header's checksum. It is in the name of each function
    that writes to the arena.
    """
    declarations = _declarations(name, compiled, has_test=bool(test))
    macros = "\n".join(_macros(name.upper(), model, compiled))
    suffix = f"_for_header_{_checksum(macros + declarations)}"
    results = {f"{name}_reset": "void", f"{name}_invoke": "int"} | ({f"{name}_self_test": "int"} if test else {})

    def checked(function: str, body: str) -> str:
        result = results[function]
        returns = "return " * (result != "void")
        return _CHECKED_FUNCTION.format(result=result, function=function, suffix=suffix, body=body, returns=returns)

    guard = f"FEATHERLITE_{name.upper()}_H"
    header = [
        f"{FIRST_LINE}\n#ifndef {guard}\n#define {guard}",
        "#include <stdint.h>",
        macros,
        _RENAMING + "\n".join(f"#define {function} {function}{suffix}" for function in results),
        _with_c_linkage(declarations),
        "#endif",
    ]
    prototypes = "".join(f"{result} {function}{suffix}(void *arena);\n" for function, result in results.items())
    source = [
        f"{FIRST_LINE}\n// The rounding is {inert(rounding)}. To follow the code, start at `invoke`, near the end.",
        _with_c_linkage(f"{declarations}\n{prototypes}"),
        compiled.text,
        "// ---- What the header declares ----",
        checked(f"{name}_reset", _RESET_BODY),
        _addresses(f"void *{name}_input", compiled.inputs),
        _addresses(f"const void *{name}_output", compiled.outputs),
        checked(f"{name}_invoke", _INVOKE_BODY),
    ]
    if test:
        definitions, body = _self_test(name, test)
        source += [*definitions, checked(f"{name}_self_test", body)]
    return "\n\n".join(source) + "\n", "\n\n".join(header) + "\n"


def _macros(macro: str, model: WholeModel, compiled: Compiled) -> Iterator[str]:
    sides = {"input": model.input_tensors, "output": model.output_tensors}
    yield f"#define {macro}_ARENA_BYTES {compiled.arena_bytes}"
    yield from (f"#define {macro}_{side.upper()}_COUNT {len(tensors)}" for side, tensors in sides.items())
    for side, tensors in sides.items():
        for index, tensor in enumerate(tensors):
            yield ""
            yield from _facts(f"{macro}_{side.upper()}{index}", f"{side.capitalize()} {index}", tensor)


def _facts(macro: str, title: str, tensor: Tensor) -> Iterator[str]:
    is_complex = tensor.type == "complex64"
    parts = ", as real and imaginary parts" * is_complex
    yield f"// {title}, {tensor.type}{list(tensor.shape)}{parts}: {inert(tensor.name)}"
    yield f"#define {macro}_TYPE {C_TYPES['float32' if is_complex else tensor.type]}"
    yield f"#define {macro}_RANK {len(tensor.shape)}"
    if tensor.shape:
        yield f"#define {macro}_SHAPE {{{', '.join(map(str, tensor.shape))}}}"
    yield f"#define {macro}_BYTES {tensor.nbytes}"
    if scale_count(tensor.spec) == 1:
        scale, zero_point = scale_and_zero_point(tensor.spec)
        if math.isfinite(scale):
            yield f"#define {macro}_SCALE {number_text(scale, 'float32')}  // real = (stored - zero point) * scale"
            yield f"#define {macro}_ZERO_POINT ({zero_point})"
    elif (quantization := tensor.spec.quantization) and scale_count(tensor.spec):
        yield f"#define {macro}_QUANTIZED_AXIS {quantization.axis}"
        yield f"#define {macro}_SCALES {{{', '.join(number_text(scale, 'float32') for scale in quantization.scales)}}}"
        yield f"#define {macro}_ZERO_POINTS {{{', '.join(map(str, quantization.zero_points))}}}"


def _declarations(name: str, compiled: Compiled, has_test: bool) -> str:
    errors = "".join(
        f"\n//   {k}  {inert(text, _LONGEST_MESSAGE)}" for k, text in enumerate(compiled.failures, start=1)
    )
    lifetime = "It lasts until the next invoke."
    if len(set(compiled.inputs)) == 1:
        lifetime = "It may share memory with the input, so read it before you write the next input."
    functions = _FUNCTIONS.format(
        name=name,
        macro=name.upper(),
        lifetime=lifetime,
        errors=f", or else one of these errors:{errors}" if errors else ", as nothing in this model can fail.",
    )
    return functions + _SELF_TEST.format(name=name) * has_test


def _with_c_linkage(declarations: str) -> str:
    return f'#ifdef __cplusplus\nextern "C" {{\n#endif\n\n{declarations}\n#ifdef __cplusplus\n}}\n#endif'


def _addresses(function: str, offsets: Sequence[int]) -> str:
    lines = [
        f"  if (index == {index}) return (unsigned char *)arena + {offset};" for index, offset in enumerate(offsets)
    ]
    return "\n".join(
        [f"{function}(void *arena, int index) {{", *(lines or ["  (void)arena, (void)index;"]), "  return NULL;", "}"]
    )


def _self_test(name: str, test: SelfTest) -> tuple[list[str], str]:
    """The definitions that the self-test needs, and the body of its function."""
    has_floats = any(vector.values.dtype.kind in "fc" for vector in (*test.inputs, *test.outputs))
    definitions = ["#include <math.h>"] * has_floats
    steps, comparisons = [], {}
    for vector in test.inputs:
        array, values, size = f"test_inputs{vector.position}", _flat(vector), vector.values[0].nbytes
        definitions.append(array_text(array, values))
        own = f"{array} + k * {values.size // test.invokes}"
        steps.append(f"memcpy({name}_input(arena, {vector.position}), {own}, {size});")
    steps.append(f"if ({name}_invoke(arena)) wrong = k + 1;")
    for vector in test.outputs:
        array, values = f"test_outputs{vector.position}", _flat(vector)
        definitions.append(array_text(array, values))
        type, count = values.dtype.name, values.size // test.invokes
        both = f"{name}_output(arena, {vector.position}), {array} + k * {count}"
        if vector.tolerance or type == "float32":
            both_nan = "(a != a && b != b) || " * (type == "float32")
            comparisons[type] = _IS_CLOSE.format(type=type, c_type=C_TYPES[type], both_nan=both_nan)
            differs = f"!is_close_{type}({both}, {count}, {number_text(vector.tolerance, 'float32')})"
        else:
            differs = f"memcmp({both}, {vector.values[0].nbytes})"
        steps.append(f"if ({differs}) wrong = k + 1;")
    reset, loop = f"  {name}_reset(arena);", f"  for (int k = 0; k < {test.invokes} && !wrong; k++) {{"
    body = ["  int wrong = 0;", reset, loop, *(f"    {step}" for step in steps), "  }", reset, "  return wrong;"]
    return [*definitions, *comparisons.values()], "\n".join(body)


def _flat(vector: Vector) -> Array:
    values = np.ascontiguousarray(vector.values).reshape(-1)
    return values.view(np.float32) if values.dtype.kind == "c" else values
