"""Whether TensorFlow Lite Micro runs a model, how large its arena must be, and which ops the firmware must register."""

from dataclasses import dataclass
from functools import partial

from ...schema import Model
from .arena import DEVICE, HOST, Arena, size_arena, variable_count
from .nodes import nodes_of
from .obstacles import Obstacle, find_hazards, find_obstacles
from .ops import MICRO_OPS
from .requests import cmsis_nn_requests


@dataclass(frozen=True)
class MicroFit:
    """The arenas are None for a model that does not run. `host` and `device` are for the reference kernels."""

    runs: bool
    obstacles: list[Obstacle]  # why it does not run
    hazards: list[Obstacle]  # nodes that run, but give wrong answers
    arena_bytes: int | None  # on a 64-bit host
    host: Arena | None
    device: Arena | None  # with 32-bit pointers
    resolver: list[str]  # lines of C++
    variables: int  # how many resource variables the firmware must make room for
    cmsis_nn_bytes: int | None = None  # enough for a 32-bit device, with CMSIS-NN or without
    helium_bytes: int | None = None  # the same for a core with Helium


def fit_micro(model: Model) -> MicroFit:
    nodes = nodes_of(model)
    methods = sorted({MICRO_OPS[node.op].method for node in nodes if node.op in MICRO_OPS})
    resolver = [f"tflite::MicroMutableOpResolver<{max(len(methods), 1)}> resolver;"]
    resolver += [f"resolver.Add{method}();" for method in methods]
    if obstacles := find_obstacles(model, nodes):
        return MicroFit(False, obstacles, [], None, None, None, resolver, variable_count(nodes))
    host, device = (size_arena(model, nodes, platform) for platform in (HOST, DEVICE))
    dsp, helium = (
        max(device.total, size_arena(model, nodes, DEVICE, partial(cmsis_nn_requests, helium=has_helium)).total)
        for has_helium in (False, True)
    )
    hazards, variables = find_hazards(nodes), variable_count(nodes)
    return MicroFit(True, [], hazards, host.total, host, device, resolver, variables, dsp, max(dsp, helium))


def setup_lines(fit: MicroFit) -> list[str]:
    """The C++ that the firmware needs before it creates the interpreter."""
    with_variables = [
        "// Give the interpreter this allocator, and these variables:",
        "auto* allocator = tflite::MicroAllocator::Create(arena, sizeof(arena));",
        f"auto* variables = tflite::MicroResourceVariables::Create(allocator, {fit.variables});",
    ]
    return fit.resolver + with_variables if fit.variables else fit.resolver


def micro_warnings(model: Model) -> list[str]:
    """For commands that use a device's rounding, whose success could suggest that the device runs the model."""
    nodes = nodes_of(model)
    if obstacles := find_obstacles(model, nodes):
        return [f"TensorFlow Lite Micro refuses this model: {obstacle}" for obstacle in obstacles]
    return [f"TensorFlow Lite Micro gets this model wrong: {hazard}" for hazard in find_hazards(nodes)]
