import gc
import io
import os
import sys
import threading
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from featherlite.commands import batch, run
from featherlite.models.inputs.pictures import Still
from support.builder import GraphBuilder, spec
from support.commands import DEMO, STAR, answering, cli, mirror, save

PIXELS = mirror((1, 2, 2, 3), "uint8")
MASK = answering(np.ones((1, 32, 32, 1)), op="LOGISTIC")
LEVELS = [20, 120, 220]


def grey(level, size=(16, 16)):
    return Image.new("RGB", size, (level,) * 3)


def levels(result):
    return [int(each.outputs["y"].flat[0]) for each in result.predictions]


@pytest.fixture
def av():
    return pytest.importorskip("av", reason="PyAV is not installed")


@pytest.fixture
def film(av, tmp_path):
    def write(pictures, name="clip.mp4", ticks=None, turn=0, flips=(), **options):
        """Ten ticks make a second."""
        with av.open(str(tmp_path / name), "w", options=options) as container:
            stream = container.add_stream("libx264", 10, {"crf": "8", "preset": "ultrafast"})
            stream.width, stream.height = pictures[0].size
            if turn or flips:
                stream.set_display_rotation(turn, **dict.fromkeys(flips, True))
            for number, picture in enumerate(pictures):
                frame = av.VideoFrame.from_image(picture)
                frame.pts, frame.time_base = ticks[number] if ticks else number, Fraction(1, 10)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return tmp_path / name

    return write


def played(av, path):
    with av.open(str(path)) as container:
        return [(round(frame.time, 3), frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


@pytest.mark.parametrize("name", ["a.gif", "a.tif", "a.png", "a.webp"])
def test_an_animation_or_a_tiff_of_several_pages_is_frames(tmp_path, name):
    first, *others = map(grey, LEVELS)
    first.save(tmp_path / name, save_all=True, append_images=others, lossless=True)
    result = run(PIXELS, tmp_path / name)
    assert levels(result) == LEVELS
    assert result.predictions[2].source.endswith(f"{name}, frame 3")


def test_a_photos_depth_map_and_a_scans_thumbnail_are_not_frames(tmp_path):
    grey(200).save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[grey(9)])
    with TiffImagePlugin.AppendingTiffWriter(str(tmp_path / "a.tif"), new=True) as pages:
        for page, tags in ((grey(200), {}), (grey(9, (4, 4)), {254: 1})):  # that tag marks a thumbnail
            page.save(pages, "TIFF", tiffinfo=tags)
            pages.newFrame()
    assert levels(run(PIXELS, tmp_path / "a.jpg", tmp_path / "a.tif")) == [200, 200]


@pytest.fixture
def shots(tmp_path):
    (folder := tmp_path / "shots [1]").mkdir()
    for number in (10, 2, 1):
        save(folder / f"f{number}.png", grey(number))
    for clutter in ("Thumbs.db", "desktop.ini", ".DS_Store", "._f1.png"):
        save(folder / clutter, bytes(9))
    return folder


def test_a_folder_or_a_pattern_is_frames_in_natural_order(shots, monkeypatch):
    monkeypatch.chdir(shots)
    for given in (shots, "*", "f*.png", "x=f*.png", {"x": shots}):
        result = run(PIXELS, given)
        assert (levels(result), result.warnings) == ([1, 2, 10], [])
    as_a_shell_expands = run(PIXELS, "f1.png", "f10.png", "f2.png")
    assert levels(as_a_shell_expands) == [1, 10, 2]
    assert "put the pattern in quotes" in as_a_shell_expands.warnings[0]


def test_a_batch_passes_over_what_the_system_left_in_a_folder(shots, tmp_path, monkeypatch):
    monkeypatch.chdir(shots)
    result = batch(PIXELS, shots, "*", output=tmp_path / "rows.jsonl", workers=1)
    assert (result.files, result.errors) == (3, 0)


def test_notes_among_pictures_are_left_out_with_a_warning(shots):
    save(shots / "f1.txt", "0 0.5 0.5 0.1 0.1")
    result = run(PIXELS, shots)
    assert levels(result) == [1, 2, 10]
    assert "f1.txt" in result.warnings[0]


def test_each_folder_goes_to_one_input(tmp_path):
    net = GraphBuilder()
    model = net.to_bytes(
        net.op("SUB", spec("float32", 1, name="a"), spec("float32", 1, name="b"), out=spec("float32", 1, name="y"))
    )
    for name, values in (("a", (50, 70)), ("b", (1, 2))):
        (tmp_path / name).mkdir()
        for number, value in enumerate(values):
            save(tmp_path / name / f"{number}.json", f"[{value}]")
    assert levels(run(model, tmp_path / "a", tmp_path / "b")) == [49, 68]


def test_a_drawing_never_replaces_a_file_of_the_folder(shots):
    with pytest.raises(ValueError, match="would be lost"):
        run(MASK, shots, output=shots / "f2.png")


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv", "CLIP.MOV"])
def test_a_video_is_frames_and_tells_its_progress(film, name):
    told = []
    result = run(PIXELS, film(list(map(grey, LEVELS)), name), progress=lambda *counts: told.append(counts))
    assert levels(result) == pytest.approx(LEVELS, abs=2)
    assert (told, result.warnings) == ([(1, 3), (2, 3), (3, 3)], [])


@pytest.mark.parametrize("turn", [0, 90, 180, -90])
@pytest.mark.parametrize("flips", [(), ("hflip",), ("vflip",)])
def test_a_video_is_turned_and_mirrored_as_a_player_shows_it(av, film, turn, flips):
    if not hasattr(av.VideoStream, "set_display_rotation"):
        pytest.skip("this PyAV cannot write a rotation")
    stored = np.kron([[20, 90], [160, 230]], np.ones((8, 16)))[..., None].repeat(3, axis=2).astype(np.uint8)
    shown = np.flip(np.rot90(stored, turn // 90), [{"hflip": 1, "vflip": 0}[flip] for flip in flips])
    clip = film([Image.fromarray(stored)], turn=turn, flips=flips)
    [prediction] = run(mirror((1, *shown.shape), "uint8"), clip, backend="reference").predictions
    np.testing.assert_allclose(prediction.outputs["y"][0], shown, atol=6)
    np.testing.assert_allclose(prediction._view.still().picture(), shown, atol=6)


@pytest.mark.parametrize("resize", ["stretch", "crop", "letterbox"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_frame_is_fitted_as_the_same_picture_would_be(film, tmp_path, resize, channels):
    ramp = np.add.outer(np.arange(64), np.arange(128))[..., None].repeat(3, axis=2).astype(np.uint8)
    inputs = film([Image.fromarray(ramp)]), save(tmp_path / "a.png", Image.fromarray(ramp))
    frame, still = run(mirror((1, 16, 16, channels), "uint8"), *inputs, resize=resize, backend="reference").predictions
    np.testing.assert_allclose(frame.outputs["y"], still.outputs["y"], atol=4)


@pytest.mark.parametrize("size", [(24, 24), (25, 23)])
@pytest.mark.parametrize(
    ("format", "space", "range"), [("yuv420p", 1, 1), ("yuv420p", 6, 2), ("yuvj420p", 6, 2), ("yuv420p10le", 1, 1)]
)
def test_a_shrunk_frame_keeps_its_colours_and_averages_fine_detail(av, tmp_path, size, format, space, range):
    pixels = np.full((192, 192, 3), (200, 60, 30), np.uint8)
    pixels[::2, ::2] += 40
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 10, {"crf": "1"}, width=192, height=192, pix_fmt=format)
        stream.codec_context.colorspace, stream.codec_context.color_range = space, range
        colours = {"dst_colorspace": "ITU709" if space == 1 else "ITU601", "dst_color_range": range}
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(format=format, **colours)
        container.mux([*stream.encode(frame), *stream.encode()])
    [prediction] = run(mirror((1, *size, 3), "uint8"), tmp_path / "a.mp4", backend="reference").predictions
    assert np.abs(prediction.outputs["y"] - np.array([210, 70, 40])).max() <= 4


@pytest.mark.thorough
def test_kept_answers_hold_no_pictures_and_can_still_be_drawn_in_any_order(film, tmp_path):
    clip = film([grey(3 * number, (96, 64)) for number in range(70)])
    gc.collect()
    before = sum(isinstance(each, Still) for each in gc.get_objects())
    predictions = run(answering([[1, 0]]), clip, task="classes", backend="reference").predictions
    assert sum(isinstance(each, Still) for each in gc.get_objects()) - before <= 1
    order = [5, 40, 2, 69]
    assert [predictions[k].draw().getpixel((90, 60))[0] for k in order] == pytest.approx([3 * k for k in order], abs=3)
    clip.write_bytes(b"another film")
    with pytest.raises(ValueError, match="has changed since the model ran on it"):
        predictions[0].draw()


def test_the_files_before_a_bad_one_get_their_answers(shots):
    save(shots / "f3.png", "not a picture")
    heard = []
    with pytest.raises(ValueError, match=r"f3\.png: it is not a picture"):
        run(PIXELS, shots, each=heard.append)
    assert [os.path.basename(each.source) for each in heard] == ["f1.png", "f2.png"]


@pytest.mark.parametrize("name", ["out.mp4", "out.webm", "out.mkv" if os.name == "nt" else "at:noon.mkv"])
def test_the_drawn_video_keeps_each_frames_time_and_colours(av, film, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    clip = film([grey(level, (96, 64)) for level in LEVELS], ticks=[0, 1, 5])
    result = run(MASK, clip, clip, output=name)
    times, pictures = zip(*played(av, tmp_path / name), strict=True)
    assert (result.written, times[:3], len(times)) == ([name], (0, 0.1, 0.5), 6)
    assert list(times) == sorted(set(times))
    for picture, prediction in zip(pictures, result.predictions, strict=True):
        np.testing.assert_allclose(picture[-8, -8], np.asarray(prediction.draw())[-8, -8], atol=8)


def test_pictures_of_any_size_make_one_video(av, tmp_path):
    paths = [save(tmp_path / f"{k}.png", grey(99, size)) for k, size in enumerate([(33, 21), (40, 90)])]
    run(MASK, *paths, output=tmp_path / "out.mp4")
    assert [(time, picture.shape) for time, picture in played(av, tmp_path / "out.mp4")] == [
        (0, (22, 34, 3)),
        (0.04, (22, 34, 3)),
    ]


def test_a_classifiers_answer_is_drawn_on_each_frame(av, film, tmp_path):
    with Image.open(STAR) as star:
        clip = film([star.convert("RGB").resize((128, 128))] * 2)
    assert cli("run", DEMO, clip, "-o", tmp_path / "out.mp4", "--top", 1).words[1][-1] == "star"
    before, after = (played(av, path)[1][1].astype(int) for path in (clip, tmp_path / "out.mp4"))
    assert np.abs(before - after)[:20].max() > 60 > np.abs(before - after)[64:].max()


def test_a_video_is_neither_read_whole_nor_kept(film, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (60, 96, 96, 3), np.uint8)
    short, long = (film(list(map(Image.fromarray, noise[:count])), f"{count}.mp4") for count in (6, 60))

    def peak(clip):
        tracemalloc.start()
        try:
            run(MASK, clip, output=tmp_path / "out.mp4", each=lambda prediction: None, backend="reference")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(short)  # imports are counted only the first time
    assert peak(long) - peak(short) < long.stat().st_size / 4


def test_a_run_that_stops_early_leaves_no_thread_decoding(film):
    def stop(prediction):
        raise KeyboardInterrupt

    clip, before = film([grey(level) for level in range(60)]), set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        run(PIXELS, clip, each=stop, backend="reference")
    assert set(threading.enumerate()) <= before


def test_an_interrupted_run_leaves_a_video_that_plays(av, film, tmp_path):
    def stop_at_the_third(prediction):
        if prediction.source.endswith("frame 3"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(MASK, film(list(map(grey, LEVELS))), output=tmp_path / "out.mp4", each=stop_at_the_third)
    assert len(played(av, tmp_path / "out.mp4")) == 2


def test_a_terminal_shows_a_progress_bar_in_place_of_the_answers(film, tmp_path, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    arguments = "run", save(tmp_path / "m", MASK), film(list(map(grey, LEVELS))), "-o", tmp_path / "out.mp4"
    assert "frames" not in (piped := cli(*arguments)).err
    assert "frame 3:" in piped.out
    monkeypatch.setattr(io, "StringIO", Terminal)
    monkeypatch.setenv("TERM", "xterm")
    printed = cli(*arguments)
    assert (printed.out, "3/3" in printed.err) == ("", True)


def test_a_bad_video_is_named_and_an_earlier_result_is_kept(film, tmp_path):
    whole, kept = film(list(map(grey, LEVELS))).read_bytes(), save(tmp_path / "out.mp4", "earlier")
    for content in (whole[: len(whole) // 2], b"", b"ffconcat version 1.0\nfile clip.mp4\n"):
        with pytest.raises(ValueError, match=r"bad\.mp4: the video cannot be read"):
            run(MASK, save(tmp_path / "bad.mp4", content), output=kept)
    assert (tmp_path / "out.mp4").read_text() == "earlier"


def test_a_video_that_was_cut_short_is_warned_of(av, film, tmp_path):
    clip = film(list(map(grey, LEVELS)), movflags="faststart")
    with av.open(str(clip)) as container:
        last = [packet.pos for packet in container.demux() if packet.size][-1]
    result = run(PIXELS, save(tmp_path / "cut.mp4", clip.read_bytes()[:last]))
    assert "should last 0.30 s, and lasts only 0.20 s" in result.warnings[0]


def test_a_video_that_was_trimmed_without_loss_is_not_warned_of(film, tmp_path):
    """Such a trim only shortens the edit list, so the file still has all its frames."""
    content = bytearray(film([grey(level) for level in range(0, 250, 5)], "clip.mp4").read_bytes())
    for box, offset in ((b"mvhd", 20), (b"tkhd", 24), (b"elst", 12)):
        at = content.rindex(box) + offset
        content[at : at + 4] = (int.from_bytes(content[at : at + 4]) // 5).to_bytes(4)
    result = run(PIXELS, save(tmp_path / "trimmed.mp4", bytes(content)))
    assert (len(result.predictions), result.warnings) == (10, [])


@pytest.mark.parametrize("name", ["clip.mkv", "clip.flv"])
def test_a_video_that_states_only_its_duration_is_warned_of_if_it_ends_sooner(av, film, name):
    clip = film([grey(level) for level in range(0, 200, 10)], name)
    assert run(PIXELS, clip).warnings == []
    with av.open(str(clip)) as container:
        middle = [packet.pos for packet in container.demux()][10]
    clip.write_bytes(clip.read_bytes()[:middle])
    assert "ends early. It should last 2.00 s, and lasts only 1.00 s" in run(PIXELS, clip).warnings[0]


def test_without_pyav_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(RuntimeError, match="the `video` extra"):
        run(PIXELS, save(tmp_path / "clip.mp4", b""))
    with pytest.raises(RuntimeError, match="the `video` extra"):
        run(MASK, STAR, output=tmp_path / "out.mp4")
