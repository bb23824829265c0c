"""Marks the 3x3 convolutions that the back end should compute by Winograd's method, which needs fewer multiplies.

The method mixes in pixels that an output does not read, and relies on them to cancel. Integers cancel exactly. Among
floats it is a shortcut: NaN and infinity do not cancel, and an outlier leaves a large rounding error. A guard therefore
checks the input. If the check fails, the run stops, and the back end runs the partition again from a plan without
shortcuts.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import product
from operator import add

from ...kernels import NodePath
from ...kernels.arithmetic.window import WindowAxis
from ..ir.expr import Expr, check, load, maximum, minimum, parameter, result, select, sqrt
from ..ir.memory import View, scratch
from ..ir.operations import Computation, Convolve, Function, Map, Reduce, changes_state, rewrite_computations
from ..protocol import OtherPlan

_REACH = 2  # the pixels that are mixed into an output lie up to this far outside its window
_LARGEST_RATIO = 128  # of the norm of the pixels that are mixed to that of the pixels that an output reads
_FEW_CHANNELS = 32  # with no more, summing the squares takes a noticeable share of the time


def use_winograd(function: Function, is_faster: Callable[[Convolve], bool], takes_shortcuts: bool) -> Function:
    def exactly(operation: Computation) -> list[Computation]:
        if isinstance(operation, Convolve) and operation.source.type != "float32" and is_faster(operation):
            return [replace(operation, is_winograd=True)]
        return [operation]

    def with_guard(operation: Computation) -> list[Computation]:
        if isinstance(operation, Convolve) and _can_be_guarded(operation) and is_faster(operation):
            return [*_guard(operation), replace(operation, is_winograd=True)]
        return [operation]

    function = rewrite_computations(function, exactly)
    return _rewrite_while_repeatable(function, with_guard) if takes_shortcuts else function


def _can_be_guarded(operation: Convolve) -> bool:
    """The guard cannot judge a window of nothing but padding."""
    return operation.source.type == "float32" and all(max(a.before, a.after) < a.taps for a in operation.window)


def _rewrite_while_repeatable(function: Function, rewrite: Callable[[Computation], Iterable[Computation]]) -> Function:
    """As `rewrite_computations`, but only up to the first change of state, which a second run would make again."""
    changes = (k for k, each in enumerate(function.body) if changes_state([each]))
    stop = next(changes, len(function.body))
    repeatable = rewrite_computations(Function(function.name, function.body[:stop]), rewrite)
    return function._replace(body=repeatable.body + function.body[stop:])


def _guard(whole: Convolve) -> Iterator[Computation]:
    """The operations that check this convolution's source for NaN, infinity and outliers."""
    node, value, (batch, height, width, channels) = whole.node, load(whole.source), whole.source.shape
    energies = scratch("float32", (batch, height, width, 1))  # each pixel's sum of squares
    sums = Reduce(node, energies, result("float32"), combine="add", shape=whole.source.shape, term=value * value)
    yield replace(sums, is_minor=channels > _FEW_CHANNELS)
    # An image's rows lie end to end here. A block that runs on into the next row only makes the guard stricter.
    pixels = energies.restrided((batch, height * width), (height * width, 1))
    yield (floor := _energy_floor(node, pixels))

    # Each block of pixels is compared with the weakest patch in it. A patch is the least that a window there reads.
    patch = [_patch_size(axis) for axis in whole.window]
    block = [min(size + _REACH, axis.size) for size, axis in zip(patch, whole.window, strict=True)]
    out = scratch("float32", (batch, (height - block[0] + 1) * width - block[1] + 1))

    def energy(top: int, left: int, size: list[int]) -> Expr:
        places = product(range(top, top + size[0]), range(left, left + size[1]))
        return reduce(add, (load(pixels.sliced(1, y * width + x, out.shape[1])) for y, x in places))

    corners = product(range(block[0] - patch[0] + 1), range(block[1] - patch[1] + 1))
    weakest = reduce(minimum, (energy(top, left, patch) for top, left in corners))
    total, limit = energy(0, 0, block), maximum(weakest, load(floor.out.broadcast(out.shape))) * _LARGEST_RATIO**2
    yield Map(node, out, check(total, total < limit, OtherPlan().message), is_minor=True)  # NaN and infinity fail too


def _patch_size(axis: WindowAxis) -> int:
    """Two pixels if every window has that many, so that a border of zeros is judged together with its neighbours."""
    return min(2, axis.taps - max(axis.before, axis.after), axis.size)


def _energy_floor(node: NodePath, energies: View) -> Reduce:
    """A lower bound on energies, so that a pixel near zero does not make its ordinary neighbours look like outliers.

    It is at most 1. It comes from the harmonic mean of an image's norms, which even many outliers hardly raise.
    """
    (batch, count), energy = energies.shape, load(energies)
    reciprocal = select(energy > 0.0, 1.0 / sqrt(energy), 1.0)
    norm = minimum(parameter(count, "float32") / result("float32"), 1.0)
    out = scratch("float32", (batch, 1))
    return Reduce(node, out, norm * norm, combine="add", shape=energies.shape, term=reciprocal, is_minor=True)
