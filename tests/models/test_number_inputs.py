import pickle

import numpy as np
import pytest

from featherlite.commands import run
from featherlite.models.settings import MissingOptionError
from featherlite.schema import Model, Signature, write_model
from support.builder import GraphBuilder, spec
from support.commands import mirror, running_total, save

ROWS = [[1.5, -2, 300], [0.25, 5, 6]]


def frames(model, *inputs, output="y", **settings):
    return [each.outputs[output].squeeze().tolist() for each in run(model, *inputs, **settings).predictions]


@pytest.mark.parametrize("shape", [(1, 3), (-1, 3)])
@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,300\n0.25,5,6\n",
        "\ufeff1.5,-2,300\r\n0.25,5,6",
        "1.5,-2,300\r0.25,5,6\r",
        "a,b,c\n1.5,-2,300\n0.25,5,6\n",
        "Readings, week 12\n\nx1,x2,x3\n1.5,-2,300\n0.25,5,6\n",
        "sep=;\na;b;c\n1.5;-2;300\n0.25;5;6\n",
        "1,5;-2;300\n0,25;5;6\n",
        '"1,5","-2","300"\n"0,25","5","6"\n',
        "\n1.5,-2,300,,\n,,\n\n0.25,5,6,,\n\n",
        "1.5\t\N{MINUS SIGN}2\t3e2\n.25\t+5\t6.\n",
        "# saved by numpy\n 1.5   -2  300\n0.25    5    6\n",
        "0,1,2\n1.5,-2.0,300.0\n0.25,5.0,6.0\n",
    ],
)
def test_an_untidy_table_reads_as_the_clean_one(tmp_path, text, shape):
    assert frames(mirror(shape), save(tmp_path / "t.csv", text)) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "a,b,c\n1,,3\n", "line 2, column 2 is empty"),
        ("t.csv", "1,2,3\n#N/A,2,3\n", "line 2, column 1 is '#N/A'"),
        ("t.csv", "a,b,c\nNA,NA,NA\n1,2,3\n", "line 2, column 1 is 'NA'"),
        ("t.csv", "a,b,c\n5%,3%,1%\n1,2,3\n", "line 2, column 1 is '5%'"),
        ("t.csv", "a,b,c\n5 kg,3 kg,1 kg\n1,2,3\n", "line 2, column 1 is '5 kg'"),
        ("t.csv", "Title\n\na,b,c\n\nlow,,null\n1,2,3\n", "line 5, column 1 is 'low'"),
        ("t.csv", "$5,$3,$1\n1,2,3\n", "line 1, column 1 is .*--skip-rows 1"),
        ("t.jsonl", "[1,2,3]\n\n[1,2\n", "line 3 is not valid JSON"),
        ("t.jsonl", "[1,2,3]\n[1,2]\n", "line 2 has a list of 2, and the first has a list of 3"),
        ("t.h", "float a[] = {1, 2, 3};\nfloat b[] = {4};", "C source with 2 whole arrays"),
        ("t.h", "float a[] = {1, 2, GAIN};", "holds 'GAIN'"),
        ("t.h", "unsigned char a[] = {0x89, 0x50, 0x4e, 0x47, 13, 10};", "a whole .png file"),
        ("t.dat", "some words, and not one number", "it is text"),
        ("t.dat", "1 2 3 4".encode("utf-16"), "UTF-16 text"),
        ("t.xlsx", b"PK\3\4" + bytes(8), "a spreadsheet"),
        ("t.pkl", pickle.dumps([1, 2, 3]), "a Python pickle"),
        ("t.csv", "1,2,x\n1,2,3\n", "line 1, column 3 is 'x'"),
        ("t.csv", "1,2,3\n4,5\n", "line 2 has 2 values, and line 1 has 3"),
        ("t.csv", "5;3;9\n1.200;7;2\n", "line 2 has '1.200', where the point could mark decimals or thousands"),
        ("t.csv", "1,234;2;3\n", "decimals or thousands"),
        ("t.csv", "1,5;2.000;3\n", "decimals or thousands"),
        ("t.csv", "0,7,2,3\n1,1,2,3\n2,1,2,3\n", "Is one column a label or an index"),
        ("t.csv", "1,2\n3,4\n5,6\n", "Rows and columns may be swapped"),
        ("t.csv", "1,2,3,4,5,6\n", "each row has 6"),
        ("t.csv", "a,b,c\n", "no row of numbers"),
        ("t.csv", "1,2,3".encode("utf-16"), "not UTF-8"),
        ("t.json", '{"x": [1, 2, 3], "x": [4, 5, 6]}', "the key 'x' is given more than once"),
        ("t.jsonl", '{"x": [1, 2, 3]}\n{"x": [1, 2, 3], "x": [4, 5, 6]}', "line 2 .* 'x' is given more than once"),
        ("t.json", "[1, 2,", "not valid JSON"),
        ("t.json", "[[1, 2, 3], [4]]", "differ in length"),
        ("t.json", "[1, null, 3]", "holds null"),
        ("t.json", '["1", "2", "3"]', "holds text"),
        ("t.json", "[]", "holds no values"),
        ("t.npy", np.array([{}, {}, {}]), "not plain arrays"),
        ("t.npz", b"PK\3\4", "damaged"),
        ("t.npy", b"\x93NUMPY\1\0\4\0{'a'", "damaged"),
        ("t.npy", np.complex64([1, 2, 3]), "complex"),
        ("t.bin", bytes(5), r"has 5 bytes, and float32\[1, 3\] takes 12"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, name, content, cause):
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        run(mirror((1, 3)), save(tmp_path / name, content))


@pytest.mark.parametrize(("text", "line"), [("about 1.5\n2\n", 1), ("mass\nabout 15\n2\n", 2)])
def test_a_faulty_first_sample_in_one_column_is_not_taken_for_a_header(tmp_path, text, line):
    with pytest.raises(ValueError, match=f"line {line}, column 1 is 'about"):
        run(mirror((1, 1)), save(tmp_path / "t.csv", text))
    assert frames(mirror((1, 1)), save(tmp_path / "t.csv", "Week 12\n\nChannel 1\n2\n")) == [2]


@pytest.mark.parametrize("rows", [2, 100_000])
def test_a_second_array_in_one_npy_file_is_not_lost_in_silence(tmp_path, rows):
    with open(tmp_path / "t.npy", "wb") as file:
        np.save(file, np.ones((rows, 2)))
        np.save(file, np.ones((rows, 2)))
    with pytest.raises(ValueError, match="one call of numpy"):
        run(mirror((1, rows // 2, 2)), tmp_path / "t.npy", backend="reference")


def test_stored_values_are_the_same_in_either_byte_order():
    assert frames(mirror((1, 3), "int16", (0.5, 0)), np.array([1, 2, 3], ">i2")) == [[0.5, 1, 1.5]]


def test_the_order_of_named_columns_is_told(tmp_path):
    [note] = run(mirror((1, 2)), save(tmp_path / "t.csv", "Title\nwidth,length\n1,2")).assumed
    assert note.endswith("as they stand: width, length")


def test_a_second_row_of_words_is_left_out_with_a_warning(tmp_path):
    [warning] = run(mirror((1, 2)), save(tmp_path / "t.csv", "a,b\nerror,error\n1,2")).warnings
    assert "lines 1 to 2 were left out" in warning


@pytest.mark.parametrize("header", ["0,1,2", "400,500,600", "0.1,0.2,0.3", "900,410,400"])
@pytest.mark.parametrize("title", ["", "Readings\n"])
def test_a_first_row_that_may_be_a_header_of_numbers_needs_skip_rows(tmp_path, header, title):
    model, line = mirror((1, 3)), 1 + bool(title)
    table = save(tmp_path / "t.csv", f"{title}{header}\n5,3,9\n1,2,3\n7,7,1\n")
    with pytest.raises(MissingOptionError, match=f"--skip-rows {line}. If it is a sample, add --skip-rows {line - 1}"):
        run(model, table)
    assert frames(model, table, skip_rows=line) == [[5, 3, 9], [1, 2, 3], [7, 7, 1]]
    assert len(frames(model, table, skip_rows=line - 1)) == 4


@pytest.mark.parametrize("text", ["1,2,3\n4,5,6\n", "a,b,c\n1,2,3\n5,3,9\n", "400nm,410nm,420nm\n1,2,3\n5,3,9\n"])
def test_a_row_that_counts_up_is_a_sample_below_a_header_or_among_its_like(tmp_path, text):
    assert frames(mirror((1, 3)), save(tmp_path / "t.csv", text))[0] == [1, 2, 3]


@pytest.mark.parametrize("shape", [(1, 2), (-1, 2)])
@pytest.mark.parametrize(("name", "text"), [("t.csv", "a,b\n1,2\n,\n5,3\n"), ("t.jsonl", "\n[1,2]\n\n[5,3]\n")])
def test_each_answer_is_named_by_its_line(tmp_path, name, text, shape):
    path = save(tmp_path / name, text)
    assert [each.source for each in run(mirror(shape), path).predictions] == [f"{path}:2", f"{path}:4"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.jsonl", "[1.5, -2, 300]\r\n\r\n[0.25, 5, 6]\r\n"),
        ("t.ndjson", '{"x": [1.5, -2, 300]}\n{"x": [0.25, 5, 6]}'),
        ("t.log", "[1.5, -2, 300]\n[0.25, 5, 6]\n"),
        ("t.txt", "[[1.5, -2, 300],\n [0.25, 5, 6]]"),
        ("t.csv", "1.500;-2;300\n0.250;5;6\n"),
        ("t.h", "// old line ends\rfloat a[2][3] = {1.5, -2, 300, .25, 5, 6};"),
        ("t", "1.5 -2 300\n0.25 5 6\n"),
        (
            "t.h",
            "// int b[] = {1};\nconst float a[2][3] PROGMEM = {{1.5f, -2, 3e2}, /* b */ {.25F, 05, 0x6u},};",
        ),
    ],
)
def test_numbers_in_any_text_are_read_as_text(tmp_path, name, text):
    assert frames(mirror((1, 3)), save(tmp_path / name, text)) == ROWS


def test_text_that_happens_to_have_the_size_of_the_input_is_still_text(tmp_path):
    assert frames(mirror((1, 3)), save(tmp_path / "t.dat", "1.5 2.5 3.5\n")) == [[1.5, 2.5, 3.5]]
    assert frames(mirror((1, 4), "uint8"), save(tmp_path / "t.bin", "1 2\n"), dtype="uint8") == [list(b"1 2\n")]


def test_raw_values_that_happen_to_be_printable_are_still_raw(tmp_path):
    assert frames(mirror((1, 1)), save(tmp_path / "t.dat", b"abc?")) == np.frombuffer(b"abc?", "<f4").tolist()
    result = run(mirror((1, 20), "uint8"), save(tmp_path / "t.dat", b"1" * 20))
    assert (result.predictions[0].outputs["y"] == ord("1")).all()
    assert "printable" in result.warnings[0]


@pytest.mark.parametrize("text", ["const int8_t x[3] = {12, 0, -4};", "unsigned char x[] = {0x0c, 0x00, 0xfc};"])
def test_a_c_array_of_bytes_holds_stored_values(tmp_path, text):
    assert frames(mirror((1, 3), "int8", (0.5, 10)), save(tmp_path / "x.cc", text)) == [[1, -5, -7]]


def test_flattening_is_noted_and_a_model_that_reshapes_otherwise_is_warned_of():
    net = GraphBuilder()
    shape = net.add(np.int32([1, 49, 40, 1]))
    model = net.to_bytes(
        net.op("RESHAPE", spec("float32", 1, 1960, name="x"), shape, out=spec("float32", 1, 49, 40, 1, name="y"))
    )
    right, wrong, flat = (run(model, np.zeros(shape)) for shape in ((49, 40), (40, 49), (2, 1960)))
    assert ("[49, 40] were flattened row by row" in right.assumed[0], right.warnings) == (True, [])
    assert "[40, 49] were flattened row by row" in wrong.warnings[0]
    assert "reshapes them to [49, 40]. Transpose them." in wrong.warnings[0]
    assert flat.assumed == flat.warnings == []


def test_arrays_come_from_every_kind_of_file(tmp_path):
    np.savez(tmp_path / "a.npz", anything=ROWS)
    raw = save(tmp_path / "a.raw", np.float64(ROWS).tobytes())
    for given in (tmp_path / "a.npz", save(tmp_path / "a.npy", np.array(ROWS)), save(tmp_path / "a.json", str(ROWS))):
        assert frames(mirror((1, 3)), given) == ROWS
    assert frames(mirror((1, 3)), str(ROWS)) == frames(mirror((1, 3)), np.array(ROWS)) == ROWS
    assert frames(mirror((1, 3)), raw, shape=(-1, 3), dtype="float64") == ROWS


def test_real_numbers_are_quantized_and_stored_ones_are_not(tmp_path):
    model, table = mirror((1, 3), "int8", (0.5, 10)), save(tmp_path / "t.csv", "12,0,-4")
    assert frames(model, table) == [[12, 0, -4]]
    assert frames(model, table, dtype="int8") == frames(model, np.int8([12, 0, -4])) == [[1, -5, -7]]
    assert frames(model, save(tmp_path / "floats", np.float32([1, 2, 3]).tobytes())) == [[1, 2, 3]]
    assert frames(model, save(tmp_path / "bytes", np.int8([12, 0, -4]).tobytes())) == [[1, -5, -7]]
    assert run(model, "[0,0,100]").warnings == ["some values were clipped: input 'x' holds only -69 to 58.5"]


@pytest.mark.parametrize("text", ["[1,2.5,3]", "[1,256,3]", "[1,-1,3]"])
def test_integer_inputs_take_only_their_own_values(text):
    with pytest.raises(ValueError, match="not a value of type uint8"):
        run(mirror((1, 3), "uint8"), text)


def test_channels_are_moved_and_never_scrambled():
    planes = np.arange(90.0).reshape(1, 3, 5, 6)
    assert frames(mirror((1, 5, 6, 3)), planes) == planes.transpose(0, 2, 3, 1).tolist()
    with pytest.raises(ValueError, match=r"\[6, 5, 3\], which does not fit"):
        run(mirror((1, 5, 6, 3)), planes.reshape(6, 5, 3))


def test_a_long_recording_of_features_is_cut_into_frames():
    features = np.arange(24.0).reshape(6, 4)
    assert frames(mirror((1, 2, 4)), features) == features.reshape(3, 2, 4).tolist()


def test_text_goes_to_a_string_input(tmp_path):
    net = GraphBuilder()
    model = net.to_bytes(net.add(spec("string", 1, name="text")))
    assert frames(model, "text=héllo", output="text") == ["héllo".encode()]
    assert frames(model, save(tmp_path / "a.txt", "1,2"), output="text") == [b"1,2"]


def difference():
    net = GraphBuilder()
    return net.graph(
        net.op("SUB", spec("float32", 1, name="a:0"), spec("float32", 1, name="b:0"), out=spec("float32", 1, name="y"))
    )


def test_inputs_go_by_position_or_by_any_of_their_names(tmp_path):
    model = write_model(Model((difference(),), (Signature("main", 0, {"b": 1, "a": 0}, {"y": 2}),)))
    np.savez(tmp_path / "both.npz", b=[1], a=[5])
    both = save(tmp_path / "both.json", '{"b": 1, "a": 5}')
    for inputs in (["5", "1"], ["b=1", "a=5"], ["a:0=5", "1"], ["1=1", "5"], [both], [tmp_path / "both.npz"]):
        assert frames(model, *inputs) == [4]
    assert frames(model, {"a": np.array([5, 6, 7]), "b": np.array(1)}) == [4, 5, 6]
    for inputs, cause in [
        (["5"], "Nothing was given for b."),
        (["c=5"], "no input 'c'; it has 'a', 'b'"),
        (["1", "2", "3"], "3 files cannot be shared"),
        (["a=[1,2]", "b=[1,2,3]"], "'b' has more frames"),
    ]:
        with pytest.raises(ValueError, match=cause):
            run(model, *inputs)


def test_a_signature_is_chosen_by_its_key():
    net = GraphBuilder()
    negative = net.graph(net.op("NEG", spec("float32", 1, name="x"), out=spec("float32", 1, name="y")))
    signatures = Signature("subtract", 0, {}, {}), Signature("negate", 1, {"x": 0}, {"y": 1})
    model = write_model(Model((difference(), negative), signatures))
    assert frames(model, "3", signature="negate") == [-3]
    assert "signature 'subtract'" in run(model, "3", "1").assumed[0]
    with pytest.raises(ValueError, match="it has 'subtract', 'negate'"):
        run(model, signature="add")


def test_variables_carry_over_from_frame_to_frame_unless_reset():
    assert frames(running_total(), "1", "2", "4", output="total") == [1, 3, 7]
    assert frames(running_total(), "1", "2", "4", output="total", reset=True) == [1, 2, 4]


def test_no_input_means_the_same_random_data_each_time():
    first, again = run(mirror((1, 50), "int8", (1, 0))), frames(mirror((1, 50), "int8", (1, 0)))
    assert first.predictions[0].outputs["y"].tolist() == again
    assert len(set(again[0])) > 30
    assert "seeded random data" in first.assumed[0]


@pytest.mark.parametrize("header", [",a,b,c", ",0,1,2", '"","a","b","c"'])
def test_the_index_that_pandas_writes_is_left_out(tmp_path, header):
    table = save(tmp_path / "t.csv", f"{header}\n0,1.5,-2,300\n1,0.25,5,6\n")
    assert frames(mirror((1, 3)), table) == ROWS
    with pytest.raises(ValueError, match="each row has 3"):
        run(mirror((1, 4)), table)


def test_a_header_of_two_numbers_far_above_the_samples_needs_skip_rows(tmp_path):
    with pytest.raises(MissingOptionError, match="--skip-rows 1"):
        run(mirror((1, 2)), save(tmp_path / "t.csv", "2023,2024\n1.5,2.5\n3.1,4.2\n"))


@pytest.mark.parametrize(
    ("type", "number", "cause"),
    [("int64", 2**53 + 1, "loses digits"), ("float32", 1e39, "not a value"), ("float16", 70000, "not a value")],
)
def test_a_number_that_would_change_on_its_way_in_is_refused(tmp_path, type, number, cause):
    with pytest.raises(ValueError, match=cause):
        run(mirror((1, 2), type), save(tmp_path / "t.csv", f"{number},1"))


@pytest.mark.parametrize("shape", [(1, 1), (-1,)])
@pytest.mark.parametrize("column", [[1.5, 2.0, 0.25], [7, 3, 9], [0, 1, 2], [2.5]])
def test_the_0_that_pandas_puts_above_one_column_needs_skip_rows(tmp_path, shape, column):
    table = save(tmp_path / "t.csv", "\n".join(map(str, [0, *column])))
    with pytest.raises(MissingOptionError, match=r"line 1 is 0, .* pandas .* --skip-rows 1"):
        run(mirror(shape), table)
    assert np.ravel(frames(mirror(shape), table, skip_rows=1)).tolist() == column


@pytest.mark.parametrize(
    ("text", "width"), [("0 1 2", 1), ("0 0.5 1.0", 1), ("0 1.5 7", 1), ("0.0 1.5 7.0", 1), ("0", 1), ("0 7 3", 3)]
)
def test_a_0_that_cannot_be_the_heading_of_one_column_is_a_sample(tmp_path, text, width):
    table = save(tmp_path / "t.csv", text.replace(" ", "\n"))
    assert np.ravel(frames(mirror((1, width)), table)).tolist() == list(map(float, text.split()))
