"""Guards for float shortcuts that mix pixels which an output does not read, and count on them to cancel.

NaN and infinity do not cancel, and a value far larger than its neighbours leaves a rounding error as large as they are.
A guard looks for such pixels in the shortcut's source. If it finds one, the run stops with `SHORTCUT_REFUSED`, and the
back end runs the whole partition again from a plan without shortcuts, which it makes when it first needs it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import product
from operator import add

from ...kernels import NodePath
from ...kernels.arithmetic.window import WindowAxis
from ..ir.expr import Expr, check, load, maximum, minimum, parameter, result, select, sqrt
from ..ir.function import Function, buffers_written, rewrite_computations
from ..ir.memory import View, scratch
from ..ir.operations import Computation, Convolve, Map, Reduce
from ..protocol import SHORTCUT_REFUSED

_LARGEST_RATIO = 64  # of the norm of the pixels that are mixed to that of the pixels that an output reads
_FEW_CHANNELS = 32  # with no more, summing the squares takes a noticeable share of the time


def rewrite_while_repeatable(function: Function, rewrite: Callable[[Computation], Iterable[Computation]]) -> Function:
    """As `rewrite_computations`, but only up to the first change of state, which a second run would make again."""
    changes = (k for k, each in enumerate(function.body) if any(b.kind == "state" for b in buffers_written(each)))
    stop = next(changes, len(function.body))
    repeatable = rewrite_computations(Function(function.name, function.body[:stop]), rewrite)
    return Function(function.name, repeatable.body + function.body[stop:])


def guarded(whole: Convolve, shortcut: Iterable[Computation], reach: tuple[int, int]) -> Iterator[Computation]:
    """The operations of a shortcut for this convolution, with a guard around them.

    `reach` says by how many rows and columns the pixels that are mixed into an output can lie outside its window.
    Along an axis with any reach, no window may lie wholly in the padding.
    """
    node, value, (batch, height, width, channels) = whole.node, load(whole.source), whole.source.shape
    energies = scratch("float32", (batch, height, width, 1))  # each pixel's sum of squares
    # This comes first, while the source is in cache. The rest needs all of its rows, so it waits until the end.
    sums = Reduce(node, energies, result("float32"), combine="add", shape=whole.source.shape, term=value * value)
    yield replace(sums, is_minor=channels > _FEW_CHANNELS)
    yield from shortcut
    # An image's rows lie end to end here. A block that runs on into the next row only makes the guard stricter.
    pixels = energies.restrided((batch, height * width), (height * width, 1))
    yield (floor := _floor(node, pixels))

    # Each block of pixels is compared with the weakest patch in it. A patch is the least that a window there reads.
    patch = [_patch_size(axis) if far else 1 for axis, far in zip(whole.window, reach, strict=True)]
    block = [min(size + far, axis.size) for size, far, axis in zip(patch, reach, whole.window, strict=True)]
    out = scratch("float32", (batch, (height - block[0] + 1) * width - block[1] + 1))

    def energy(top: int, left: int, size: list[int]) -> Expr:
        places = product(range(top, top + size[0]), range(left, left + size[1]))
        return reduce(add, (load(pixels.sliced(1, y * width + x, out.shape[1])) for y, x in places))

    corners = product(range(block[0] - patch[0] + 1), range(block[1] - patch[1] + 1))
    weakest = reduce(minimum, (energy(top, left, patch) for top, left in corners))
    total, limit = energy(0, 0, block), maximum(weakest, load(floor.out.broadcast(out.shape))) * _LARGEST_RATIO**2
    yield Map(node, out, check(total, total < limit, SHORTCUT_REFUSED), is_minor=True)  # NaN and infinity fail too


def _patch_size(axis: WindowAxis) -> int:
    """Two pixels where every window has them, so that a border of zeros is judged together with its neighbours."""
    return min(2, axis.taps - max(axis.before, axis.after), axis.size)


def _floor(node: NodePath, energies: View) -> Reduce:
    """What a smaller energy counts as, so that a pixel of nearly zero does not make outliers of ordinary ones.

    It is at most 1. It comes from the harmonic mean of an image's norms, which even many outliers hardly raise.
    """
    (batch, count), energy = energies.shape, load(energies)
    reciprocal = select(energy > 0.0, 1.0 / sqrt(energy), 1.0)
    norm = minimum(parameter(count, "float32") / result("float32"), 1.0)
    out = scratch("float32", (batch, 1))
    return Reduce(node, out, norm * norm, combine="add", shape=energies.shape, term=reciprocal, is_minor=True)
