"""The OpenCL back end. It leaves to the CPU any node whose integer results would differ on the device."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

from ...kernels import Node
from ...kernels.parameters import parameters_of
from ...kernels.parameters.elementwise import ElementwiseParameters, QuantizeParameters
from ...kernels.parameters.state import FlexAliasParameters
from ...system.disk_cache import key_of
from ..cache import KERNELS, source_digest
from ..ir.expr import walk
from ..ir.operations import computations
from ..lowering import can_lower, lower, scan_length
from ..lowering.whole_graph import callees_of
from ..protocol import Partition, Planner
from ..weights import Weights
from .compiler import compiler_for
from .devices import ELSEWHERE, Device, explained
from .memory import Workspace
from .pipeline import make_plan
from .program import OpenCLProgram
from .traits import Traits

_PASSED = b"passed"
_ROUNDING = ("floor", "ceil", "floor_div", "floor_mod")
_LONGEST_SCAN = 256  # of a scatter or the like. One work item takes all the steps, so long ones are left to the CPU.


class OpenCLBackend:
    """One interpreter's back end. It caches built kernels on disk but not plans, so it ignores `key`."""

    name = "opencl"
    has_lockstep = False

    def __init__(self, device: Device, planner: Planner) -> None:
        self._device, self._planner = device, planner
        self._compiler = compiler_for(device)
        with explained(device.name):
            self._workspace = Workspace(self._compiler.context)

    def supported(self, nodes: Sequence[Node], key: str | None) -> list[bool]:
        return [
            can_lower(node) and _has_no_long_scan(node) and is_exact_on(self._device.traits, node) for node in nodes
        ]

    def compile(self, partition: Partition, weights: Weights, key: str | None) -> OpenCLProgram:
        plan = make_plan(lower(partition), self._device.traits, self._planner, shapes_vary=partition.shapes_vary)
        with explained(self._device.name):
            return OpenCLProgram(plan, weights, self._compiler, self._workspace)


@cache
def require_right_answers(device: Device) -> None:
    """Runs the self-check, unless this device has passed it with this driver. A failure is never stored."""
    key = key_of("self-check", source_digest(), device.name, device.vendor, device.driver, repr(device.traits))
    if KERNELS.read(key) == _PASSED:
        return
    from ..self_check import first_wrong_op

    if op := first_wrong_op(partial(OpenCLBackend, device)):
        raise RuntimeError(
            f"the OpenCL device {device.name} gets {op} wrong with its driver ({device.driver}), so it is not used. "
            f"Update the driver, {ELSEWHERE}."
        )
    KERNELS.write(key, _PASSED)


def is_exact_on(traits: Traits, node: Node) -> bool:
    """Whether the device gives exact results for a node that can be lowered, including any graphs that it calls."""
    if not traits.keeps_denormals and any(map(_tells_denormals_from_zero, _after_inlining(node))):
        return False
    return traits.has_float64 or not _needs_float64(node)


def _has_no_long_scan(node: Node) -> bool:
    return all(scan_length(inner) <= _LONGEST_SCAN for inner in _after_inlining(node))


def _after_inlining(node: Node) -> Iterator[Node]:
    callees = callees_of(node)
    if not callees:
        yield node
    for callee in callees:
        graph = callee.inlined()
        assert graph is not None
        for inner in graph.nodes:
            yield from _after_inlining(inner)


def _tells_denormals_from_zero(node: Node) -> bool:
    """True for comparisons, ARG_MAX and the like. QUANTIZE is safe, because it divides in integers on such a device."""
    parameters = parameters_of(node)
    if isinstance(parameters, FlexAliasParameters):
        return _tells_denormals_from_zero(parameters.builtin)
    if isinstance(parameters, QuantizeParameters) or all(tensor.type != "float32" for tensor in node.inputs):
        return False
    rounds_one_way = isinstance(parameters, ElementwiseParameters) and parameters.kind in _ROUNDING
    return rounds_one_way or any(tensor.type != "float32" for tensor in node.outputs)


def _needs_float64(node: Node) -> bool:
    function = lower(Partition(nodes=[node], visible=set(node.outputs)))
    formulas = (formula for operation in computations(function.body) for formula in operation.formulas())
    return any(part.type == "float64" for formula in formulas for part in walk(formula))
