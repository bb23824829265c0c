"""Models that make a picture, as for super-resolution or a style, or a map of depth."""

import re
from collections.abc import Sequence

import numpy as np
from PIL import Image

from ...schema import Array
from ..inputs.pictures import View
from ..inputs.scaling import PRESETS, Scaling, choose_scaling
from ..settings import Preset
from .answers import Picture
from .maps import MapTask, on_picture
from .task import rounded

_BOUNDED: dict[str, Preset] = {"LOGISTIC": "unit", "TANH": "signed"}
_OVERSHOOT, _MOST_OUTSIDE = 26, 0.2  # a sound network goes a few levels beyond black or white, at some of its pixels
_FEWEST_LEVELS = 64  # that a picture spans, if its range is to be told from its values
_SOUNDS_LIKE_DEPTH = re.compile(r"depth(?!wise|_?to_?space)|disparity|midas", re.IGNORECASE)


class Pictures(MapTask):
    name = "picture"
    has_classes = False

    @property
    def preset(self) -> Preset:
        return _BOUNDED.get(self.last_op, "unit") if self.outputs else "unit"

    def is_possible(self) -> bool:
        return self.map_shape is not None and self.map_shape[2] in (1, 3)

    def is_likely(self) -> bool:
        shape, layout = self.map_shape, self.layout
        if not shape or not layout or shape[2] != layout.channels or not self.is_possible():
            return False
        if self.last_op in ("ARG_MAX", "SOFTMAX") or self.outputs[0].metadata.label_file:
            return False
        is_enlarged = shape[0] >= 2 * layout.height > 0 or self.last_op == "DEPTH_TO_SPACE"
        is_colour = shape[2] == 3 and (self.outputs[0].metadata.is_rgb or self.last_op in _BOUNDED)
        return not self.labels and (is_enlarged or is_colour)

    def decode(self, values: Sequence[Array], view: View | None) -> list[Picture]:
        self._pixels(values)  # for its notes
        return [_described("picture", self._map(values))]

    def draw(self, values: Sequence[Array], view: View) -> Image.Image:
        return self.draw_alone(values)

    def draw_alone(self, values: Sequence[Array]) -> Image.Image:
        pixels = np.rint(self._pixels(values).clip(0, 255)).astype(np.uint8)
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)

    def _map(self, values: Sequence[Array]) -> Array:
        if (made := self.first_map(values, "a colour")).shape[2] not in (1, 3):
            raise self.misfit("a first output with one or three channels")
        return made

    def _pixels(self, values: Sequence[Array]) -> Array:
        made, notes = np.nan_to_num(self._map(values).astype(np.float32)).clip(-1e9, 1e9), self.session.notes
        guesses = [(PRESETS[name], "a guess, from its values") for name in ("unit", "raw")]
        options = [self._expected_scaling(made.shape[2]), *guesses]
        fitting = [(scaling, why) for scaling, why in options if _is_in_range(scaling.undo(made))]
        scaling, origin = next(
            (option for option in fitting if np.ptp(option[0].undo(made)) >= _FEWEST_LEVELS), options[0]
        )
        black, white = scaling.span()
        notes.assume(f"the output is a picture, from {black:zg} for black to {white:zg} for white ({origin})")
        if not _is_in_range(scaling.undo(made)):
            untried = (
                name for name in ("raw", "unit", "signed") if not np.allclose(PRESETS[name].span(), (black, white))
            )
            others = " or ".join(f"--preset {name}" for name in untried)
            notes.warn(f"the output is out of that range, so the input's scaling may be wrong. Try {others}.")
        return scaling.undo(made)

    def _expected_scaling(self, channels: int) -> tuple[Scaling, str]:
        port = self.outputs[0]
        if bounded := _BOUNDED.get(self.last_op):
            return PRESETS[bounded], f"as it ends in {self.last_op}"
        if port.tensor.type == "uint8" and not port.quantization:
            return PRESETS["raw"], "from its type"
        stated = Scaling(port.metadata.mean, port.metadata.std)  # which makes pixels of the output
        if stated.fits(channels) and not self.settings.has_scaling:
            return stated.inverse(), "from the model's metadata"
        if self.picture_input and self.layout and self.layout.channels == channels:
            return choose_scaling(self.session, self.picture_input, self.layout, self.preset)[0], "as for the input"
        return PRESETS["unit"], "a guess"


class Depth(MapTask):
    name, exported_as = "depth", "depth"
    has_classes = False

    @property
    def preset(self) -> Preset:
        return "imagenet" if self.layout and self.layout.channels == 3 else "unit"

    def is_possible(self) -> bool:
        return self.map_shape is not None and self.map_shape[2] == 1

    def is_likely(self) -> bool:
        if not self.is_possible() or self.last_op == "ARG_MAX":
            return False
        [port] = self.outputs
        names = (port.name, port.tensor.name, port.metadata.name, port.metadata.description, self.session.metadata.name)
        return any(map(_SOUNDS_LIKE_DEPTH.search, names))

    def decode(self, values: Sequence[Array], view: View | None) -> list[Picture]:
        return [_described("depth map", self._map(values))]

    def draw(self, values: Sequence[Array], view: View) -> Image.Image:
        return _grey(on_picture(self._levels(values), view))

    def draw_alone(self, values: Sequence[Array]) -> Image.Image:
        return _grey(self._levels(values))

    def _map(self, values: Sequence[Array]) -> Array:
        if (depths := self.first_map(values, "a depth")).shape[2] != 1:
            raise self.misfit("a first output with one channel")
        return depths

    def _levels(self, values: Sequence[Array]) -> Array:
        """Black for the least value, and white for the largest. Models differ in which of them is nearer."""
        depths = self._map(values)[..., 0].astype(float)
        found = _described("depth map", depths)
        return np.asarray(np.nan_to_num(255 * (depths - found.min) / (found.max - found.min or 1)).clip(0, 255))


def _is_in_range(pixels: Array) -> bool:
    return bool(((pixels < -_OVERSHOOT) | (pixels > 255 + _OVERSHOOT)).mean() <= _MOST_OUTSIDE)


def _grey(levels: Array) -> Image.Image:
    return Image.fromarray(np.rint(levels.clip(0)).astype(np.uint8))


def _described(label: str, made: Array) -> Picture:
    finite = made[np.isfinite(made)] if np.isfinite(made).any() else np.zeros(1)
    return Picture(label, made.shape[1], made.shape[0], rounded(float(finite.min())), rounded(float(finite.max())))
