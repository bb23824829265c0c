"""After a model is loaded, nothing that happens to its file changes an answer or ends the process."""

import os
import pickle
import shutil
import sys

import numpy as np
import pytest

from featherlite import Interpreter, Kernel, LanguageModel, Registry
from support.builder import spec
from support.child import output_of
from support.language import ids, saying
from support.programs import program

WIDTH = 1 << 18  # enough floats for the file to be mapped
CHANGES = {"smaller": 1 / 2, "the same size": 1, "larger": 2}


def adding(first, second, width=WIDTH):
    """Adds two constants, one on each side of a custom op."""

    def main(g, x):
        x = g.apply("Between", g.apply("ADD", x, np.full(width, first, np.float32)))
        return [g.apply("ADD", x, np.full(width, second, np.float32))]

    return program(main, spec("float32", -1, width))


def check_interpreter(path, backend, change, is_during_a_call):
    registry, pending = Registry(), [adding(2, 20, int(WIDTH * CHANGES[change]))]

    def overwrite():
        if pending:
            with open(path, "wb") as file:  # as `cp` does
                file.write(pending.pop())

    @registry.custom("Between")
    class Between(Kernel):
        def prepare(self, node):
            node.output.resize(node.input(0).shape)

        def eval(self, node):
            overwrite()
            node.output.array[...] = node.input(0).array

    with open(path, "wb") as file:
        file.write(adding(1, 10))
    (model := Interpreter(path, backend=backend, registry=registry)).allocate_tensors()
    if not is_during_a_call:
        overwrite()
    for rows in (1, 2):
        assert np.unique(model.run(np.zeros((rows, WIDTH)))).tolist() == [11]
    assert not pending and model.__getstate__()["model"] == adding(1, 10)
    if change == "the same size":
        assert np.unique(Interpreter(path, registry=registry).run(np.zeros((1, WIDTH)))).tolist() == [22]


def check_language_model(path, change):
    with open(path, "wb") as file:
        file.write(saying("old", vocabulary_size=WIDTH))
    model = LanguageModel(path)
    answer = model.generate(ids(">"))
    first = next(answer).text
    with open(path, "wb") as file:
        file.write(saying("new", vocabulary_size=int(WIDTH * CHANGES[change])))
    assert first + "".join(piece.text for piece in answer) == "old"
    assert "".join(piece.text for piece in model.generate(ids("a>"))) == "old"


@pytest.mark.thorough
def test_copying_another_model_over_the_file_leaves_the_old_answers(tmp_path):
    """It runs in a child, because a failure would be a SIGBUS."""
    pytest.importorskip("tokenizers")
    code = f"""
        import itertools, runpy
        checks, path = runpy.run_path({__file__!r}), {str(tmp_path / "model")!r}
        for change in checks["CHANGES"]:
            for backend, is_during_a_call in itertools.product(("reference", "native"), (False, True)):
                checks["check_interpreter"](path, backend, change, is_during_a_call)
            checks["check_language_model"](path, change)
        print("done")
    """
    assert output_of(code) == "done"


def test_a_pickle_holds_the_model_that_was_loaded_and_the_file_can_be_replaced_or_deleted(tmp_path):
    def scaling(factor):
        return program(lambda g, x: [g.apply("MUL", x, np.full(WIDTH, factor, np.float32))], spec("float32", WIDTH))

    (path := tmp_path / "model.tflite").write_bytes(scaling(3))
    model = Interpreter(path, backend="reference")
    (tmp_path / "new").write_bytes(scaling(5))
    shutil.copyfile(tmp_path / "new", path)
    os.replace(tmp_path / "new", path)
    path.unlink()
    assert np.unique(pickle.loads(pickle.dumps(model)).run(np.ones(WIDTH))).tolist() == [3]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's account of memory")
def test_the_copy_is_not_held_in_memory_and_leaves_no_file_behind(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(adding(1, 10, 16 * WIDTH))
    (temporary := tmp_path / "temporary").mkdir()
    code = f"""
        import os
        from featherlite.schema import load_model

        def resident():
            return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmRSS"))

        before, model = resident(), load_model({str(path)!r})
        print(resident() - before, len(os.listdir(os.environ["TMPDIR"])))
    """
    kilobytes, files = map(int, output_of(code, TMPDIR=str(temporary)).split())
    assert kilobytes < path.stat().st_size / 1000 / 3 and files == 0
