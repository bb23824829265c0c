"""Plans are kept in memory and on disk, and each serves only the model and settings that it was made for."""

import os
import shutil
import sys

import numpy as np
import pytest

from featherlite import Interpreter, Registry
from featherlite.delegates.native.backend import NativeBackend
from featherlite.interpreter.plan import MOST_PLANS
from featherlite.kernels.registry import STOCK
from support.builder import constant, spec
from support.child import output_of
from support.native_checks import assert_all_native
from support.native_runs import EMULATED, offering
from support.programs import COUNT, ints, native_interpreter, program
from support.tiny_graphs import chain

X = np.float32([[1, 2]])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FEATHERLITE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def made(folder, monkeypatch):
    """The plans that have been made, from an empty cache on."""
    native_interpreter(chain())  # a level's self-check makes plans too
    plans, plan = [], NativeBackend.plan
    monkeypatch.setattr(NativeBackend, "plan", lambda *arguments: plans.append(plan(*arguments)) or plans[-1])
    return plans


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_size_that_was_seen_before_needs_neither_a_new_plan_nor_the_disk(made, folder):
    interpreter = native_interpreter(chain())
    for rows in (2, 3, 4) * 3:
        assert interpreter.run(np.ones((rows, 2))).tolist() == [[4, 4]] * rows
        shutil.rmtree(folder, ignore_errors=True)
    assert len(made) == 3


def test_in_a_stream_of_sizes_only_one_that_comes_back_is_stored(made, folder):
    def run(sizes):
        for rows in sizes:
            interpreter.run(np.ones((rows, 2)))
        return len(files(folder / "plans"))

    interpreter = native_interpreter(chain())
    stored = run(range(20, 20 + MOST_PLANS))
    assert run(range(40, 41 + MOST_PLANS)) == stored
    assert run([40]) > stored


def test_a_second_interpreter_makes_no_plan(made):
    assert [native_interpreter(chain()).run(X).tolist() for _ in range(2)] == [[[4, 8]]] * 2
    assert len(made) == 1


@pytest.mark.skipif(not os.path.exists("/proc/cpuinfo"), reason="elsewhere, only LLVM can tell what the CPU is")
def test_a_warm_start_imports_nothing_that_lowers_schedules_or_compiles(folder, tmp_path):
    def main(g, n, x):
        return g.repeat(n, lambda g, _, x: [g.apply("FULLY_CONNECTED", x, np.float32([[0, 2], [2, 0]]))], x)

    (path := tmp_path / "loop.tflite").write_bytes(program(main, COUNT, spec("float32", 1, 2)))
    code = f"""
        import sys
        from featherlite import Interpreter

        interpreter = Interpreter({str(path)!r}, backend="native")
        print(interpreter.run([3], [[1, 2]]).tolist(), interpreter.plan()[0].backend)
        parts = ["delegates.lowering", "delegates.passes", "native.schedule", "native.llvm", "llvmlite.binding"]
        print([any(name.endswith(part) for name in sys.modules) for part in parts])
    """
    for is_cold in (True, False):
        needs_llvm = is_cold or sys.platform != "linux"  # elsewhere it is LLVM that tells what the CPU has
        assert output_of(code).splitlines() == ["[[16.0, 8.0]] native", str([is_cold] * 3 + [needs_llvm] * 2)]


def scaled(factor, size=2):
    return program(
        lambda g, x: [g.apply("LEAKY_RELU", x, alpha=factor), np.zeros(size, "f")][: 1 + (size > 2)],
        spec("float32", 1, 2),
    )


@pytest.mark.parametrize("size", [2, 2**20], ids=["read", "mapped"])
def test_a_file_replaced_in_place_with_the_same_size_and_time_gives_its_own_answer(size, folder, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(scaled(2, size))
    first = path.stat()
    for factor in (2, 3, 2):
        with open(path, "r+b") as file:
            file.write(scaled(factor, size))
        os.utime(path, ns=(first.st_atime_ns, first.st_mtime_ns))
        assert path.stat().st_size == first.st_size
        assert np.ravel(Interpreter(path, backend="native").run(-X)[0]).tolist() == [-factor, -2 * factor]


def test_each_rounding_has_its_own_answer(folder):
    def main(g, x):
        return [g.op("FULLY_CONNECTED", x, constant(np.int8([[1]]), scale=1), out=spec("int8", scale=4.1))]

    content, x = program(main, spec("int8", 256, 1, scale=1)), np.arange(-128, 128, dtype=np.int8)[:, None]
    answers = set()
    for rounding in ("litert", "micro", "legacy"):
        assert_all_native(native := native_interpreter(content, rounding=rounding))
        wanted = Interpreter(model_content=content, backend="reference", rounding=rounding).run_raw(x)
        np.testing.assert_array_equal(native.run_raw(x), wanted)
        answers.add(wanted.tobytes())
    assert len(answers) > 1


def test_each_number_of_threads_and_each_level_has_its_own_plan(made):
    content, x = chain(), np.ones((100_000, 2), np.float32)
    for _ in range(2):
        for threads, levels in ((1, []), (3, []), (1, [EMULATED["emulated-plain"]])):
            with offering(*levels):
                assert (native_interpreter(content, threads).run(x) == 4).all()
    assert [plan.serve > 0 for plan in made] == [False, True, False]
    assert made[0].code != made[2].code


def test_a_replaced_constant_neither_gets_a_stored_plan_nor_leaves_one(folder):
    content = program(
        lambda g, x: [g.op("FULLY_CONNECTED", x, g.apply("NEG", np.float32([[1, 1]])))], spec("float32", 1, 2)
    )
    changed, untouched = native_interpreter(content), native_interpreter(content)
    assert changed.run(X).tolist() == untouched.run(X).tolist() == [[-3]]
    for factor in (2, 5):
        changed.set_tensor(1, np.float32([[factor, factor]]))
        assert changed.run(X).tolist() == [[-3 * factor]]
        assert untouched.run(X).tolist() == native_interpreter(content).run(X).tolist() == [[-3]]


@pytest.mark.parametrize("is_called", [False, True])
def test_a_users_kernel_neither_gets_a_stored_plan_nor_leaves_one(is_called, folder):
    registry = Registry()
    registry.builtin("NEG")(type("Magnitude", (STOCK["ABS", False],), {}))

    def negated(g, x):
        return [g.apply("NEG", g.apply("ADD", x, x))]

    content = program(lambda g, x: g.call(negated, x) if is_called else negated(g, x), COUNT)
    got = [native_interpreter(content, registry=each).run(ints(3)).item() for each in (None, registry, None, registry)]
    assert got == [-6, 6, -6, 6]


def test_kept_intermediates_have_plans_of_their_own(folder):
    for index, settings in ((1, {}), (2, {}), (1, {}), (2, {"experimental_preserve_all_tensors": True})):
        interpreter = native_interpreter(chain(), **settings)
        assert interpreter.run(X).tolist() == (4 * X).tolist()
        assert interpreter.get_tensor(index).tolist() == ((index + 1) * X).tolist()


def _flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-len(content) // 3] ^= 1
    path.write_bytes(content)


def _put_a_folder_in_the_way(path):
    path.unlink()
    (path / "inner").mkdir(parents=True)


_HARMS = {
    "damaged": _flip_a_bit,
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "empty": lambda path: os.truncate(path, 0),
    "unwritable": _put_a_folder_in_the_way,
}


@pytest.mark.parametrize("harm", _HARMS)
def test_a_bad_plan_file_costs_only_time(harm, made, folder):
    native_interpreter(chain()).run(X)
    for path in files(folder / "plans"):
        _HARMS[harm](path)
    for _ in range(2):
        interpreter = native_interpreter(chain())
        assert interpreter.run(X).tolist() == [[4, 8]]
        assert_all_native(interpreter)
    assert len(made) == (3 if harm == "unwritable" else 2)


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="files have no POSIX owners here")
def test_a_plan_of_another_user_is_not_run(made, monkeypatch):
    native_interpreter(chain()).run(X)
    another = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: another)
    assert native_interpreter(chain()).run(X).tolist() == [[4, 8]]
    assert len(made) == 2


_STORED_AS = {
    "plain": lambda g, values: values,
    "float16": lambda g, values: g.op("DEQUANTIZE", values.astype(np.float16)),
    "folded": lambda g, values: g.op("TRANSPOSE", values, ints(1, 0)),
}


@pytest.mark.parametrize("form", _STORED_AS)
@pytest.mark.parametrize("is_called", [False, True])
def test_the_cache_holds_no_weights(form, is_called, made, folder):
    values = np.random.default_rng(0).uniform(1, 2, (32, 32)).astype(np.float16).astype(np.float32)

    def layer(g, x, weights):
        return [g.apply("FULLY_CONNECTED", x, _STORED_AS[form](g, values) if weights is None else weights)]

    def main(g, x):
        return g.call(layer, x, _STORED_AS[form](g, values)) if is_called else layer(g, x, None)

    content, x = program(main, spec("float32", 1, 32)), np.eye(1, 32, dtype=np.float32)
    for _ in range(2):
        assert (
            native_interpreter(content).run(x)[0].tolist() == (values[0] if form == "folded" else values[:, 0]).tolist()
        )
    stored = b"".join(path.read_bytes() for path in files(folder / "plans"))
    pairs = [matrix[k, :4].astype(type) for matrix in (values, values.T) for k in range(32) for type in ("f2", "f4")]
    assert len(made) == 1
    assert not any(pair.tobytes() in stored for pair in pairs)
