"""The OpenCL back end."""

from collections.abc import Mapping, Sequence
from functools import cache, partial

from ...kernels import Node
from ..cache import KERNELS, key_of, source_digest
from ..lowering import can_lower, lower
from ..passes import Pass
from ..protocol import Partition, Planner
from ..weights import Weights
from .compiler import compiler_for
from .devices import Device
from .errors import ELSEWHERE, explained
from .exactness import is_exact_on
from .pipeline import PASSES, make_plan
from .program import OpenCLProgram
from .workspace import Workspace

_PASSED = b"passed"


class OpenCLBackend:
    """One interpreter's. It keeps built kernels on disk and not plans, so it has no use for a `key`."""

    name = "opencl"

    def __init__(self, device: Device, planner: Planner) -> None:
        self._device, self._planner = device, planner
        self._compiler = compiler_for(device)
        with explained(device.name):
            self._workspace = Workspace(self._compiler.context)

    def supported(self, nodes: Sequence[Node], key: str | None) -> list[bool]:
        return [can_lower(node) and is_exact_on(self._device.traits, node) for node in nodes]

    def compile(self, partition: Partition, weights: Weights, key: str | None) -> OpenCLProgram:
        plan = make_plan(lower(partition), self._device.traits, self._planner, shapes_vary=partition.shapes_vary)
        with explained(self._device.name):
            return OpenCLProgram(plan, weights, self._compiler, self._workspace)

    def passes(self, shapes_vary: bool) -> Mapping[str, Pass]:
        return PASSES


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
