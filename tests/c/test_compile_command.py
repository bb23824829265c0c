"""`featherlite compile`: what it prints, writes and refuses."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from featherlite import commands
from support.builder import GraphBuilder, spec
from support.commands import DEMO, STAR, cli, running_total
from support.compiled_c import STRICT, WARNINGS, shell
from support.programs import ints, program, with_signatures

needs_gcc = pytest.mark.skipif(not (shutil.which("gcc") and shutil.which("g++")), reason="needs gcc and g++")
SELF_TEST = """#include <stdio.h>
#include "{file}.h"
static unsigned char arena[{macro}_ARENA_BYTES] __attribute__((aligned(16)));
int main(void) {{ printf("%d", {name}_self_test(arena)); return 0; }}
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def self_test(file="model", name="model", compiler=("gcc", *STRICT)):
    Path("main.c").write_text(SELF_TEST.format(file=file, name=name, macro=name.upper()))
    shell(*compiler, "main.c", f"{file}.c", "-lm", "-o", "program")
    return int(shell("./program"))


def one_op(op="ABS", type="float32", name=""):
    g = GraphBuilder(spec(type, 4, name=name))
    return g.to_bytes(g.op(op, 0, out=spec(type, 4, name=name)))


@pytest.mark.thorough
@needs_gcc
def test_the_demo_model_beside_tensorflow_lite_micro_and_its_self_test():
    printed = cli("compile", DEMO, STAR, "-o", "model.c")
    header, source = Path("model.h").read_text(), Path("model.c").read_text()
    arena = re.search(r"#define MODEL_ARENA_BYTES (\d+)", header)[1]
    theirs = commands.inspect(DEMO, target="micro").micro.cmsis_nn_bytes
    assert printed.status == 0 and ["RAM:", "the", "arena", arena, str(theirs)] in printed.words
    assert "#define MODEL_INPUT0_SHAPE {1, 32, 32, 3}" in header and "#define MODEL_INPUT0_TYPE int8_t" in header
    assert "// Node 1, CONV_2D" in source and "math.h" not in source
    assert self_test() == 0
    Path("model.c").write_text(re.sub(r"(node1_conv_2d_shifts\[\d+\] = \{)[^}]*", r"\g<1>1", source))
    assert self_test() > 0


@needs_gcc
def test_a_stateful_float_model_builds_as_cpp_under_its_files_name():
    report = commands.compile(running_total(), "2 sums.c")
    assert report.name == "model_2_sums" and report.state_bytes > 0
    assert self_test("2 sums", report.name, ["g++", "-x", "c++", "-std=c++11", *WARNINGS]) == 0


@needs_gcc
@pytest.mark.parametrize("compiler", [["gcc", *STRICT], ["g++", "-x", "c++", "-O2", "-flto"]])
def test_the_header_of_another_model_fails_to_link(compiler):
    commands.compile(one_op(type="int32"), "model.c")
    Path("old.h").write_text(Path("model.h").read_text())
    commands.compile(one_op(), "model.c")
    shell(*compiler, "-c", "model.c")
    calls = "model_reset(a); return model_invoke(a) + model_self_test(a);"
    Path("main.c").write_text(f"static char a[MODEL_ARENA_BYTES];\nint main(void) {{ {calls} }}\n")
    build = [*compiler, "main.c", "-x", "none", "model.o", "-lm", "-include"]
    shell(*build, "model.h")
    with pytest.raises(AssertionError) as failure:
        shell(*build, "old.h")
    assert set(re.findall(r"model_(\w+)_for_header_", str(failure.value))) == {"reset", "invoke", "self_test"}


@needs_gcc
def test_a_tensor_that_is_listed_twice_among_the_inputs_has_a_self_test():
    g = GraphBuilder(spec("int8", 4))
    g.inputs.append(0)
    commands.compile(g.to_bytes(g.op("CAST", 0, out="int32")), "model.c")
    assert self_test() == 0


@pytest.mark.thorough
@needs_gcc
def test_the_self_test_allows_for_a_model_that_amplifies_rounding():
    """The search ends very near 50, as the score is unsaturated only there. A slight error then moves it far."""
    g = GraphBuilder(spec("float32", 1))
    score = g.op("LOGISTIC", g.op("MUL", g.op("SUB", 0, np.float32(50)), np.float32(300)))
    commands.compile(g.to_bytes(score), "model.c", backend="reference")
    source = Path("model.c").read_text()
    for centre, should_pass in [("50.0001f", True), ("50.01f", False)]:
        Path("model.c").write_text(source.replace("5.00000000e+01f", centre))
        assert (self_test() == 0) == should_pass


@pytest.mark.parametrize(("type", "has_float_sums"), [("float32", True), ("int8", True), ("float32", False)])
def test_the_self_test_allows_for_a_flipped_step_only_if_float_sums_are_quantized(type, has_float_sums):
    """The last layer makes eight steps of each one."""
    size = 4096
    g = GraphBuilder(spec(type, size, 1, scale=1 / 128 if type == "int8" else None))
    x = g.op("DEQUANTIZE", 0) if type == "int8" else 0
    x = g.op("FULLY_CONNECTED", x, np.float32([[1.01]]), None) if has_float_sums else x
    steps = g.op("QUANTIZE", x, out=spec("int8", size, 1, scale=1 / 128))
    wide = g.op("QUANTIZE", steps, out=spec("int16", size, 1, scale=1 / 1024))
    warnings = commands.compile(g.to_bytes(wide), "model.c", backend="reference").warnings
    assert any("amplifies rounding" in warning for warning in warnings) == has_float_sums
    tolerance = re.search(r"is_close_int16\(model_output.*, (\S+)f\)\)", Path("model.c").read_text())
    assert float(tolerance[1]) >= 8 if has_float_sums else not tolerance


def test_files_whose_names_c_cannot_spell_get_distinct_prefixes():
    stems = ["模型", "网络", "模型1", "网络1", "v2 модель", "v2 сеть", "+", "-", "model", "café"]
    names = [commands.compile(one_op(), f"./{stem}.c").name for stem in stems]
    assert len(set(names)) == len(stems) and names[-2:] == ["model", "cafe"]
    assert all(re.fullmatch("[a-z]+[a-z0-9_]*", name) for name in names)


@needs_gcc
@pytest.mark.parametrize("name", ['*/ #error "x" /*', "a\n#error x\r#error y", "??/", "back\\", "é\u202e\0%s{0}"])
def test_names_from_the_model_stay_text(name):
    commands.compile(one_op(name=name), "model.c", backend="reference")
    assert json.loads(re.search(r"// Input 0, .*?: (.*)", Path("model.h").read_text("ascii"))[1]) == name
    shell("gcc", *STRICT, "-fsyntax-only", "-include", "model.h", "model.c")


@pytest.mark.thorough
@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs arm-none-eabi-gcc")
def test_flags_that_instrument_functions_add_no_code_before_the_assembly():
    commands.compile(DEMO, "model.c")
    flags = ["-mthumb", "-mcpu=cortex-m4", "-fstack-protector-all", "-finstrument-functions", "-fprofile-arcs"]
    listing = shell("arm-none-eabi-gcc", *STRICT, *flags, "-S", "model.c", "-o", "-")
    code = re.sub(r"(?m)^\s*[@.].*\n", "", listing)  # without comments and directives
    assert re.findall(r"(?m)^(?:multiply_\d|add_to_four):\s+(\w+)", code) == ["push"] * 5


def test_the_same_model_gives_the_same_files_and_may_replace_them():
    commands.compile(running_total(), "model.c", backend="reference")
    first = Path("model.c").read_text()
    commands.compile(running_total(), "model.c", backend="reference")
    assert Path("model.c").read_text() == first


@pytest.mark.parametrize("own", ["model.c", "model.h"])
def test_a_file_of_the_users_is_never_replaced(own):
    Path(own).write_text("// mine\n")
    printed = cli("compile", DEMO, "-o", "model.c")
    assert printed.status == 1 and f"{own} exists" in printed.err
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [(own, "// mine\n")]


def test_a_full_disk_leaves_the_old_files_as_they_were(monkeypatch):
    commands.compile(one_op(type="int32"), "model.c")
    before, write_text = {path: path.read_text() for path in Path().iterdir()}, Path.write_text

    def with_no_room_for_the_header(path, text, encoding):
        is_header = "#define MODEL_ARENA_BYTES" in text
        write_text(path, "" if is_header else text, encoding)
        if is_header:
            raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", with_no_room_for_the_header)
    with pytest.raises(OSError, match="No space"):
        commands.compile(one_op(), "model.c")
    assert {path: path.read_text() for path in Path().iterdir()} == before


def data_dependent():
    g = GraphBuilder(spec("bool", 4))
    return g.to_bytes(g.op("WHERE", 0, out="int64"))


def calling_an_op_on_float16():
    def callee(g, x):
        return [g.op("CAST", g.op("CAST", x, out="float16"), out="float32")]

    return program(lambda g, x: g.call(callee, x), spec("float32", 4))


@pytest.mark.parametrize(
    ("model", "problem"),
    [
        (data_dependent, r"node 0 \(WHERE.*depends on the data"),
        (calling_an_op_on_float16, r"node 0 \(STABLEHLO_COMPOSITE.*it calls .*CAST.* is float16"),
        (lambda: one_op("Mine"), r"node 0 \('Mine'\) cannot be compiled: .* no kernel .* without it\.$"),
        (lambda: one_op("ethos-u"), r"node 0 \('ethos-u'\) cannot be compiled: .*Ethos-U.* uncompiled"),
        (lambda: GraphBuilder(spec("string", 1, name="words")).to_bytes(0), "'words' is string"),
    ],
)
def test_a_refusal_names_the_node_and_the_reason_and_writes_nothing(model, problem):
    Path("m.tflite").write_bytes(model())
    printed = cli("compile", "m.tflite", "-o", "model.c")
    assert printed.status == 1 and re.search(problem, " ".join(printed.err.split())), printed.err
    assert [path.name for path in Path().iterdir()] == ["m.tflite"]


def test_a_refusal_says_if_the_shape_in_the_file_is_only_a_placeholder():
    g = GraphBuilder(replace(spec("float32", 1, 1, 1, 3, name="image"), shape_signature=(1, -1, -1, 3)))
    with pytest.raises(ValueError, match=r"'image' can be resized.*\[1, 1, 1, 3\].*fixed shape"):
        commands.compile(g.to_bytes(g.op("RESHAPE", 0, ints(2, 6))), "model.c")


@pytest.mark.parametrize(("output", "settings"), [("new", {"state": "past=new"}), ("past", {})])
def test_the_firmware_is_told_to_copy_state_that_passes_through_an_output(output, settings):
    g = GraphBuilder(spec("float32", 4, name="x"), spec("float32", 4, name="past"))
    content = g.to_bytes(g.op("ADD", 0, 1, out=spec("float32", 4, name=output)))
    (warning,) = commands.compile(content, "model.c", backend="reference", **settings).warnings
    assert "copy output 0 to input 1" in warning


@pytest.mark.parametrize(("scale", "step"), [(0.5, "copy output 0 to input 1"), (0.25, "convert output 0 to the")])
def test_quantized_state_starts_at_its_zero_point_and_may_need_converting(scale, step):
    g = GraphBuilder(*(spec("int8", 4, scale=0.5, zero=-128, name=name) for name in ("x", "past")))
    content = g.to_bytes(g.op("ADD", 0, 1, out=spec("int8", 4, scale=scale, zero=-128, name="past")))
    (warning,) = commands.compile(content, "model.c", backend="reference").warnings
    assert "its zero point, -128," in warning and step in warning


def test_the_signature_that_was_compiled_is_named():
    def doubled(g, x):
        return [g.apply("ADD", x, x)]

    content = with_signatures(train=(doubled, spec("float32", 4)), infer=(doubled, spec("float32", 2)))
    assert "only 'train' was compiled" in commands.compile(content, "model.c", backend="reference").warnings[0]


def test_wrong_arguments():
    with pytest.raises(ValueError, match=r"or model\.c,"):
        commands.compile(one_op(), "model.h")
    with pytest.raises(ValueError, match="no signature"):
        commands.compile(one_op(), "model.c", signature="other")


def test_a_file_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="at most 64 MiB"):
        commands.compile(one_op() + bytes(64 << 20), "model.c", backend="reference")


def test_the_limit_also_holds_for_weights_that_grow_when_unpacked(monkeypatch):
    g = GraphBuilder(spec("float32", 1, 64))
    weights = g.op("DEQUANTIZE", np.arange(64 * 64, dtype=np.float16).reshape(64, 64))
    content = g.to_bytes(g.op("FULLY_CONNECTED", 0, weights, None))
    monkeypatch.setattr("featherlite.delegates.c.file._MOST_CONSTANT_BYTES", len(content))
    with pytest.raises(ValueError, match="once they are unpacked"):
        commands.compile(content, "model.c", backend="reference")
    assert not list(Path().iterdir())


def test_large_outputs_are_not_written_out_for_a_self_test():
    g = GraphBuilder(spec("float32", 1))
    content = g.to_bytes(g.op("TILE", 0, ints(1 << 18), out=spec("float32", 1 << 18)))
    assert "no self-test" in commands.compile(content, "model.c", backend="reference").warnings[0]
    assert Path("model.c").stat().st_size < 10_000


def test_a_model_that_fails_on_made_up_inputs_needs_a_real_one_for_its_self_test():
    g = GraphBuilder(spec("int32", 8, name="index"))
    content = g.to_bytes(g.op("GATHER", ints(5, 6, 7), g.op("SUB", 0, ints(100), out="int32"), out="int32"))
    report = commands.compile(content, "model.c", backend="reference")
    assert "no self-test" in report.warnings[0] and "self_test" not in Path("model.h").read_text()
    commands.compile(content, "model.c", np.full(8, 101, np.int32), backend="reference")
    assert "model_self_test" in Path("model.h").read_text()
