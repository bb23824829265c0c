"""Elementwise ops. Any chain of them from one 8-bit tensor to another is one table, filled by their own kernels."""

from copy import copy
from dataclasses import replace

import numpy as np

from ...kernels import Kernel, Node, Tensor
from ...kernels.elementwise import Elementwise
from ...kernels.ops.logic import Select
from ...kernels.ops.quantize import Dequantize, Quantize
from ...kernels.ops.unary_math import Root
from ...kernels.types import EIGHT_BIT
from ...schema import Array
from ..ir.expr import Expr, Failure, check, clamp, load, parameter, table
from .builder import Builder, Tabled
from .formulas import formula_of
from .rules import rule

_MOST_INPUTS = 16
_PATTERNS = np.arange(256, dtype=np.uint8)


def _has_one_function(node: Node) -> bool:
    """Whether the op treats every element alike, and refuses none (roots aside, which get a check)."""
    kernel = node.kernel
    refuses = isinstance(kernel, Elementwise) and type(kernel).check_values is not Elementwise.check_values
    if (refuses and not isinstance(kernel, Root)) or isinstance(kernel, Select):
        return False
    tensors = (*node.inputs, node.output)
    is_per_channel = any(t.quantization and t.quantization.scales.size > 1 for t in tensors)
    return not is_per_channel and all(tensor.size == 1 for tensor in node.inputs if tensor.is_constant)


def _accepts(node: Node, kernel: Kernel) -> bool:
    varying = {tensor for tensor in node.inputs if not tensor.is_constant}
    is_bytewise = len(varying) == 1 and all(tensor.type in EIGHT_BIT for tensor in (*varying, node.output))
    return len(node.inputs) <= _MOST_INPUTS and ((is_bytewise and _has_one_function(node)) or bool(formula_of(node)))


def _lower(builder: Builder, node: Node, kernel: Kernel) -> None:
    out, tabled = builder.destination(node.output), _tabulate(builder, node)
    if tabled:
        builder.tabled[node.output] = tabled
    if tabled and node.output.type in EIGHT_BIT:
        value = _lookup(load(tabled.source), tabled.entries, tabled.source.type)
    else:
        formula = formula_of(node)
        assert formula is not None
        value = formula(*(_operand(builder, tensor, node) for tensor in node.inputs))
    if isinstance(kernel, Root) and kernel.quantized:
        failure = Failure(node, "the quantized input holds a negative value, which has no square root")
        value = check(value, _operand(builder, node.input(0), node) >= parameter(kernel.zero), failure)
    builder.write(out, value)


for _kernel in (Elementwise, Quantize, Dequantize, Select):
    rule(_kernel, _accepts)(_lower)


def _operand(builder: Builder, tensor: Tensor, node: Node) -> Expr:
    view, shape = builder.view(tensor), node.output.shape
    if tensor.size == 1:
        if tensor.is_constant:
            return parameter(tensor.array.item(), load(view).type)
        view = builder.reshaped(view, ())
    elif isinstance(node.kernel, Select):  # its condition lines up with the leading axes
        view = builder.reshaped(view, view.shape + (1,) * (len(shape) - tensor.rank))
    return load(view.broadcast(shape))


def _tabulate(builder: Builder, node: Node) -> Tabled | None:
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
    if len(sources) != 1 or not _has_one_function(node):
        return None
    entries = {tensor: tabled.entries for tensor, tabled in inputs.items()}
    if isinstance(node.kernel, Root) and node.kernel.quantized:
        entries = {tensor: np.clip(values, node.kernel.zero, None) for tensor, values in entries.items()}
    return Tabled(builder.reshaped(sources.pop(), node.output.shape), _evaluate(node, entries))


def _evaluate(node: Node, entries: dict[Tensor, Array]) -> Array:
    """Runs the node's own kernel on stand-in tensors of 256 values."""

    def stand_in(tensor: Tensor, values: Array) -> Tensor:
        twin = copy(tensor)
        twin.array, twin.shape = values, values.shape
        return twin

    twins = [stand_in(t, entries[t] if t in entries else t.array.reshape(1)) for t in node.inputs]
    spec = replace(node.spec, inputs=tuple(range(len(twins))), outputs=(len(twins),), intermediates=())
    twins.append(stand_in(node.output, np.empty(256, node.output.dtype)))
    probe = Node(node.index, spec, twins, node.kernel, node.context)
    with np.errstate(all="ignore"):
        node.kernel.eval(probe)
    return probe.output.array


def _lookup(x: Expr, entries: Array, source_type: str) -> Expr:
    """A table that only shifts and clamps, as RELU's and most QUANTIZE's do, is cheaper as arithmetic."""
    values, wide = _PATTERNS.view(source_type).astype(np.int32), entries.astype(np.int32)
    low, high = int(wide.min()), int(wide.max())
    shift = low - int(values[wide == low].max())
    if np.array_equal(np.clip(values + shift, low, high), wide):
        return clamp(x + parameter(shift), low, high)
    return table(x, entries)
