"""Ops that only move values. Most become views; a concatenation's parts are computed in their places."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...kernels import Kernel, Node
from ...kernels.movement import Rearrangement
from ...kernels.ops.concatenation import Joining, Pack
from ...kernels.ops.pad import MirrorPad, Pad
from ...kernels.ops.reshape import Reshaping
from ..ir.expr import Expr, load, parameter, table
from ..ir.memory import View, dense_strides, temporary
from .builder import Builder, Padded, Tabled, spread
from .rules import PLANNERS, VALUE_TYPES, rule


def _moves_plain_values(node: Node, kernel: Kernel) -> bool:
    return all(output.type in VALUE_TYPES for output in node.outputs)


@rule(Reshaping, _moves_plain_values)
def _(builder: Builder, node: Node, kernel: Reshaping) -> None:
    data, output = node.input(0), node.output
    builder.define(output, builder.view(data))
    if (tabled := builder.tabled.get(data)) and (source := tabled.source.reshaped(output.shape)):
        builder.tabled[output] = Tabled(source, tabled.entries)


@rule(Rearrangement, _moves_plain_values)
def _(builder: Builder, node: Node, kernel: Rearrangement) -> None:
    source = builder.dense(builder.view(node.input(kernel.data_slot)))
    # Bytes that are never read stand in for the input, so NumPy's strides count elements.
    phantom = as_strided(np.empty(1, np.uint8), source.shape, dense_strides(source.shape), writeable=False)
    origin = phantom.__array_interface__["data"][0]
    for view, output in zip(kernel.views(phantom), node.outputs, strict=True):
        offset = view.__array_interface__["data"][0] - origin
        builder.define(output, source.restrided(view.shape, view.strides, offset))


def _places(node: Node, kernel: Joining, whole: View) -> list[View]:
    """Where each part lies in the joined tensor."""
    places, start, axis = [], 0, kernel.axis
    for part in node.inputs:
        keeps_axis = part.rank > 0 and not isinstance(kernel, Pack)
        place = whole.sliced(axis, start, part.shape[axis] if keeps_axis else 1)
        start += place.shape[axis]
        places.append(
            place if keeps_axis else place.restrided(part.shape, place.strides[:axis] + place.strides[axis + 1 :])
        )
    return places


def _house_parts(builder: Builder, nodes: Sequence[Node]) -> None:
    """From the last concatenation back, so that nested ones share the outermost's memory."""
    computed = {output for node in nodes for output in node.outputs}
    for node in reversed(nodes):
        if isinstance(kernel := node.kernel, Joining):
            whole = builder.homes.setdefault(node.output, temporary(node.output.type, node.output.shape))
            for part, place, entries in zip(node.inputs, _places(node, kernel, whole), kernel.tables, strict=True):
                if part in computed and entries is None:
                    builder.homes.setdefault(part, place)


PLANNERS.append(_house_parts)


@rule(Joining, _moves_plain_values)
def _(builder: Builder, node: Node, kernel: Joining) -> None:
    places = _places(node, kernel, builder.destination(node.output))
    for part, place, entries in zip(node.inputs, places, kernel.tables, strict=True):
        if builder.homes.get(part) != place:
            values = load(builder.view(part))
            builder.write(place, values if entries is None else table(values, entries))


def pad(builder: Builder, source: View, out: View, before: Sequence[int], fill: View | Expr) -> None:
    """Copies the source into `out`, and fills the rest. `fill` is a number, or a view of one."""
    for axis, (start, size) in enumerate(zip(before, source.shape, strict=True)):
        for first, count in ((0, start), (start + size, out.shape[axis] - start - size)):
            if count:
                margin = out.sliced(axis, first, count)
                builder.write(margin, fill if isinstance(fill, Expr) else spread(fill, margin.shape))
        out = out.sliced(axis, start, size)
    builder.write(out, load(source))


@rule(Pad, _moves_plain_values)
def _(builder: Builder, node: Node, kernel: Pad) -> None:
    source, value = builder.view(node.input(0)), node.optional(2)
    before = [count for count, _ in kernel.paddings]
    assert not isinstance(kernel.zero, bytes)
    fill = builder.reshaped(builder.view(value), ()) if value else parameter(kernel.zero, load(source).type)
    pad(builder, source, builder.destination(node.output), before, fill)
    is_zero = value is None or (value.is_constant and value.array.item() == kernel.zero)
    if is_zero and len(before) == 4 and not any((*kernel.paddings[0], *kernel.paddings[3])):
        builder.padded[node.output] = Padded(source, (before[1], before[2]))


@rule(MirrorPad, _moves_plain_values)
def _(builder: Builder, node: Node, kernel: MirrorPad) -> None:
    source = builder.view(node.input(0))
    for axis, ((before, after), indices) in enumerate(zip(kernel.paddings, kernel.indices, strict=True)):
        if before or after:
            size = source.shape[axis]
            out = temporary(source.type, (*source.shape[:axis], len(indices), *source.shape[axis + 1 :]))
            for start, count, step in ((0, before, -1), (before, size, 1), (before + size, after, -1)):
                if count:
                    mirrored = source.sliced(axis, int(indices[start]), count, step)
                    builder.write(out.sliced(axis, start, count), load(mirrored))
            source = out
    builder.define(node.output, source)
