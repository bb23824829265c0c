"""A check on a guess at pixel scaling: whether other presets would give a classifier another answer."""

from collections.abc import Callable

import numpy as np

from ...schema import Array
from ..session import Port, Session
from ..settings import Preset
from .pictures import layout_of
from .scaling import PRESETS, guessed_preset


def warn_if_presets_differ(
    session: Session, port: Port, values: Array, usual: Preset | None, top_class: Callable[[Array], tuple[int, str]]
) -> None:
    """`values` are a picture as it goes in. `top_class` runs the model on others, for a number and its description."""
    layout = layout_of(port)
    guess = layout and guessed_preset(session, port, layout, usual)
    if not layout or not guess:
        return
    axis = -3 if "CHW" in layout.order else -1
    pixels = PRESETS[guess].undo(np.moveaxis(values, axis, -1))
    answers = {
        name: top_class(np.moveaxis(scaling.apply(pixels), -1, axis).astype(values.dtype))
        for name, scaling in PRESETS.items()
        if scaling.fits(layout.channels)
    }
    if len({number for number, _ in answers.values()}) > 1:
        listed = "; ".join(f"{name}: {text}" for name, (_, text) in answers.items())
        session.notes.warn(f"the top class depends on --preset, and {guess} is only a guess ({listed})")
