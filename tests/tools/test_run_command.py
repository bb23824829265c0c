import json
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from featherlite.commands import run
from featherlite.kernels import Kernel, Registry
from featherlite.tools.cli import run_model
from support.builder import GraphBuilder, spec
from support.commands import DEMO, STAR, answering, cli, mirror, save


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_best_class_comes_first_with_its_number():
    printed = cli(DEMO, STAR, "--top", 2, entry=run_model)
    assert printed == cli("run", DEMO, STAR, "--top", 2)
    assert (printed.status, len(printed.words), printed.words[0][1:]) == (0, 2, ["#3", "star"])
    assert "assumed: pictures are stretched to 32x32 RGB, NHWC" in printed.err


def test_json_is_strict_and_holds_the_notes(tmp_path):
    printed = cli("run", save(tmp_path / "m", mirror((1, 2))), "[NaN,1]", "--json")
    result = json.loads(printed.out, parse_constant=pytest.fail)
    assert result["predictions"][0]["found"][0]["values"] == [None, 1]
    assert ("NaN" in result["warnings"][-1], printed.err) == (True, "")


@pytest.mark.parametrize("shape", [(1, 3, 224, 224), (1, 224, 224, 3)])
def test_bench_predicts_from_raw_floats_and_prints_the_largest_output_and_the_times(tmp_path, backend, shape):
    net = GraphBuilder()
    axes = net.add(np.int32([2, 3] if shape[1] == 3 else [1, 2]))
    model = save(
        tmp_path / "m",
        net.to_bytes(net.op("MEAN", spec("float32", *shape, name="x"), axes, out=spec("float32", 1, 3, name="y"))),
    )
    planes = save(tmp_path / "banana", np.repeat(np.float32([0.25, 0.75, 0.5]), 224 * 224).tobytes())
    arguments = model, planes, "--shape", "1,3,224,224", "--bench", "--threads", 2, "--backend", backend
    printed = cli(*arguments, entry=run_model)
    assert re.search(r"largest output +0.75 at position 1\nload +[\d.]+ ms\npredict +[\d.]+ ms", printed.out)
    assert "(mean of 10 runs after 10 warm-ups, on 2 threads)" in printed.out
    assert "NaN" not in printed.err
    save(tmp_path / "banana", np.full(shape, np.nan, np.float32).tobytes())
    assert "warning: output 'y' holds NaN" in cli(*arguments, entry=run_model).err


def test_bench_makes_one_prediction_ten_warm_ups_and_ten_runs():
    registry, calls, net = Registry(), [], GraphBuilder()

    @registry.custom("count")
    class Count(Kernel):
        def prepare(self, node):
            pass

        def eval(self, node):
            calls.append(node)

    run(
        net.to_bytes(net.op("count", spec("float32", 1, name="x"), out=spec("float32", 1, name="y"))),
        bench=True,
        registry=registry,
    )
    assert len(calls) == 21


def test_each_of_several_frames_has_a_heading(tmp_path):
    printed = cli("run", save(tmp_path / "m", mirror((1, 2))), save(tmp_path / "t.csv", "1,2\n3,4"))
    assert [line[-1][-8:] for line in printed.words] == ["t.csv:1:", "2", "t.csv:2:", "4"]


def test_arrays_are_saved_with_frames_stacked(tmp_path):
    model = save(tmp_path / "m", mirror((1, 2), "int8", (0.5, 0)))
    assert (
        cli("run", model, "[1,2]", "-o", "one.npy").status
        == cli("run", model, "[1,2]", "[3,4]", "-o", "two.npz").status
        == 0
    )
    assert np.load("one.npy").tolist() == [[1, 2]]
    with np.load("two.npz") as saved:
        assert saved["y"].tolist() == [[[1, 2]], [[3, 4]]]


def test_drawings_are_numbered_when_there_are_several_and_never_replace_an_input(tmp_path):
    model = save(tmp_path / "m", answering(np.ones((1, 32, 32, 1)), op="LOGISTIC"))
    save(tmp_path / "in.png", Image.new("RGB", (90, 60)))
    cli("run", model, "in.png", "-o", "one.png")
    cli("run", model, "in.png", "in.png", "-o", "two.png")
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["in.png", "one.png", "two-0001.png", "two-0002.png"]
    assert "would be lost" in cli("run", model, "picture=in.png", "-o", "in.png").err
    for name, is_marked in (("in.png", False), ("one.png", True)):
        with Image.open(name) as picture:
            assert np.asarray(picture).any() == is_marked


def test_labels_stay_text_in_the_terminal(tmp_path, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    labels = save(tmp_path / "a.json", json.dumps(["[red]:cat:[/]", "\x1b[2J\na"]))
    printed = cli("run", save(tmp_path / "m", answering([[2, 1]])), "--labels", labels)
    assert [line[-1] for line in printed.words] == ["[red]:cat:[/]", r"\x1b[2J\na"]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["run"], 2, "required: MODEL"),
        (["walk", DEMO], 2, "no command 'walk'"),
        (["run", DEMO, "--backend", "gpu"], 2, "'opencl'"),
        (["run", DEMO, "--mean", "a,b"], 2, "not a list of numbers"),
        (["run", DEMO, "--top", "1.5"], 2, "'1.5' is not a whole number"),
        (["run", DEMO, "--to", 1], 2, "unrecognized arguments: --to"),
        (["run", DEMO, "--preset", "plain"], 2, "invalid choice"),
        (["run", DEMO, "--max-tokens", -1], 2, "at least 0"),
        (["run", "nowhere.tflite"], 1, "cannot open nowhere.tflite"),
        (["run", STAR], 1, "star.png"),
        (["run", DEMO, "nowhere.png"], 1, "cannot open nowhere.png"),
        (["run", DEMO, "."], 1, "found no files in ."),
        (["run", DEMO, "*.png"], 1, "found no files in *.png"),
        (["run", DEMO, "--skip-rows", -1], 1, "--skip-rows must be at least 0"),
        (["run", DEMO, "--threads", 0], 1, "--threads must be at least 1"),
        (["run", DEMO, "--threshold", 25], 1, "from 0 to 1"),
        (["run", DEMO, "--preset", "unit", "--mean", 1], 1, "not both"),
        (["run", DEMO, "[1]", "--dtype", "nonsense"], 1, "not a NumPy type"),
        (["run", DEMO, "-o", "a.doc"], 1, "must end in one of"),
        (["run", DEMO, "-o", "no/a.npy"], 1, "there is no folder"),
        (["inspect", DEMO, "--html", STAR], 1, "does not end in .html"),
        (["inspect", DEMO, STAR], 1, "add --html"),
        (["bench", DEMO, "--runs", 0], 1, "--runs must be at least 1"),
        (["compare", DEMO, "--against", "mikro"], 1, "'mikro' is none of them"),
        (["batch", DEMO, "none/*.png", "-o", "a.csv"], 1, "found no files"),
        (["batch", DEMO, STAR, "-o", "a.txt"], 1, ".jsonl or .csv"),
    ],
)
def test_a_mistake_gets_one_line_and_a_status(arguments, status, cause):
    printed = cli(*arguments)
    assert (printed.status, printed.out, printed.err.count("\n")) == (status, "", 1)
    assert printed.err.startswith("error: ") and cause in printed.err


def test_help_lists_the_commands_and_their_options():
    assert all(command in cli().out for command in ("run", "inspect", "bench", "compare", "batch"))
    assert "threshold" in cli("run", "-h").out
    assert "threshold" not in cli("bench", "-h").out
    assert re.fullmatch(r"featherlite \d\S+\n", cli("--version").out)


def test_the_functions_load_no_command_line_library():
    program = "import sys, featherlite.commands; sys.exit(bool({'argparse', 'rich', 'distributed'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_options_may_come_anywhere_and_values_may_start_with_a_dash(tmp_path):
    model = save(tmp_path / "m", mirror((1, 1)))
    save(tmp_path / "--odd.csv", "7")
    printed = cli("--top", 1, model, "-1.5", "--mean", "-1,-2", "2", "--", "--odd.csv", entry=run_model)
    assert [line[-1] for line in printed.words[1::2]] == ["-1.5", "2", "7"]


def test_a_table_is_run_without_importing_the_libraries_for_pictures_and_terminals(tmp_path):
    arguments = [
        "run",
        save(tmp_path / "m", mirror((1, 1))),
        save(tmp_path / "t.csv", "1\n2"),
        "--backend",
        "reference",
    ]
    check = "sys.exit(main(sys.argv[1:]) or ' '.join({'PIL', 'rich', 'sqlite3'} & set(sys.modules)) or 0)"
    program = f"import sys; from featherlite.tools.cli import main; {check}"
    assert subprocess.run([sys.executable, "-c", program, *arguments], check=False).returncode == 0
