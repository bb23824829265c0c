"""Tells how a table of features went into a flat input, since its rows and columns may be the wrong way round."""

import math

from ...schema import Shape
from ..session import Port, Session

_KEEP_THE_ORDER = ("QUANTIZE", "DEQUANTIZE", "CAST", "RESHAPE", "EXPAND_DIMS", "SQUEEZE")


def note_flattening(given: Shape, port: Port, session: Session) -> None:
    size, rows = math.prod(port.shape), _long_axes(given)
    if len(_long_axes(port.signature)) != 1 or -1 in port.signature[1:] or len(rows) < 2 or rows[-1] >= size:
        return
    while math.prod(rows[1:]) >= size:
        rows = rows[1:]  # that axis counts frames
    if size % math.prod(rows[1:]):
        return
    rows = (size // math.prod(rows[1:]), *rows[1:])
    done = f"values of shape {list(rows)} were flattened row by row, for input {port}"
    inner = _unflattened(port, session)
    if inner is None or inner == rows:
        session.notes.assume(done)
    else:
        advice = "Transpose them." if inner == rows[::-1] else "Check their order."
        session.notes.warn(f"{done}, but the model reshapes them to {list(inner)}. {advice}")


def _long_axes(shape: Shape) -> Shape:
    return tuple(size for size in shape if size > 1)


def _unflattened(port: Port, session: Session) -> Shape | None:
    """The shape that the model gives its input before it computes anything, without axes of one."""
    tensor = port.tensor
    for node in session.executor.nodes:
        if node.op in _KEEP_THE_ORDER and node.outputs and node.inputs[:1] == (tensor,):
            tensor = node.outputs[0]
            if len(shape := _long_axes(tensor.spec.shape)) > 1:
                return shape
    return None
