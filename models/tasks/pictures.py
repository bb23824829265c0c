"""Models that make a picture, as for super-resolution or a style, or a map of depth."""

import re
from collections.abc import Sequence

import numpy as np

from ...schema import Array
from ..inputs.pictures import View
from ..inputs.scaling import PRESETS, Scaling, find_scaling
from ..settings import MissingOptionError, Preset
from .answers import Picture
from .maps import MapTask, on_picture
from .task import rounded

_BOUNDED: dict[str, Preset] = {"LOGISTIC": "unit", "TANH": "signed"}
_PLAIN_PRESETS: tuple[Preset, ...] = ("raw", "unit", "signed")
_OVERSHOOT, _MOST_OUTSIDE = 26, 0.2  # a good network goes a few levels beyond black or white, at some of its pixels
_NAMED_FOR_DEPTH = re.compile(r"depth(?!wise|_?to_?space)|disparity|midas", re.IGNORECASE)


class Pictures(MapTask):
    name = "picture"
    has_classes = False

    def is_possible(self) -> bool:
        return self.map_shape is not None and self.map_shape[2] in (1, 3) and not self.is_grid

    def is_evident(self) -> bool:
        shape, layout = self.map_shape, self.layout
        if not shape or not layout or shape[2] != layout.channels or not self.is_possible():
            return False
        if self.last_op in ("ARG_MAX", "SOFTMAX") or self.outputs[0].metadata.label_file:
            return False
        is_enlarged = self.stride <= 1 / 1.5 or self.last_op == "DEPTH_TO_SPACE"
        is_colour = shape[2] == 3 and (self.outputs[0].metadata.is_rgb or self.last_op in _BOUNDED)
        return not self.labels and (is_enlarged or is_colour)

    def decode(self, values: Sequence[Array], view: View | None) -> list[Picture]:
        made, notes = self.first_map(values, "a colour", (1, 3)), self.session.notes
        if found := self._scaling(made.shape[2]):
            (scaling, reason), (black, white) = found, found[0].span()
            notes.assume(f"the output is a picture, from {black:zg} for black to {white:zg} for white ({reason})")
            pixels = scaling.undo(made[:: 1 + len(made) // 256])
            if ((pixels < -_OVERSHOOT) | (pixels > 255 + _OVERSHOOT)).mean() > _MOST_OUTSIDE:
                others = (name for name in _PLAIN_PRESETS if not np.allclose(PRESETS[name].span(), (black, white)))
                notes.warn(
                    f"the output is out of that range. Try {' or '.join(f'--preset {name}' for name in others)}. "
                    "If the input's scaling is right, give the output's own with --output-preset."
                )
        return [_described("picture", made)]

    def made_picture(self, values: Sequence[Array], view: View | None) -> Array:
        made = np.nan_to_num(self.first_map(values, "a colour", (1, 3)).astype(np.float32)).clip(-1e9, 1e9)
        if (found := self._scaling(made.shape[2])) is None:
            raise MissingOptionError(
                f"the model does not say which values of its picture are black and white, and they run from "
                f"{made.min():.3g} to {made.max():.3g}. Add --output-preset raw, unit or signed."
            )
        pixels = np.rint(found[0].undo(made).clip(0, 255)).astype(np.uint8)
        return np.asarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)

    def _scaling(self, channels: int) -> tuple[Scaling, str] | None:
        """How the output's values are made from pixels, and how that is known."""
        port = self.outputs[0]
        if chosen := self.settings.output_preset:
            return PRESETS[chosen], f"--output-preset {chosen}"
        if bounded := _BOUNDED.get(self.last_op):
            return PRESETS[bounded], f"it ends in {self.last_op}"
        if port.tensor.type == "uint8" and not port.quantization:
            return PRESETS["raw"], "from its type"
        stated = Scaling(port.metadata.mean, port.metadata.std)  # for an output, this turns its values into pixels
        if stated.fits(channels) and not self.settings.has_scaling:
            return stated.inverse(), "from the model's metadata"
        given = self.picture_input and find_scaling(self.session, self.picture_input, channels, None)
        return (given.value, "as for the input") if given and given.value.fits(channels) else None


class Depth(MapTask):
    name, exported_as, evidence = "depth", "depth", ("metadata", "from the name of the model or its output")
    has_classes = False

    def is_possible(self) -> bool:
        return self.map_shape is not None and self.map_shape[2] == 1 and not self.is_grid

    def is_evident(self) -> bool:
        if not self.map_shape or self.map_shape[2] != 1 or self.last_op == "ARG_MAX":
            return False
        [port] = self.outputs
        names = (port.name, port.tensor.name, port.metadata.name, port.metadata.description, self.session.metadata.name)
        return any(map(_NAMED_FOR_DEPTH.search, names))

    def decode(self, values: Sequence[Array], view: View | None) -> list[Picture]:
        return [_described("depth map", self.first_map(values, "a depth", (1,)))]

    def made_picture(self, values: Sequence[Array], view: View | None) -> Array:
        """The least value is black, and the largest is white. Models differ in which of them is nearer."""
        depths = self.first_map(values, "a depth", (1,))[..., 0].astype(float)
        found = _described("depth map", depths)
        levels = np.nan_to_num(255 * (depths - found.min) / (found.max - found.min or 1)).clip(0, 255)
        return np.asarray(np.rint((on_picture(levels, view) if view else levels).clip(0)), np.uint8)


def _described(label: str, made: Array) -> Picture:
    finite = made[np.isfinite(made)] if np.isfinite(made).any() else np.zeros(1)
    return Picture(label, made.shape[1], made.shape[0], rounded(float(finite.min())), rounded(float(finite.max())))
