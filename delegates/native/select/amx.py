"""Decides which byte products go to AMX."""

from ...ir.operations import Convolve
from ..microkernels.amx_dense import stretch_steps
from ..microkernels.dense import Runs
from ..targets import Target

_FEWEST_STEPS_IN_STRETCH = 4  # an instruction takes as long for few steps as for many
_FEWEST_STEPS = 12  # in a sum, to repay its way through memory
_FEWEST_PIXELS = 6  # in a row
_FEWEST_PRODUCTS = 2**19  # to repay setting the registers up


def may_get_amx(operation: Convolve, target: Target) -> bool:
    """By its types alone. Blockwise sums would have to leave AMX to be scaled, after every instruction or two."""
    is_dense = not operation.is_depthwise and not operation.filter.block_scales
    return bool(target.amx) and is_dense and operation.source.type == "uint8"


def is_deep_enough_for_amx(runs: Runs, steps: int) -> bool:
    return steps >= _FEWEST_STEPS and stretch_steps(runs) >= _FEWEST_STEPS_IN_STRETCH


def is_large_enough_for_amx(operation: Convolve) -> bool:
    *_, width, channels = operation.out.shape
    products = operation.out.size // channels * operation.filter.weights.size
    return width >= _FEWEST_PIXELS and products >= _FEWEST_PRODUCTS
