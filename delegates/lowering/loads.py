"""Formulas that read memory under a computation's shape: by broadcasting, or at computed indices."""

from ...kernels.checks import STRAY_INDEX
from ...schema import Array, Shape
from ..ir.constants import derived
from ..ir.expr import Expr, as_index, check, clamp, load, parameter, with_views
from ..ir.memory import View, constant
from ..weights.makers import counting


def spread(view: View, shape: Shape) -> Expr:
    """Loads a view, broadcast to a shape."""
    return load(view.broadcast(shape))


def along(values: Array | View, axis: int, shape: Shape) -> Expr:
    """Loads a constant vector that runs along one axis of a shape."""
    vector = values if isinstance(values, View) else constant(values.reshape(-1))
    for _ in shape[axis + 1 :]:
        vector = vector.with_axis(1)
    return spread(vector, shape)


def everywhere(number: Expr, shape: Shape) -> Expr:
    """A formula whose loads are single numbers, such as a loop's counter, for use under this shape."""
    return with_views(number, lambda view: view.restrided(shape, [0] * len(shape)))


def looked_up(entries: View, index: Expr, shape: Shape) -> Expr:
    """Loads the entries of a dense table at these indices, which must be in range."""
    return load(entries.restrided(shape, [0] * len(shape)), index)


def positions(axis: int, shape: Shape) -> Expr:
    """Each element's index along one axis."""
    return along(constant(derived(counting, "int32", (shape[axis],))), axis, shape)


def checked_offset(index: Expr, size: int, stride: int) -> Expr:
    """index * stride. An index outside range(size) fails the run, and is clamped so that no load strays meanwhile."""
    index, failure = as_index(index), f"{STRAY_INDEX} for an axis of size {size}"
    return check(clamp(index, 0, size - 1), (index >= 0) & (index < parameter(size)), failure) * parameter(stride)


def rows_at(rows: View, index: Expr, shape: Shape) -> Expr:
    """Loads the rows with these indices, which must be in range. Each row is broadcast to the shape."""
    return load(rows.sliced(0, 0, 1).broadcast(shape), index * parameter(rows.strides[0]))
