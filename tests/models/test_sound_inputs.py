import numpy as np
import pytest

from featherlite.commands import run
from featherlite.models.settings import MissingOptionError
from support.builder import GraphBuilder, spec
from support.commands import mirror, save

soundfile = pytest.importorskip("soundfile", reason="the audio extra is not installed")
soxr = pytest.importorskip("soxr", reason="the audio extra is not installed")


def tone(rate, seconds=1.0):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
@pytest.mark.parametrize(
    ("rate", "metadata", "settings"),
    [(8000, {"sample_rate": 8000}, {}), (22050, {}, {"sample_rate": 22050})],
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
    first, last = run(mirror((-1, 12000, 1), "int16"), second, sample_rate=16000).predictions
    assert last.source.endswith("0.75 to 1.00 s")
    heard = np.concatenate([first.outputs["y"], last.outputs["y"]], axis=None)
    assert (heard == np.pad(np.int16(tone(16000) * 32768), (0, 8000))).all()


@pytest.mark.parametrize("shape", [(-1,), (1, -1), (-1, -1, 1)])
def test_a_free_length_takes_the_whole_sound(second, shape):
    [prediction] = run(mirror(shape), second, sample_rate=16000).predictions
    assert prediction.outputs["y"].size == 16000


@pytest.mark.parametrize("shape", [(1, 49, 10, 1), (1, 1960), (1, -1, 80)])
def test_a_model_that_takes_features_says_so(second, shape):
    with pytest.raises(ValueError, match="takes spectrogram features"):
        run(mirror(shape), second)


def test_a_stated_rate_allows_short_windows(second):
    assert len(run(mirror((1, 500)), second, sample_rate=16000).predictions) == 32


@pytest.mark.parametrize("shape", [(1, 43844, 1), (1, 320), (-1,)])
def test_a_rate_that_nothing_states_is_asked_for_with_the_files_own(tmp_path, shape):
    soundfile.write(tmp_path / "a.wav", tone(22050), 22050)
    with pytest.raises(MissingOptionError, match=r"is at 22050 Hz.*add --sample-rate 22050"):
        run(mirror(shape), tmp_path / "a.wav")


@pytest.mark.parametrize("name", ["a.wav", "a.mp3"])
def test_a_sound_is_the_same_whatever_the_size_of_its_chunks(tmp_path, monkeypatch, name):
    if name[2:].upper() not in soundfile.available_formats():
        pytest.skip("this libsndfile cannot write it")
    soundfile.write(tmp_path / name, tone(44100), 44100)
    wanted = soxr.resample(soundfile.read(tmp_path / name, dtype="float32")[0], 44100, 16000)
    monkeypatch.setattr("featherlite.models.inputs.sound._CHUNK", 3001)
    heard = [each.outputs["y"] for each in run(mirror((1, 500)), tmp_path / name, sample_rate=16000).predictions]
    np.testing.assert_allclose(np.concatenate(heard, axis=None)[: len(wanted)], wanted, atol=1e-5)


@pytest.mark.parametrize("name", ["a.m4a", "a.aac", "a.mp4", "a.mkv"])
def test_a_phones_recording_is_read(tmp_path, name):
    av = pytest.importorskip("av")
    with av.open(str(tmp_path / name), "w") as container:
        stream = container.add_stream("aac", 44100, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.float32([tone(44100), tone(44100)]), "fltp", "stereo")
        frame.rate = 44100
        container.mux([*stream.encode(frame), *stream.encode()])
    heard = run(mirror((1, 16000)), tmp_path / name, sample_rate=16000).predictions[0].outputs["y"][0]
    assert (np.abs(np.fft.rfft(heard)).argmax(), heard.std()) == (440, pytest.approx(0.35, abs=0.03))


@pytest.mark.parametrize(("settings", "rate"), [({}, 16000), ({"sample_rate": 8000}, 8000)])
def test_an_input_for_the_sample_rate_gets_it(second, settings, rate):
    net = GraphBuilder()
    net.add(spec("float32", 16000, 1, name="samples"))
    model = net.to_bytes(net.op("NEG", spec("int32", 1, name="rate"), out=spec("int32", 1, name="y")))
    result = run(model, second, second, **settings)
    assert [prediction.outputs["y"].item() for prediction in result.predictions] == [-rate, -rate]
    assert f"input 'rate' is the sample rate, and gets {rate}" in result.assumed
    told = run(model, second, "rate=32000").predictions
    assert [each.outputs["y"].item() for each in told] == [-32000, -32000]  # one second is now two windows


def test_what_is_not_sound_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"a\.wav: the sound cannot be read"):
        run(mirror((1, 16000)), save(tmp_path / "a.wav", "<html>"))


def test_a_spectrogram_that_counts_in_samples_takes_no_other_rate_without_the_flag(tmp_path, second):
    net = GraphBuilder(spec("int32", 1, name="rate"))
    options = {"window_size": 480, "stride": 160, "magnitude_squared": True}
    model = net.to_bytes(net.op("AudioSpectrogram", spec("float32", 16000, 1), **options))
    soundfile.write(tmp_path / "b.wav", tone(44100), 44100)
    assert len(run(model, second).predictions) == 1
    with pytest.raises(MissingOptionError, match="--sample-rate"):
        run(model, tmp_path / "b.wav")


@pytest.mark.parametrize("quantization", [(0.1, -128), (0.004, -128), (0.4, 89)])
def test_an_input_that_cannot_hold_a_wave_takes_features_whatever_the_rate(second, quantization):
    with pytest.raises(MissingOptionError, match="--features PREPROCESSOR"):
        run(mirror((1, 1960), "int8", quantization), second, sample_rate=16000)


@pytest.mark.parametrize(("scale", "is_clipped"), [(1 / 128, False), (1 / 1000, True)])
def test_samples_beyond_a_quantized_inputs_range_are_warned_of(second, scale, is_clipped):
    result = run(mirror((1, 16000), "int8", (scale, 0)), second, sample_rate=16000)
    assert any("clipped" in warning for warning in result.warnings) == is_clipped


def test_a_float_sound_that_holds_16_bit_values_is_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(16000) * 32768, 16000, "FLOAT")
    with pytest.raises(ValueError, match="its samples reach 1638"):
        run(mirror((1, 16000)), tmp_path / "a.wav", sample_rate=16000)


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg"])
def test_joined_recordings_are_not_cut_short_in_silence(tmp_path, name):
    if name[2:].upper() not in soundfile.available_formats():
        pytest.skip("this libsndfile cannot write it")
    path, model, parts = tmp_path / name, mirror((1, 16000)), []
    for seed in range(2):
        soundfile.write(path, np.random.default_rng(seed).uniform(-0.5, 0.5, 48000), 16000)
        parts.append(path.read_bytes())
    path.write_bytes(parts[0] + b"APETAGEX" + bytes(9000))  # a tag at the end is not more sound
    assert len(run(model, path, sample_rate=16000).predictions) == 3
    path.write_bytes(b"".join(parts))
    with pytest.raises(ValueError, match="only its start can be read"):
        run(model, path, sample_rate=16000)


@pytest.mark.parametrize("format", ["WAV", "RF64", "W64", "AIFF", "AU", "OGG", "MP3"])
def test_a_sound_that_was_cut_short_is_warned_of(tmp_path, format):
    if format not in soundfile.available_formats():
        pytest.skip("this libsndfile cannot write it")
    path, model = tmp_path / "a.wav", mirror((1, 16000))
    soundfile.write(path, np.random.default_rng(0).uniform(-0.5, 0.5, 48000), 16000, format=format)
    assert run(model, path, sample_rate=16000, task="summary").warnings == []
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 5])
    [warning] = run(model, path, sample_rate=16000, task="summary").warnings
    assert warning.startswith(f"{path} ends early, after ")


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.mp3", "mp3", {}), ("a.mp3", "mp3", {"write_xing": "0"}), ("a.m4a", "aac", {"movflags": "faststart"})],
)
def test_only_a_compressed_sound_that_is_shorter_than_it_says_is_warned_of(tmp_path, name, codec, options):
    av, path, model = pytest.importorskip("av"), tmp_path / name, mirror((1, 16000))
    with av.open(str(path), "w", options=options) as container:
        container.metadata["title"] = "a long tag " * 300
        stream = container.add_stream(codec, 44100, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.float32([tone(44100)]), "fltp", "mono")
        frame.rate = 44100
        container.mux([*stream.encode(frame), *stream.encode()])
    assert run(model, path, sample_rate=16000, task="summary").warnings == []
    with av.open(str(path)) as container:
        middle = [packet.pos for packet in container.demux()][20]
    path.write_bytes(path.read_bytes()[:middle])
    warnings = run(model, path, sample_rate=16000, task="summary").warnings
    assert ["ends early" in each for each in warnings] == [True] * ("write_xing" not in options)


@pytest.mark.parametrize("sizes", [(2**32 - 1, 2**32 - 1), (8, 0), (None, None)], ids=["piped", "open", "file's size"])
def test_a_whole_wav_with_loosely_stated_sizes_is_not_warned_of(second, sizes):
    content = second.read_bytes()
    riff, data = ((len(content) if size is None else size).to_bytes(4, "little") for size in sizes)
    second.write_bytes(content[:4] + riff + content[8:40] + data + content[44:])
    assert run(mirror((1, 16000)), second, sample_rate=16000, task="summary").warnings == []


def test_a_wav_that_holds_more_than_its_header_says_is_not_cut_short_in_silence(second):
    content, model = second.read_bytes(), mirror((1, 16000))
    for tail in (bytes(9000), b"ID3\3" + b"\x80" * 9000, b"LIST" + b"\x80" * 9000):
        second.write_bytes(content + tail)
        assert len(run(model, second, sample_rate=16000).predictions) == 1
    second.write_bytes(content + content[46:])
    with pytest.raises(ValueError, match="only its start can be read"):
        run(model, second, sample_rate=16000)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_24", "FLOAT", "ULAW", "IMA_ADPCM", "MS_ADPCM", "GSM610"])
def test_the_other_chunks_of_a_wav_are_not_taken_for_sound(tmp_path, subtype):
    soundfile.write(path := tmp_path / "a.wav", tone(16000)[:14999], 16000, subtype)
    before = b"bext" + (602).to_bytes(4, "little") + b"field data".ljust(602, b"\0")
    after = b"_PMX" + (9000).to_bytes(4, "little") + b"<>" * 4500
    body = b"WAVE" + before + path.read_bytes()[12:] + after
    path.write_bytes(b"RIFF" + len(body).to_bytes(4, "little") + body)
    assert run(mirror((1, 16000)), path, sample_rate=16000, task="summary").warnings == []


@pytest.mark.parametrize("kind", ["no length", "a tag"])
def test_a_whole_flac_runs_without_a_warning(tmp_path, kind):
    soundfile.write(path := tmp_path / "a.flac", tone(16000), 16000)
    content = path.read_bytes()
    path.write_bytes(content + b"TAG" + bytes(125) if kind == "a tag" else content[:22] + bytes(4) + content[26:])
    result = run(mirror((1, 16000)), path, sample_rate=16000, task="summary")
    assert (len(result.predictions), result.warnings) == (1, [])


def test_an_ogg_of_whole_pages_needs_no_mark_on_the_last(tmp_path):
    soundfile.write(path := tmp_path / "a.ogg", np.random.default_rng(0).uniform(-0.5, 0.5, 48000), 16000)
    path.write_bytes(path.read_bytes().rpartition(b"OggS")[0])
    assert run(mirror((1, 16000)), path, sample_rate=16000, task="summary").warnings == []
