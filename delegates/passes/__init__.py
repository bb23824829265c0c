"""Passes: functions from `Function` to `Function`. Each back end's `pipeline.py` lists those that it runs."""

from collections.abc import Callable, Mapping

from ...kernels import NodePath
from ..dump import Dump, is_verifying
from ..ir.operations import Function, Fusion, computations
from ..ir.printing import function_text
from ..ir.verifier import InvalidFunction, verify

Pass = Callable[[Function], Function]


def run_passes(function: Function, passes: Mapping[str, Pass], dump: Dump) -> Function:
    """Runs them in order, on a function that has just been lowered. The names are for dumps and errors."""
    _inspect(function, "lowering", dump)
    for name, run in passes.items():
        function = run(function)
        _inspect(function, name, dump)
    return function._replace(fusions=_final_fusions(function))


def _final_fusions(function: Function) -> tuple[Fusion, ...]:
    """Pairs each fused node that has no operation left with the node that ended up doing its work."""
    remaining = {operation.node for operation in computations(function.body)}
    hosts: dict[NodePath, NodePath] = {}
    for node, host in reversed(function.fusions):
        if node not in remaining:
            hosts.setdefault(node, hosts.get(host, host))
    return tuple(hosts.items())


def _inspect(function: Function, stage: str, dump: Dump) -> None:
    dump.write(f"{stage}.txt", lambda: function_text(function))
    if is_verifying():
        try:
            verify(function)
        except InvalidFunction as error:
            raise InvalidFunction(f"after {stage}, in {function.name}, {error}") from None
