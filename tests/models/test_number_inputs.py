import numpy as np
import pytest

from featherlite.commands import run
from featherlite.schema import Model, Signature, write_model
from support.small_models import Net, mirror, running_total, save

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
        "0,1,2\n1.5,-2,300\n0.25,5,6\n",
    ],
)
def test_an_untidy_table_reads_as_the_clean_one(tmp_path, text, shape):
    assert frames(mirror(shape), save(tmp_path / "t.csv", text)) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "a,b,c\n1,,3\n", "line 2, column 2 is empty"),
        ("t.csv", "1,2,3\n#N/A,2,3\n", "line 2, column 1 is '#N/A'"),
        ("t.csv", "1,2,x\n1,2,3\n", "line 1, column 3 is 'x'"),
        ("t.csv", "1,2,3\n4,5\n", "line 2 has 2 values, and line 1 has 3"),
        ("t.csv", "1,234;2;3\n", "decimals or thousands"),
        ("t.csv", "1,5;2.000;3\n", "decimals or thousands"),
        ("t.csv", "0,1,2,3\n1,1,2,3\n2,1,2,3\n", "Is one column a label or an index"),
        ("t.csv", "1,2\n3,4\n5,6\n", "Rows and columns may be swapped"),
        ("t.csv", "1,2,3,4,5,6\n", "each row has 6"),
        ("t.csv", "a,b,c\n", "no row of numbers"),
        ("t.csv", "1,2,3".encode("utf-16"), "not UTF-8"),
        ("t.json", "[1, 2,", "not valid JSON"),
        ("t.json", "[[1, 2, 3], [4]]", "differ in length"),
        ("t.json", "[1, null, 3]", "holds null"),
        ("t.json", '["1", "2", "3"]', "holds text"),
        ("t.json", "[]", "holds no values"),
        ("t.npy", np.array([{}, {}, {}]), "not plain arrays"),
        ("t.npz", b"PK\3\4", "damaged"),
        ("t.npy", np.complex64([1, 2, 3]), "complex"),
        ("t.bin", b"12345", r"has 5 bytes, and float32\[1, 3\] takes 12"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, name, content, cause):
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        run(mirror((1, 3)), save(tmp_path / name, content))


def test_the_order_of_named_columns_is_told(tmp_path):
    [note] = run(mirror((1, 2)), save(tmp_path / "t.csv", "Title\nwidth,length\n1,2")).assumed
    assert note.endswith("as they stand: width, length")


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
    net = Net()
    model = net.build(net.input("text", (1,), "string"))
    assert frames(model, "text=héllo", output="text") == ["héllo".encode()]
    assert frames(model, save(tmp_path / "a.txt", "1,2"), output="text") == [b"1,2"]


def difference():
    net = Net()
    return net.subgraph(net.op("SUB", [net.input("a:0", (1,)), net.input("b:0", (1,))], net.tensor("y", (1,))))


def test_inputs_go_by_position_or_by_any_of_their_names(tmp_path):
    model = write_model(Model((difference(),), (Signature("main", 0, {"b": 1, "a": 0}, {"y": 2}),)))
    np.savez(tmp_path / "both.npz", b=[1], a=[5])
    both = save(tmp_path / "both.json", '{"b": 1, "a": 5}')
    for inputs in (["5", "1"], ["b=1", "a=5"], ["a:0=5", "1"], ["1=1", "5"], [both], [tmp_path / "both.npz"]):
        assert frames(model, *inputs) == [4]
    assert frames(model, {"a": np.array([5, 6, 7]), "b": np.array(1)}) == [4, 5, 6]
    for inputs, cause in [
        (["5"], "nothing was given for input 'b'"),
        (["c=5"], "no input 'c'; it has 'a', 'b'"),
        (["1", "2", "3"], "3 files cannot be shared"),
        (["a=[1,2]", "b=[1,2,3]"], "'b' has more frames"),
    ]:
        with pytest.raises(ValueError, match=cause):
            run(model, *inputs)


def test_a_signature_is_chosen_by_its_key():
    net = Net()
    negative = net.subgraph(net.op("NEG", [net.input("x", (1,))], net.tensor("y", (1,))))
    signatures = Signature("subtract", 0, {}, {}), Signature("negate", 1, {"x": 0}, {"y": 1})
    model = write_model(Model((difference(), negative), signatures))
    assert frames(model, "3", signature="negate") == [-3]
    assert "signature 'subtract'" in run(model, "3", "1").assumed[0]
    with pytest.raises(ValueError, match="it has 'subtract', 'negate'"):
        run(model, signature="add")


def test_variables_carry_over_from_frame_to_frame_unless_reset():
    assert frames(running_total(), "1", "2", "4", output="total") == [1, 3, 7]
    assert frames(running_total(), "1", "2", "4", output="total", reset=True) == [1, 2, 4]


def test_state_inputs_start_at_zero_and_take_their_outputs():
    net, steps = Net(), (1, 100)
    state, x = net.input("state_in", (1, 1), "uint8", steps), net.input("x", (1, 1), "uint8", steps)
    total = net.op("ADD", [state, x], net.tensor("state_out", (1, 1), "uint8", steps))
    model = net.build(total, net.op("DEQUANTIZE", [total], net.tensor("y", (1, 1))))
    assert frames(model, "[[1],[2],[4]]") == [1, 3, 7]
    assert [found.output for found in run(model, "1").predictions[0].found] == ["y"]


def test_no_input_means_the_same_random_data_each_time():
    first, again = run(mirror((1, 50), "int8", (1, 0))), frames(mirror((1, 50), "int8", (1, 0)))
    assert first.predictions[0].outputs["y"].tolist() == again
    assert len(set(again[0])) > 30
    assert "seeded random data" in first.assumed[0]
