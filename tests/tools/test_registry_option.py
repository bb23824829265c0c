import pickle

import pytest

from featherlite.commands import batch, run
from featherlite.kernels.registry_file import FileRegistry
from support.builder import GraphBuilder, spec
from support.child import output_of
from support.commands import answers, cli, make_files, read_rows, save

OPS = """
import os
import featherlite

registry = featherlite.Registry()

@registry.custom("Triple")
class Triple(featherlite.Kernel):
    def prepare(self, node):
        node.output.resize(node.input(0).shape)

    def eval(self, node):
        if node.input(0).array == 13:
            os._exit(77)
        node.output.array[...] = 3 * node.input(0).array
"""


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEATHERLITE_BACKEND", "reference")
    monkeypatch.syspath_prepend(tmp_path)  # so that the search path is put back afterwards
    net = GraphBuilder()
    save(
        tmp_path / "m.tflite",
        net.to_bytes(net.op("Triple", spec("float32", 1, 1, name="x"), out=spec("float32", 1, 1, name="y"))),
    )
    save(tmp_path / "my ops.py", OPS)
    save(tmp_path / "x.json", "5")


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        (["run", "x.json"], "15"),
        (["inspect"], "1 on reference"),
        (["bench", "--runs", "1", "--no-litert"], "Triple"),
        (["compare"], "are identical"),
    ],
)
def test_every_command_takes_a_registry(command, wanted):
    name, *rest = command
    without = cli(name, "m.tflite", *rest)
    assert "--registry" in without.out + without.err
    printed = cli(name, "m.tflite", *rest, "--registry", "my ops.py")
    assert printed.status == 0 and wanted in printed.out


@pytest.mark.thorough
def test_workers_get_the_kernels_and_a_file_that_kills_them_gets_an_error_row(tmp_path):
    wanted = make_files(tmp_path, 20)
    printed = cli("batch", "m.tflite", "in", "-o", "out.csv", "--workers", 1, "--registry", "my ops.py")
    rows = read_rows("out.csv")
    assert printed.status == 3 and rows.pop(13)["error"] == "2 workers died while running this file (exit status 77)"
    found = [(row["file"], row["predictions"][0]["found"][0]["values"][0]) for row in rows]
    assert found == [(name, 3 * number) for name, number in wanted if number != 13]


def test_results_of_other_kernels_are_not_mixed_in(tmp_path):
    for _ in range(2):
        batch("m.tflite", "x.json", output="out.jsonl", registry=tmp_path / "my ops.py")
    assert answers("out.jsonl") == [("x.json", 15)]
    with pytest.raises(ValueError, match="other settings"):
        batch("m.tflite", "x.json", output="out.jsonl", registry=save(tmp_path / "b.py", OPS.replace("3 *", "4 *")))


def test_a_registry_travels_without_its_file(tmp_path):
    sent = pickle.dumps(FileRegistry.read("my ops.py"))
    (tmp_path / "my ops.py").unlink()
    model = f"featherlite.Interpreter('m.tflite', registry=pickle.loads({sent}))"
    assert output_of(f"import pickle, featherlite; print({model}.run([[2]]))") == "[[6.]]"


def test_the_file_is_read_as_python_reads_it_and_can_import_its_neighbours(tmp_path):
    (tmp_path / "ops").mkdir()
    save(tmp_path / "ops" / "triple_factor.py", "FACTOR = 4")
    text = "\ufefffrom triple_factor import FACTOR" + OPS.replace("3 *", "FACTOR *").replace("registry", "mine")
    result = run("m.tflite", "x.json", registry=save(tmp_path / "ops" / "a.py", text.replace("\n", "\r\n")))
    assert result.predictions[0].outputs["y"].item() == 20


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot open bad.py"),
        ("x = 1", "has 0 registries"),
        ("\nx = (", "line 2"),
        ("\n\n1 / 0", "bad.py, line 3: ZeroDivisionError"),
        ("raise SystemExit(0)", "line 1: SystemExit"),
        (OPS.encode("utf-16"), "Save it again as UTF-8"),
    ],
)
def test_a_bad_registry_file_is_one_line(tmp_path, content, cause):
    if content:
        save(tmp_path / "bad.py", content)
    printed = cli("run", "m.tflite", "--registry", "bad.py")
    assert printed.status == 1 and cause in printed.err and printed.err.count("\n") == 1


def test_chat_takes_a_registry():
    assert "--registry: cannot open absent.py" in cli("chat", "m.tflite", "--registry", "absent.py").err
