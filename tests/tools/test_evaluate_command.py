"""`evaluate`. Most models here give back their input, so a sample is its own scores."""

import json

import numpy as np
import pytest
from PIL import Image

from demo_model.shapes import LABELS
from featherlite import Interpreter
from featherlite.commands import evaluate
from support.answers import described, export
from support.builder import GraphBuilder, spec
from support.commands import DEMO, cli, mirror, running_total, save
from train_demo_model import held_out

ON_NUMPY = {"backend": "reference"}
PETS = mirror((1, 3), files={"labels.txt": b"Tabby cat, tabby\ndog\nfish"})
SCORES = np.float32([[0.9, 0.1, 0], [0.2, 0.7, 0.1], [0.1, 0.8, 0.1], [0, 0.1, 0.9], [0.95, 0, 0.05]])
CLASSES = [0, 0, 1, 2, 2]
CONFUSION = [[1, 1, 0], [0, 1, 0], [1, 0, 1]]


def folders(root, names):
    for number, (scores, each) in enumerate(zip(SCORES, CLASSES, strict=True)):
        (root / names[each]).mkdir(exist_ok=True)
        save(root / names[each] / f"{number}.npy", scores)
    return root


def test_it_gives_the_demo_models_accuracy_on_its_scripts_pictures(tmp_path):
    pictures, classes = held_out(60)
    classes[:4] = (classes[:4] + 1) % len(LABELS)  # so that there are mistakes to count
    interpreter = Interpreter(DEMO, **ON_NUMPY)
    wanted = np.mean([interpreter.run(picture[None]).argmax() for picture in pictures] == classes)
    np.savez(tmp_path / "held_out.npz", x=pictures, y=classes)
    pixels = np.rint((pictures + 1) * 127.5).astype(np.uint8)
    np.savez(tmp_path / "pixels.npz", images=pixels, labels=np.eye(6)[classes])
    for number, (picture, each) in enumerate(zip(pixels, classes, strict=True)):
        (tmp_path / LABELS[each]).mkdir(exist_ok=True)
        save(tmp_path / LABELS[each] / f"{number}.png", Image.fromarray(picture))
    assert 0.9 < wanted < 0.95
    assert evaluate(DEMO, tmp_path / "held_out.npz", **ON_NUMPY).accuracy == wanted
    assert evaluate(DEMO, tmp_path / "pixels.npz", **ON_NUMPY).accuracy == wanted
    printed = cli("evaluate", DEMO, tmp_path, "--json", "--workers", 2, "--backend", "reference")
    assert json.loads(printed.out)["accuracy"] == wanted


def test_the_figures_and_the_surest_mistakes(tmp_path):
    heard = []
    result = evaluate(
        PETS, folders(tmp_path, ["tabby", "Dog", "fish"]), progress=lambda *p: heard.append(p), **ON_NUMPY
    )
    assert (result.samples, result.accuracy, result.top5_accuracy, result.confusion) == (5, 0.6, 1, CONFUSION)
    assert [(each.label, each.samples, each.recall) for each in result.classes[1:]] == [("dog", 1, 1), ("fish", 2, 0.5)]
    assert [(m.sample[-5:], m.number, m.answer.number) for m in result.mistakes] == [("4.npy", 2, 0), ("1.npy", 0, 1)]
    assert heard[-1] == (5, 5)


def test_top_5_counts_the_first_five(tmp_path):
    np.savez(tmp_path / "d.npz", x=np.tile(np.arange(30, 0, -1), (30, 1)), y=np.arange(30))
    printed = cli(
        "evaluate", save(tmp_path / "m.tflite", mirror((1, 30))), tmp_path / "d.npz", "--backend", "reference"
    )
    assert "top-1 3.33%, top-5 16.67%, on 30 samples" in printed.out
    assert ["#1", "1", "0.0%", "#0", "(1)"] in printed.words


@pytest.mark.parametrize(
    ("model", "names", "how"),
    [
        (PETS, ["tabby_cat", "dog", "FISH"], "by name"),
        (PETS, ["00", "01", "02"], "by number"),
        (PETS, ["1", "2", "3"], "count from 1"),
        (mirror((1, 3)), ["ant", "bee", "cow"], "in sorted order"),
    ],
    ids=range(4),
)
def test_it_says_how_folders_were_matched(tmp_path, model, names, how):
    result = evaluate(model, folders(tmp_path, names), **ON_NUMPY)
    assert (result.confusion, how in result.matching) == (CONFUSION, True)


@pytest.mark.parametrize(
    ("model", "names", "problem"),
    [
        (PETS, ["tabby", "dog", "trout"], "these folders do not match exactly one label: 'trout'"),
        (PETS, ["0", "1", "7"], "go up to 7"),
        (mirror((1, 4)), ["ant", "bee", "cow"], "4 classes and no labels"),
        (mirror((1, 3, 3)), ["0", "1", "2"], "needs a score for each class"),
        (mirror((1, 4)), ["0", "1", "2"], "none of the 5 samples ran.*does not fit"),
    ],
    ids=range(5),
)
def test_it_never_guesses_at_a_class(tmp_path, model, names, problem):
    with pytest.raises(ValueError, match=problem):
        evaluate(model, folders(tmp_path, names), **ON_NUMPY)


def table(row, header="", names=("0", "1", "2"), mark="."):
    cells = [[f"{value:.2f}".replace(".", mark) for value in scores] for scores in SCORES]
    lines = (row.format(*cells[k], k=k, label=names[each]) for k, each in enumerate(CLASSES))
    return header + "".join(f"{line}\r\n" for line in lines)


@pytest.mark.parametrize(
    "text",
    [
        table("{},{},{},{label}"),
        table("{label},{},{},{}", names=["tabby", "dog", "fish"]),
        table("{};{label};{};{}", "\ufeffPets of 2024\n\na;Class;b;c\n", mark=","),
        table("{k},{},{},{},{label}", ",0,1,2,label\n", names=["0.0", "1.0", "2.0"]),
        table("{}\t{}\t{}\t{label}", "x\ty\tz\tanimal\n", names=["tabby", "dog", "fish"]),
        table("{k}.npy,{label}", "file,kind\n", names=["tabby", "dog", "fish"]),
    ],
    ids=range(6),
)
def test_tables_as_people_save_them(tmp_path, text):
    for number, scores in enumerate(SCORES):
        save(tmp_path / f"{number}.npy", scores)
    assert evaluate(PETS, save(tmp_path / "data.csv", text), **ON_NUMPY).confusion == CONFUSION


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("1,0,0,0\n0,1,0,1\n", "cannot tell which column"),
        ("0,1,2,3\n1,0,0,dog\n0,1,0,dog\n", "--skip-rows 1"),
        ("a,b,c,label\n1,x,0,0\n", "line 2, column 2 is 'x'"),
        ("a,b,c,label\n1,0,0,0\n1,0,0,\n1,0,0,0\n", "line 3 has 3 values"),
        ("a,b,label\n1,0,0\n", "each row has 2 values besides its class"),
        ("a,b,c,label\n", "no rows"),
        ("n/a,n/a,n/a,dog\n0,1,0,dog\n", "line 1, column 1 is 'n/a'"),
        ("a,b,c,label\n1,0,0,dog\n0,1,0,dog\n1,1,0,Total\n", "line 4 is a row of totals"),
        ("a,b,c,label\n1,0,0,dog\n0,1,0,dog\nExported today\n", "line 4 has 1 values"),
    ],
)
def test_a_faulty_table_names_the_cause(tmp_path, text, problem):
    with pytest.raises(ValueError, match=problem):
        evaluate(PETS, save(tmp_path / "data.csv", text), **ON_NUMPY)


def test_a_class_that_is_called_like_a_heading_loses_no_row(tmp_path):
    path = save(tmp_path / "data.csv", "0.1,0.9,target\n0.2,0.8,target\n0.7,0.3,other\n")
    result = evaluate(mirror((1, 2)), path, **ON_NUMPY)
    assert result.confusion == [[1, 0], [0, 2]]
    assert result.matching.startswith("the values of column 3 are numbered in sorted order")


def test_the_devices_rounding_warns_of_a_model_that_the_device_refuses(tmp_path):
    net = GraphBuilder()
    model = net.to_bytes(net.op("GELU", spec("float32", 1, 3, name="x"), out=spec("float32", 1, 3, name="y")))
    [warning] = evaluate(model, folders(tmp_path, ["0", "1", "2"]), against="micro", **ON_NUMPY).warnings
    assert "TensorFlow Lite Micro refuses this model: GELU" in warning


def test_two_spellings_of_an_accent_are_one_class(tmp_path):
    path = save(tmp_path / "data.csv", "0.5,0,ant\n0,0.5,caf\xe9\n0,0.5,cafe\u0301\n")
    assert evaluate(mirror((1, 2)), path, **ON_NUMPY).confusion == [[1, 0], [0, 2]]


def test_pictures_are_fitted_as_run_fits_them(tmp_path):
    net = GraphBuilder()
    colour = net.op("MEAN", spec("float32", 1, 16, 16, 3), np.int32([1, 2]), out=spec("float32", 1, 3))
    model = described(net, [colour], export("classify", ["red", "green", "blue"]))  # Ultralytics crops
    pixels = np.tile(np.uint8([255, 0, 0]), (16, 64, 1))
    pixels[:, 24:40] = 0, 255, 0
    (tmp_path / "green").mkdir()
    save(tmp_path / "green" / "a.png", Image.fromarray(pixels))
    assert evaluate(model, tmp_path, **ON_NUMPY).accuracy == 1


def test_the_column_can_be_named(tmp_path):
    path = save(tmp_path / "data.csv", "1,0,1,0\n0,1,0,0\n")
    assert [evaluate(PETS, path, label_column=k, **ON_NUMPY).accuracy for k in "14"] == [1, 0.5]


def test_a_bad_sample_is_listed_and_counts_as_wrong(tmp_path):
    save(folders(tmp_path, ["tabby", "dog", "fish"]) / "dog" / "notes.txt", "walk at six")
    printed = cli("evaluate", save(tmp_path / ".m.tflite", PETS), tmp_path, "--backend", "reference")
    assert printed.status == 3
    assert "top-1 50.00%, top-5 83.33%, on 6 samples (1 failed; top-1 60.00% on the others)" in printed.out
    assert ["#2", "fish", "2", "50.0%", "1", ".", "1"] in printed.words
    assert "1 of 6 samples did not run" in printed.err
    assert "notes.txt" in printed.err


def test_against_lists_the_samples_whose_answers_differ_on_the_same_input(tmp_path):
    """Both see the quantized model's rounded input, so only the model that swaps two scores differs."""
    np.savez(tmp_path / "d.npz", x=np.float32([[0.51, 0.52, 0], [0, 1, 0], [0, 0, 1]]), y=[0, 1, 2])
    net = GraphBuilder()
    swapping = net.to_bytes(
        net.op(
            "GATHER", spec("float32", 1, 3, name="x"), np.int32([0, 2, 1]), out=spec("float32", 1, 3, name="y"), axis=1
        )
    )
    coarse = save(tmp_path / "coarse.tflite", mirror((1, 3), "int8", (0.25, 0)))
    same, swapped = (evaluate(model, tmp_path / "d.npz", against=coarse, **ON_NUMPY) for model in (PETS, swapping))
    assert (same.accuracy, same.against.accuracy, same.against.differing) == (1, 1, [])
    assert (swapped.accuracy, swapped.against.accuracy) == (1 / 3, 1)
    differing = [(each.sample, each.answer.number, each.other_answer.number) for each in swapped.against.differing]
    assert differing == [("d.npz[1]", 2, 1), ("d.npz[2]", 1, 2)]


def test_one_score_is_two_classes_and_a_sample_of_many_frames_gets_its_highest(tmp_path):
    net = GraphBuilder()
    detector = net.to_bytes(net.op("LOGISTIC", spec("float32", 1, 1, name="x"), out=spec("float32", 1, 1, name="y")))
    np.savez(tmp_path / "d.npz", x=np.float32([[[-9], [1], [-9]], [[-1], [-1], [-1]]]), y=[True, False])
    assert evaluate(detector, tmp_path / "d.npz", **ON_NUMPY).confusion == [[1, 0], [0, 1]]
    with pytest.raises(ValueError, match="or one from a LOGISTIC"):
        evaluate(running_total(), tmp_path / "d.npz")


def test_a_row_of_an_array_whose_scores_are_nan_counts_as_wrong(tmp_path):
    np.savez(tmp_path / "d.npz", x=np.float32([[1, 0, 0], [np.nan, 0, 0]]), y=[0, 0])
    result = evaluate(PETS, tmp_path / "d.npz", **ON_NUMPY)
    assert (result.accuracy, result.accuracy_without_failures, result.classes[0].recall) == (0.5, 1, 0.5)
    assert [failure.sample for failure in result.failures] == ["d.npz[1]"]
