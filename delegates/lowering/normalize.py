"""L2_NORMALIZATION, LOCAL_RESPONSE_NORMALIZATION and LOG_SOFTMAX, on floats."""

from ...kernels import Node
from ...kernels.parameters import Parameters
from ...kernels.parameters.reduce import L2NormalizationParameters, LocalResponseParameters, LogSoftmaxParameters
from ..ir.expr import call, literal, load, maximum, parameter, sqrt
from ..ir.memory import scratch
from .builder import Builder
from .loads import spread
from .movement import pad
from .powers import is_modest, power
from .rules import rule


def _is_float(node: Node, parameters: Parameters) -> bool:
    return node.output.type == "float32"


@rule(L2NormalizationParameters, _is_float)
def _lower_l2_normalization(builder: Builder, node: Node, parameters: L2NormalizationParameters) -> None:
    x, shape = load(builder.view(node.input(0))), node.output.shape
    squares = builder.reduce("add", x * x, shape, axes=[len(shape) - 1])
    norms = builder.compute(maximum(sqrt(load(squares)), parameters.smallest_norm), squares.shape)
    builder.write(builder.destination(node.output), x / spread(norms, shape))


@rule(LogSoftmaxParameters, _is_float)
def _lower_log_softmax(builder: Builder, node: Node, parameters: LogSoftmaxParameters) -> None:
    x, shape, last = load(builder.view(node.input(0))), node.output.shape, [node.output.rank - 1]
    below = x - spread(builder.reduce("max", x, shape, last), shape)
    totals = builder.reduce("add", call("exp_of_negative", below), shape, last)
    logarithms = builder.compute(call("log", load(totals)), totals.shape)
    builder.write(builder.destination(node.output), below - spread(logarithms, shape))


@rule(LocalResponseParameters, lambda node, parameters: _is_float(node, parameters) and is_modest(parameters.beta))
def _lower_local_response_normalization(builder: Builder, node: Node, parameters: LocalResponseParameters) -> None:
    data, radius = builder.view(node.input(0)), parameters.radius
    *leading, channels = shape = data.shape
    padded = scratch(data.type, (*leading, channels + 2 * radius))
    pad(builder, data, padded, [0] * len(leading) + [radius], literal(0, data.type))
    windows = padded.restrided((*leading, 2 * radius + 1, channels), (*padded.strides[:-1], 1, 1))
    squares = builder.reduce("add", load(windows) * load(windows), windows.shape, axes=[len(leading)])
    base = load(builder.reshaped(squares, shape)) * parameter(parameters.alpha, data.type)
    builder.write(
        builder.destination(node.output),
        load(data) * power(base + parameter(parameters.bias, data.type), -parameters.beta),
    )
