"""TensorFlow Lite Micro, the oracle for the Signal ops and for what fits a microcontroller."""

import pytest


def micro_runtime():
    reason = "TensorFlow Lite Micro, the oracle, is not installed"
    return pytest.importorskip("tflite_micro.python.tflite_micro.runtime", reason=reason)


def micro(content, arena_bytes=4_000_000):
    return micro_runtime().Interpreter.from_bytes(content, arena_size=arena_bytes)


def run_on_micro(interpreter, inputs, outputs=1):
    for position, values in enumerate(inputs):
        interpreter.set_input(values, position)
    interpreter.invoke()
    return [interpreter.get_output(position) for position in range(outputs)]
