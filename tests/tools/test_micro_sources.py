"""The C and C++ that `inspect --output` writes."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from featherlite import Interpreter
from featherlite.commands import inspect
from featherlite.schema import load_model
from support.builder import GraphBuilder, spec
from support.commands import DEMO, STAR, cli, mirror, running_total
from support.micro import micro, run_on_micro

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-trigraphs"]
COMPILERS = {".c": ["cc", "-std=c11"], ".cc": ["c++", "-std=c++11"]}
DUMP = """
#include <stdint.h>
#include <stdio.h>
#include "shapes.h"
static unsigned char arena[G_SHAPES_ARENA_BYTES];
int main(void) {
    fwrite(g_shapes_input_0, 1, sizeof g_shapes_input_0, stdout);
    fwrite(g_shapes_expected_0, 1, sizeof g_shapes_expected_0, stdout);
    fwrite(g_shapes_data, 1, sizeof g_shapes_data, stdout);
    fprintf(stderr, "%zu", sizeof arena);
    return (int)((uintptr_t)g_shapes_data % 16);
}
"""


def compile_as(suffix, *arguments):
    compiler, standard = COMPILERS[suffix]
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    done = subprocess.run([compiler, standard, *STRICT, *arguments], capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr


def test_a_c_program_links_with_the_cpp_source_and_the_device_gives_its_expected_bits(tmp_path):
    assert cli("inspect", DEMO, STAR, "--output", tmp_path / "shapes.cc").status == 0
    (tmp_path / "dump.c").write_text(DUMP)
    compile_as(".cc", "-c", tmp_path / "shapes.cc", "-o", tmp_path / "shapes.o")
    compile_as(".c", tmp_path / "dump.c", tmp_path / "shapes.o", "-o", tmp_path / "dump")
    dumped = subprocess.run([tmp_path / "dump"], capture_output=True, check=True)
    picture, expected, model = np.split(np.frombuffer(dumped.stdout, np.int8), [32 * 32 * 3, 32 * 32 * 3 + 6])
    assert model.tobytes() == Path(DEMO).read_bytes() == bytes(load_model(tmp_path / "shapes.cc").content)
    assert expected.argmax() == 3
    [scores] = run_on_micro(micro(model.tobytes(), int(dumped.stderr)), [picture.reshape(1, 32, 32, 3)])
    np.testing.assert_array_equal(scores[0], expected)


@pytest.mark.parametrize(
    ("file", "tensor"),
    [
        ("9 lives.v2.c", "*/ #error \\"),
        ("a'b.cc" if sys.platform == "win32" else "a\"b\\??'\n.cc", 'x"\n#error ??/'),  # Windows forbids the rest
        ("模型.cc", "é\u202e\r"),
        ("int.c", ""),
    ],
)
def test_any_names_compile(tmp_path, file, tensor):
    net = GraphBuilder()
    x, nothing = net.add(spec("float32", 2, name=tensor)), net.add(spec("float32", 0, name="empty"))
    model = net.to_bytes(net.op("SIN", x, out=spec("float32", 2, name=tensor * 2)), nothing)
    inputs = np.float32([np.nan, 1]), np.float32([])
    source, header = inspect(model, *inputs, output=tmp_path / file, backend="reference").written
    assert "_outputs_0[8][8]" in Path(header).read_text()
    for suffix, language in ((".c", "c"), (".cc", "c++")):
        compile_as(
            suffix, "-fsyntax-only", "-x", language, "-include", shutil.copy(header, tmp_path / "plain.h"), source
        )


def test_the_expected_bits_are_the_devices_whatever_the_rounding_is(tmp_path):
    net = GraphBuilder()
    x = net.add(spec("int8", 256, scale=0.02, zero=3, name="x"))
    model, every = (
        net.to_bytes(net.op("RELU6", x, out=spec("int8", 256, scale=0.03, zero=-128, name="y"))),
        np.arange(256),
    )
    inspect(model, every.astype(np.int8), output=tmp_path / "m.c", backend="reference")
    written = [
        int(byte, 16) for byte in re.findall("0x..", (tmp_path / "m.c").read_text().split("outputs_0")[-1])[:256]
    ]
    ours, litert = (
        Interpreter(model_content=model, rounding=rounding, backend="reference").run_raw(every.astype(np.int8))
        for rounding in ("micro", "litert")
    )
    assert written == ours.view(np.uint8).tolist() != litert.view(np.uint8).tolist()


def test_the_header_says_how_to_make_room_for_variables(tmp_path):
    inspect(running_total(), output=tmp_path / "model.cc", backend="reference")
    assert "MicroResourceVariables::Create(allocator, 1);" in (tmp_path / "model.h").read_text()


def test_a_header_of_the_users_own_is_never_replaced(tmp_path):
    for _ in range(2):
        inspect(mirror((1,)), output=tmp_path / "model.cc", backend="reference")
    (tmp_path / "model.h").write_text("// mine")
    with pytest.raises(ValueError, match="inspect` did not write it"):
        inspect(mirror((1,)), output=tmp_path / "model.cc")
    assert (tmp_path / "model.h").read_text() == "// mine"


def test_a_size_that_the_device_does_not_have_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(ValueError, match=r"always \[1, 1\], and this is \[1, 5\]"):
        inspect(mirror((1, -1)), np.ones((1, 5), np.float32), output=tmp_path / "model.cc", backend="reference")
    with pytest.raises(ValueError, match=r"such as model\.cc"):
        inspect(DEMO, output=tmp_path / "model.txt")
    assert not list(tmp_path.iterdir())


FAKE_DEVICE = """
#include <stdio.h>
#include <stdlib.h>
#include "m.h"
// Gives twice its input, as the model does, unless it is told to fail at some step.
struct Device {
    struct Tensor { struct { char* raw; } data; } tensor;
    float values[2];
    int fault, invokes;
    int AllocateTensors() { tensor.data.raw = reinterpret_cast<char*>(values); return fault == 1; }
    Tensor* input(int) { return &tensor; }
    Tensor* output(int) { return &tensor; }
    int Invoke() {
        values[0] *= 2.00001f;
        values[1] *= fault == 3 && invokes == 5 ? 3 : 2;
        return ++invokes == 3 && fault == 2;
    }
};
int main() {
    for (int fault = 0; fault < 4; ++fault) {
        Device device = {};
        device.fault = fault;
        int invoke;
        const char* failure = g_m_self_test(device, &invoke);
        printf("%d %.15s\\n", invoke, failure ? failure : "passed");
    }
}
"""


def test_a_self_test_is_written_without_an_input_and_names_the_step_that_fails(tmp_path):
    net = GraphBuilder()
    x = net.add(spec("float32", 2, name="x"))
    inspect(
        net.to_bytes(net.op("ADD", x, x, out=spec("float32", 2, name="y"))),
        output=tmp_path / "m.cc",
        backend="reference",
    )
    (tmp_path / "device.cc").write_text(FAKE_DEVICE)
    compile_as(".cc", tmp_path / "device.cc", tmp_path / "m.cc", "-o", tmp_path / "device")
    printed = subprocess.run([tmp_path / "device"], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == ["7 passed", "0 AllocateTensors", "2 Invoke failed", "5 output 0 is wro"]


def test_a_model_that_fails_on_generated_inputs_is_still_written(tmp_path):
    net = GraphBuilder()
    operands = [net.add(np.float32([1, 2])), net.add(spec("int32", 8, name="index"))]
    operands[1] = net.op("SUB", operands[1], np.int32([5]), out=spec("int32", 8, name="shifted"))
    model = net.to_bytes(net.op("GATHER", *operands, out=spec("float32", 8, name="y")))
    [warning] = inspect(model, output=tmp_path / "m.cc", backend="reference").warnings
    assert "no self-test" in warning
    assert bytes(load_model(tmp_path / "m.cc").content) == model
    inspect(model, np.int32([5, 6] * 4), output=tmp_path / "m.cc", backend="reference")
    assert "g_m_self_test" in (tmp_path / "m.h").read_text()
