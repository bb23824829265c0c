"""From pixels of 0 to 255 to the numbers that a model was trained on."""

from typing import NamedTuple

import numpy as np

from ...kernels.arithmetic.quantization import integer_range
from ...schema import Array
from ..session import Port, Session
from ..settings import Fact, Preset

_KEEPS_PIXELS = ("CAST", "TRANSPOSE", "RESHAPE", "EXPAND_DIMS")


class Scaling(NamedTuple):
    """(pixel - mean) / std, with one value or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    is_bgr: bool = False

    def __str__(self) -> str:
        mean, std = (",".join(f"{value:zg}" for value in values) for values in (self.mean, self.std))
        return f"mean {mean}, std {std}" + (", in BGR order" if self.is_bgr else "")

    def fits(self, channels: int) -> bool:
        is_valid = np.isfinite([*self.mean, *self.std]).all() and all(self.std)
        return bool(is_valid) and {len(self.mean), len(self.std)} <= {1, channels}

    def apply(self, pixels: Array) -> Array:
        ordered = pixels[..., ::-1] if self.is_bgr else pixels
        return np.asarray((ordered - np.array(self.mean, np.float32)) / np.array(self.std, np.float32), np.float32)

    def undo(self, values: Array) -> Array:
        pixels: Array = values * np.array(self.std, np.float32) + np.array(self.mean, np.float32)
        return pixels[..., ::-1] if self.is_bgr else pixels

    def inverse(self) -> "Scaling":
        mean, std = np.broadcast_arrays(self.mean, self.std)
        return Scaling(tuple((-mean / std).tolist()), tuple((1 / std).tolist()))

    def span(self) -> Array:
        """The lowest and highest results."""
        ends = self.apply(np.array([[0], [255]], np.float32))
        return np.array([ends.min(), ends.max()])


PRESETS: dict[Preset, Scaling] = {
    "raw": Scaling((0,), (1,)),
    "unit": Scaling((0,), (255,)),
    "signed": Scaling((127.5,), (127.5,)),
    "imagenet": Scaling((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "caffe": Scaling((103.939, 116.779, 123.68), (1,), is_bgr=True),
}


def presets_for(channels: int) -> list[Preset]:
    return [name for name, scaling in PRESETS.items() if scaling.fits(channels)]


def find_scaling(session: Session, port: Port, channels: int, of_family: Preset | None) -> Fact[Scaling] | None:
    """None if nothing says. `of_family` is the scaling that all models of this one's family are trained with."""
    settings = session.settings
    if settings.preset:
        return Fact(PRESETS[settings.preset], "flag", f"--preset {settings.preset}")
    if settings.has_scaling:
        return Fact(Scaling(_numbers(settings.mean, 0), _numbers(settings.std, 1)), "flag", "--mean and --std")
    stated = PRESETS["unit"] if session.export else Scaling(port.metadata.mean, port.metadata.std)
    # The range of an int16 input is always symmetric, so it cannot tell pixels of 0 to 1 from pixels of -1 to 1.
    if port.quantization and port.tensor.type != "int16":
        return _for_quantized(port, channels, stated)
    if port.tensor.dtype.kind in "iu" and not port.quantization:
        return Fact(Scaling((128 * (port.tensor.type == "int8"),), (1,)), "graph", "from the input's type")
    if stated.fits(channels):
        return Fact(stated, "metadata", "from the model's metadata")
    if _scales_pixels_itself(session, port):
        return Fact(PRESETS["raw"], "graph", "the model scales them itself")
    return of_family and Fact(PRESETS[of_family], "graph", f"preset {of_family}, as for all models of its kind")


def _numbers(given: object, default: float) -> tuple[float, ...]:
    return tuple(np.array(default if given is None else given, float).ravel().tolist())


def _for_quantized(port: Port, channels: int, stated: Scaling) -> Fact[Scaling]:
    """When the model was quantized, the range of its training data became the range of this input."""
    assert port.quantization
    scale, zero_point = float(port.quantization.scales[0]), int(port.quantization.zero_points[0])
    low, high = (scale * (end - zero_point) for end in integer_range(port.tensor.type))

    def gap(scaling: Scaling) -> float:
        return float(np.abs(scaling.span() - (low, high)).max() / (high - low))

    # If the metadata is within two steps of the whole range, the pixels go in unchanged, which avoids rounding them.
    # If it is far outside the range, it describes the stored integers, and not the real numbers that they stand for.
    is_uniform = len({*stated.mean}) == len({*stated.std}) == 1
    if stated.fits(channels) and (2 / 255 if is_uniform else 0) <= gap(stated) < 1:
        return Fact(stated, "metadata", "from the model's metadata")
    for name in ("imagenet", "caffe"):
        if channels == 3 and gap(PRESETS[name]) < 0.01:
            return Fact(PRESETS[name], "quantization", f"preset {name}, from the input's quantization")
    whole_range = Scaling((-255 * low / (high - low),), (255 / (high - low),))
    return Fact(whole_range, "quantization", "from the input's quantization")


def _scales_pixels_itself(session: Session, port: Port) -> bool:
    """Keras applications often start by dividing by 255, or by subtracting a mean near 127."""
    pixels = session.unchanged(port, _KEEPS_PIXELS)[-1]
    node = next((node for node in session.executor.nodes if pixels in node.inputs), None)
    if node is None or node.op not in ("MUL", "DIV", "ADD", "SUB"):
        return False
    sizes = (np.abs(values).max() for values in session.constant_operands(node))
    return any(size < 1 / 50 if node.op == "MUL" else size > 50 for size in sizes)
