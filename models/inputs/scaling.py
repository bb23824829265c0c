"""From pixels of 0 to 255 to the numbers that a model was trained on."""

from dataclasses import dataclass

import numpy as np

from ...kernels.arithmetic.quantization import integer_range
from ...schema import Array
from ..session import Port, Session, real_values
from ..settings import Preset
from .pictures import Layout


@dataclass(frozen=True)
class Scaling:
    """(pixel - mean) / std, with one value or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    is_bgr: bool = False

    def __str__(self) -> str:
        mean, std = (",".join(f"{value:zg}" for value in values) for values in (self.mean, self.std))
        return f"mean {mean}, std {std}" + (", in BGR order" if self.is_bgr else "")

    def fits(self, channels: int) -> bool:
        is_sound = np.isfinite([*self.mean, *self.std]).all() and all(self.std)
        return bool(is_sound) and {len(self.mean), len(self.std)} <= {1, channels}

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


def choose_scaling(session: Session, port: Port, layout: Layout, usual: Preset | None) -> tuple[Scaling, str]:
    """The scaling, and where it came from. `usual` is what models of this task are trained with, if that is known."""
    if known := _known_scaling(session, port, layout):
        return known
    guess = _guess(layout, usual)
    return PRESETS[guess], f"a guess: preset {guess}; if the answer looks wrong, try another --preset"


def guessed_preset(session: Session, port: Port, layout: Layout, usual: Preset | None) -> Preset | None:
    """None where the scaling is not a guess."""
    return None if _known_scaling(session, port, layout) else _guess(layout, usual)


def _guess(layout: Layout, usual: Preset | None) -> Preset:
    return usual or ("unit" if layout.channels != 3 else "imagenet" if "CHW" in layout.order else "signed")


def _known_scaling(session: Session, port: Port, layout: Layout) -> tuple[Scaling, str] | None:
    settings = session.settings
    if settings.has_scaling:
        given = Scaling(_numbers(settings.mean, 0), _numbers(settings.std, 1))
        scaling = PRESETS[settings.preset] if settings.preset else given
        if not scaling.fits(layout.channels):
            raise ValueError(
                f"{scaling} does not suit input {port}: give one value or {layout.channels}, and no std of zero"
            )
        return scaling, f"preset {settings.preset}" if settings.preset else "as given"
    stated = PRESETS["unit"] if session.export else Scaling(port.metadata.mean, port.metadata.std)
    if port.quantization:
        return _for_quantized(port, layout, stated)
    if port.tensor.dtype.kind in "iu":
        return Scaling((128 * (port.tensor.type == "int8"),), (1,)), "from the input's type"
    if stated.fits(layout.channels):
        return stated, "from the model's metadata"
    if _scales_pixels_itself(session, port):
        return PRESETS["raw"], "as the model scales them itself"
    return None


def _numbers(given: object, default: float) -> tuple[float, ...]:
    return tuple(np.array(default if given is None else given, float).ravel().tolist())


def _for_quantized(port: Port, layout: Layout, stated: Scaling) -> tuple[Scaling, str]:
    """Calibration left the range of the training data in the input's quantization."""
    assert port.quantization
    scale, zero_point = float(port.quantization.scales[0]), int(port.quantization.zero_points[0])
    low, high = (scale * (end - zero_point) for end in integer_range(port.tensor.type))
    whole_range = Scaling((-255 * low / (high - low),), (255 / (high - low),))

    def gap(scaling: Scaling) -> float:
        return float(np.abs(scaling.span() - (low, high)).max() / (high - low))

    # Within a step or two of the whole range, rounding would only disturb pixels that can go in unchanged. Far beyond
    # it, the metadata speaks of the stored integers, and not of the numbers they stand for.
    if stated.fits(layout.channels) and gap(stated) < 1:
        is_whole_range = gap(stated) < 2 / 255 and len({*stated.mean}) == len({*stated.std}) == 1
        if not is_whole_range:
            return stated, "from the model's metadata"
    for name in ("imagenet", "caffe"):
        if layout.channels == 3 and gap(PRESETS[name]) < 0.01:
            return PRESETS[name], f"preset {name}, from the input's quantization"
    return whole_range, "from the input's quantization"


def _scales_pixels_itself(session: Session, port: Port) -> bool:
    """Keras applications often start by dividing by 255, or by taking away a mean near 127."""
    first = next((node for node in session.executor.nodes if port.tensor in node.inputs), None)
    if first is None or first.op not in ("MUL", "DIV", "ADD", "SUB"):
        return False
    widened = [
        node.input(0) for node in session.executor.nodes if node.op == "DEQUANTIZE" and node.output in first.inputs
    ]
    constants = [tensor for tensor in (*first.inputs, *widened) if tensor.is_constant and tensor.size]
    sizes = [np.abs(real_values(tensor, tensor.array)).max() for tensor in constants]
    return any(size < 1 / 50 if first.op == "MUL" else size > 50 for size in sizes)
