import io
import zipfile

import numpy as np
import pytest

from featherlite.commands import inspect, run
from featherlite.models.settings import MissingOptionError
from featherlite.schema import Model, load_model, write_model
from featherlite.schema.metadata import standard as metadata
from featherlite.schema.metadata.standard import Metadata, TensorMetadata, read_metadata, write_with_metadata
from support.commands import STAR, answering, mirror, save

LABEL_MAP = r"""# item { id: 9 }
item { id: 1, name: 'cat' keypoints { id: 7 label: "ear" } }
item {
  name: "/m/{2}"
  display_name: "big dog"
  id: 2
}
item { name: "\303\251l\303\251phant" id: 3 }
"""


def classifier(count, **packed):
    return answering(-np.arange(count)[None] + count, **packed)


def names(result):
    return [found.label for found in result.predictions[0].found]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "cat\nbig dog\néléphant\n"),
        ("a.txt", "\ufeffcat \r\nbig dog\r\néléphant\r\n\r\n"),
        ("a.txt", "cat\n\nbig dog\n\néléphant"),
        ("a.txt", "0 cat\n1 big dog\n2  éléphant\n"),
        ("a.txt", "2: éléphant\n0: cat\n\n1:big dog\n"),
        ("a.txt", "1. cat\n2. big dog\n3. éléphant\n"),
        ("a.txt", "???\ncat\nbig dog\néléphant\n"),
        ("a.txt", "{'names': {0: 'cat', 1: 'big dog', 2: 'éléphant'}}"),
        ("a.csv", 'index,mid,name\n0,/m/1,cat\n1,/m/2,"big dog"\n2,/m/3,éléphant\n'),
        ("a.csv", "Animals\nName;id;seen\néléphant;2.0;no;\ncat;0.0;yes;\nbig dog;1.0;yes;\n"),
        ("a.csv", "0,cat\n1,big dog\n2,éléphant\n"),
        ("a.csv", "cat,big dog,éléphant"),
        ("a.csv", "cat,0\nbig dog,1\néléphant,2\n"),
        ("a.txt", "éléphant,2\ncat,0\nbig dog,1\n"),
        ("a.txt", "cat: 0\néléphant: 2\nbig dog: 1\n"),
        ("a.txt", "cat 1\nbig dog 2\néléphant 3\n"),
        ("a.txt", '0,"cat"\n1,"big dog"\n2,"éléphant"\n'),
        ("a.txt", "id name\n0 cat\n1 big dog\n2 éléphant\n"),
        ("a.txt", "Label\ncat\nbig dog\néléphant\n"),
        ("a.txt", "ClassId,SignName\n0,cat\n1,big dog\n2,éléphant\n"),
        ("a.csv", "ClassId,SignName\n0,cat\n1,big dog\n2,éléphant\n"),
        ("a.csv", "Nummer;Tier\n0;cat\n1;big dog\n2;éléphant\n"),
        ("a.csv", "name,label\ncat,0\nbig dog,1\néléphant,2\n"),
        ("a.csv", "count,name\n40,cat\n7,big dog\n7,éléphant\n"),
        ("a.csv", "count,animal,id\n2,cat,0\n1,big dog,1\n0,éléphant,2\n"),
        ("a.csv", "big dog,1.000e+00\ncat,0.000e+00\néléphant,2.000e+00\n"),
        ("a.csv", ",0\n0,cat\n1,big dog\n2,éléphant\n"),
        ("a.csv", "name,count\ncat,40\nbig dog,7\néléphant,3\nTotal,50\n"),
        ("a.csv", "id,name,count\n0,cat,40\n1,big dog,7\n2,éléphant,3\nTotal,,50\n"),
        ("a.csv", "id;name;count\n0;cat;40\n1;big dog;7\n2;éléphant;3\n;Grand total;50\n"),
        ("data.yaml", "train: ../images\nnc: 3\nnames: ['cat', big dog, éléphant]  # classes\n"),
        ("data.yml", "names:\n  2: éléphant\n  0: cat\n  1: big dog\ndownload: |\n  1: no\n"),
        ("a.txt", "nc: 3\r\nnames:\r\n- cat\r\n- big dog\r\n- éléphant\r\n"),
        ("a.txt", "{0: 'cat',\n 1: \"big dog\",\n 2: 'éléphant'}\n"),
        ("a.txt", "CLASSES = ('cat', 'big dog', 'éléphant')"),
        ("a.pbtxt", LABEL_MAP),
        ("a.txt", LABEL_MAP),
        (
            "a.json",
            '{"categories": [{"id": 3, "name": "éléphant"}, {"id": 1, "name": "cat"}, {"id": 2, "name": "big dog"}]}',
        ),
        ("a.json", '["cat", "big dog", "éléphant"]'),
        ("a.json", '{"1": ["n2", "big dog"], "0": ["n1", "cat"], "2": ["n3", "éléphant"]}'),
        ("a.json", '{"éléphant": 2, "cat": 0, "big dog": 1}'),
        ("a.json", '{"id2label": {"0": "cat", "1": "big dog", "2": "éléphant"}, "size": 3}'),
    ],
)
def test_each_class_keeps_its_own_name(tmp_path, name, text):
    result = run(classifier(3), labels=save(tmp_path / name, text))
    assert (names(result), result.warnings) == (["cat", "big dog", "éléphant"], [])


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("cat\n\n???\ndog\n", ["cat", None, "???", "dog"]),
        ("0 cat\n3 dog\n", ["cat", None, None, "dog"]),
        ("20 mph\n30 mph\n50 km\n70 km\n", ["20 mph", "30 mph", "50 km", "70 km"]),
        ("1 euro\n2 euro\n5 euro\n10 euro\n", ["1 euro", "2 euro", "5 euro", "10 euro"]),
        ("1 euro\n1 cent\n2 euro\n2 cent\n", ["1 euro", "1 cent", "2 euro", "2 cent"]),
        ("Grade 1\nGrade 2\nGrade 3\nGrade 4\n", ["Grade 1", "Grade 2", "Grade 3", "Grade 4"]),
        ("names: [yes, no, on, 010]", ["yes", "no", "on", "010"]),
        ("name,id\ndate,0\nshop,1\nitem,2\ntotal,3\n", ["date", "shop", "item", "total"]),
        ("3\n2\n1\n0\n", ["3", "2", "1", "0"]),
    ],
)
def test_gaps_hold_their_place_and_numbers_can_be_names(tmp_path, text, wanted):
    assert names(run(classifier(4), labels=save(tmp_path / "a.txt", text))) == wanted


@pytest.mark.parametrize(
    ("labels", "scores", "first"), [(1000, 1001, ["background", "n0"]), (1001, 1000, ["n1", "n2"])]
)
def test_imagenet_labels_are_aligned_on_the_background_class(tmp_path, labels, scores, first):
    result = run(classifier(scores), labels=save(tmp_path / "a.txt", "\n".join(f"n{k}" for k in range(labels))), top=2)
    assert (names(result), result.warnings) == (first, [])
    assert any("background" in note for note in result.assumed)


@pytest.mark.parametrize("text", ["a\nb", "a\nb\nc\nd", "0: a\n1: b", "0: a\n1: b\n7: c"])
def test_labels_that_do_not_fit_the_classes_are_an_error_before_any_input_is_read(tmp_path, text):
    with pytest.raises(ValueError, match=r"3 classes. Give one label for each class"):
        run(classifier(3), "missing.png", labels=save(tmp_path / "a.txt", text))


@pytest.mark.parametrize("first", [",cat", "zero,cat", "O,cat"])
def test_a_first_label_that_lost_its_number_is_not_taken_for_a_header_in_silence(tmp_path, first):
    with pytest.raises(ValueError, match=f"names 2 of 3 classes, and {first!r} was taken for its header"):
        run(classifier(3), labels=save(tmp_path / "a.csv", f"{first}\n1,dog\n2,cow"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "no labels"),
        (b"caf\xe9", "not UTF-8"),
        (b'{"a": "b"}', "a list of"),
        (b"0: cat\n1: dog\n1: cow", "class 1 is both 'dog' and 'cow'"),
        (b"id,name\n0,cat\n,dog\n2,cow", "line 3 has no class number"),
        (b"id,name\nNaN,cat\n1,dog\n2,cow", "line 2 has no class number"),
        (b"names: [cat, dog", "not valid YAML"),
        (b"{0: 'cat', 1: dog}", "Python list or dictionary"),
        (b'{"0": "cat", "1": "dog", "2": "cow", "1": "hen"}', "the key '1' is given more than once"),
        (b"{0: 'cat', 1: 'dog', 2: 'cow', 1: 'hen'}", "the key 1 is given more than once"),
        (b"names:\n 0: cat\n 1: dog\n 2: cow\n 1: hen", "the key '1' is given more than once"),
        (b"item { name: 'cat' }", "label map"),
    ],
)
def test_a_bad_label_file_is_named(tmp_path, text, cause):
    with pytest.raises(ValueError, match=f"a.txt: .*{cause}"):
        run(classifier(3), labels=save(tmp_path / "a.txt", text))


@pytest.mark.parametrize(
    "text",
    ["id,name\n0,\n1,\n2,", "id,name,note\n0,,a\n1,,b\n2,,c", "label,count\n0,52\n1,41\n2,7", "0,0.5\n1,0.3\n2,0.2"],
)
def test_the_numbers_of_a_table_with_no_names_are_not_taken_for_names(tmp_path, text):
    with pytest.raises(ValueError, match=r"it holds (only numbers|no labels)"):
        run(classifier(3), labels=save(tmp_path / "a.csv", text))


@pytest.mark.parametrize("text", ["0\n1\n2", "0,0\n1,1\n2,2", "label\n0\n1\n2", "id,name\n1,0\n2,1\n3,2"])
def test_digits_can_be_names(tmp_path, text):
    assert names(run(classifier(3), labels=save(tmp_path / "a.csv", text))) == ["0", "1", "2"]


@pytest.mark.parametrize("stray", ["NaN", "n/a", "#DIV/0!"])
def test_a_column_of_numbers_with_a_stray_word_is_not_taken_for_the_names(tmp_path, stray):
    with pytest.raises(ValueError, match="line 1 has no class number in column 2"):
        run(classifier(3), labels=save(tmp_path / "a.csv", f"cat,{stray}\ndog,1\ncow,2"))


@pytest.mark.parametrize(
    "lines",
    [
        ["1 star", "2 stars", "3 stars"],
        ["1 finger", "2 fingers"],
        ["2 euro", "1 euro", "50 cent", "20 cent"],
        ["1 litre", "20 grams", "5 metres"],
        ["size 1", "size 2", "other 3"],
    ],
    ids=range(5),
)
def test_numbers_stay_in_the_names_unless_they_count_the_classes_and_leave_distinct_names(tmp_path, lines):
    result = run(classifier(len(lines)), labels=save(tmp_path / "a.txt", "\n".join(lines)))
    assert (names(result), result.warnings) == (lines, [])


def test_a_line_break_in_a_quoted_name_is_kept(tmp_path):
    labels = save(tmp_path / "a.csv", 'id,name\r\n0,"big\r\ndog"\r\n1,cat')
    assert names(run(classifier(2), labels=labels)) == ["big\ndog", "cat"]


def test_numbering_allows_a_few_repeated_names(tmp_path):
    wanted = ["crane", "crane", *(f"bird {letter}" for letter in "abcdefghijklmnopqr")]
    text = "\n".join(f"{number} {name}" for number, name in enumerate(wanted))
    assert names(run(classifier(20), labels=save(tmp_path / "a.txt", text), top=20)) == wanted


def with_zip(model, content, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO(model)
    with zipfile.ZipFile(file, "a", compression) as archive:
        archive.writestr("names.txt", content)
    return file.getvalue()


def test_an_appended_zip_gives_labels_unless_a_file_does(tmp_path):
    model = with_zip(classifier(2), "yes\nno")
    assert names(run(model)) == ["yes", "no"]
    assert names(run(model, labels=save(tmp_path / "a.txt", "oui\nnon"))) == ["oui", "non"]


def test_a_packed_file_is_unpacked_only_up_to_a_bound(monkeypatch):
    monkeypatch.setattr(metadata, "LARGEST_PACKED_FILE", 1000)
    for model in (with_zip(classifier(2), "a" * 5000), with_zip(classifier(2), "a\nb", zipfile.ZIP_BZIP2)):
        with pytest.raises(MissingOptionError, match=r"must be stored or deflated, and at most.*--labels"):
            run(model, STAR)


def test_metadata_is_read_back_and_names_the_label_file():
    stated = Metadata(
        *("name", "what", "1.0", "who", "licence"),
        inputs=(TensorMetadata("in", (1, 2, 3), (4,), 8000),),
        outputs=(TensorMetadata(label_file="b.txt"),),
    )
    model = write_with_metadata(load_model(classifier(2)), stated, {"labels.txt": b"x\ny", "b.txt": b"p\nq"})
    assert read_metadata(load_model(model)) == stated
    assert names(run(model)) == ["p", "q"]


def test_damaged_metadata_is_an_error_where_an_answer_depends_on_it():
    damaged = {"TFLITE_METADATA": np.full(8, 255, np.uint8)}
    model = write_model(Model(load_model(mirror((1, 1))).subgraphs, metadata=damaged))
    with pytest.raises(MissingOptionError, match=r"metadata is damaged. To run without it, add --ignore-metadata"):
        run(model, "7")
    assert run(model, "7", ignore_metadata=True).predictions[0].found[0].values == [7]
    assert inspect(model).warnings == run(model).warnings == ["the model's metadata is damaged"]
