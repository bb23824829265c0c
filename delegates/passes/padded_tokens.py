"""Skips the padding at the end of an encoder's tokens, where the graph proves that it cannot reach an output.

Only two operations let one token affect another: attention, and a sum over the tokens. Attention gives no weight to
the keys that its mask hides, and a masked sum multiplies the padded rows by zero. If the masks hide every token from
some position on, both can stop there, and `needed_rows.py` then finds that nothing reads the later rows.

That position depends on the input. So the full plan begins by working it out from the masks. If a shorter length is
enough, the run stops, and the back end runs a second plan that was made for that length.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..ir.expr import Expr, check, literal, load, loads_in, maximum, parameter, result, select, with_views
from ..ir.memory import Buffer, View, constant, scratch
from ..ir.operations import (
    Attend,
    Body,
    Convolve,
    Function,
    If,
    Map,
    Operation,
    Reduce,
    buffers_read,
    buffers_written,
    changes_state,
    overwritten_buffers,
)
from ..protocol import OtherPlan
from .needed_rows import LARGEST_SHARE, keep_needed_rows
from .uses import Uses

_SHORTEST = 8  # tokens
_MOST_WORK_LEFT = 0.5  # at the shortest length; otherwise the second plans are not worth compiling


def skip_padded_tokens(function: Function, has_kernel: Callable[[Attend], bool], other: OtherPlan | None) -> Function:
    """Adds the choice of a length to the full plan, or else cuts the function to the length that was chosen."""
    if (
        not any(map(_is_masked_attention, function.body))
        or (other and not other.tokens)
        or changes_state(function.body)
    ):
        return function
    masks = _Masks(function)
    if other:
        return masks.stopping_at(other.tokens, function, has_kernel)
    shortest = masks.stopping_at(_SHORTEST, function, has_kernel)
    least, most = (_multiplies(keep_needed_rows(each, has_kernel).body) for each in (shortest, function))
    if least >= _MOST_WORK_LEFT * most:
        return function
    choice = list(masks.choice_of_length())
    early = masks.writers_of({buffer for operation in choice for buffer in buffers_read(operation)})
    first, rest = ([each for each in function.body if (each in early) == is_early] for is_early in (True, False))
    return masks.in_floats_for_a_batch(function._replace(body=(*first, *choice, *rest)))


def _is_masked_attention(operation: Operation) -> bool:
    return isinstance(operation, Attend) and operation.stop_visible is not None and not operation.is_repeatable


def _multiplies(body: Body) -> int:
    products = (each for each in body if isinstance(each, Convolve))
    return sum(math.prod(each.out.shape[:3]) * each.filter.weights.size for each in products)


def _lengths(tokens: int) -> list[int]:
    """8, 16, 24, 32, 48, 64, 96 and so on. Each needs a plan, so there are only two for each doubling."""
    choices = {base << shift for base in (_SHORTEST, 3 * _SHORTEST) for shift in range(tokens.bit_length())}
    return sorted(length for length in choices if length <= LARGEST_SHARE * tokens)


class _Mask(NamedTuple):
    """A sum's term is zero wherever `view` has the value `hiding`."""

    view: View
    hiding: int


class _Masks:
    """The attentions and the sums that hide tokens, with masks that can be computed before the first layer."""

    def __init__(self, function: Function) -> None:
        self._body, self._uses = function.body, Uses(function.body)
        # These buffers cannot be computed at the start: they depend on a layer's products, or they change.
        self._late = overwritten_buffers(function)
        for operation, sources in zip(self._body, self._uses.sources, strict=True):
            if not isinstance(operation, Map | Reduce) or sources & self._late:
                self._late |= buffers_written(operation)
        attends = [each for each in self._body if isinstance(each, Attend) and _is_masked_attention(each)]
        self._tokens, self._node = attends[0].keys.shape[2], attends[0].node
        self._stops = {
            each: each.stop_visible
            for each in attends
            if each.keys.shape[2] == self._tokens and each.stop_visible and each.stop_visible.buffer not in self._late
        }
        sums = (each for each in self._body if isinstance(each, Reduce))
        self._sums = {each: mask for each in sums if (mask := self._mask_of_sum(each))}

    def _mask_of_sum(self, operation: Reduce) -> tuple[_Mask, int] | None:
        """The mask of a sum over the tokens, and the axis of the tokens."""
        if operation.combine != "add" or self._late.isdisjoint(view.buffer for view in operation.sources()):
            return None
        summed = [k for k, size in enumerate(operation.shape) if size == self._tokens != operation.out.shape[k]]
        masks = (mask for mask in self._masks_of(operation.term) if self._is_known_early(mask.view))
        return next(((mask, axis) for mask in masks for axis in summed if mask.view.strides[axis]), None)

    def _is_known_early(self, view: View) -> bool:
        return view.buffer not in self._late and not view.buffer.constant

    def _masks_of(self, formula: Expr) -> Iterator[_Mask]:
        """Each view that can make the formula zero on its own, provided that the other values are finite."""
        if view := _plain_load(formula):
            yield _Mask(view, hiding=0)
            writers = [self._body[position] for position in self._uses.writes[view.buffer]]
            if view.is_whole and len(writers) == 1 and isinstance(writers[0], Map) and writers[0].out.is_whole:
                for inner, hiding in self._masks_of(writers[0].expr):
                    if reshaped := inner.reshaped(view.shape):
                        yield _Mask(reshaped, hiding)
        elif formula.op == "select" and (condition := _plain_load(formula.args[0])):
            yield from (_Mask(condition, hiding) for hiding in (0, 1) if _number(formula.args[2 - hiding]) == 0)
        else:
            for argument in _arguments_that_make_zero(formula):
                yield from self._masks_of(argument)

    def writers_of(self, buffers: set[Buffer]) -> set[Operation]:
        """All the operations that these buffers depend on."""
        found, needed = set[Operation](), set(buffers)
        for operation, sources in zip(reversed(self._body), reversed(self._uses.sources), strict=True):
            if buffers_written(operation) & needed:
                found.add(operation)
                needed |= sources
        return found

    def stopping_at(self, length: int, function: Function, has_kernel: Callable[[Attend], bool]) -> Function:
        """The function whose attentions and sums read only this many tokens."""

        def shortened(operation: Operation) -> Operation:
            if isinstance(operation, Attend) and operation in self._stops:
                keys, values = (view.sliced(2, 0, length) for view in (operation.keys, operation.values))
                score = with_views(operation.score, lambda view: view.sliced(3, 0, length))
                shorter = replace(operation, keys=keys, values=values, score=score)
                return shorter if has_kernel(shorter) else operation
            if isinstance(operation, Reduce) and operation in self._sums:
                (mask, _), axis = self._sums[operation]
                term = with_views(operation.term, lambda view: view.sliced(axis, 0, length))
                return replace(operation, term=term, shape=mask.sliced(axis, 0, length).shape)
            return operation

        return function._replace(body=tuple(map(shortened, function.body)))

    def in_floats_for_a_batch(self, function: Function) -> Function:
        """Shorter plans have no int16 products, and a text's result must not depend on the others in its batch."""
        if not any(any(stop.strides[:2]) for stop in self._stops.values()):
            return function
        body = (replace(each, needs_floats=True) if isinstance(each, Attend) else each for each in function.body)
        return function._replace(body=tuple(body))

    def choice_of_length(self) -> Iterator[Operation]:
        """The operations that stop the run if a shorter length is enough."""
        node, ends = self._node, list[Expr]()
        for term in self._ends():
            shape = loads_in(term)[0].value.shape
            largest = scratch("int32", (1,) * len(shape))
            yield Reduce(node, largest, result("int32"), combine="max", shape=shape, term=term, is_minor=True)
            end = load(largest.restrided((), ()))
            ends = [maximum(ends[0], end) if ends else end]
        needed, is_short, lengths = scratch("int32", ()), scratch("bool", ()), _lengths(self._tokens)
        yield Map(node, needed, ends[0])
        yield Map(node, is_short, load(needed) <= parameter(lengths[-1]))
        end = checked = load(needed)
        for shorter, length in pairwise([-1, *lengths]):
            checked = check(checked, (end <= shorter) | (end > length), OtherPlan(tokens=length).message)
        # Inside a branch, the checks cannot be scheduled together with the first layer's work.
        yield If(node, is_short, then=(Map(node, scratch("int32", ()), checked),), otherwise=())

    def _ends(self) -> Iterator[Expr]:
        """Formulas whose largest value is the number of tokens that must be computed."""
        stops = dict.fromkeys(map(View.without_repeats, self._stops.values()))
        yield from map(load, stops)
        for (mask, hiding), axis in self._sums.values():
            mask, ends = mask.without_repeats(), constant(np.arange(1, self._tokens + 1, dtype=np.int32))
            ends = ends.restrided(mask.shape, [int(k == axis) for k in range(len(mask.shape))])
            yield select(load(mask).equals(hiding), literal(0, "int32"), load(ends))
        # Zero times NaN is NaN, so an input with such a value needs all its rows.
        for buffer in self._float_inputs():
            yield select(abs(load(buffer.view())) < np.inf, literal(0, "int32"), parameter(self._tokens))

    def _float_inputs(self) -> list[Buffer]:
        """The inputs whose floats can reach an output, other than through attention's masks, which may be infinite."""
        reaching = {buffer for buffer in self._uses.writes if buffer.kind == "output"}
        for operation, sources in zip(reversed(self._body), reversed(self._uses.sources), strict=True):
            if buffers_written(operation) & reaching:
                if isinstance(operation, Attend):
                    sources = {view.buffer for view in operation.operands()}
                reaching |= {buffer for buffer in sources if buffer.type == "float32"}
        return [buffer for buffer in self._uses.reads if buffer.kind == "input" and buffer in reaching]


def _plain_load(formula: Expr) -> View | None:
    return formula.value if formula.op == "load" and not formula.args else None


def _number(formula: Expr) -> float:
    """NaN unless the formula is a number."""
    return formula.value if formula.is_number else math.nan


def _arguments_that_make_zero(formula: Expr) -> tuple[Expr, ...]:
    """The arguments that make the formula zero if any one of them is."""
    if formula.op in ("mul", "convert"):
        return formula.args
    if formula.op in ("min", "max"):  # a float op keeps its result within its activation's bounds
        bound = _number(formula.args[1])
        return formula.args[:1] if (bound >= 0 if formula.op == "min" else bound <= 0) else ()
    return ()
