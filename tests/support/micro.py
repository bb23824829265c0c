"""TensorFlow Lite Micro, the oracle for the Signal ops and for what fits a microcontroller."""

import json
import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import count

import numpy as np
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


def accepted_by_micro(attempts):
    """For each pair of a model's bytes and an arena's size, whether it allocates and runs on inputs of ones.

    Each gets a process of its own, since TensorFlow Lite Micro aborts on some.
    """
    micro_runtime()
    program = [sys.executable, "-P", __file__]
    return json.loads(subprocess.run(program, input=pickle.dumps(attempts), capture_output=True, check=True).stdout)


def _attempt(runtime, content, arena_bytes):
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    status = 1
    try:
        signal.alarm(30)
        interpreter = runtime.Interpreter.from_bytes(content, arena_size=arena_bytes)
        with suppress(IndexError):
            for position in count():
                details = interpreter.get_input_details(position)
                interpreter.set_input(np.ones(details["shape"], details["dtype"]), position)
        interpreter.invoke()
        status = 0
    finally:
        os._exit(status)


if __name__ == "__main__":
    from tflite_micro.python.tflite_micro import runtime

    print(json.dumps([_attempt(runtime, *attempt) for attempt in pickle.load(sys.stdin.buffer)]))
