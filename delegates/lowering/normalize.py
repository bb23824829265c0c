"""L2_NORMALIZATION, LOCAL_RESPONSE_NORMALIZATION and LOG_SOFTMAX, on floats."""

from ...kernels import Kernel, Node
from ...kernels.ops.normalize import SMALLEST_NORM, L2Normalization, LocalResponseNormalization
from ...kernels.ops.softmax import LogSoftmax
from ..ir.expr import Expr, call, literal, load, maximum, parameter
from ..ir.memory import temporary
from .builder import Builder, spread
from .movement import pad
from .powers import is_modest, power
from .rules import rule


def _is_float(node: Node, kernel: Kernel) -> bool:
    return node.output.type == "float32"


@rule(L2Normalization, _is_float)
def _(builder: Builder, node: Node, kernel: L2Normalization) -> None:
    x, shape = load(builder.view(node.input(0))), node.output.shape
    squares = builder.reduce("add", x * x, shape, [len(shape) - 1])
    norms = builder.compute(maximum(Expr("sqrt", x.type, (load(squares),)), SMALLEST_NORM), squares.shape)
    builder.write(builder.destination(node.output), x / spread(norms, shape))


@rule(LogSoftmax, _is_float)
def _(builder: Builder, node: Node, kernel: LogSoftmax) -> None:
    x, shape, last = load(builder.view(node.input(0))), node.output.shape, [node.output.rank - 1]
    below = x - spread(builder.reduce("max", x, shape, last), shape)
    totals = builder.reduce("add", call("exp_of_negative", below), shape, last)
    logarithms = builder.compute(call("log", load(totals)), totals.shape)
    builder.write(builder.destination(node.output), below - spread(logarithms, shape))


@rule(LocalResponseNormalization, lambda node, kernel: _is_float(node, kernel) and is_modest(kernel.beta))
def _(builder: Builder, node: Node, kernel: LocalResponseNormalization) -> None:
    data, radius = builder.view(node.input(0)), kernel.radius
    *leading, channels = shape = data.shape
    padded = temporary(data.type, (*leading, channels + 2 * radius))
    pad(builder, data, padded, [0] * len(leading) + [radius], literal(0, data.type))
    windows = padded.restrided((*leading, 2 * radius + 1, channels), (*padded.strides[:-1], 1, 1))
    squares = builder.reduce("add", load(windows) * load(windows), windows.shape, [len(leading)])
    base = load(builder.reshaped(squares, shape)) * parameter(kernel.alpha, data.type)
    builder.write(
        builder.destination(node.output), load(data) * power(base + parameter(kernel.bias, data.type), -kernel.beta)
    )
