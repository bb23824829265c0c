"""Elementwise ops. A chain of them from one 8-bit tensor to another becomes one lookup table."""

import math
from functools import reduce
from typing import get_args

import numpy as np

from ...kernels import Node, Tensor
from ...kernels.arithmetic.binary import QuantizedSum
from ...kernels.checks import EIGHT_BIT
from ...kernels.parameters.elementwise import (
    BitcastParameters,
    BucketizeParameters,
    ElementwiseParameters,
    PowerParameters,
    Rule,
    SelectParameters,
)
from ...schema import Array, Shape
from ..ir.expr import (
    Expr,
    call,
    check,
    clamp,
    literal,
    load,
    loads_in,
    minimum,
    parameter,
    select,
    sqrt,
    table,
    with_views,
)
from ..ir.memory import View, constant
from .binary_functions import float_power
from .builder import Builder, Tabled, broadcast, looked_up, positions
from .formulas import AnyElementwise, Formula, formula_of, linear_sum
from .rules import VALUE_TYPES, rule
from .tracing import Traced, traced, wrapped

_MOST_INPUTS = 16
_WORTH_A_SEARCH = 2**12  # elements
_PATTERNS = np.arange(256, dtype=np.uint8)
_LARGEST_EXPONENT = 16  # each factor adds its rounding error


def _can_tabulate(node: Node, parameters: AnyElementwise) -> bool:
    """Whether the op applies one function to every element and accepts all values. Square roots are checked apart."""
    if isinstance(parameters, ElementwiseParameters) and parameters.refuses_values:
        return False
    if isinstance(parameters, SelectParameters):
        return False
    tensors = (*node.inputs, node.output)
    is_per_channel = any(t.quantization and t.quantization.scales.size > 1 for t in tensors)
    return not is_per_channel and all(tensor.size == 1 for tensor in node.inputs if tensor.is_constant)


def _lowest_input(parameters: AnyElementwise) -> int | None:
    return parameters.lowest_input if isinstance(parameters, ElementwiseParameters) else None


def _accepts(node: Node, parameters: AnyElementwise) -> bool:
    varying = {tensor for tensor in node.inputs if not tensor.is_constant}
    is_bytewise = len(varying) == 1 and all(tensor.type in EIGHT_BIT for tensor in (*varying, node.output))
    is_table = is_bytewise and _can_tabulate(node, parameters)
    has_arithmetic = formula_of(node, parameters) or _shared_rule(node, parameters)
    return len(node.inputs) <= _MOST_INPUTS and bool(is_table or has_arithmetic)


def _shared_rule(node: Node, parameters: AnyElementwise) -> Rule | None:
    """The kernel's own arithmetic, if it runs on stand-ins."""
    if not isinstance(parameters, ElementwiseParameters):
        return None
    if any(tensor.type not in VALUE_TYPES for tensor in (*node.inputs, node.output)):
        return None
    if parameters.quantized:
        return parameters.quantized if len(node.inputs) > 1 or node.input(0).type == "int16" else None
    return parameters.shared_formula


def _traced_value(builder: Builder, node: Node, parameters: AnyElementwise) -> Expr:
    shared, shape = _shared_rule(node, parameters), node.output.shape
    assert shared is not None and isinstance(parameters, ElementwiseParameters)
    inputs = [_operand(builder, tensor, tensor.shape, shape) for tensor in node.inputs]
    value = traced(shared, *(Traced(builder, x, shape) for x in inputs)).stored_as(node.output.type)
    if parameters.kind == "div":
        value = check(value, ~inputs[1].equals(parameter(node.input(1).zero_point)), "the divisor holds a zero")
    return value


def _lower_elementwise(builder: Builder, node: Node, parameters: AnyElementwise) -> None:
    shape, tabled = node.output.shape, _tabulate(builder, node, parameters)
    if tabled:
        builder.tabled[node.output] = tabled
    if tabled and node.output.type in EIGHT_BIT:
        value = _lookup(node, load(tabled.source), tabled.entries, tabled.source.type)
    elif formula := _fast_sum(node, parameters) or formula_of(node, parameters):
        shapes = [tensor.shape for tensor in node.inputs]
        if isinstance(parameters, SelectParameters):
            shapes[0] = parameters.condition_shape
        value = formula(
            *(_operand(builder, tensor, own, shape) for tensor, own in zip(node.inputs, shapes, strict=True))
        )
    else:
        value = _traced_value(builder, node, parameters)
    if (lowest := _lowest_input(parameters)) is not None:
        failure = "the quantized input holds a negative value, which has no square root"
        data = node.input(0)
        value = check(value, _operand(builder, data, data.shape, shape) >= parameter(lowest), failure)
    _write_in_memory_order(builder, node.output, value)


def _fast_sum(node: Node, parameters: AnyElementwise) -> Formula | None:
    """A cheaper formula for a quantized sum. The search takes a millisecond, so small tensors skip it."""
    arithmetic = parameters.quantized if isinstance(parameters, ElementwiseParameters) else None
    is_worth_trying = node.output.type in EIGHT_BIT and node.output.size >= _WORTH_A_SEARCH
    if not (is_worth_trying and isinstance(arithmetic, QuantizedSum)):
        return None
    return node.reuse("linear sum", lambda: linear_sum(arithmetic, node.output.type))


def _write_in_memory_order(builder: Builder, output: Tensor, value: Expr) -> None:
    """Writes the output in its inputs' memory order, so that the transposes in PyTorch exports cancel."""
    views = (part.value for part in loads_in(value) if not part.value.buffer.constant)
    orders = {view.memory_order() for view in views if view.buffer.size >= output.size}
    if output in builder.destinations or len(orders) != 1 or (order := orders.pop()) is None:
        return builder.write(builder.destination(output), value)
    shape = tuple([output.shape[axis] for axis in order])
    out = builder.compute(with_views(value, lambda view: view.transposed(order)), shape, output.type)
    builder.define(output, out.transposed(np.argsort(order).tolist()))


for _record in get_args(AnyElementwise):
    rule(_record, _accepts)(_lower_elementwise)


def _operand(builder: Builder, tensor: Tensor, shape: Shape, out_shape: Shape) -> Expr:
    """Loads an input as if it had `shape`, broadcast to the output's."""
    view = builder.view(tensor)
    if tensor.size == 1:
        if tensor.is_constant:
            return parameter(tensor.array.item(), load(view).type)
        shape = ()
    return broadcast(view if view.shape == shape else builder.reshaped(view, shape), out_shape)


def _tabulate(builder: Builder, node: Node, parameters: AnyElementwise) -> Tabled | None:
    """The node's output as a function of one byte, if all its inputs are functions of that byte."""
    inputs: dict[Tensor, Tabled] = {}
    for tensor in (tensor for tensor in node.inputs if not tensor.is_constant):
        if tensor in builder.tabled:
            inputs[tensor] = builder.tabled[tensor]
        elif tensor.type in EIGHT_BIT:
            inputs[tensor] = Tabled(builder.view(tensor), _PATTERNS.view(tensor.dtype))
        else:
            return None
    sources = {tabled.source for tabled in inputs.values()}
    if len(sources) != 1 or not _can_tabulate(node, parameters):
        return None
    assert not isinstance(parameters, SelectParameters)
    operands = [inputs[t].entries if t in inputs else t.array.reshape(1) for t in node.inputs]

    def fill() -> Array:
        lowest, entries = _lowest_input(parameters), np.empty(256, node.output.dtype)
        with np.errstate(all="ignore"):
            entries[...] = parameters.compute(
                *(each if lowest is None else np.clip(each, lowest, None) for each in operands)
            )
        return entries

    entries = node.reuse("table", fill, [each.tobytes() for each in operands])
    return Tabled(builder.reshaped(sources.pop(), node.output.shape), entries)


def _lookup(node: Node, x: Expr, entries: Array, source_type: str) -> Expr:
    """Looks `x` up in a table. One that only shifts and clamps, as for RELU, is replaced by cheaper arithmetic."""
    found = node.reuse("clamp", lambda: _shift_and_bounds(entries, source_type), (entries.tobytes(), source_type))
    return clamp(x + parameter(found[0]), *found[1:]) if found else table(x, entries)


def _shift_and_bounds(entries: Array, source_type: str) -> tuple[int, int, int] | None:
    values, wide = _PATTERNS.view(source_type).astype(np.int32), entries.astype(np.int32)
    low, high = int(wide.min()), int(wide.max())
    shift = low - int(values[wide == low].max())
    return (shift, low, high) if np.array_equal(np.clip(values + shift, low, high), wide) else None


def power(x: Expr, exponent: float) -> Expr:
    """As C's pow, for a finite exponent."""
    if exponent == int(exponent):
        return _whole_power(x if exponent >= 0 else 1.0 / x, abs(int(exponent)))
    base = select(x.equals(-math.inf), -x, x)  # the one negative number that has such powers
    if abs(exponent) == 0.5:
        root = abs(sqrt(base))
        return root if exponent > 0 else 1.0 / root
    return call("exp", call("log", base) * parameter(exponent, x.type))


def _whole_power(x: Expr, exponent: int) -> Expr:
    if exponent < 2:
        return x if exponent else literal(1, x.type)
    even = _whole_power(x * x, exponent // 2)
    return even * x if exponent % 2 else even


def is_small_exponent(exponent: float) -> bool:
    return abs(exponent) <= _LARGEST_EXPONENT


def _integer_power(x: Expr, exponent: Expr) -> Expr:
    """Squares and multiplies, for each of the 31 bits of an int32 that is not negative."""
    value = literal(1, x.type)
    for bit in range(31):
        value *= select((exponent & (1 << bit)).equals(0), literal(1, x.type), x)
        x *= x
    return check(value, exponent >= 0, "an integer exponent is negative")


@rule(PowerParameters, lambda node, _: node.output.type in ("float32", "int32"))
def _lower_power(builder: Builder, node: Node, parameters: PowerParameters) -> None:
    base, exponents = (broadcast(builder.view(tensor), node.output.shape) for tensor in node.inputs)
    exponent, is_float = parameters.exponent, base.type == "float32"
    if exponent is not None and is_small_exponent(exponent) and (is_float or exponent >= 0):
        value = power(base, exponent)
    else:
        value = (float_power if is_float else _integer_power)(base, exponents)
    builder.write(builder.destination(node.output), value)


@rule(BucketizeParameters, lambda node, _: node.input(0).type in VALUE_TYPES)
def _lower_bucketize(builder: Builder, node: Node, parameters: BucketizeParameters) -> None:
    """A binary search, in boundaries that are padded to one less than a power of two."""
    x, count = load(builder.view(node.input(0))).to("float32"), len(parameters.boundaries)
    padding = (1 << count.bit_length()) - 1 - count
    bucket = literal(0, "int32")
    if count:
        boundaries = constant(np.pad(parameters.boundaries, (0, padding), constant_values=np.inf))
        for step in (1 << bit for bit in reversed(range(count.bit_length()))):
            is_below = x < looked_up(boundaries, bucket + (step - 1), node.output.shape)
            bucket = select(is_below, bucket, bucket + step)
    builder.write(builder.destination(node.output), minimum(bucket, parameter(count)))


def _accepts_bitcast(node: Node, parameters: BitcastParameters) -> bool:
    return all(tensor.type in VALUE_TYPES and tensor.type != "bool" for tensor in (node.input(0), node.output))


@rule(BitcastParameters, _accepts_bitcast)
def _lower_bitcast(builder: Builder, node: Node, parameters: BitcastParameters) -> None:
    """The parts of a wider value are in little-endian order."""
    data, out = builder.view(node.input(0)), builder.destination(node.output)
    old, new = parameters
    wide, last = "int64" if max(old, new) == 64 else "int32", len(data.shape) - 1

    def bits_of(view: View) -> Expr:
        return (load(view).bits_as("int32") if view.type == "float32" else load(view)).to(wide)

    if old == new:
        bits = bits_of(data)
    elif old > new:
        bits = bits_of(data.with_axis(last + 1).broadcast(out.shape)) >> (positions(last + 1, out.shape) * new).to(wide)
    else:
        parts = (builder.reshaped(data.sliced(last, k, 1), out.shape) for k in range(new // old))
        bits = reduce(Expr.__or__, ((bits_of(part) & (2**old - 1)) << (k * old) for k, part in enumerate(parts)))
    bits = bits if new == 64 else wrapped(bits, out.type)
    builder.write(out, bits.bits_as(out.type) if out.type == "float32" else bits)
