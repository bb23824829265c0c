"""Sound through a preprocessor model, and tables of features for a model that streams."""

import json
import wave

import numpy as np
import pytest

from featherlite.commands import batch, evaluate, run
from featherlite.models.settings import MissingOptionError
from support.builder import GraphBuilder, spec
from support.commands import cli, mirror, save

pytest.importorskip("soundfile")
ON_NUMPY = {"backend": "reference", "sample_rate": 16000}


def sound(path, samples):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.asarray(samples, np.int16).tobytes())
    return str(path)


def ends_of_each_window(length=480):
    """A row is the window's first sample, and the last of the window before."""
    sketch = GraphBuilder()
    delayed = sketch.op("SignalDelay", spec("int16", 1, length), out="int16", delay_length=1)
    return sketch.to_bytes(sketch.op("GATHER", delayed, np.int32([1, 0]), out="int16", axis=1))


def rows_fed(model, path, hop=20):
    result = run(model, path, features=ends_of_each_window(), hop=hop, **ON_NUMPY)
    return [prediction.outputs["y"].reshape(-1, 2).tolist() for prediction in result.predictions], result


def test_the_window_moves_by_the_hop_and_the_preprocessor_keeps_its_state(tmp_path):
    frames, result = rows_fed(mirror((1, 3, 2), "int16"), sound(tmp_path / "a.wav", np.arange(1, 1121)))
    assert frames == [[[1, 0], [321, 480], [641, 800]]]
    assert any("every 20 ms (--hop)" in text for text in result.assumed)


def test_a_last_frame_is_padded_with_silence_unless_it_is_under_half_full(tmp_path):
    model = mirror((1, 6), "int16")
    padded, result = rows_fed(model, sound(tmp_path / "a.wav", np.full(480 + 4 * 160, 7)), hop=10)
    assert [len(padded), padded[1]] == [2, [[7, 7], [7, 7], [7, 7]]]
    assert result.predictions[1].source.endswith("0.03 to 0.06 s")
    overlapping, result = rows_fed(model, sound(tmp_path / "b.wav", np.arange(1, 481 + 3 * 160)), hop=10)
    assert [[first for first, _ in frame] for frame in overlapping] == [[1, 161, 321], [161, 321, 481]]
    assert any("overlaps" in text for text in result.assumed)


def test_an_input_of_any_length_takes_all_the_rows(tmp_path):
    [frame], _ = rows_fed(mirror((1, -1, 2), "int16"), sound(tmp_path / "a.wav", np.ones(16000)))
    assert len(frame) == 49


def test_a_framer_needs_no_hop_and_rows_that_are_not_ready_are_passed_over(tmp_path):
    sketch = GraphBuilder()
    framed = sketch.node("SignalFramer", [spec("int16", 2)], ["int16", "bool"], frame_size=4, frame_step=2)
    path = sound(tmp_path / "a.wav", range(1, 7))
    result = run(mirror((1, 2, 4), "int16"), path, features=sketch.to_bytes(*framed), **ON_NUMPY)
    assert result.predictions[0].outputs["y"].tolist() == [[[1, 2, 3, 4], [3, 4, 5, 6]]]


def test_float_features_are_quantized_for_the_model(tmp_path):
    path = sound(tmp_path / "a.wav", [16384, -8192])
    result = run(mirror((1, 2), "int8", (1 / 64, 5)), path, features=mirror((1, 2)), hop=0.125, **ON_NUMPY)
    assert result.predictions[0].outputs["y"].tolist() == [[0.5, -0.25]]


@pytest.mark.parametrize(
    ("model", "settings", "problem"),
    [
        (
            mirror((1, 7), "int16"),
            {"features": ends_of_each_window(), "hop": 20},
            "rows of 2 features, which do not fit",
        ),
        (mirror((1, 2)), {"features": mirror((1, 8, 8))}, "--features: a preprocessor takes one window"),
        (mirror((1, 2)), {"features": ends_of_each_window(), "hop": 0.01}, "--hop is in milliseconds"),
        (mirror((1, 2)), {"hop": 10}, "goes with --features"),
        (mirror((1, 49, 40)), {}, "with --features"),
    ],
    ids=range(5),
)
def test_what_does_not_fit_is_explained(tmp_path, model, settings, problem):
    with pytest.raises(ValueError, match=problem):
        run(model, sound(tmp_path / "a.wav", np.ones(999)), **settings, **ON_NUMPY)


def test_batch_and_evaluate_start_each_sound_afresh_and_a_job_knows_its_preprocessor_by_content(tmp_path):
    model, results = mirror((1, 2), "int16"), tmp_path / "results.jsonl"
    for name, level in (("0", 5), ("1", -5)):
        (tmp_path / "data" / name).mkdir(parents=True)
        sound(tmp_path / "data" / name / "a.wav", np.full(480, level))
    first, copy = (save(tmp_path / name, ends_of_each_window()) for name in ("first.tflite", "copy.tflite"))
    assert evaluate(model, tmp_path / "data", features=first, hop=20, **ON_NUMPY).accuracy == 1
    batch(model, tmp_path / "data", output=results, features=first, hop=20, workers=1, **ON_NUMPY)
    found = [json.loads(line)["predictions"][0]["found"][0]["values"] for line in results.read_text().splitlines()]
    assert found == [[5, 0], [-5, 0]]
    assert batch(model, tmp_path / "data", output=results, features=copy, hop=20, **ON_NUMPY).resumed == 2
    with pytest.raises(ValueError, match="another model, or other settings"):
        batch(model, tmp_path / "data", output=results, features=ends_of_each_window(400), hop=20, **ON_NUMPY)


def test_a_streaming_model_takes_a_longer_table_as_frames(tmp_path):
    net = GraphBuilder()
    rows = net.add(spec("int16", 1, 3, 2, name="x"))
    streaming = net.to_bytes(net.op("SignalDelay", rows, out=spec("int16", 1, 3, 2, name="y"), delay_length=0))
    table = save(tmp_path / "rows.npy", np.arange(14, dtype=np.int16).reshape(7, 2))
    result = run(streaming, table, **ON_NUMPY)
    assert [each.outputs["y"].ravel().tolist() for each in result.predictions] == [[*range(6)], [*range(6, 12)]]
    assert len(run(streaming, np.load(table)[None], **ON_NUMPY).predictions) == 2
    assert any("the last 1 of 7 go unused" in text for text in result.assumed)
    assert "does not fit" in cli("run", save(tmp_path / "m.tflite", mirror((1, 3, 2), "int16")), table).err


def test_the_rate_and_the_hop_are_asked_for_together(tmp_path):
    with pytest.raises(MissingOptionError, match=r"--sample-rate 16000.\n.*Add --hop MS"):
        run(mirror((1, 2), "int16"), sound(tmp_path / "a.wav", np.ones(999)), features=ends_of_each_window())


@pytest.mark.parametrize("hop", [10, 50])
def test_features_do_not_depend_on_where_the_chunks_of_sound_end(tmp_path, monkeypatch, hop):
    model, path = mirror((1, 6), "int16"), sound(tmp_path / "a.wav", np.arange(9000))
    whole, result = rows_fed(model, path, hop)
    monkeypatch.setattr("featherlite.models.inputs.sound._CHUNK", 257)
    chunked, again = rows_fed(model, path, hop)
    assert chunked == whole and [row[0] for row in whole[1]] == [48 * hop, 64 * hop, 80 * hop]
    assert [each.source for each in again.predictions] == [each.source for each in result.predictions]
