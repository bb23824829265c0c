"""The public side of a compiled model: its header, the functions that the header declares, and the self-test."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ...delegates.c import C_TYPES, Compiled, array_text, inert, number_text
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
    """The prefix of the C names, from the file's name."""
    words = name_words(path)
    return "_".join(words if words and words[0][0].isalpha() else ["model", *words])


def header_text(
    name: str, compiled: Compiled, inputs: Sequence[Tensor], outputs: Sequence[Tensor], has_test: bool
) -> str:
    macro = name.upper()
    lines = [
        FIRST_LINE,
        f"#ifndef FEATHERLITE_{macro}_H",
        f"#define FEATHERLITE_{macro}_H",
        "",
        "#include <stdint.h>",
        "",
    ]
    lines.append(f"#define {macro}_ARENA_BYTES {compiled.arena_bytes}")
    lines += [f"#define {macro}_INPUT_COUNT {len(inputs)}", f"#define {macro}_OUTPUT_COUNT {len(outputs)}"]
    for side, tensors in (("input", inputs), ("output", outputs)):
        for index, tensor in enumerate(tensors):
            lines += ["", *_facts(f"{macro}_{side.upper()}{index}", f"{side.capitalize()} {index}", tensor)]
    return "\n".join([*lines, "", _declarations(name, compiled, has_test), "", "#endif", ""])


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
    functions += _SELF_TEST.format(name=name) * has_test
    return f'#ifdef __cplusplus\nextern "C" {{\n#endif\n\n{functions}\n#ifdef __cplusplus\n}}\n#endif'


def source_text(name: str, compiled: Compiled, rounding: str, test: SelfTest | None) -> str:
    parts = [
        f"{FIRST_LINE}\n// The rounding is {inert(rounding)}. To follow the code, start at `invoke`, near the end.",
        # It declares its functions itself, since #include has no way to spell every file name.
        _declarations(name, compiled, has_test=bool(test)),
        compiled.text,
        "// ---- What the header declares ----",
        f"void {name}_reset(void *arena) {{ reset((unsigned char *)arena); }}",
        _addresses(f"void *{name}_input", compiled.inputs),
        _addresses(f"const void *{name}_output", compiled.outputs),
        f"int {name}_invoke(void *arena) {{ return invoke((unsigned char *)arena); }}",
        *(_self_test(name, test) if test else ()),
    ]
    return "\n\n".join(parts) + "\n"


def _addresses(function: str, offsets: Sequence[int]) -> str:
    lines = [
        f"  if (index == {index}) return (unsigned char *)arena + {offset};" for index, offset in enumerate(offsets)
    ]
    return "\n".join(
        [f"{function}(void *arena, int index) {{", *(lines or ["  (void)arena, (void)index;"]), "  return NULL;", "}"]
    )


def _self_test(name: str, test: SelfTest) -> Iterator[str]:
    if any(vector.values.dtype.kind in "fc" for vector in (*test.inputs, *test.outputs)):
        yield "#include <math.h>"
    steps, comparisons = [], {}
    for vector in test.inputs:
        array, values, size = f"test_inputs{vector.position}", _flat(vector), vector.values[0].nbytes
        yield array_text(array, values)
        own = f"{array} + k * {values.size // test.invokes}"
        steps.append(f"memcpy({name}_input(arena, {vector.position}), {own}, {size});")
    steps.append(f"if ({name}_invoke(arena)) wrong = k + 1;")
    for vector in test.outputs:
        array, values = f"test_outputs{vector.position}", _flat(vector)
        yield array_text(array, values)
        type, count = values.dtype.name, values.size // test.invokes
        both = f"{name}_output(arena, {vector.position}), {array} + k * {count}"
        if vector.tolerance or type == "float32":
            both_nan = "(a != a && b != b) || " * (type == "float32")
            comparisons[type] = _IS_CLOSE.format(type=type, c_type=C_TYPES[type], both_nan=both_nan)
            differs = f"!is_close_{type}({both}, {count}, {number_text(vector.tolerance, 'float32')})"
        else:
            differs = f"memcmp({both}, {vector.values[0].nbytes})"
        steps.append(f"if ({differs}) wrong = k + 1;")
    yield from comparisons.values()
    reset, loop = f"  {name}_reset(arena);", f"  for (int k = 0; k < {test.invokes} && !wrong; k++) {{"
    body = ["  int wrong = 0;", reset, loop, *(f"    {step}" for step in steps), "  }", reset, "  return wrong;"]
    yield "\n".join([f"int {name}_self_test(void *arena) {{", *body, "}"])


def _flat(vector: Vector) -> Array:
    values = np.ascontiguousarray(vector.values).reshape(-1)
    return values.view(np.float32) if values.dtype.kind == "c" else values
