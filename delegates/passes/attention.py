"""Finds a product, elementwise work on its scores, a softmax and a second product, and makes them one Attend."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeGuard

import numpy as np

from ...kernels import NodePath
from ...schema import Shape
from ..ir.expr import Expr, literal, load, loads_in, maximum, minimum, parameter, result, rewrite, select, walk
from ..ir.flat import Bindings
from ..ir.memory import Buffer, View, constant, scratch
from ..ir.operations import (
    Attend,
    Body,
    Computation,
    Function,
    Fusion,
    Map,
    MatMul,
    Operation,
    Reduce,
    Softmax,
    all_operations,
    overwritten_buffers,
    rewrite_bodies,
)
from .cleanup import remove_dead_code
from .uses import Scopes, Uses, has_position_in

_HIDDEN_BY = 1e8  # a mask this far below its row's highest leaves an exponential of zero, for any sane score
_HIDDEN_IN_A_CACHE_BY = 5e3  # language models are exported with masks of -10,000, and what those hide is stale
_LOWEST = float(np.finfo(np.float32).min)
_FEWEST_KEYS_TO_SKIP = 64
_LONGEST_SCORE_FORMULA = 48  # in parts


def find_attention(function: Function, has_kernel: Callable[[Attend], bool]) -> Function:
    if not {Softmax, MatMul} <= set(map(type, all_operations(function.body))):
        return function
    scopes, overwritten, fusions = Scopes(function), overwritten_buffers(function), list(function.fusions)
    function = rewrite_bodies(function, lambda body: _Search(body, scopes, overwritten).run(has_kernel, fusions))
    function = function._replace(fusions=tuple(fusions))
    attends = (each for each in all_operations(function.body) if isinstance(each, Attend))
    reads_int8 = any("int8" in (each.keys.type, each.values.type) for each in attends)
    return remove_dead_code(function) if reads_int8 else function


class _Quantized(NamedTuple):
    node: NodePath  # which dequantizes it
    view: View
    scale: Expr
    zero_point: int


class _Search:
    """Searches one body, naming operations by position. An Attend takes the position of its second product."""

    def __init__(self, body: Body, scopes: Scopes, overwritten: set[Buffer]) -> None:
        self._body, self._scopes, self._overwritten, self._uses = body, scopes, overwritten, Uses(body)
        self._visible: dict[Hashable, tuple[View, View]] = {}  # layers share a mask

    def run(self, has_kernel: Callable[[Attend], bool], fusions: list[Fusion]) -> Iterator[Operation]:
        replaced: dict[int, Attend | None] = {}
        for position, operation in enumerate(self._body):
            if position not in replaced and _is_float_product(operation):
                matches = (self._match(position, batch) for batch in _batch_shapes(operation.out))
                if (found := next(filter(None, matches), None)) and has_kernel(found[1]):
                    positions, attend = self._without_copies(*found)
                    replaced |= dict.fromkeys(positions) | {positions[-1]: attend}
                    fusions += [(self._body[k].node, attend.node) for k in positions]
        for position, operation in enumerate(self._body):
            if position not in replaced:
                yield operation
            elif finished := replaced[position]:
                attend, after = self._on_int8(finished, position, fusions) if finished.is_repeatable else (finished, [])
                yield from (*self._with_visible_keys(attend), *after)

    def _match(self, start: int, batch: Shape) -> tuple[list[int], Attend] | None:
        """Follows the scores from a first product, reader by reader. Returns the positions that the Attend replaces."""
        if (first := _rebatched(self._body[start], batch)) is None:
            return None
        positions, score, scores, softmax = [start], first.expr, first.out, None
        while (position := self._only_reader(scores)) is not None:
            positions.append(position)
            step = self._body[position]
            if isinstance(step, Map) and not softmax and (merged := _merged(score, scores, step, first.out)):
                score, scores = merged, step.out
            elif isinstance(step, Softmax) and not softmax and _runs_along_keys(step, first.out):
                softmax, scores = step, step.out
                score = score if step.beta == 1 else score * parameter(step.beta, "float32")
            elif softmax and (second := _rebatched(step, batch)) and _weighs_values(second, scores, first.out):
                keys, values = first.right.transposed((0, 1, 3, 2)), second.right
                attend = Attend(softmax.node, second.out, second.expr, first.left, keys, values, score=score)
                attend.is_repeatable = softmax.is_repeatable
                return (positions, attend) if self._can_wait(positions) else None
            else:
                break
        return None

    def _without_copies(self, positions: list[int], attend: Attend) -> tuple[list[int], Attend]:
        """Drops the copies that merged the batch and head axes of each operand. An Attend keeps them apart."""

        def original(view: View) -> View:
            writers = self._uses.writes[view.buffer]
            copy = self._body[writers[0]] if writers else None
            if not (isinstance(copy, Map) and copy.expr.op == "load" and not copy.expr.args):
                return view
            is_only_for_this = view.is_whole and self._only_reader(copy.out) in positions and buffers[view.buffer] == 1
            source: View | None = copy.expr.value.reshaped(view.shape) if is_only_for_this else None
            if source is None or source.type != view.type or not self._can_wait([writers[0], positions[-1]]):
                return view
            positions.insert(0, writers[0])
            return source

        buffers, swap = Counter(view.buffer for view in (attend.queries, attend.keys, attend.values)), (0, 1, 3, 2)
        keys = original(attend.keys.transposed(swap)).transposed(swap)
        return positions, replace(attend, queries=original(attend.queries), keys=keys, values=original(attend.values))

    def _on_int8(self, attend: Attend, position: int, fusions: list[Fusion]) -> tuple[Attend, list[Map]]:
        """Reads an int8 cache where it lies, so hidden keys are never dequantized. The scales move to the sums."""
        keys, values = (self._dequantized_from(view, position) for view in (attend.keys, attend.values))
        new, after = attend, list[Map]()
        if keys:
            score = rewrite(attend.score, lambda part: part * keys.scale if part.op == "result" else part)
            new = replace(new, keys=keys.view, score=score, zero_points=(keys.zero_point, 0))
        if values:
            means, zero_points = scratch("float32", attend.out.shape), (new.zero_points[0], values.zero_point)
            new = replace(new, values=values.view, out=means, zero_points=zero_points)
            after.append(Map(attend.node, attend.out, load(means) * values.scale))
        fusions += [(each.node, attend.node) for each in (keys, values) if each]
        return new, after

    def _dequantized_from(self, view: View, position: int) -> _Quantized | None:
        """None unless the view is on a dequantized tensor whose int8 values are still there at this position."""
        writers = self._uses.writes[view.buffer]
        step = self._body[writers[0]] if len(writers) == 1 and writers[0] < position else None
        if not (isinstance(step, Map) and step.out.is_whole and step.expr.op == "mul"):
            return None
        steps, scale = step.expr.args
        if steps.op != "convert" or not scale.is_number:
            return None
        stored, zero_point = steps.args[0], 0
        if stored.op == "add" and stored.args[1].is_number:
            stored, zero_point = stored.args[0], -stored.args[1].value
        if stored.op != "load" or stored.args or stored.value.type != "int8" or not stored.value.is_whole:
            return None
        is_changed = has_position_in(self._uses.writes[stored.value.buffer], writers[0], position)
        return (
            None if is_changed else _Quantized(step.node, view._replace(buffer=stored.value.buffer), scale, zero_point)
        )

    def _only_reader(self, written: View) -> int | None:
        buffer = written.buffer
        is_private = written.is_whole and self._scopes.is_local(buffer) and len(self._uses.writes[buffer]) == 1
        return self._uses.reads[buffer][0] if is_private and len(self._uses.reads[buffer]) == 1 else None

    def _can_wait(self, positions: list[int]) -> bool:
        """Whether what each of these operations reads stays as it is until the last."""
        return not any(
            has_position_in(self._uses.writes[buffer], position, positions[-1])
            for position in positions
            for buffer in self._uses.sources[position]
        )

    def _with_visible_keys(self, attend: Attend) -> Iterator[Computation]:
        """Works out what each row's mask hides, from the score that a product of zero would get."""
        views = [part.value for part in loads_in(attend.score)]
        varies_by_key = any(view.strides[3] for view in views)
        if not (varies_by_key and attend.keys.shape[2] >= _FEWEST_KEYS_TO_SKIP and _masks_by_offset(attend.score)):
            yield attend
            return
        shape = tuple(size if any(view.strides[k] for view in views) else 1 for k, size in enumerate(views[0].shape))

        def of_zero(part: Expr) -> Expr:
            if part.op == "load":
                return load(part.value.restrided(shape, part.value.strides))
            return literal(0, "float32") if part.op == "result" else part

        mask, bindings = maximum(rewrite(attend.score, of_zero), _LOWEST), Bindings()
        key = bindings.flatten(mask), *bindings.views, *(number.value for number in bindings.parameters)
        if key not in self._visible or any(view.buffer in self._overwritten for view in views):
            gap = _HIDDEN_IN_A_CACHE_BY if attend.is_repeatable else _HIDDEN_BY
            first, stop = self._visible[key] = scratch("int32", (*shape[:3], 1)), scratch("int32", (*shape[:3], 1))
            yield from _visible_keys(attend.node, mask, shape, first, stop, gap)
        first, stop = (view.broadcast((*attend.out.shape[:3], 1)) for view in self._visible[key])
        yield replace(attend, first_visible=first, stop_visible=stop)


def _batch_shapes(product: View) -> list[Shape]:
    """The ways to split a product's batch axes. Exports merge batch and heads, but a mask may need them apart."""
    count = product.shape[0] * product.shape[1]
    divisors = [n for n in range(2, math.isqrt(count) + 1) if count % n == 0]
    return [product.shape[:2], *(shape for n in divisors for shape in ((n, count // n), (count // n, n)))]


def _rebatched(product: Operation, batch: Shape) -> MatMul | None:
    if not isinstance(product, MatMul) or math.prod(product.out.shape[:2]) != math.prod(batch):
        return None
    out, left, right = (view.reshaped((*batch, *view.shape[2:])) for view in (product.out, *product.operands()))
    return replace(product, out=out, left=left, right=right) if out and left and right else None


def _is_float_product(operation: Operation) -> TypeGuard[MatMul]:
    return isinstance(operation, MatMul) and operation.left.type == "float32" and operation.expr.op == "result"


def _runs_along_keys(softmax: Softmax, product: View) -> bool:
    is_plain = softmax.expr.op == "result" and softmax.beta <= 1  # a larger one could overflow a mask
    return is_plain and softmax.source.is_whole and softmax.source.shape[-1] == product.shape[3]


def _weighs_values(second: MatMul, shares: View, product: View) -> bool:
    reads_shares = second.left.buffer is shares.buffer and second.right.buffer is not shares.buffer
    return reads_shares and _is_float_product(second) and second.left.is_whole and second.left.shape == product.shape


def _merged(score: Expr, scores: View, step: Map, product: View) -> Expr | None:
    """The step's formula, on `score` in the place of `scores`, and with the shape of the first product."""
    parts = list(walk(step.expr))
    loads = [part.value for part in parts if part.op == "load"]
    if any(part.op in ("check", "table") or (part.op == "load" and part.args) for part in parts):
        return None
    if step.out.type != "float32" or len(parts) + sum(1 for _ in walk(score)) > _LONGEST_SCORE_FORMULA:
        return None
    if not all(view.is_whole for view in loads if view.buffer is scores.buffer):
        return None
    if step.out.size != product.size or not all(view.reshaped(product.shape) for view in loads):
        return None

    def replaced(part: Expr) -> Expr:
        if part.op != "load":
            return part
        return score if part.value.buffer is scores.buffer else load(part.value.reshaped(product.shape))

    return rewrite(step.expr, replaced)


def _masks_by_offset(score: Expr) -> bool:
    """Whether loads are only added to the product or put in its place. One that scales it could outweigh a mask."""
    has_result: dict[Expr, bool] = {}
    has_load: dict[Expr, bool] = {}
    for part in walk(score):
        has_result[part] = part.op == "result" or any(has_result[arg] for arg in part.args)
        has_load[part] = part.op == "load" or any(has_load[arg] for arg in part.args)
        is_scaled_by_number = part.op in ("mul", "div") and part.args[1].is_number
        is_offset = part.op in ("add", "sub", "min", "max", "select") or is_scaled_by_number
        if has_result[part] and ((has_load[part] and not is_offset) or part.type != "float32"):
            return False
    return True


def _visible_keys(
    node: NodePath, mask: Expr, shape: tuple[int, ...], first: View, stop: View, gap: float
) -> Iterator[Reduce]:
    """Writes each query's first visible key, and the one after its last.

    A key is hidden only if its mask is far below the row's highest. A fully masked row sees all keys, as in the model.
    """
    highest, count = scratch("float32", first.shape), parameter(shape[3])
    yield Reduce(node, highest, result("float32"), combine="max", shape=shape, term=mask)
    is_hidden = mask - minimum(load(highest.broadcast(shape)), -_LOWEST) < -gap
    position = load(constant(np.arange(shape[3], dtype=np.int32)).broadcast(shape))
    or_count, or_zero = select(is_hidden, count, position), select(is_hidden, literal(0, "int32"), position)
    yield Reduce(node, first, result("int32"), combine="min", shape=shape, term=or_count)
    yield Reduce(node, stop, result("int32") + 1, combine="max", shape=shape, term=or_zero)
