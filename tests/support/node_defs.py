"""Runs one Flex op."""

from featherlite import Interpreter
from fuzzing.protobuf import flex_options
from support.builder import one_op
from support.oracle import run


def flex_results(name, arrays, types=("float32",), **attributes):
    """The outputs of one Flex op."""
    graph = one_op(f"Flex{name}", arrays, *types, struct=flex_options(name, **attributes))
    return run(Interpreter(model_content=graph.to_bytes(), backend="reference"), arrays)
