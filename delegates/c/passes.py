"""The passes of the C back end. After them there are only maps, reductions, and convolutions that a kernel can run."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np

from ...kernels.arithmetic.fixed_point import Multiplier
from ...kernels.arithmetic.window import WindowAxis
from ...schema import Array, Shape
from ..ir.expr import RANGES, Expr, clamp, load, parameter, result, rewrite, with_result
from ..ir.integers import centred, mantissas_and_shifts, rescale_by, round_half_away
from ..ir.memory import Buffer, View, constant, scratch
from ..ir.operations import Computation, Convolve, Function, Map, MatMul, Reduce, Scaling, rewrite_computations
from ..passes import Pass
from ..passes.cleanup import remove_copies, remove_dead_code
from ..passes.expansion import expand_softmax, make_channels_adjacent, widen_blocks
from ..passes.fusion import fuse
from ..weights import Weights
from .requantization import activation_of, requantization_of


def passes_for(weights: Weights) -> Mapping[str, Pass]:
    return {
        "dead_code": remove_dead_code,
        "copies": remove_copies,
        "softmax": expand_softmax,
        "blockwise_weights": widen_blocks,
        "adjacent_channels": make_channels_adjacent,
        "products": partial(rewrite_computations, rewrite=_product_as_sum),
        "convolutions": partial(rewrite_computations, rewrite=_for_a_kernel),
        "uniform_constants": partial(inline_uniform_constants, weights=weights),
        "fusion": partial(fuse, wants_epilogue=_wants_epilogue),
    }


def _product_as_sum(operation: Computation) -> list[Computation]:
    """A MatMul is a Reduce along one more axis."""
    if not isinstance(operation, MatMul):
        return [operation]
    left, right = operation.left.with_axis(3), operation.right.transposed((0, 1, 3, 2)).with_axis(2)
    shape = (*operation.out.shape, left.shape[4])
    a, b = (load(view.broadcast(shape)) for view in (left, right))
    if a.type == "int32":
        a, b = centred(a, operation.zero_points[0]), centred(b, operation.zero_points[1])
    formula = with_result(operation.expr, _scaled(result(a.type), operation.scaling, operation.out.shape))
    ending = Map(operation.node, operation.out, formula).with_views(lambda view: view.with_axis(4))
    return [Reduce(operation.node, ending.out, ending.expr, combine="add", shape=shape, term=a * b)]


def _scaled(sums: Expr, scaling: Scaling, shape: Shape) -> Expr:
    """A `Scaling` as a formula."""

    def by_channel(values: Array, type: str) -> Expr:
        return load(constant(np.asarray(values, type).reshape(-1)).broadcast(shape))

    if scaling is None:
        return sums
    if isinstance(scaling, Multiplier):
        steps = rescale_by(sums, *(by_channel(each, "int32") for each in mantissas_and_shifts(scaling)))
    else:
        steps = round_half_away(sums.to("float64") * by_channel(scaling, "float64"))
    return clamp(steps, *RANGES["int16"])


def _for_a_kernel(operation: Computation) -> Iterator[Computation]:
    """Kernels read int8, int16 or float32 from the arena, and know only the usual formulas. Maps do the rest."""
    if not isinstance(operation, Convolve):
        yield operation
        return
    node, source = operation.node, operation.source
    assert source.type != "int16" or operation.zero_point == 0  # the kernels have no room to take one off
    if source.type == "uint8" or source.buffer.constant:
        shift = 128 * (source.type == "uint8")
        copy = scratch("int8" if shift else source.type, source.shape)
        yield Map(node, copy, centred(load(source), shift) if shift else load(source))
        operation = replace(operation, source=copy, zero_point=operation.zero_point - shift)
    if _is_finished_by_kernel(operation):
        yield _with_long_rows(operation)
        return
    sums = scratch("float32" if source.type == "float32" else "int32", operation.out.shape)
    unscaled = replace(operation.filter, scaling=None)
    yield _with_long_rows(replace(operation, out=sums, expr=result(sums.type), filter=unscaled))
    scaled = _scaled(load(sums), operation.filter.scaling, sums.shape)
    yield Map(node, operation.out, with_result(operation.expr, scaled))


def _is_finished_by_kernel(operation: Convolve) -> bool:
    out, scaling, activation = operation.out, operation.filter.scaling, activation_of(operation.expr)
    if activation is None or out.strides[3] not in (0, 1):
        return False
    if operation.source.type == "float32":
        return out.type == "float32"
    if out.type == "int32":
        return scaling is None and operation.expr.op == "result"
    return out.type in ("int8", "uint8") and requantization_of(scaling, activation) is not None


def _with_long_rows(operation: Convolve) -> Convolve:
    """Kernels are fastest on several pixels of one row, or on a single run of inputs."""
    (down, across), source, filter = operation.window, operation.source, operation.filter
    covers_source = all(axis == WindowAxis(axis.size, axis.size, axis.stride, 1, 0, 1) for axis in (down, across))
    if covers_source and source.is_dense and not operation.is_depthwise:
        depth, one = source.size // source.shape[0], WindowAxis.pointwise(1)
        flat = source.restrided((source.shape[0], 1, 1, depth), (depth, 0, 0, 1))
        if weights := filter.weights.reshaped((filter.weights.shape[0], 1, 1, depth)):
            return replace(operation, source=flat, window=(one, one), filter=replace(filter, weights=weights))
    if across.size == across.outputs == 1 and down.outputs > 1:
        swapped = partial(View.transposed, order=(0, 2, 1, 3))
        filter = replace(filter, weights=swapped(filter.weights))
        return replace(operation.with_views(swapped), window=(across, down), filter=filter)
    return operation


def _wants_epilogue(producer: Computation, epilogue: Map) -> bool:
    if not isinstance(producer, Convolve):
        return True
    return _is_finished_by_kernel(replace(producer, out=epilogue.out, expr=epilogue.expr))


def inline_uniform_constants(function: Function, weights: Weights) -> Function:
    """Replaces a constant whose values are all equal with one number. Most variables start from such a constant."""

    @cache
    def only_value(buffer: Buffer) -> float | None:
        assert buffer.constant
        values = weights.values(buffer.constant).reshape(-1)
        return values[0].item() if values[1:].tobytes() == values[:-1].tobytes() else None

    def simpler(part: Expr) -> Expr:
        is_plain = part.op == "load" and part.value.buffer.constant and not part.args
        value = only_value(part.value.buffer) if is_plain else None
        return part if value is None else parameter(value, part.type)

    return rewrite_computations(function, lambda each: [each.with_formulas(lambda expr: rewrite(expr, simpler))])
