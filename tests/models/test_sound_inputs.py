import numpy as np
import pytest

from featherlite.commands import run
from support.builder import GraphBuilder, spec
from support.commands import mirror, save

soundfile = pytest.importorskip("soundfile", reason="the audio extra is not installed")
pytest.importorskip("soxr", reason="the audio extra is not installed")


def tone(rate, seconds=1.0):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
@pytest.mark.parametrize(
    ("rate", "metadata", "settings"),
    [(16000, {}, {}), (8000, {"sample_rate": 8000}, {}), (22050, {}, {"sample_rate": 22050})],
)
def test_sound_is_mixed_down_and_resampled(tmp_path, name, rate, metadata, settings):
    soundfile.write(tmp_path / name, np.stack([1.5 * tone(44100), 0.5 * tone(44100)], axis=1), 44100)
    result = run(mirror((1, rate), **metadata), tmp_path / name, **settings)
    np.testing.assert_allclose(result.predictions[0].outputs["y"][0, 200:-200], tone(rate)[200:-200], atol=1e-3)
    assert any(f"at {rate} Hz" in note for note in result.assumed)


@pytest.fixture
def second(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.int16(tone(16000) * 32768), 16000)
    return tmp_path / "a.wav"


def test_a_long_sound_is_cut_into_windows_and_the_last_is_padded(second):
    first, last = run(mirror((-1, 12000, 1), "int16"), second).predictions
    assert last.source.endswith("0.75 to 1.00 s")
    heard = np.concatenate([first.outputs["y"], last.outputs["y"]], axis=None)
    assert (heard == np.pad(np.int16(tone(16000) * 32768), (0, 8000))).all()


@pytest.mark.parametrize("shape", [(-1,), (1, -1), (-1, -1, 1)])
def test_a_free_length_takes_the_whole_sound(second, shape):
    [prediction] = run(mirror(shape), second).predictions
    assert prediction.outputs["y"].size == 16000


@pytest.mark.parametrize("shape", [(1, 49, 10, 1), (1, 1960), (1, -1, 80)])
def test_a_model_that_takes_features_says_so(second, shape):
    with pytest.raises(ValueError, match="takes spectrogram features"):
        run(mirror(shape), second)


def test_a_stated_rate_allows_short_windows(second):
    assert len(run(mirror((1, 500)), second, sample_rate=16000).predictions) == 32


def named(name, shape):
    net = GraphBuilder()
    return net.to_bytes(net.op("NEG", spec("float32", *shape, name=name), out=spec("float32", *shape, name="y")))


def test_a_short_input_that_is_named_for_sound_takes_it_at_an_assumed_rate(second):
    result = run(named("input_audio", (1, 320)), second)
    assert len(result.predictions) == 50
    assert any("at 16000 Hz (a guess" in note for note in result.assumed)
    with pytest.raises(ValueError, match="takes spectrogram features"):
        run(named("audio_features", (1, 320)), second)


@pytest.mark.parametrize(("settings", "rate"), [({}, 16000), ({"sample_rate": 8000}, 8000)])
def test_an_input_for_the_sample_rate_gets_it(second, settings, rate):
    net = GraphBuilder()
    net.add(spec("float32", 16000, 1, name="samples"))
    model = net.to_bytes(net.op("NEG", spec("int32", 1, name="rate"), out=spec("int32", 1, name="y")))
    result = run(model, second, second, **settings)
    assert [prediction.outputs["y"].item() for prediction in result.predictions] == [-rate, -rate]
    assert f"input 'rate' is the sample rate, and gets {rate}" in result.assumed
    assert run(model, second, "rate=44100").predictions[0].outputs["y"] == -44100


def test_what_is_not_sound_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"a\.wav: the sound cannot be read"):
        run(mirror((1, 16000)), save(tmp_path / "a.wav", "<html>"))
