"""Fills a depthwise kernel's registers when the channels do not, by taking neighbouring pixels as more channels."""

import math
from dataclasses import replace

from ...ir.expr import walk, with_views
from ...ir.memory import View
from ...ir.operations import Convolve
from ...passes.few_channels import repeated, repeated_filter
from ..targets import Target

_MOST_CHANNELS = 512
_FEWEST_GROUPS = 2  # in a row


def in_pixel_groups(operation: Convolve, target: Target) -> tuple[Convolve, int]:
    """The operation with its output, filter and formula in groups, and the pixels in each. The source is unchanged."""
    (*leading, width, channels), source = operation.out.shape, operation.source
    lanes = target.lanes * (1 if source.type == "float32" else 2)
    choices = [
        pixels
        for pixels in range(1, lanes // math.gcd(lanes, channels) + 1)
        if width % pixels == 0 and pixels * channels <= _MOST_CHANNELS and width >= pixels * _FEWEST_GROUPS
    ]
    pixels = min(choices, key=lambda pixels: -(-pixels * channels // lanes) / pixels, default=1)
    if pixels == 1 or operation.window[1].stride != 1 or source.strides[2] != channels:
        return operation, 1
    shape = (*leading, width // pixels, pixels * channels)

    def grouped(view: View) -> View | None:
        if view.buffer.constant and view.strides == (0, 0, 0, 1):
            return repeated(view.restrided((channels,), (1,)), pixels).broadcast(shape)
        return view.reshaped(shape)

    views = {
        view: grouped(view) for view in (operation.out, *(p.value for p in walk(operation.expr) if p.op == "load"))
    }
    found = {view: new for view, new in views.items() if new is not None}
    if len(found) < len(views):
        return operation, 1
    formula, filter = with_views(operation.expr, found.__getitem__), repeated_filter(operation.filter, pixels)
    return replace(operation, out=found[operation.out], expr=formula, filter=filter), pixels
