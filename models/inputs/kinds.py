"""Tells whether a file is a picture, a video, a sound or numbers: by its name, or else by its first bytes."""

import re
from typing import Literal

from ..files import File
from ..settings import Settings

Kind = Literal["picture", "video", "sound", "numbers"]
_SUFFIXES: dict[Kind, str] = {
    "picture": ".jpg .jpeg .jfif .png .apng .bmp .gif .webp .tif .tiff .avif .heic .ppm .pgm .pbm .pnm .tga .jp2 .ico",
    "video": ".mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .mts .m2ts .ts .wmv .flv .3gp .ogv .h264 .h265 .mjpeg .y4m",
    "sound": ".wav .wave .flac .ogg .oga .opus .mp3 .m4a .aac .aif .aiff .au .caf .w64",
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_READABLE = {
    ".jpg": rb"\xff\xd8\xff[\xc0-\xef\xfe]\x00|\xff\xd8\xff\xdb|\xff\xd8\xff\xe1..(Exif|http)",
    ".png": rb"\x89PNG\r\n",
    ".gif": rb"GIF8[79]a",
    ".bmp": rb"BM....\0{4}....[\x0c\x28\x38\x6c\x7c]\0{3}",
    ".tif": rb"II\*\0\x08\0\0\0|MM\0\*",
    ".webp": rb"RIFF....WEBP",
    ".avif": rb"....ftypavi[fs]",
    ".heic": rb"....ftyp(hei[cx]|mif1)",
    ".wav": rb"RIFF....WAVE",
    ".flac": rb"fLaC",
    ".ogg": rb"OggS\0",
    ".mp3": rb"ID3[\x02-\x04]\0",
    ".m4a": rb"....ftypM4A",
    ".mp4": rb"....ftyp",
    ".mkv": rb"\x1a\x45\xdf\xa3",
    ".avi": rb"RIFF....AVI ",
    ".npy": rb"\x93NUMPY",
    ".npz": rb"PK\x03\x04.{26}[^\0/]{1,200}\.npy",
}
_SAVE_AN_ARRAY = "Save its values with numpy.save, or as CSV."
_UNREADABLE = {
    rb"PK\x03\x04": "a zip archive, such as a spreadsheet or a PyTorch file. " + _SAVE_AN_ARRAY,
    rb"\xd0\xcf\x11\xe0\xa1\xb1": "an Office file, such as an old spreadsheet. Save it as CSV.",
    rb"\x1f\x8b\x08[\0\x08]": "compressed with gzip. Unpack it first.",
    rb"\x80[\x04\x05]\x95|\x80[\x02\x03]cnumpy": "a Python pickle, and loading one runs code. " + _SAVE_AN_ARRAY,
    rb"\x89HDF\r\n": "an HDF5 file. " + _SAVE_AN_ARRAY,
    rb"MATLAB \d": "a MATLAB file. " + _SAVE_AN_ARRAY,
    rb"PAR1\x15": "a Parquet file. " + _SAVE_AN_ARRAY,
    rb"%PDF-": "a PDF. Save its pages as PNG.",
    rb"....TFL3": "a model, and not an input. Only the first argument is a model.",
    rb"\xff\xfe([\t\n\r -~]\0){6}|\xfe\xff(\0[\t\n\r -~]){6}": "UTF-16 text. Save it again as UTF-8.",
}


def kind_of(file: File, settings: Settings) -> Kind:
    if file.suffix in _KINDS:
        return _KINDS[file.suffix]
    if is_stated_raw(file, settings):
        return "numbers"
    return _KINDS.get(suffix_by_content(file.start()) or "", "numbers")


def is_stated_raw(file: File, settings: Settings) -> bool:
    """Such a file is read as raw values, whatever it looks like."""
    return file.suffix in (".bin", ".raw") and bool(settings.dtype)


def suffix_by_content(start: bytes) -> str | None:
    """The suffix that a file with these first bytes should have, if it is of a format that can be read."""
    return next((suffix for suffix, signature in _READABLE.items() if re.match(signature, start, re.DOTALL)), None)


def refuse_foreign(start: bytes) -> None:
    """Names a well-known format that cannot be read, so that it is not taken for raw values."""
    for signature, description in _UNREADABLE.items():
        if re.match(signature, start, re.DOTALL):
            raise ValueError(f"it is {description}")


def is_text(content: bytes) -> bool:
    """It is if it is valid UTF-8, and has no control characters."""
    return bool(content) and not re.search(r"[\0-\x08\x0e-\x1f\x7f\ufffd]", content.decode(errors="replace"))
