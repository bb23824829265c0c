"""Runs traced graphs as native code: at a chosen level, on any number of threads."""

import math
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict
from unittest import mock

import numpy as np

from featherlite import Interpreter
from featherlite.delegates.native import attention_operands, backend, host, levels, pipeline, targets
from featherlite.delegates.native.executable import may_use_amx
from featherlite.delegates.native.schedule import Phase
from featherlite.delegates.native.schedule import chunks as chunks
from featherlite.delegates.native.select import winograd
from featherlite.delegates.native.targets import LEVELS, Target
from featherlite.delegates.native.targets.x86 import X86
from support.emulated_amx import EmulatedAmx
from support.native_checks import assert_planned_as_native
from support.traced_graphs import INEXACT, feed

_FLOAT_TOLERANCE = 1e-4  # of the tensor's largest value
_INT16_TOLERANCE = 1e-3  # likewise; a step of 8 bits is 4 to 8 times as large
_DENORMAL = 2.0**-126  # some levels flush what is smaller to zero


class _X86OnAvx2(X86):
    """The x86 levels' own code. A 512-bit instruction is that of 256 bits on each half, and VNNI is spelled out."""

    def _instruction(self, name, kind, lanes, *arguments):
        count = self.bits // 256
        halves = [[x.part(k * x.lanes // count, x.lanes // count) for x in arguments] for k in range(count)]
        return arguments[0].f.joined([LEVELS["avx2"]._instruction(name, kind, lanes // count, *x) for x in halves])

    def _vnni(self, name, total, a, b):
        a, b = a.bits_as("i16"), b.bits_as("i16")
        if name == "vpdpbusd":  # unsigned bytes times signed ones: the even, then the odd
            total = self._vnni("vpdpwssd", total, a.binary("and", 255), (b << 8) >> 8)
            a, b = a.binary("lshr", 8), b >> 8
        return total + self._instruction("madd", "i32", self.lanes, a, b)


def _stand_in(level):
    """Code that runs here, with the level's widths, registers and types."""
    features = LEVELS["avx2"].features if LEVELS["avx2"] in host.host_levels() else ()
    kind = _X86OnAvx2 if features and isinstance(level, X86) else Target
    own = {"name": f"emulated-{level.name}", "features": features, "architecture": None, "is_proven": True}
    own["amx"] = EmulatedAmx if level.amx else None
    return kind(**asdict(level) | own)


EMULATED = {target.name: target for target in map(_stand_in, LEVELS.values())}
REAL = {target.name: target for target in host.host_levels() if not target.amx or may_use_amx()}
RUNNABLE = REAL | EMULATED


class _Levels(dict):
    """Lists the real levels, and also finds by name those that tests have offered."""

    def __missing__(self, name):
        return _offered[name]


_offered = {}
targets.LEVELS = _Levels(LEVELS)  # for good, as an interpreter looks its level up whenever it makes a plan


@contextmanager
def offering(*offered):
    """Interpreters made inside choose from these levels, if any are given, and may have more threads than cores."""
    _offered.update({target.name: target for target in offered})
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(backend, "usable_cores", lambda: 64))
        if offered:
            patches.enter_context(mock.patch.object(host, "allowed_levels", lambda _: offered))
            patches.enter_context(mock.patch.object(levels, "_level_for", lambda _: levels._best_level(None)[0]))
        yield


def without_stored_plans():
    """For whatever changes how plans are made: it must neither be given an ordinary plan, nor leave its own behind."""
    return mock.patch.object(backend.NativeBackend, "_key", lambda *_: None)


@contextmanager
def with_tasks_reversed(is_wanted):
    """The caller runs in order whatever no worker has claimed, which would hide a task that needs an earlier one.

    Even a small group is cut into pieces and small chunks, as large ones are.
    """
    if not is_wanted:
        yield
        return
    link = pipeline.link

    def link_reversed(schedule, *arguments):
        for item in schedule.items:
            if isinstance(item, Phase):
                item.tasks.reverse()
        return link(schedule, *arguments)

    small_chunks = mock.patch.object(chunks, "_CYCLES_WORTH_A_CHUNK", -math.inf)
    with without_stored_plans(), small_chunks, mock.patch.object(pipeline, "link", link_reversed):
        yield


@contextmanager
def winograd_wherever_possible():
    """Convolutions get Winograd's method even where they are too small for it to pay."""
    even_if_shapes_vary = mock.patch.object(pipeline, "_WORTH_PLANNING_WINOGRAD", 0)
    with without_stored_plans(), even_if_shapes_vary, mock.patch.object(winograd, "_LEAST_GAIN", 0):
        yield


@contextmanager
def int16_attention_wherever_possible():
    """Attention gets int16 products at any level and size, whatever reads its result. Floats may then differ more."""
    always = dict.fromkeys(["is_faster_in_int16", "_is_quantized_next"], lambda *_: True)
    tolerance = mock.patch.dict(globals(), _FLOAT_TOLERANCE=_INT16_TOLERANCE)
    with without_stored_plans(), mock.patch.multiple(attention_operands, **always), tolerance:
        yield


@contextmanager
def noting_launches():
    """Yields a list that gets each launch of the plans made inside, with its target. They are as in a large model."""
    noted, select = [], pipeline.select_launch

    def select_and_note(operation, target, shapes_vary, weights_stay_cached, batch_varies):
        noted.append(
            (select(operation, target, shapes_vary, weights_stay_cached=False, batch_varies=batch_varies), target)
        )
        return noted[-1][0]

    with without_stored_plans(), mock.patch.object(pipeline, "select_launch", select_and_note):
        yield noted


def native(graph, threads=1, target=None, **settings):
    with offering(*filter(None, [target])):
        return Interpreter(
            model_content=graph.to_bytes(), backend="native", num_threads=threads, rounding=graph.rounding, **settings
        )


def run_rounds(interpreter, graph):
    """The outputs of each round."""
    return [feed(interpreter, [tensor.rounds[k] for tensor in graph.inputs]) for k in range(graph.round_count)]


def assert_right(graph, rounds):
    for k, outputs in enumerate(rounds):
        for tensor, got in zip(graph.outputs, outputs, strict=True):
            wanted, where = tensor.rounds[k], f"t{graph.tensors.index(tensor)}, round {k}"
            if tensor.type not in INEXACT:
                np.testing.assert_array_equal(got, wanted, where, strict=True)
            else:
                tolerance = _DENORMAL + (0 if tensor.is_exact else _FLOAT_TOLERANCE * np.abs(wanted).max())
                np.testing.assert_allclose(got, wanted, 0, tolerance, err_msg=where, strict=True)


def check(graph, thread_counts=(1,), target=None):
    """Native code must give the reference's outputs, with the same bits for each number of threads."""
    first = None
    for threads in thread_counts:
        try:
            with with_tasks_reversed(threads > 2), noting_launches() if graph.expected else nullcontext() as launches:
                interpreter = native(graph, threads, target)
                rounds = run_rounds(interpreter, graph)
            assert_planned_as_native(interpreter, graph)
            assert_right(graph, rounds)
            for name, test in graph.expected.items():
                assert any(test(*each) for each in launches), f"no launch has {name}"
            bits = [array.tobytes() for outputs in rounds for array in outputs]
            first = first or bits
            assert bits == first, "the bits depend on the number of threads"
        except Exception as error:
            error.add_note(f"with {threads} threads, in the graph\n{graph}")
            raise


def check_on_opencl(graph):
    interpreter = Interpreter(model_content=graph.to_bytes(), backend="opencl", rounding=graph.rounding)
    try:
        assert_right(graph, run_rounds(interpreter, graph))
        assert_planned_as_native(interpreter, graph, backend="opencl")
    except Exception as error:
        error.add_note(f"in the graph\n{graph}")
        raise
