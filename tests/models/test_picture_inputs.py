import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from featherlite.commands import run
from featherlite.models.settings import MissingOptionError
from support.builder import GraphBuilder, spec
from support.commands import mirror, save

ORANGE = (255, 102, 0)
IMAGENET_ORANGE = [(1 - 0.485) / 0.229, (0.4 - 0.456) / 0.224, (0 - 0.406) / 0.225]


def fed(model, path, **settings):
    return run(model, path, **settings).predictions[0].outputs["y"]


@pytest.fixture
def orange(tmp_path):
    return save(tmp_path / "orange.png", Image.new("RGB", (10, 6), ORANGE))


@pytest.mark.parametrize(
    ("name", "picture", "colour"),
    [
        ("grey.png", Image.new("L", (4, 4), 77), (77, 77, 77)),
        ("bits.bmp", Image.new("1", (4, 4), 1), (255, 255, 255)),
        ("opaque.png", Image.new("RGBA", (4, 4), (*ORANGE, 255)), ORANGE),
        ("clear.png", Image.new("RGBA", (4, 4), (9, 9, 9, 0)), (255, 255, 255)),
        ("palette.gif", Image.new("RGB", (4, 4), ORANGE).quantize(), ORANGE),
        ("print.tif", Image.new("CMYK", (4, 4), (0, 153, 255, 0)), ORANGE),
        ("deep.png", Image.new("I;16", (4, 4), 77 * 257), (77, 77, 77)),
        ("float.tif", Image.new("F", (4, 4), 0.4), (102, 102, 102)),
        ("LOUD.PNG", Image.new("RGB", (4, 4), ORANGE), ORANGE),
    ],
)
def test_every_kind_of_picture_becomes_rgb(tmp_path, name, picture, colour):
    assert (fed(mirror((1, 2, 2, 3), "uint8"), save(tmp_path / name, picture)) == colour).all()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP"])
def test_a_picture_needs_no_suffix(tmp_path, format):
    Image.new("RGB", (4, 4), ORANGE).save(tmp_path / "download", format)
    np.testing.assert_allclose(fed(mirror((1, 2, 2, 3), "uint8"), tmp_path / "download")[0, 0, 0], ORANGE, atol=3)


def deep_colour_png(level):
    """One pixel. Pillow cannot write 16-bit colour."""
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(b"\0" + level.to_bytes(2) * 3),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)


@pytest.mark.parametrize(
    ("name", "picture"),
    [
        ("a.png", Image.new("I;16", (4, 4), 1638)),
        ("a.png", deep_colour_png(1638)),
        ("a.tif", Image.new("F", (4, 4), 1638)),
    ],
    ids=range(3),
)
def test_a_deep_picture_that_does_not_fill_its_range_needs_its_white_level(tmp_path, name, picture):
    model, path = mirror((1, 2, 2, 3), "uint8"), save(tmp_path / name, picture)
    with pytest.raises(MissingOptionError, match="If it has 12 bits, add --white-level 4095"):
        run(model, path)
    assert (fed(model, path, white_level=4095) == 102).all()
    assert (fed(model, path, white_level=65535) == 6).all()


def test_a_deep_picture_that_fills_its_range_needs_nothing_and_one_below_zero_is_refused(tmp_path):
    model = mirror((1, 2, 2, 3), "uint8")
    assert (fed(model, save(tmp_path / "a.png", deep_colour_png(156 * 257))) == 156).all()
    with pytest.raises(ValueError, match="values down to -1000"):
        run(model, save(tmp_path / "a.tif", Image.new("I", (4, 4), -1000)))


@pytest.mark.parametrize("resize", ["stretch", "crop", "letterbox"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_jpeg_is_decoded_small_and_gives_what_its_full_picture_would(
    tmp_path, monkeypatch, resize, orientation
):
    ramp, exif = np.add.outer(np.arange(400) / 4, np.arange(601) / 4).astype(np.uint8), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(ramp).save(tmp_path / "a.jpg", exif=exif, quality=95)
    model, upright = mirror((1, 16, 16, 3), "uint8"), np.rot90(ramp, -1) if orientation == 6 else ramp
    wanted = fed(model, save(tmp_path / "a.png", Image.fromarray(upright)), resize=resize)
    decoded, load = [], JpegImageFile.load
    monkeypatch.setattr(JpegImageFile, "load", lambda picture: decoded.append(max(picture.size)) or load(picture))
    np.testing.assert_allclose(fed(model, tmp_path / "a.jpg", resize=resize), wanted, atol=2)
    assert set(decoded) == {76}


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.filterwarnings("error")
def test_a_picture_beyond_pillows_warning_size_runs_quietly(tmp_path, monkeypatch, name):
    path = save(tmp_path / name, Image.new("L", (40, 40), 77))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert (fed(mirror((1, 2, 2, 3), "uint8"), path) == 77).all()


def test_a_phone_photo_is_turned_upright(tmp_path):
    upright = np.zeros((16, 8, 3), np.uint8)
    upright[:8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "phone.jpg", exif=exif)
    np.testing.assert_allclose(fed(mirror((1, 16, 8, 3), "uint8"), tmp_path / "phone.jpg")[0], upright, atol=3)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((1, 5, 6, 3), (0, 1, 2)), ((1, 3, 5, 6), (2, 0, 1)), ((5, 6, 3), (0, 1, 2)), ((3, 5, 6), (2, 0, 1))],
)
def test_the_layout_is_inferred(tmp_path, shape, axes):
    pixels = np.arange(90, dtype=np.uint8).reshape(5, 6, 3)
    path = save(tmp_path / "a.png", Image.fromarray(pixels))
    assert (fed(mirror(shape, "uint8"), path) == pixels.transpose(axes).reshape(shape)).all()


@pytest.mark.parametrize("shape", [(1, 8, 8), (1, 8, 8, 1), (1, 64), (8, 8)])
def test_one_channel_gets_grey(orange, shape):
    assert (fed(mirror(shape, "uint8"), orange) == np.full(shape, 136)).all()


@pytest.mark.parametrize(
    ("settings", "metadata", "colour", "origin"),
    [
        ({"preset": "signed"}, {}, [1, -0.2, -1], "preset signed"),
        ({"preset": "unit"}, {}, [1, 0.4, 0], "preset unit"),
        ({"preset": "imagenet"}, {}, IMAGENET_ORANGE, "preset imagenet"),
        ({"preset": "caffe"}, {}, [-103.939, 102 - 116.779, 255 - 123.68], "BGR"),
        ({}, {"mean": (2,), "std": (1, 2, 4)}, [253, 50, -0.5], "metadata"),
        ({"mean": [55, 2, 0], "std": [100]}, {"mean": (2,), "std": (4,)}, [2, 1, 0], "--mean and --std"),
    ],
)
def test_float_pixels_are_scaled_and_the_choice_is_told(orange, settings, metadata, colour, origin):
    result = run(mirror((1, 2, 2, 3), **metadata), orange, **settings)
    np.testing.assert_allclose(result.predictions[0].outputs["y"][0, 0, 0], colour, atol=1e-5)
    assert any(origin in note for note in result.assumed)


@pytest.mark.parametrize("metadata", [{}, {"mean": (127.5,), "std": (127.5,)}, {"mean": (0,), "std": (1,)}])
@pytest.mark.parametrize(("type", "zero_point"), [("uint8", 128), ("int8", 0)])
def test_pixels_go_unchanged_into_a_quantized_input_that_they_fill(orange, type, zero_point, metadata):
    real = fed(mirror((1, 2, 2, 3), type, (1 / 128, zero_point), **metadata), orange)
    assert (real * 128 + 128 == ORANGE).all()


def test_the_symmetric_range_of_an_int16_input_does_not_tell_the_scaling(orange):
    with pytest.raises(MissingOptionError, match="--preset unit"):
        run(mirror((1, 2, 2, 3), "int16", (1 / 32767, 0)), orange)
    stated = mirror((1, 2, 2, 3), "int16", (1 / 32767, 0), mean=(0,), std=(255,))
    np.testing.assert_allclose(fed(stated, orange)[0, 0, 0], [1, 0.4, 0], atol=1e-4)


def test_imagenet_scaling_is_recognized_from_the_quantization(orange):
    real = fed(mirror((1, 3, 5, 5), "int8", (0.01866, -14)), orange)
    np.testing.assert_allclose(real[0, :, 0, 0], IMAGENET_ORANGE, atol=0.01)


def test_a_model_that_scales_pixels_itself_gets_them_raw(orange):
    net = GraphBuilder()
    scaled = net.op(
        "MUL", spec("float32", 1, 2, 2, 3, name="x"), np.float32(1 / 255), out=spec("float32", 1, 2, 2, 3, name="y")
    )
    np.testing.assert_allclose(fed(net.to_bytes(scaled), orange)[0, 0, 0], [1, 0.4, 0], atol=1e-6)


def test_a_scaling_beyond_the_quantized_range_is_warned_of(orange):
    assert "clipped" in run(mirror((1, 2, 2, 3), "int8", (1 / 255, -128)), orange, preset="raw").warnings[0]


def test_resizing_crops_or_pads(tmp_path):
    pixels = np.zeros((4, 8, 3), np.uint8)
    pixels[:, 2:6] = 200
    path = save(tmp_path / "wide.png", Image.fromarray(pixels))
    assert (fed(mirror((1, 4, 4, 3), "uint8"), path, resize="crop") == 200).all()
    assert (
        fed(mirror((1, 8, 8, 3), "uint8"), path, resize="letterbox")[0, :, 3, 0].tolist()
        == [114] * 2 + [200] * 4 + [114] * 2
    )


def test_free_sides_follow_the_picture_or_the_option(tmp_path):
    path, model = save(tmp_path / "a.png", Image.new("RGB", (100, 60))), mirror((-1, -1, -1, 3), "uint8")
    assert fed(model, path).shape == (1, 60, 100, 3)
    assert fed(model, path, shape=(20, 30)).shape == (1, 20, 30, 3)


def test_a_fixed_batch_is_filled_with_copies_and_answered_once(orange):
    [prediction] = run(mirror((4, 2, 2, 3), "uint8"), orange).predictions
    assert prediction.outputs["y"].shape == (1, 2, 2, 3)


def test_refusals_name_the_file_and_the_cause(tmp_path, orange):
    model = mirror((1, 2, 2, 3), mean=(0,), std=(1,))
    with pytest.raises(ValueError, match=r"page\.jpg: it is not a picture"):
        run(model, save(tmp_path / "page.jpg", "<html>"))
    with pytest.raises(ValueError, match=r"cut\.png: the picture cannot be read"):
        run(model, save(tmp_path / "cut.png", (tmp_path / "orange.png").read_bytes()[:50]))
    with pytest.raises(ValueError, match=r"input 'x' \(float32\[1, 5\]\) does not have the shape"):
        run(mirror((1, 5)), orange)
    for wrong in ({"std": [0]}, {"mean": [1, 2]}):
        with pytest.raises(ValueError, match="one value or 3, and no std of zero"):
            run(model, orange, **wrong)


def test_free_sides_become_multiples_of_32_if_the_model_refuses_the_pictures_own(tmp_path):
    net, free = GraphBuilder(), spec("uint8", 1, -1, -1, 3)
    blocks = net.op("SPACE_TO_DEPTH", free, out=spec("uint8", 1, -1, -1, 192), block_size=8)
    model = net.to_bytes(net.op("DEPTH_TO_SPACE", blocks, out=spec("uint8", 1, -1, -1, 3, name="y"), block_size=8))
    paths = [save(tmp_path / f"{k}.png", Image.new("RGB", size)) for k, size in enumerate([(100, 60), (104, 56)])]
    assert [each.outputs["y"].shape for each in run(model, *paths).predictions] == [(1, 64, 96, 3), (1, 56, 104, 3)]
