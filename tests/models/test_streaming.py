"""Long inputs are read, run and written a block at a time."""

import contextlib
import json
import os
import tracemalloc
import wave

import numpy as np
import pytest

from featherlite.commands import evaluate, run
from featherlite.interpreter import Runner
from featherlite.models.files import File
from featherlite.tools.cli import main
from support.builder import GraphBuilder, spec
from support.commands import cli, mirror, running_total, save

ROWS = np.random.default_rng(0).integers(-99, 99, (600, 3)) / 4


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(File.lines, "__defaults__", (500,))
    for module in ("arrays", "blocks"):
        monkeypatch.setattr(f"featherlite.models.inputs.{module}.BLOCK_BYTES", 1000)
    monkeypatch.setattr("featherlite.models.inputs.sound._CHUNK", 4000)
    monkeypatch.setattr("featherlite.tools.output.saving._MOST_BYTES_IN_MEMORY", 1000)


def write(path, rows):
    if path.suffix == ".csv":
        np.savetxt(path, rows, "%g", ",", header="a,b,c", comments="")
    elif path.suffix == ".txt":
        path.write_text("".join(f"{';'.join(map(str, row))}\r\n\r\n".replace(".", ",") for row in rows.tolist()))
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps({"x": row}) + "\n" for row in rows.tolist()))
    elif path.suffix == ".wav":
        with wave.open(str(path), "wb") as file:
            file.setparams((2, 2, 48000, 0, "NONE", ""))
            file.writeframes(np.int16(rows).repeat(40).tobytes())
    else:
        np.save(path, rows) if path.suffix == ".npy" else np.savez_compressed(path, x=rows)
    return path


@pytest.mark.parametrize("name", ["t.csv", "t.txt", "t.jsonl", "t.npy", "t.npz"])
@pytest.mark.parametrize("shape", [(-1, 3), (1, 25, 3)])
def test_no_row_is_lost_or_repeated_between_blocks(tmp_path, small_blocks, name, shape):
    result = run(mirror(shape), write(tmp_path / name, ROWS), output=tmp_path / "out.npy")
    assert np.array_equal(np.load(tmp_path / "out.npy"), ROWS.reshape(-1, 1, *shape[1:]))
    last = {"t.csv": [":601", ":577-601"], "t.txt": [":1199", ":1151-1199"], "t.jsonl": [":600", ":576-600"]}
    assert result.predictions[-1].source.endswith(last.get(name, ["frame 600", "frame 24"])[len(shape) - 2])


def test_rows_run_many_at_a_time_and_state_crosses_the_blocks(tmp_path, small_blocks, monkeypatch):
    calls, exchange_many = [], Runner.exchange_many
    monkeypatch.setattr(Runner, "exchange_many", lambda *given: calls.append(1) or exchange_many(*given))
    totals = [each.outputs["total"].item() for each in run(running_total(), ROWS[:, :1]).predictions]
    assert totals == ROWS[:, 0].cumsum().tolist() and 0 < len(calls) < 60


def test_inputs_whose_blocks_differ_in_length_stay_in_step(tmp_path, small_blocks):
    net = GraphBuilder()
    difference = net.op("SUB", spec("float32", 1, 3), spec("float32", 1, 3))
    model = net.to_bytes(net.op("ADD", difference, spec("float32", 1, 3), out=spec("float32", 1, 3, name="y")))
    result = run(model, write(tmp_path / "t.csv", ROWS), ROWS, "[1,2,3]")
    assert [each.outputs["y"].tolist() for each in result.predictions] == [[[1, 2, 3]]] * len(ROWS)


@pytest.mark.parametrize("op", ["CUMSUM", "SUM"])
def test_a_free_first_axis_that_the_model_mixes_is_run_whole(tmp_path, small_blocks, op):
    net, result = GraphBuilder(), spec("float32", *[(3,), (-1, 3)][op == "CUMSUM"], name="y")
    model = net.to_bytes(net.op(op, spec("float32", -1, 3), np.int32(0), out=result))
    last = run(model, write(tmp_path / "t.csv", ROWS), backend="reference").predictions[-1]
    assert last.outputs["y"].ravel().tolist() == ROWS.sum(axis=0).tolist()


def test_outputs_whose_shape_depends_on_the_data_are_answered_frame_by_frame():
    net = GraphBuilder()
    model = net.to_bytes(net.op("WHERE", spec("float32", 3), out=spec("int64", -1, 1, name="y")))
    result = run(model, np.tril(np.ones((3, 3))).repeat(2, axis=0), backend="reference")
    assert [len(each.outputs["y"]) for each in result.predictions] == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("ending", "problem"),
    [
        ("1;2\n", "line 602 has 2 values"),
        ("1;x;3\n", "line 602, column 2 is 'x'"),
        ("1;2,5;3\n", "decimals or thousands"),
    ],
)
def test_a_late_fault_names_its_line_and_leaves_an_earlier_result(tmp_path, small_blocks, ending, problem):
    text, kept = write(tmp_path / "t.csv", ROWS).read_text().replace(",", ";"), save(tmp_path / "out.npy", "earlier")
    with pytest.raises(ValueError, match=problem):
        run(mirror((1, 3)), save(tmp_path / "t.csv", text + ending), output=kept)
    assert (tmp_path / "out.npy").read_text() == "earlier"


def test_rows_that_do_not_fill_the_last_frame_are_an_error(tmp_path, small_blocks):
    with pytest.raises(ValueError, match="takes 7 rows at a time, and 5 of its rows are left over"):
        run(mirror((1, 7, 3)), write(tmp_path / "t.npy", ROWS))


@pytest.mark.parametrize("settings", [(), ("--task", "classes", "--top", 2)])
def test_many_frames_are_printed_as_a_few_are_and_only_the_first_if_they_are_saved(tmp_path, settings):
    model, rows = save(tmp_path / "m", mirror((1, 3), files={})), np.abs(ROWS) / 100
    lines = cli("run", model, save(tmp_path / "t.npy", rows), *settings).out.splitlines()
    alone = cli("run", model, str(rows[-1].tolist()), *settings).out.splitlines()
    assert lines[-len(alone) - 1 :] == [f"{tmp_path / 't.npy'}, frame 600:", *(f"  {line}" for line in alone)]
    saved = cli("run", model, tmp_path / "t.npy", *settings, "-o", tmp_path / "out.npz").out.splitlines()
    assert saved == [*lines[: len(lines) // 6], f"and 500 more frames, in {tmp_path / 'out.npz'}"]


def peak_of(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["t.csv", "t.npz", "t.wav"])
def test_memory_does_not_grow_with_the_length_of_the_input(tmp_path, small_blocks, name):
    if name == "t.wav":
        pytest.importorskip("soundfile")
    model = save(tmp_path / "m", mirror((1, 75) if name == "t.wav" else (1, 25, 3)))

    def peak(copies):
        arguments = ["run", model, str(write(tmp_path / name, np.tile(ROWS, (copies, 1)))), "--sample-rate", "16000"]
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
            return peak_of(lambda: main([*arguments, "-o", str(tmp_path / "out.npz")]) and pytest.fail("it failed"))

    peak(1)  # imports are counted only the first time
    assert peak(20) - peak(6) < 14 * ROWS.nbytes / 2


def test_evaluate_gives_the_same_figures_in_blocks_as_for_a_folder(tmp_path, small_blocks):
    rows, classes = ROWS[:90], np.arange(90) % 3
    np.savez(tmp_path / "d.npz", x=rows, y=classes)
    np.savetxt(tmp_path / "d.csv", np.c_[rows, classes], "%g", ",", header="a,b,c,label", comments="")
    for number, (row, each) in enumerate(zip(rows, classes, strict=True)):
        (tmp_path / "d" / str(each)).mkdir(parents=True, exist_ok=True)
        save(tmp_path / "d" / str(each) / f"{number}.npy", row)
    results = [evaluate(mirror((1, 3)), tmp_path / name, workers=1) for name in ("d", "d.npz", "d.csv")]
    assert results[0].accuracy == np.mean(rows.argmax(axis=1) == classes)
    assert results[0].confusion == results[1].confusion == results[2].confusion


def test_evaluate_starts_each_row_of_an_array_from_fresh_state(tmp_path):
    net = GraphBuilder()
    delayed = net.op("SignalDelay", spec("int16", 1, 2), out=spec("int16", 1, 2), delay_length=1)
    np.savez(tmp_path / "d.npz", x=np.int16([[1, 9]] * 4), y=[1] * 4)  # a carried 9 would make class 0 the best
    assert evaluate(net.to_bytes(delayed), tmp_path / "d.npz", backend="reference").accuracy == 1
