"""What is known about a model before it runs, and what the commands ask for."""

import json

import numpy as np
import pytest
from PIL import Image

from featherlite.commands import batch, bench, compare, evaluate, inspect, run
from featherlite.models.settings import MissingOptionError
from featherlite.schema import Signature
from support.answers import CELLS
from support.builder import GraphBuilder, spec
from support.commands import DEMO, cli, mirror, save

ON_NUMPY = {"backend": "reference"}


@pytest.fixture
def brightness(tmp_path):
    """A classifier made for pixels of 0 to 255, which does not say so. Class 1 is brighter than 100."""
    net = GraphBuilder()
    mean = net.op("MEAN", spec("float32", 1, 16, 16, 3, name="x"), np.int32([1, 2]))
    logits = net.op("FULLY_CONNECTED", mean, np.float32([[0, 0, 0], [0, 0.1, 0]]), np.float32([0, -10]))
    return save(tmp_path / "m.tflite", net.to_bytes(net.op("SOFTMAX", logits, out=spec("float32", 1, 2), beta=1.0)))


@pytest.fixture
def shades(tmp_path):
    for number, level in enumerate((90, 150)):
        (tmp_path / "shades" / str(number)).mkdir(parents=True)
        save(tmp_path / "shades" / str(number) / "a.png", Image.new("RGB", (8, 8), (level,) * 3))
    return tmp_path / "shades"


def test_a_classifier_answers_if_every_preset_agrees_with_the_lowest_of_their_scores(brightness, shades, tmp_path):
    result = run(brightness, shades / "0/a.png", **ON_NUMPY)
    best = result.predictions[0].found[0]
    assert (best.number, best.score) == (0, pytest.approx(1 / (1 + np.exp(-1)), abs=1e-5))
    assert any("every --preset gives the same class" in note for note in result.assumed)
    with pytest.raises(MissingOptionError, match="--preset"):  # the scores themselves do depend on it
        run(brightness, shades / "0/a.png", output=tmp_path / "scores.npy", **ON_NUMPY)


def test_if_the_presets_differ_on_any_frame_run_shows_each_answer_and_asks(brightness, shades):
    printed = cli("run", brightness, shades / "0/a.png", shades / "1/a.png", "--backend", "reference")
    lines = [line.split() for line in printed.err.splitlines()[1:]]
    assert printed.status == 2 and "1/a.png" not in printed.out.replace("\\", "/")
    assert [(line[1], line[-1]) for line in lines[:3]] == [("raw", "#1"), ("unit", "#0"), ("signed", "#0")]
    assert run(brightness, shades / "1/a.png", preset="raw", **ON_NUMPY).predictions[0].found[0].number == 1


def test_batch_asks_before_it_writes_anything_and_a_stray_file_does_not_stop_it(brightness, shades, tmp_path):
    printed = cli("batch", brightness, shades, "-o", tmp_path / "rows.jsonl", "--backend", "reference")
    assert (printed.status, "--preset raw" in printed.err, list(tmp_path.glob("rows*"))) == (2, True, [])
    for number in range(3):
        save(shades / f"{number}.npy", np.zeros((16, 16, 3)))
    assert batch(brightness, shades, output=tmp_path / "rows.jsonl", workers=1, **ON_NUMPY).errors == 2


@pytest.mark.parametrize("is_archive", [False, True])
def test_evaluate_lists_each_presets_accuracy_and_asks(brightness, shades, tmp_path, is_archive):
    np.savez(tmp_path / "d.npz", x=np.uint8([90, 150]).repeat(16 * 16 * 3).reshape(2, 16, 16, 3), y=[0, 1])
    data = tmp_path / "d.npz" if is_archive else shades
    printed = cli("evaluate", brightness, data, "--backend", "reference")
    lines = [line.split() for line in printed.err.splitlines()[1:3]]
    assert (printed.status, printed.out) == (2, "")
    assert [(line[1], line[-1]) for line in lines] == [("raw", "100.0%"), ("unit", "50.0%")]
    assert evaluate(brightness, data, preset="raw", **ON_NUMPY).accuracy == 1


def test_compare_and_the_page_ask_too_but_timing_and_random_data_need_no_scaling(brightness, shades, tmp_path):
    with pytest.raises(MissingOptionError, match="--preset"):
        compare(brightness, shades / "0/a.png", **ON_NUMPY)
    with pytest.raises(MissingOptionError, match="--preset"):
        inspect(brightness, shades / "0/a.png", html=tmp_path / "page.html", **ON_NUMPY)
    assert bench(brightness, shades / "0/a.png", runs=1, warmups=0, litert=False, **ON_NUMPY).latency.runs == 1
    assert run(brightness, **ON_NUMPY).predictions[0].task == "classes"


def test_a_family_with_a_fixed_scaling_needs_no_preset(shades):
    net = GraphBuilder()
    brightest = net.op("REDUCE_MAX", spec("float32", 1, 64, 64, 3), np.arange(4, dtype=np.int32))
    head = net.op("ADD", brightest, np.zeros((1, 6, CELLS), np.float32), out=spec("float32", 1, 6, CELLS, name="y"))
    [prediction] = run(net.to_bytes(head), shades / "0/a.png", box_units="pixels", **ON_NUMPY).predictions
    assert prediction.outputs["y"].max() == pytest.approx(90 / 255)


def adder(names=("price", "discount"), results=("cost", "total")):
    net = GraphBuilder(*(spec("float32", 1, 1) for _ in names))
    outputs = [net.op(op, 0, 1, out=spec("float32", 1, 1)) for op in ("SUB", "ADD")]
    inputs = {name: position for position, name in enumerate(names)}
    return net.to_bytes(*outputs, signatures=[Signature("main", 0, inputs, dict(zip(results, outputs, strict=True)))])


def costs(model, *inputs, **settings):
    return [each.outputs["cost"].item() for each in run(model, *inputs, **settings).predictions]


def test_an_input_that_gets_no_file_is_not_taken_for_state(tmp_path):
    printed = cli("run", save(tmp_path / "m", adder()), "price=[[9],[9],[9]]")
    assert (printed.status, printed.out) == (2, "")
    assert printed.err.startswith("error: Nothing was given for discount. Add discount=FILE.")
    assert "--state discount=" in printed.err


@pytest.mark.parametrize(
    ("model", "state"),
    [(adder(), {"discount": "total"}), (adder(), ["1=1"]), (adder(names=("price", "total")), None)],
    ids=["by flag", "by position", "by name"],
)
def test_state_starts_at_zero_and_takes_its_output(model, state):
    assert costs(model, "[[1],[2],[4]]", state=state) == costs(model, "1", "2", "4", state=state) == [1, 1, 1]
    assert costs(model, "[[1],[2],[4]]", state=state, reset=True) == [1, 2, 4]
    assert [found.output for found in run(model, "1", state=state).predictions[0].found] == ["cost"]


def test_an_input_with_an_outputs_name_is_not_state_if_it_is_given_a_file():
    assert costs(adder(names=("price", "total")), "price=[[5],[7]]", "total=[[1],[2]]") == [4, 5]


def test_two_files_are_two_frames_if_the_other_input_is_state_by_flag():
    assert costs(adder(), "1", "5", state=["discount=total"]) == [1, 4]
    with pytest.raises(ValueError, match="'discount' is state"):
        run(adder(), "price=1", "discount=5", state=["discount=total"])
    with pytest.raises(ValueError, match="--state takes INPUT=OUTPUT"):
        run(adder(), "1", state=["discount"])


def test_everything_that_is_missing_is_asked_for_at_once_before_a_file_is_decoded(tmp_path):
    net = GraphBuilder(spec("float32", 1, 16, 16, 3, name="picture"))
    model = net.to_bytes(net.op("ABS", spec("float32", 1, 4, name="style")))
    printed = cli("run", save(tmp_path / "m", model), save(tmp_path / "a.png", "not a picture"))
    first, second = printed.err.splitlines()
    assert printed.status == 2 and "--preset raw" in first and "style=FILE" in second


def items(model, **settings):
    return {item.name: (item.value, item.source) for item in inspect(model, **settings).description}


def test_inspect_gives_each_item_with_its_source(brightness):
    assert items(DEMO) == {
        "picture": ("32 x 32 RGB, NHWC", "graph"),
        "resize": ("stretch", "convention"),
        "pixel scaling": ("mean 128, std 127.5", "quantization"),
        "task": ("classes", "graph"),
        "labels": ("6 in labels.txt", "metadata"),
    }
    assert items(brightness)["pixel scaling"] == (None, None)
    assert items(brightness, preset="unit")["pixel scaling"] == ("mean 0, std 255", "flag")
    assert items(mirror((1, 8000), sample_rate=8000))["sample rate"] == ("8000", "metadata")
    assert items(adder(), state=["discount=total"])["state"] == ("from output total", "flag")
    assert ["x", "pixel", "scaling", "unknown", "add", "--preset,", "or", "--mean", "and", "--std"] in cli(
        "inspect", brightness
    ).words
    assert json.loads(cli("inspect", DEMO, "--json").out)["description"][0]["source"] == "graph"
