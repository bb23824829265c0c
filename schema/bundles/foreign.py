"""Says what a file is, when it is not a .tflite model, and what to do about it."""

import re
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

_FROM_TENSORFLOW = "Convert it with tf.lite.TFLiteConverter."
_KERAS = f"this is a Keras model, not a .tflite model. {_FROM_TENSORFLOW}"
_SAVED_MODEL = f"this is a TensorFlow SavedModel, not a .tflite model. {_FROM_TENSORFLOW}"
_PYTORCH = "this is a PyTorch file, not a .tflite model. Convert the model with ai-edge-torch."
_HUGGING_FACE = (
    "this is a Hugging Face model, not a .tflite model. Convert it with litert-torch; for a language model, that is "
    "`litert-torch export_hf`."
)
_DATA = "not a model. Give the .tflite file as the model, and this as its input."
_MOST_LISTED = 20

_BY_FIRST_BYTES = {
    rb"\Z": "the file is empty. Download or convert the model again.",
    rb"version https://git-lfs": "this is a Git LFS pointer, not the model itself. Fetch it with `git lfs pull`.",
    rb"(?i:(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|meta|script|\?xml))": (
        "this is a saved web page (HTML), not a model. Download the file through the page's raw or download link."
    ),
    rb"\x89HDF\r\n": _KERAS,
    rb"\x80[\x02-\x05].{0,12}\x6c\xfc\x9c\x46|\x80[\x02-\x05].*torch|.{4}ET\d\d": _PYTORCH,
    rb"\x80[\x02-\x05]": "this is a Python pickle, perhaps from PyTorch, not a .tflite model. Convert the model first.",
    rb"\x08\x01\x12.{1,5}\x0a": _SAVED_MODEL,
    rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]": (
        "this is an ONNX model, not a .tflite model. Run it with onnxruntime, or convert it with onnx2tf."
    ),
    rb"\x0a.*Placeholder": f"this is a frozen TensorFlow graph, not a .tflite model. {_FROM_TENSORFLOW}",
    rb'.{4}\0{4}\{"': "this is a safetensors file, which holds weights and no graph. Convert the model to .tflite.",
    rb"GGUF": "this is a GGUF model, not a .tflite model. Run it with llama.cpp.",
    rb"\x89PNG|\xff\xd8\xff|GIF8|BM.{4}\0{4}|RIFF.{4}WEBP": f"this is an image, {_DATA}",
    rb"RIFF.{4}WAVE|fLaC|OggS|ID3": f"this is audio, {_DATA}",
    rb"\x93NUMPY": f"this is a NumPy array, {_DATA}",
    rb"BZh\d|\xfd7zXZ|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd": "this is an archive. Unpack the .tflite model from it.",
    rb"[\t\n\r\x20-\x7e]{8,}\Z": "this is a text file, not a .tflite model. Check the path, or download it again.",
    rb".{1,7}\Z": "the file is cut short: it has under 8 bytes. Download or convert the model again.",
}
_BY_SUFFIX = {".keras": _KERAS, ".h5": _KERAS, ".pt": _PYTORCH, ".pth": _PYTORCH, ".pb": _SAVED_MODEL}
_BY_MEMBER = {
    "model.weights.h5": _KERAS,
    "saved_model.pb": _SAVED_MODEL,
    "data.pkl": _PYTORCH,
    "model.pt": _PYTORCH,
    "model.safetensors": _HUGGING_FACE,
    "model.safetensors.index.json": _HUGGING_FACE,
}


def describe_file(content: memoryview, name: str) -> str:
    head = bytes(content[:4096])
    found = (what for pattern, what in _BY_FIRST_BYTES.items() if re.match(pattern, head, re.DOTALL))
    unknown = (
        "this is not a .tflite model: it lacks the TFL3 identifier. Check the path, or convert the model to .tflite."
    )
    return next(found, _BY_SUFFIX.get(Path(name).suffix.lower(), unknown))


def describe_bundle(names: Sequence[str]) -> str:
    """Describes an archive that holds no model."""
    known = (_BY_MEMBER.get(name.rpartition("/")[2]) for name in names)
    return next(filter(None, known), f"this archive holds no .tflite model; it has {listed(names) or 'nothing'}.")


def describe_folder(folder: Path) -> str:
    paths = chain(folder.glob("*.tflite"), folder.glob("*.litertlm"))
    if models := sorted(path.name for path in islice(paths, _MOST_LISTED + 1)):
        return f"this is a folder. Give the path of one model in it: {listed(models)}."
    known = (what for name, what in _BY_MEMBER.items() if (folder / name).exists())
    return next(known, "this is a folder, with no .tflite file in it. Give the path of the model itself.")


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:_MOST_LISTED])) + (", ..." if len(names) > _MOST_LISTED else "")
