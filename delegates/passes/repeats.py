"""Computes once what each layer of a language model computes again from the inputs alone.

That is mostly the mask, which exports convert and repeat for each group of heads. With a long cache it is large.
"""

from collections.abc import Hashable, Sequence

from ..ir.flat import Bindings
from ..ir.memory import Buffer, View
from ..ir.operations import Computation, Function, Map, Operation, overwritten_buffers
from .uses import Scopes, Uses


def remove_repeats(function: Function) -> Function:
    body = function.body
    if not any(isinstance(operation, Map) and operation.is_repeatable for operation in body):
        return function
    uses, scopes, overwritten = Uses(body), Scopes(function), overwritten_buffers(function)
    first: dict[Hashable, Buffer] = {}  # by how it is computed
    same: dict[Buffer, Buffer] = {}  # each buffer that follows from the inputs alone, and the first that equals it

    def shared(view: View) -> View:
        return view._replace(buffer=same.get(view.buffer, view.buffer))

    def recipe(writers: Sequence[Operation]) -> Hashable | None:
        parts: list[Hashable] = []
        for writer in writers:
            if not isinstance(writer, Map) or writer.can_fail():
                return None
            if not all(view.buffer in same or view.buffer.kind in ("input", "constant") for view in writer.sources()):
                return None
            formula = (bindings := Bindings()).flatten(writer.expr)
            views = [(view.buffer.constant or shared(view).buffer, *view[1:]) for view in bindings.views]
            numbers = [repr(each.value) for each in bindings.parameters]
            parts.append((writer.out[1:], formula, *views, *numbers, *(table.tobytes() for table in bindings.tables)))
        return tuple(parts)

    for buffer, positions in sorted(uses.writes.items(), key=lambda item: item[1][-1]):
        is_read_when_whole = all(position > positions[-1] for position in uses.reads[buffer][:1])
        is_fixed = scopes.is_local(buffer) and buffer not in overwritten and is_read_when_whole
        if is_fixed and (key := recipe([body[position] for position in positions])):
            same[buffer] = first.setdefault((buffer.type, buffer.size, key), buffer)
    repeats = {buffer for buffer, earlier in same.items() if earlier is not buffer}
    kept, fusions = list[Operation](), list(function.fusions)
    for operation, sources in zip(body, uses.sources, strict=True):
        if isinstance(operation, Computation) and operation.out.buffer in repeats:
            fusions.append((operation.node, body[uses.writes[same[operation.out.buffer]][0]].node))
        elif isinstance(operation, Computation) and not repeats.isdisjoint(sources):
            kept.append(operation.with_views(shared))
        else:
            kept.append(operation)
    return function._replace(body=tuple(kept), fusions=tuple(fusions))
